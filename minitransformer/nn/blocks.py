"""The encoder and decoder layers of the paper's Figure 1 (section 3.1).

`parts` builds the attention, feed-forward and norm layers that the settings ask for. By default
those are the paper's: `MultiHeadAttention`, `FeedForward` and `LayerNorm`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.random import Generator

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.config import ModelConfig
from minitransformer.nn import parts
from minitransformer.nn.layers import Dropout, LayerNorm
from minitransformer.nn.module import Module
from minitransformer.nn.overrides import fusable
from minitransformer.ops.checks import expect

if TYPE_CHECKING:
    from minitransformer.nn.cache import KVCache

__all__ = ["DecoderLayer", "EncoderLayer", "PostNorm", "PreNorm"]


class _Residual(Module):
    """A residual connection around `layer`. Further arguments of a call are passed on to it."""

    def __init__(
        self,
        layer: Module,
        d_model: int,
        dropout: float,
        rng: Generator,
        norm: Module | None = None,
    ) -> None:
        self.layer = layer
        self.norm = norm or LayerNorm(d_model)
        self.dropout = Dropout(dropout, rng)


class PostNorm(_Residual):
    """norm(x + dropout(layer(x))): the paper's "Add & Norm"."""

    @fusable
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        update = self.layer(x, *args, **kwargs)
        return self.norm(_add(x, self.dropout(update)))


class PreNorm(_Residual):
    """x + dropout(layer(norm(x))). Not the paper's order, but it allows a higher learning rate."""

    @fusable
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        update = self.layer(self.norm(x), *args, **kwargs)
        return _add(x, self.dropout(update))


def _add(x: Tensor, update: Tensor) -> Tensor:
    """A sub-layer that returned another shape would be broadcast without a word."""
    return x + expect("the sub-layer's output", update, x.shape)


class EncoderLayer(Module):
    """Each position gathers from the others, then works on what it gathered."""

    def __init__(self, config: ModelConfig, rng: Generator) -> None:
        self.self_attention = _wrap(parts.self_attention(config, rng), config, rng)
        self.feed_forward = _wrap(parts.feed_forward(config, rng), config, rng)

    def forward(
        self, x: Tensor, mask: ops.Mask | None = None, cache: KVCache | None = None
    ) -> Tensor:  # (B, S, D)
        x = self.self_attention(x, mask=mask, cache=cache)
        return self.feed_forward(x)


class DecoderLayer(Module):
    """An encoder layer with one more step: looking at the encoder's output, `memory`."""

    def __init__(self, config: ModelConfig, rng: Generator) -> None:
        self.self_attention = _wrap(parts.self_attention(config, rng), config, rng)
        self.cross_attention = _wrap(parts.attention(config, rng), config, rng)
        self.feed_forward = _wrap(parts.feed_forward(config, rng), config, rng)

    def forward(
        self,
        x: Tensor,  # (B, T, D)
        memory: Tensor,  # (B, S, D)
        self_mask: ops.Mask,
        cross_mask: ops.Mask | None = None,
        cache: KVCache | None = None,
    ) -> Tensor:
        x = self.self_attention(x, mask=self_mask, cache=cache)
        x = self.cross_attention(x, memory, mask=cross_mask, cache=cache)
        return self.feed_forward(x)


def _wrap(layer: Module, config: ModelConfig, rng: Generator) -> _Residual:
    wrapper = PreNorm if config.norm == "pre" else PostNorm
    return wrapper(layer, config.d_model, config.dropout, rng, parts.norm(config))
