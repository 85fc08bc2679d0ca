"""Multi-head attention (paper section 3.2.2)."""

from typing import TYPE_CHECKING

from numpy.random import Generator

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.nn.layers import Linear
from minitransformer.nn.module import Module
from minitransformer.nn.overrides import fusable
from minitransformer.ops.attention_function import as_mask

if TYPE_CHECKING:
    from minitransformer.nn.cache import KVCache

__all__ = ["MultiHeadAttention", "merge_heads", "split_heads"]


class MultiHeadAttention(Module):
    """Project to `heads` sets of queries, keys and values, attend in each, and mix the results."""

    def __init__(
        self,
        d_model: int,
        heads: int,
        rng: Generator,
        d_k: int | None = None,
        d_v: int | None = None,
        *,
        kv_heads: int | None = None,  # in the paper, the same as `heads`
        bias: bool = True,
    ) -> None:
        if d_model % heads and not (d_k and d_v):
            raise ValueError(f"{heads} heads do not divide d_model {d_model}: give d_k and d_v.")
        d_k, d_v = d_k or d_model // heads, d_v or d_model // heads
        self.heads, self.kv_heads, self.d_k = heads, kv_heads or heads, d_k
        self.query = Linear(d_model, heads * d_k, rng, bias)  # every head's matrix, side by side
        self.key = Linear(d_model, self.kv_heads * d_k, rng, bias)
        self.value = Linear(d_model, self.kv_heads * d_v, rng, bias)
        self.output = Linear(heads * d_v, d_model, rng, bias)

    @fusable
    def forward(
        self,
        x: Tensor,  # (B, T, D): the positions that ask
        memory: Tensor | None = None,  # (B, S, D): the positions that answer; x itself if None
        mask: ops.Mask | None = None,
        cache: "KVCache | None" = None,
    ) -> Tensor:
        if cache is not None:  # decoding's shortcut to the same result
            return cache.attend(self, x, memory, as_mask(mask))

        memory = x if memory is None else memory
        q = split_heads(self.query(x), self.heads)  # (B, T, H, d_k)
        k = split_heads(self.key(memory), self.kv_heads)  # (B, S, H, d_k)
        v = split_heads(self.value(memory), self.kv_heads)  # (B, S, H, d_v)
        y = self.attend_heads(q, k, v, as_mask(mask))  # (B, T, H, d_v)
        return self.output(merge_heads(y))  # (B, T, D)

    def attend_heads(self, q: Tensor, k: Tensor, v: Tensor, mask: ops.Mask) -> Tensor:
        """softmax(q k^T / sqrt(d_k)) v in each head. Override this to attend in another way."""
        return ops.attention(q, k, v, mask)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(B, T, H * d) to (B, T, H, d): each head takes its own run of the features."""
    if len(shape := x.shape) != 3:
        raise ValueError(f"Attention takes (batch, time, d_model), not {len(shape)} axes.")
    return x.reshape(*shape[:2], heads, -1)


def merge_heads(y: Tensor) -> Tensor:
    """(B, T, H, d) to (B, T, H * d): the paper's Concat."""
    return y.reshape(*y.shape[:2], -1)
