"""Multi-head attention (paper section 3.2.2)."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.random import Generator

from minitransformer import backend, ops
from minitransformer.autograd import Tensor, no_grad
from minitransformer.autograd.modes import switched
from minitransformer.nn.cache import KVCache
from minitransformer.nn.cursor import Start
from minitransformer.nn.layers import Linear, project
from minitransformer.nn.module import Module

__all__ = ["MultiHeadAttention", "record_attention"]

_record: ContextVar[dict[Module, np.ndarray] | None] = ContextVar("record", default=None)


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
        kv_heads: int | None = None,  # fewer than `heads` makes queries share keys and values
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

    def forward(
        self,
        x: Tensor,  # (B, T, D): the positions that ask
        memory: Tensor | None = None,  # (B, S, D): the positions that answer; x itself if None
        mask: ops.Mask | None = None,
        cache: KVCache | None = None,
    ) -> Tensor:
        if x.ndim != 3:
            raise ValueError(f"Attention takes (batch, time, d_model), not {x.shape}.")
        mask = ops.Mask() if mask is None else mask
        if not isinstance(mask, ops.Mask):
            raise TypeError(
                f"mask must be an ops.Mask(k_lengths=..., causal=...), not {type(mask)}."
            )
        if cache is None:
            q, k, v = self._project(x, memory, mask.offset, 0)
            extras = self._extras(q, k.shape[1], mask)
            y = ops.attention(q, k, v, mask, **extras)  # (B, T, H, d_v)
            _note_weights(self, q, k, mask, extras)
        else:
            y = self._attend_with_cache(x, memory, mask, cache)
        return self.output(y.reshape(*x.shape[:2], -1))  # (B, T, D)

    def _project(
        self, x: Tensor, memory: Tensor | None, q_start: Start, k_start: Start
    ) -> tuple[Tensor, Tensor, Tensor]:
        if memory is None:
            q, k, v = project(x, self.query, self.key, self.value)
        else:
            q, k, v = self.query(x), *project(memory, self.key, self.value)
        return (
            self._queries(_split(q, self.heads), q_start),  # (B, T, H, d_k)
            self._keys(_split(k, self.kv_heads), k_start),  # (B, S, H, d_k)
            _split(v, self.kv_heads),  # (B, S, H, d_v)
        )

    def _attend_with_cache(
        self, x: Tensor, memory: Tensor | None, mask: ops.Mask, cache: KVCache
    ) -> Tensor:
        past = cache._past(self, grows=memory is None)
        if memory is None or not past.length:  # the target grows, but the memory does not
            q, k, v = self._project(x, memory, mask.offset, past.length)
            past.add(k, v)
        else:
            q = self._queries(_split(self.query(x), self.heads), mask.offset)
        return past.attend(q, mask, **self._extras(q, past.slots.shape[1], mask))

    # The paper has no use for `start`, the first position, or for extras. `relative.py` does.

    def _queries(self, q: Tensor, start: Start) -> Tensor:
        return q

    def _keys(self, k: Tensor, start: Start) -> Tensor:
        return k

    def _extras(self, q: Tensor, keys: int, mask: ops.Mask) -> dict[str, Any]:
        return {}


def _split(x: Tensor, heads: int) -> Tensor:
    B, T, _ = x.shape
    return x.reshape(B, T, heads, -1)


@contextmanager
def record_attention() -> Iterator[dict[Module, np.ndarray]]:
    """Collect the weights (B, H, T, S) of each attention layer that runs without a cache."""
    weights: dict[Module, np.ndarray] = {}
    with switched(_record, weights):
        yield weights


def _note_weights(
    layer: Module, q: Tensor, k: Tensor, mask: ops.Mask, extras: dict[str, Any]
) -> None:
    """A fused kernel never forms the weights. With one-hot values, they are the output."""
    record = _record.get()
    if record is not None:
        B, S, H, _ = k.shape
        one_hot = np.tile(np.eye(S, dtype=k.dtype)[:, None], (B, 1, H, 1))
        v = Tensor(backend.to_device(one_hot, backend.device_of(k.data)))
        with no_grad(), backend.use_kernels("plain"):
            record[layer] = ops.attention(q, k, v, mask, **extras).numpy().swapaxes(1, 2)
