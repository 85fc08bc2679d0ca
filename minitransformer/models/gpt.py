"""GPT: the decoder alone, which continues a text. With other settings it is LLaMA."""

from numpy.random import Generator

from minitransformer import nn, ops
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.config import ModelConfig
from minitransformer.data.batching import Batch
from minitransformer.nn import parts
from minitransformer.nn.overrides import fusable

__all__ = ["GPT"]


class GPT(nn.Module):
    """With no source to look at, a decoder layer is an encoder layer under a causal mask."""

    def __init__(self, config: ModelConfig, rng: Generator) -> None:
        self.config = config
        self.embedding = parts.embedding(config, rng)
        self.positions = parts.positions(config, rng)
        self.dropout = nn.Dropout(config.dropout, rng)
        self.layers = [nn.EncoderLayer(config, rng) for _ in range(config.layers)]
        self.norm = parts.norm(config) if config.norm == "pre" else None

    def decode(self, ids: Array, cache: nn.KVCache | None = None) -> Tensor:
        """Token ids (B, T), padded at the end, to states (B, T, D). With a cache, only new ids."""
        offset = cache.length if cache else 0
        x = self.dropout(self.positions(self.embedding(ids), offset))
        for layer in self.layers:
            x = layer(x, ops.Mask(causal=True, offset=offset), cache)
        if cache:
            cache.length += x.shape[1]
        return self.norm(x) if self.norm else x

    def logits(self, states: Tensor) -> Tensor:  # (..., D) -> (..., V)
        return self.embedding.scores(states)

    def forward(self, ids: Array, cache: nn.KVCache | None = None) -> Tensor:
        """Logits (B, T, V) for the token that follows each one."""
        return self.logits(self.decode(ids, cache))

    @fusable
    def loss(self, batch: Batch, smoothing: float = 0.0) -> Tensor:
        """The summed cross-entropy of the batch's labels. Its source is not used."""
        return ops.cross_entropy(self(batch.target), batch.labels, smoothing, ignore=batch.padding)
