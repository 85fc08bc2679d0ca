"""The embedding: gather rows of the table, and scatter their gradients back."""

from typing import Any

from numpy import float32, int64, uint32

from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cuda.language import (
    NAN,
    ZERO,
    Array,
    Float,
    Floats,
    Int,
    Ints,
    Reals,
    cuda,
)
from minitransformer_kernels.cuda.launch import (
    array_module,
    blocks_for,
    empty,
    indices,
    kernel_variants,
    packed,
)
from minitransformer_kernels.cuda.rows import (
    THREADS,
    as_rows,
    from_rows,
    my_vector,
    vector_blocks,
    vectors_in,
)
from minitransformer_kernels.cuda.variants import DTYPES
from minitransformer_kernels.cuda.vectors import IS_HALF, VECTOR, atomic_add, load, store, unpack

__all__ = ["Embedding"]


@cuda.jit(device=True)
def _checked(token: int, scale: Float, V: int) -> tuple[Any, Float]:
    """An id that is outside the table stands for row 0 times NaN."""
    return (int64(token), scale) if 0 <= token < V else (int64(0), NAN)


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _gather(table: Reals, ids: Ints, y: Reals, scale: Float, V: Int, N: Int, vectors: Int) -> None:
    values = cuda.local.array(VECTOR, float32)
    row, c = my_vector(vectors)
    if row >= N:
        return
    pitch, (token, scale) = vectors * VECTOR, _checked(ids[row], scale, V)
    load(values, table, token * pitch + c)
    for j in range(VECTOR):
        values[j] *= scale
    store(y, row * pitch + c, values)


@cuda.jit(device=True)
def _number(entry: Any) -> Float:
    if IS_HALF:
        return unpack(entry)[0]
    return entry


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _scatter(dy: Reals, ids: Ints, dtable: Floats, scale: Float, V: Int, size: Int, D: Int) -> None:
    """dtable[ids] += scale * dy. Tokens repeat, so the additions are atomic.

    They take 4 bytes each, so here a thread has one number and not a vector: that is what makes
    the addresses of a warp neighbours.
    """
    i = cuda.grid(1)
    if i >= size:
        return
    row, c = int64(uint32(i) // uint32(D)), int64(uint32(i) % uint32(D))
    token, scale = _checked(ids[row], scale, V)
    value = _number(dy[i]) * scale
    if value != ZERO:  # or all the padding would queue up to add nothing to one row
        atomic_add(dtable, token * D + c, value)


class Embedding(Accumulating):
    """y = scale * table[ids]. The table's gradient is float32."""

    def forward(self, table: Array, *, ids: Array, scale: float = 1.0) -> Array:
        rows, ids = as_rows(table), indices(ids)
        y = empty(rows, (ids.size, rows.shape[1]), rows.dtype)
        _gather(y.dtype)[vector_blocks(y)](rows, ids, y, scale, len(rows), len(y), vectors_in(y))
        self.saved = table.shape, table.dtype, ids, scale
        return from_rows(y, (*ids.shape, table.shape[1]))

    def backward(self, dy: Array) -> Array:
        shape, dtype, ids, scale = self.saved
        dtable = self.total_or_zeros(0, array_module(dy), shape)
        launch = _scatter(dtype)[blocks_for(dy.size, THREADS)]
        launch(packed(dy, dtype), ids, dtable, scale, shape[0], dy.size, shape[1])
        return self.not_yet_added(dtable)[0]
