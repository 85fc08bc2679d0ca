"""Arrays as rows of vectors, and the two ways of sharing those out among threads.

A row must start at a multiple of 16 bytes. Rows of any other width are first copied and padded
with zeros, so that no kernel needs a second, scalar, path.

* An elementwise kernel gives each thread one vector: see `my_vector`.
* A kernel that sums along rows or down columns gives each block a band of rows. `lanes` threads
  lie along a row, and the block moves down its band `THREADS / lanes` rows at a time: see `Bands`.

With 128 float32 features a row is 32 vectors, so a block's 256 threads lie like this:

                features 0-3   4-7   ...   124-127
        row 0     thread 0      1    ...     31
        row 1        32        33    ...     63
        ...
        row 7       224       225    ...    255       then rows 8 to 15, and so on down the band
"""

import math
from typing import Any, NamedTuple

from numpy import int64, uint32

from minitransformer_kernels.cuda.language import ZERO, Array, Int, cuda
from minitransformer_kernels.cuda.launch import array_module, blocks_for, packed
from minitransformer_kernels.cuda.variants import constant
from minitransformer_kernels.cuda.vectors import VECTOR, atomic_add

__all__ = [
    "THREADS",
    "TILE",
    "Bands",
    "add_column_sums",
    "as_rows",
    "band_rows",
    "bands_of",
    "from_rows",
    "my_place",
    "my_vector",
    "padded_width",
    "vector_blocks",
    "vectors_in",
]

THREADS = 256
TILE = constant(lambda variant: THREADS * (4 if variant.dtype == "f32" else 8))  # a vector each
_BAND = 32  # rows; enough that what a block reads or writes only once hardly counts


def padded_width(width: int, like: Array) -> int:
    vector = 16 // like.dtype.itemsize
    return blocks_for(width, vector) * vector


def as_rows(array: Array | None, dtype: Any = None) -> Array:
    """(..., D) as (N, pitch), where the pitch is D rounded up to whole vectors."""
    if array is None:
        return None
    D, array = math.prod(array.shape[-1:]), packed(array, array.dtype if dtype is None else dtype)
    rows, pitch = array.reshape(-1, D), padded_width(D, array)
    if pitch == D:
        return rows
    padded = array_module(array).zeros((len(rows), pitch), array.dtype)
    padded[:, :D] = rows
    return padded


def from_rows(rows: Array, shape: tuple[int, ...]) -> Array:
    """The reverse of `as_rows`."""
    D = math.prod(shape[-1:])
    return (rows if rows.shape[1] == D else rows[:, :D].copy()).reshape(shape)


def vectors_in(rows: Array) -> int:
    return rows.shape[1] * rows.dtype.itemsize // 16


def vector_blocks(rows: Array) -> int:
    """The grid that has a thread for each vector."""
    return blocks_for(len(rows) * vectors_in(rows), THREADS)


@cuda.jit(device=True)
def my_vector(vectors: int) -> tuple[Any, Any]:
    """This thread's row and first column, if a row has this many vectors."""
    i = uint32(cuda.grid(1))  # quicker to divide; but unsigned times signed would be a float64
    return int64(i // uint32(vectors)), int64(i % uint32(vectors)) * VECTOR


class Bands(NamedTuple):
    """The grid is (band, stretch of `lanes` vectors)."""

    N: Int  # rows
    pitch: Int  # entries from one row to the next
    lanes: Int  # threads along a row: a power of two
    at_once: Int  # rows that a block holds at a time
    height: Int  # rows in a band: a multiple of `at_once`


def bands_of(rows: Array, most_lanes: int = THREADS) -> tuple[tuple[int, int], Bands]:
    """The grid, and the argument that tells a kernel about it."""
    (N, pitch), vectors = rows.shape, vectors_in(rows)
    lanes = min(1 << (vectors - 1).bit_length(), most_lanes)
    bands = Bands(N, pitch, lanes, THREADS // lanes, max(_BAND, THREADS // lanes))
    return (blocks_for(N, bands.height), blocks_for(vectors, lanes)), bands


@cuda.jit(device=True)
def my_place(bands: Bands) -> tuple[Any, Any]:
    """Which of the rows held at once this thread works on, and its first column."""
    thread, lanes = uint32(cuda.threadIdx.x), uint32(bands.lanes)
    return int64(thread // lanes), (cuda.blockIdx.y * bands.lanes + int64(thread % lanes)) * VECTOR


@cuda.jit(device=True)
def band_rows(bands: Bands) -> tuple[int, int]:
    """Where this block's band starts and stops."""
    start = cuda.blockIdx.x * bands.height
    return start, min(start + bands.height, bands.N)


@cuda.jit(device=True)
def add_column_sums(total: Array, D: int, sums: Array, tile: Array, bands: Bands) -> None:
    """Add the `sums` of the threads that share columns to `total`, which is D wide.

    They meet in shared memory first, so that a band makes one atomic addition for each column.
    """
    for j in range(VECTOR):
        tile[cuda.threadIdx.x * VECTOR + j] = sums[j]
    cuda.syncthreads()
    width = bands.lanes * VECTOR
    first = cuda.blockIdx.y * width
    for c in range(cuda.threadIdx.x, min(width, D - first), THREADS):
        column = ZERO
        for row in range(bands.at_once):
            column += tile[row * width + c]
        atomic_add(total, first + c, column)
    cuda.syncthreads()  # the next call will overwrite `tile`
