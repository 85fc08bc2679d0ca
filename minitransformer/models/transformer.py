"""The encoder-decoder of "Attention Is All You Need" (Figure 1).

B is the batch, S the source length, T the target length, D d_model and V the vocabulary.
"""

from numpy.random import Generator

from minitransformer import nn, ops
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.config import ModelConfig
from minitransformer.data.batching import Batch
from minitransformer.nn import parts
from minitransformer.nn.overrides import fusable

__all__ = ["Transformer"]


class Transformer(nn.Module):
    """One embedding table reads the source, reads the target, and scores the output."""

    def __init__(self, config: ModelConfig, rng: Generator) -> None:
        self.config = config
        self.embedding = parts.embedding(config, rng)
        self.source_positions = parts.positions(config, rng)
        self.target_positions = parts.positions(config, rng)
        self.source_dropout = nn.Dropout(config.dropout, rng)
        self.target_dropout = nn.Dropout(config.dropout, rng)
        self.encoder = [nn.EncoderLayer(config, rng) for _ in range(config.layers)]
        self.decoder = [nn.DecoderLayer(config, rng) for _ in range(config.decoder_depth)]
        # Pre-norm never normalises the residual stream itself, so each stack ends with a norm.
        self.encoder_norm = parts.norm(config) if config.norm == "pre" else None
        self.decoder_norm = parts.norm(config) if config.norm == "pre" else None

    def encode(self, source: Array, lengths: Array) -> Tensor:
        """Token ids (B, S) to the `memory` (B, S, D) that the decoder consults."""
        x = self.source_dropout(self.source_positions(self.embedding(source)))
        for layer in self.encoder:
            x = layer(x, ops.Mask(lengths, lengths))
        return self.encoder_norm(x) if self.encoder_norm else x

    def decode(
        self, target: Array, memory: Tensor, source_lengths: Array, cache: nn.KVCache | None = None
    ) -> Tensor:
        """Target ids (B, T) to states (B, T, D). With a cache, pass only the new tokens."""
        offset = cache.length if cache else 0
        self_mask = ops.Mask(causal=True, offset=offset)  # padding comes last, so this hides it too
        cross_mask = ops.Mask(k_lengths=source_lengths)
        x = self.target_dropout(self.target_positions(self.embedding(target), offset))
        for layer in self.decoder:
            x = layer(x, memory, self_mask, cross_mask, cache)
        if cache:
            cache.length += x.shape[1]
        return self.decoder_norm(x) if self.decoder_norm else x

    def logits(self, states: Tensor) -> Tensor:
        """Score each token by its embedding's dot product with the state: (..., D) to (..., V)."""
        return self.embedding.scores(states)

    def forward(self, batch: Batch) -> Tensor:
        """Logits (B, T, V) for each target token, given the source and the tokens before it."""
        memory = self.encode(batch.source, batch.source_lengths)
        return self.logits(self.decode(batch.target, memory, batch.source_lengths))

    @fusable
    def loss(self, batch: Batch, smoothing: float = 0.0) -> Tensor:
        """The cross-entropy of those logits, summed over the batch's real target tokens.

        `batch.target` is the true translation shifted right by one token (teacher forcing), so
        one forward pass scores every position.
        """
        return ops.cross_entropy(self(batch), batch.labels, smoothing, ignore=batch.padding)
