"""RoPE's rotation. Backward is the same kernel, turning the other way.

Each half of a head is taken as a row, so a thread loads a vector and its partner one row on.
"""

from numpy import float32, int64, uint32

from minitransformer_kernels.cuda.language import Array, Float, Floats, Int, Reals, cuda
from minitransformer_kernels.cuda.launch import blocks_for, empty, kernel_variants, packed
from minitransformer_kernels.cuda.rows import THREADS, as_rows, from_rows, my_vector, vectors_in
from minitransformer_kernels.cuda.variants import DTYPES
from minitransformer_kernels.cuda.vectors import VECTOR, load, store

__all__ = ["Rotate"]


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _rotate(
    x: Reals,  # (N, 2, pitch), where N is B * T * H
    cos: Floats,  # (T, half)
    sin: Floats,
    y: Reals,  # out, as x
    direction: Float,
    N: Int,
    T: Int,
    H: Int,
    half: Int,
    vectors: Int,
) -> None:
    a, b = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    head, c = my_vector(vectors)
    if head >= N:
        return
    pitch, t = vectors * VECTOR, int64(uint32(uint32(head) // uint32(H)) % uint32(T))
    at = 2 * head * pitch + c
    load(a, x, at)
    load(b, x, at + pitch)
    for j in range(VECTOR):
        if c + j < half:
            along, across = cos[t * half + c + j], direction * sin[t * half + c + j]
            a[j], b[j] = a[j] * along - b[j] * across, a[j] * across + b[j] * along
    store(y, at, a)
    store(y, at + pitch, b)


class Rotate:
    """The tables stay float32, whatever x is."""

    def forward(self, x: Array, *, cos: Array, sin: Array) -> Array:
        self.tables, self.dtype = (packed(cos), packed(sin)), x.dtype
        return self._turned(x, 1)

    def backward(self, dy: Array) -> Array:
        return self._turned(packed(dy, self.dtype), -1)

    def _turned(self, x: Array, direction: int) -> Array:
        B, T, H, d = x.shape
        rows = as_rows(packed(x, x.dtype).reshape(-1, d // 2))
        y, N, vectors = empty(rows, dtype=x.dtype), B * T * H, vectors_in(rows)
        launch = _rotate(x.dtype)[blocks_for(N * vectors, THREADS)]
        launch(rows, *self.tables, y, direction, N, T, H, d // 2, vectors)
        return from_rows(y, (2 * N, d // 2)).reshape(x.shape)
