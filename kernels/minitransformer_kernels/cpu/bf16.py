"""Matrix products with both factors rounded to bfloat16, and the sums kept in float32.

A bfloat16 is the top half of a float32, so two fit in a 32-bit word. With AVX512-BF16, one
instruction multiplies 16 such pairs by 16 others: twice the work of a float32 instruction. NumPy's
BLAS does not offer it, so the product is written here: pair up both factors along the summed axis,
then sweep over the result in blocks that fit the registers.
"""

import numpy as np

from minitransformer_kernels.cpu.bf16_vectors import (
    HEIGHT,
    INFINITY,
    NAN,
    WIDTH,
    block,
    is_native,
    pair_vectors,
)
from minitransformer_kernels.cpu.jit import dense, helper, kernel
from minitransformer_kernels.cpu.simd import LANES

__all__ = ["is_native", "matmul"]

_DEPTH = 128  # pairs summed in one sweep, so that their 32 KB of b stay in the nearest cache
_ROWS = 16 * HEIGHT  # rows of a that are paired at a time


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """a (M, K) @ b (K, N). Either may be the transpose of a dense array; `out` must be dense."""
    (M, K), N = a.shape, b.shape[1]
    out = np.empty((M, N), np.float32) if out is None else out
    panels = np.empty((-(-N // WIDTH), (K + 1) // 2, WIDTH), np.uint32)
    _pair_b(*_bits(b), panels)
    scratch = np.zeros((_ROWS, _DEPTH), np.uint32), np.zeros((HEIGHT, WIDTH), np.float32)
    _multiply(*_bits(a), panels, out, *scratch)
    return out


def _bits(x: np.ndarray) -> tuple[np.ndarray, bool]:
    """The array as it lies in memory, as integers, and whether x is the transpose of that."""
    transposed = not x.flags.c_contiguous
    return dense(x.T if transposed else x).view(np.uint32), transposed


@helper
def _rounded(bits: int) -> np.uint32:
    """A float's top half, to nearest. A NaN is not rounded, which could carry it over to zero."""
    return np.uint32(NAN if np.uint32(bits & 0x7FFFFFFF) > INFINITY else bits + 0x8000)


@helper
def _pair(first: int, second: int) -> np.uint32:
    """Join two floats' top halves."""
    low, high = _rounded(first), _rounded(second)
    return np.uint32(np.uint32(low >> np.uint32(16)) | np.uint32(high & np.uint32(0xFFFF0000)))


@helper
def _pair_neighbours(pairs: np.ndarray, x: np.ndarray) -> None:
    """x[0] with x[1], x[2] with x[3], and an odd one out with zero."""
    for i in range(x.size // 2):
        pairs[i] = _pair(x[2 * i], x[2 * i + 1])
    if x.size % 2:
        pairs[x.size // 2] = _pair(x[x.size - 1], 0)


@helper
def _pair_rows(pairs: np.ndarray, at: int, x: np.ndarray, k: int, start: int, width: int) -> None:
    """`width` entries of row 2k of x with those below them, or at the bottom with zeros."""
    (K, N), whole = x.shape, 0
    width = min(width, N - start)
    if 2 * k + 1 < K:
        whole = width - width % LANES
        for j in range(0, whole, LANES):
            pair_vectors(pairs, at + j, x, 2 * k * N + start + j, N)
    for j in range(whole, width):
        below = x[2 * k + 1, start + j] if 2 * k + 1 < K else np.uint32(0)
        pairs.flat[at + j] = _pair(x[2 * k, start + j], below)


@kernel
def _pair_b(b: np.ndarray, transposed: bool, panels: np.ndarray) -> None:
    """panels[p, k, j] pairs rows 2k and 2k + 1 of the factor, at column p * WIDTH + j."""
    if transposed:
        for j in range(len(b)):
            _pair_neighbours(panels[j // WIDTH, :, j % WIDTH], b[j])
    else:
        for k in range(panels.shape[1]):
            for p in range(len(panels)):
                _pair_rows(panels, (p * panels.shape[1] + k) * WIDTH, b, k, p * WIDTH, WIDTH)


@kernel
def _multiply(
    a: np.ndarray,
    transposed: bool,
    panels: np.ndarray,
    c: np.ndarray,
    pairs: np.ndarray,
    edge: np.ndarray,
) -> None:
    """c = a @ the factor in `panels`. A block that would overhang c goes through `edge`."""
    (M, N), K = c.shape, panels.shape[1]
    flat = pairs.reshape(pairs.size)
    down, across = (1, _ROWS) if transposed else (_DEPTH, 1)  # the strides within `pairs`
    for top in range(0, M, _ROWS):
        rows = min(_ROWS, M - top)
        for first in range(0, K, _DEPTH):
            depth = min(_DEPTH, K - first)
            if transposed:
                for k in range(depth):
                    _pair_rows(pairs, k * _ROWS, a, first + k, top, rows)
            else:
                for i in range(rows):
                    _pair_neighbours(pairs[i], a[top + i, 2 * first : 2 * (first + depth)])
            for p in range(len(panels)):
                left, b = p * WIDTH, panels[p, first]
                for i in range(0, rows, HEIGHT):
                    a_rows, target = flat[i * down :], c[top + i, left:]
                    if i + HEIGHT <= rows and left + WIDTH <= N:
                        block(target, N, first > 0, a_rows, down, across, b, depth)
                        continue
                    block(edge[0], WIDTH, False, a_rows, down, across, b, depth)
                    for row in range(min(HEIGHT, rows - i)):
                        line = c[top + i + row, left : left + WIDTH]
                        for j in range(line.size):
                            line[j] = edge[row, j] + (line[j] if first else np.float32(0))
