"""BERT: the encoder alone, which learns by filling in hidden tokens (Devlin et al. 2019)."""

import numpy as np
from numpy.random import Generator

from minitransformer import backend, nn, ops
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.config import ModelConfig
from minitransformer.data.batching import Batch
from minitransformer.data.tokenizer import PAD
from minitransformer.nn import parts
from minitransformer.nn.overrides import fusable, own_logits

__all__ = ["BERT"]


class BERT(nn.Module):
    """A token that sees both ways could just read the next one, so it predicts blanks instead."""

    def __init__(self, config: ModelConfig, rng: Generator) -> None:
        self.config, D = config, config.d_model
        self.embedding = parts.embedding(config, rng)
        self.segments = nn.Embedding(2, D, rng, scale=1.0)  # tells the texts of a pair apart
        self.positions = parts.positions(config, rng)
        self.first_norm = parts.norm(config)
        self.dropout = nn.Dropout(config.dropout, rng)
        self.layers = [nn.EncoderLayer(config, rng) for _ in range(config.layers)]
        self.norm = parts.norm(config) if config.norm == "pre" else None
        self.head, self.head_norm = nn.Linear(D, D, rng, config.bias), parts.norm(config)
        self.token_bias = nn.parameter(np.zeros(config.vocab_size))

    def encode(
        self, ids: Array, lengths: Array | None = None, segments: Array | None = None
    ) -> Tensor:
        """Token ids (B, S), and for a pair their segments of 0 or 1, to states (B, S, D)."""
        x = self.embedding(ids)
        if segments is None:
            segments = backend.array_module(x.data).zeros((1, 1), np.int32)
        x = self.dropout(self.first_norm(self.positions(x + self.segments(segments))))
        for layer in self.layers:
            x = layer(x, ops.Mask(lengths, lengths))
        return self.norm(x) if self.norm else x

    @fusable
    def logits(self, states: Tensor) -> Tensor:  # (..., D) -> (..., V)
        x = self.head_norm(ops.gelu(self.head(states)))
        return self.embedding.scores(x) + self.token_bias

    def forward(
        self, ids: Array, lengths: Array | None = None, segments: Array | None = None
    ) -> Tensor:
        """Logits (B, S, V) for the token that belongs at each position."""
        return self.logits(self.encode(ids, lengths, segments))

    def loss(self, batch: Batch, smoothing: float = 0.0) -> Tensor:
        """`batch.target` says where the source's blanks are, and `batch.labels` what was there."""
        inputs = batch.source, batch.source_lengths
        own = own_logits(self, "BERT", inputs, (*batch.source.shape, self.config.vocab_size))
        if own is None:  # only the blanks need logits
            logits = self.logits(_at(self.encode(*inputs), batch.target))
        else:
            logits = _at(own, batch.target)
        return ops.cross_entropy(logits, batch.labels, smoothing, ignore=PAD)


def _at(x: Tensor, places: Array) -> Tensor:
    """From x (B, S, ...), each sentence's vectors at `places` (B, blanks)."""
    B, S, D = x.shape
    rows = places + S * backend.array_module(places).arange(B)[:, None]
    return ops.embedding(x.reshape(B * S, D), rows)
