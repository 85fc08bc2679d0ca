"""Dropout and the residual sum, in one launch. The mask is the plain op's hash, bit for bit."""

import math
from typing import Any, NamedTuple

from numpy import float32, uint32

from minitransformer_kernels.cuda.language import (
    ZERO,
    Array,
    Float,
    Int,
    MaybeReals,
    MaybeUInts,
    Reals,
    UInt,
    cuda,
    given,
)
from minitransformer_kernels.cuda.launch import empty, kernel_variants, packed
from minitransformer_kernels.cuda.rows import (
    THREADS,
    as_rows,
    from_rows,
    my_vector,
    vector_blocks,
    vectors_in,
)
from minitransformer_kernels.cuda.variants import DTYPES
from minitransformer_kernels.cuda.vectors import VECTOR, load, store

__all__ = ["Drop", "Dropout", "Residual", "drop_arguments", "drop_out", "site_key"]


class Drop(NamedTuple):
    """The part of a `Noise` that stays the same from step to step."""

    site: UInt
    positions: UInt  # rows in each sentence
    threshold: UInt  # an entry whose hash is below this is dropped
    scale: Float  # 1 / (1 - rate)


def drop_arguments(noise: Any, shape: tuple[int, ...]) -> tuple[Array | None, Drop]:
    """A `Noise`, or None, as the two arguments `draw` and `drop` that kernels take."""
    if noise is None:
        return None, Drop(site=0, positions=1, threshold=0, scale=1)
    drop = Drop(noise.site, math.prod(shape[1:-1]), int(noise.rate * 2**32), 1 / (1 - noise.rate))
    return packed(noise.draw, uint32), drop


@cuda.jit(device=True)
def _scramble(h: UInt) -> UInt:
    """Numba widens integers to 64 bits, so each step is cut back to 32."""
    h = uint32(h)
    h = uint32((h ^ (h >> 16)) * uint32(0x85EBCA6B))
    h = uint32((h ^ (h >> 13)) * uint32(0xC2B2AE35))
    return uint32(h ^ (h >> 16))


@cuda.jit(device=True)
def site_key(draw: MaybeUInts, drop: Drop) -> UInt:
    """The hash of (seed, step, site), plus the place of this batch's first sentence in the step."""
    if not given(draw):
        return uint32(0)
    return uint32(_scramble(draw[0] ^ drop.site) + draw[1])


@cuda.jit(device=True)
def drop_out(values: Array, key: UInt, drop: Drop, row: int, column: int) -> None:
    """Multiplying by zero, as the plain op does, lets a NaN show even where it is dropped."""
    if drop.threshold == 0:
        return
    sentence, position = uint32(row) // drop.positions, uint32(row) % drop.positions
    h = _scramble(_scramble(key + sentence) + position)
    for j in range(VECTOR):
        keep = _scramble(h + uint32(column + j)) >= drop.threshold
        values[j] *= drop.scale if keep else ZERO


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _dropout(
    update: Reals, x: MaybeReals, y: Reals, draw: MaybeUInts, drop: Drop, N: Int, vectors: Int
) -> None:
    """y = x + dropout(update), all N rows of `vectors` vectors."""
    values, skipped = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    row, c = my_vector(vectors)
    if row >= N:  # the last block overhangs the end
        return
    at = row * vectors * VECTOR + c
    load(values, update, at)
    drop_out(values, site_key(draw, drop), drop, row, c)
    if given(x):
        load(skipped, x, at)
        for j in range(VECTOR):
            values[j] += skipped[j]
    store(y, at, values)


def _add_dropped(x: Array | None, update: Array, noise: Any) -> Array:
    if x is None and noise is None:
        return update
    rows, (draw, drop) = as_rows(update), drop_arguments(noise, update.shape)
    y = empty(rows, dtype=rows.dtype)
    launch = _dropout(rows.dtype)[vector_blocks(rows)]
    launch(rows, as_rows(x), y, draw, drop, len(rows), vectors_in(rows))
    return from_rows(y, update.shape)


class Dropout:
    """y = x * keep / (1 - rate). Backward hashes again, and so finds the same mask."""

    def forward(self, x: Array, *, noise: Any) -> Array:
        self.noise, self.dtype = noise, x.dtype
        return _add_dropped(None, x, noise)

    def backward(self, dy: Array) -> Array:
        return _add_dropped(None, packed(dy, self.dtype), self.noise)


class Residual:
    """y = x + dropout(update)."""

    def forward(self, x: Array, update: Array, *, noise: Any) -> Array:
        self.noise, self.dtype = noise, x.dtype
        return _add_dropped(x, update, noise)

    def backward(self, dy: Array) -> tuple[Array, Array]:
        return dy, _add_dropped(None, packed(dy, self.dtype), self.noise)
