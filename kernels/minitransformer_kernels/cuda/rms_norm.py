"""RMS norm, laid out as `norm.py` is. With no mean to take away, a row needs one sum less."""

import math

from numpy import float32

from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cuda.language import ONE, ZERO, Array, Float, Floats, Int, Reals, cuda
from minitransformer_kernels.cuda.launch import array_module, empty, kernel_variants
from minitransformer_kernels.cuda.norm import LayerNorm, load_once, row_mean
from minitransformer_kernels.cuda.rows import (
    THREADS,
    TILE,
    Bands,
    add_column_sums,
    as_rows,
    band_rows,
    bands_of,
    from_rows,
    my_place,
)
from minitransformer_kernels.cuda.variants import DTYPES
from minitransformer_kernels.cuda.vectors import VECTOR, clear, load, store

__all__ = ["RMSNorm"]


@cuda.jit(device=True)
def _rescale(n: Array, D: int, eps: Float, lanes: int, tile: Array) -> Float:
    """n *= r, in place. Returns r, which is 1 / root mean square."""
    squares = ZERO
    for j in range(VECTOR):
        squares += n[j] * n[j]
    r = ONE / math.sqrt(row_mean(squares, D, lanes, tile) + eps)
    for j in range(VECTOR):
        n[j] *= r
    return r


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _rms_norm_forward(x: Reals, gain: Reals, y: Reals, bands: Bands, D: Int, eps: Float) -> None:
    tile = cuda.shared.array(TILE, float32)
    g, n = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    load_once(g, gain, tile, bands)
    (mine, c), (start, stop) = my_place(bands), band_rows(bands)
    for first in range(start, stop, bands.at_once):
        at, inside = (first + mine) * bands.pitch + c, first + mine < stop and c < D
        clear(n)
        if inside:
            load(n, x, at)
        _rescale(n, D, eps, bands.lanes, tile)
        if inside:
            for j in range(VECTOR):
                n[j] *= g[j]
            store(y, at, n)


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _rms_norm_backward(
    dy: Reals,
    x: Reals,
    gain: Reals,
    dx: Reals,
    total_dgain: Floats,  # (D,): each band adds its share
    bands: Bands,
    D: Int,
    eps: Float,
) -> None:
    """dx = r * (dn - n * mean(dn * n)), where dn = dy * gain."""
    tile = cuda.shared.array(TILE, float32)
    n, d = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)  # d: dy, dn, dx
    g, dgain = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    load_once(g, gain, tile, bands)
    clear(dgain)
    (mine, c), (start, stop) = my_place(bands), band_rows(bands)
    for first in range(start, stop, bands.at_once):
        at, inside = (first + mine) * bands.pitch + c, first + mine < stop and c < D
        clear(n)
        clear(d)
        if inside:
            load(n, x, at)
            load(d, dy, at)
        r, sum_dn_n = _rescale(n, D, eps, bands.lanes, tile), ZERO
        if inside:
            for j in range(VECTOR):
                dgain[j] += d[j] * n[j]
                d[j] *= g[j]
                sum_dn_n += d[j] * n[j]
        mean_dn_n = row_mean(sum_dn_n, D, bands.lanes, tile)
        if inside:
            for j in range(VECTOR):
                d[j] = r * (d[j] - n[j] * mean_dn_n)
            store(dx, at, d)
    add_column_sums(total_dgain, D, dgain, tile, bands)


class RMSNorm(Accumulating):
    """The gradient of the gain is float32."""

    accepts = staticmethod(LayerNorm.accepts)

    def forward(self, x: Array, gain: Array, *, eps: float = 1e-5) -> Array:
        rows, gain = as_rows(x), as_rows(gain)
        y, (grid, bands) = empty(rows, dtype=x.dtype), bands_of(rows)
        _rms_norm_forward(x.dtype)[grid](rows, gain, y, bands, x.shape[-1], eps)
        self.saved = rows, gain, eps
        return from_rows(y, x.shape)

    def backward(self, dy: Array) -> tuple[Array | None, ...]:
        rows, gain, eps = self.saved
        (grid, bands), D = bands_of(rows), dy.shape[-1]
        dx, dgain = empty(rows, dtype=rows.dtype), self.total_or_zeros(1, array_module(dy), (D,))
        launch = _rms_norm_backward(dx.dtype)[grid]
        launch(as_rows(dy, dx.dtype), rows, gain, dx, dgain, bands, D, eps)
        return self.not_yet_added(from_rows(dx, dy.shape), dgain)
