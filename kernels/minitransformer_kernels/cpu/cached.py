"""Attention for one new token, reading the KV cache in place. One query is too few for tiles."""

from typing import Any

import numpy as np

from minitransformer_kernels.cpu.jit import dense, helper, kernel
from minitransformer_kernels.cpu.simd import (
    LANES,
    LOWEST,
    add,
    entry,
    exp,
    fma,
    largest,
    load,
    multiply,
    splat,
    store,
    total,
)
from minitransformer_kernels.cpu.tiles import padded, scratch

__all__ = ["attend_to_slots"]


def attend_to_slots(
    q: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    *,
    slots: np.ndarray,
    mask: Any,
    slopes: Any = None,
    bias: None = None,
) -> np.ndarray:
    (B, _, H, d_k), S = q.shape, slots.shape[1]
    lengths = np.full(B, min(S, int(mask.offset) + 1) if mask.causal else S, np.int32)
    if mask.k_lengths is not None:
        lengths = dense(np.minimum(lengths, mask.k_lengths), np.int32)
    y = np.zeros((B, 1, H, values.shape[2]), np.float32)
    arrays = dense(q), dense(keys), dense(values), dense(slots, np.int32), lengths
    owners = np.arange(H) // (H // keys.shape[1])  # the key head that each query head uses
    slopes = np.zeros(H, np.float32) if slopes is None else dense(slopes)
    _attend(*arrays, owners, slopes, int(mask.offset), np.float32(d_k**-0.5), y, scratch(H, S))
    return y


def _accepts(q: Any, keys: Any, values: Any, *, bias: Any = None, **options: Any) -> bool:
    """Heads must be whole vectors."""
    return q.shape[3] % LANES == values.shape[2] % LANES == 0 and bias is None


attend_to_slots.accepts = _accepts  # type: ignore[attr-defined]


@kernel
def _attend(
    q: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    lengths: np.ndarray,
    owners: np.ndarray,
    slopes: np.ndarray,
    position: int,
    scale: np.float32,
    y: np.ndarray,
    p: np.ndarray,
) -> None:
    """Heads are the inner loop, so that each slot is read from start to end, once."""
    (B, _, H, d_k), (_, G, d_v), room = q.shape, values.shape, p.shape[1]
    for b in range(B):
        n = max(lengths[b], 0)
        for h in range(H):
            store(p, h * room + max(padded(n) - LANES, 0), splat(-np.inf))
        for s in range(n):
            distance = np.float32(abs(position - s))
            for h in range(H):
                query, key, dot = (b * H + h) * d_k, (slots[b, s] * G + owners[h]) * d_k, splat(0)
                for j in range(0, d_k, LANES):
                    dot = fma(load(q, query + j), load(keys, key + j), dot)
                p[h, s] = total(dot) * scale - slopes[h] * distance
        for h in range(H):
            _softmax(p[h, : padded(n)])
        for s in range(n):
            for h in range(H):
                out, value = (b * H + h) * d_v, (slots[b, s] * G + owners[h]) * d_v
                weight = splat(entry(p, h * room + s))
                for j in range(0, d_v, LANES):
                    store(y, out + j, fma(weight, load(values, value + j), load(y, out + j)))


@helper
def _softmax(x: np.ndarray) -> None:
    """In place, on whole vectors."""
    shift, sums = splat(-max(largest(x), LOWEST)), splat(0)
    for i in range(0, x.size, LANES):
        store(x, i, exp(add(load(x, i), shift)))
        sums = add(sums, load(x, i))
    inverse = splat(0 if total(sums) == 0 else np.float32(1) / total(sums))
    for i in range(0, x.size, LANES):
        store(x, i, multiply(load(x, i), inverse))
