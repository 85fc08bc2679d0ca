"""Layer norm, alone or after a residual sum with dropout, in one pass over memory each way.

A row stays in registers, a vector in each of its threads (see `Bands`), while they work out its
means. Backward finds the mean and the variance again, so forward stores neither.
"""

import math
from typing import Any

from numpy import float32

from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cuda.language import (
    ONE,
    WARP,
    ZERO,
    Array,
    Float,
    Floats,
    Int,
    MaybeReals,
    MaybeUInts,
    Reals,
    cuda,
    given,
)
from minitransformer_kernels.cuda.launch import array_module, empty, kernel_variants
from minitransformer_kernels.cuda.noise import Drop, drop_arguments, drop_out, site_key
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

__all__ = ["LayerNorm", "ResidualNorm", "ResidualPreNorm", "load_once", "row_mean"]

_WIDEST = THREADS * 4  # features: a float32 vector for each thread of a block


@cuda.jit(device=True)
def load_once(values: Array, parameter: Reals, tile: Array, bands: Bands) -> None:
    """Every row needs the same gain and bias. The first row's threads fetch them for the rest."""
    mine, c = my_place(bands)
    if mine == 0:
        clear(values)
        if c < bands.pitch:
            load(values, parameter, c)
        for j in range(VECTOR):
            tile[c + j] = values[j]
    cuda.syncthreads()
    for j in range(VECTOR):
        values[j] = tile[c + j]
    cuda.syncthreads()  # before `tile` is used again


@cuda.jit(device=True)
def row_mean(value: Float, D: int, lanes: int, tile: Array) -> Float:
    """The sum of `value` over a row's threads, divided by D. The whole block must call this."""
    for step in range(5):  # `lanes_sum`, with fixed counts: an open loop costs many registers
        if 1 << step < lanes:
            value += cuda.shfl_xor_sync(0xFFFFFFFF, value, 1 << step)
    if lanes > WARP:  # the row spans several warps, which can meet only in shared memory
        warp, warps = cuda.threadIdx.x // WARP, lanes // WARP
        if cuda.laneid == 0:
            tile[warp] = value
        cuda.syncthreads()
        value, first = ZERO, warp & -warps  # rounded down to a multiple of `warps`
        for other in range(THREADS // WARP):
            if other < warps:
                value += tile[first + other]
        cuda.syncthreads()
    return value / float32(D)


@cuda.jit(device=True)
def _normalise(n: Array, c: int, D: int, eps: Float, lanes: int, tile: Array) -> Float:
    """n = (n - mean) * r, in place. Returns r, which is 1 / standard deviation."""
    total = ZERO
    for j in range(VECTOR):
        total += n[j]
    mean = row_mean(total, D, lanes, tile)
    squares = ZERO  # a second sum, because mean(x^2) - mean(x)^2 cancels badly in float32
    for j in range(VECTOR):
        n[j] = n[j] - mean if c + j < D else ZERO
        squares += n[j] * n[j]
    r = ONE / math.sqrt(row_mean(squares, D, lanes, tile) + eps)
    for j in range(VECTOR):
        n[j] *= r
    return r


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _layer_norm_forward(
    x: Reals,  # (N, D)
    update: MaybeReals,  # (N, D)
    gain: Reals,  # (D,)
    bias: Reals,  # (D,)
    y: Reals,  # out (N, D)
    summed: MaybeReals,  # out (N, D): x + dropout(update)
    draw: MaybeUInts,
    drop: Drop,
    bands: Bands,
    D: Int,
    eps: Float,
) -> None:
    tile = cuda.shared.array(TILE, float32)
    g, b = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    n, change = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    load_once(g, gain, tile, bands)
    load_once(b, bias, tile, bands)
    (mine, c), (start, stop), key = my_place(bands), band_rows(bands), site_key(draw, drop)

    for first in range(start, stop, bands.at_once):
        row = first + mine
        at, inside = row * bands.pitch + c, row < stop and c < D
        clear(n)  # a thread outside the array stays, with zeros: the sums wait for everyone
        if inside:
            load(n, x, at)
        if inside and given(update):
            load(change, update, at)
            drop_out(change, key, drop, row, c)
            for j in range(VECTOR):
                n[j] += change[j]
            if given(summed):
                store(summed, at, n)
        _normalise(n, c, D, eps, bands.lanes, tile)
        if inside:
            for j in range(VECTOR):
                n[j] = g[j] * n[j] + b[j]
            store(y, at, n)


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _layer_norm_backward(
    dy: Reals,  # (N, D)
    dsummed: MaybeReals,  # (N, D): the gradient from any other use of `summed`
    summed: Reals,  # (N, D): what was normalised
    gain: Reals,  # (D,)
    dx: Reals,  # out (N, D)
    dupdate: MaybeReals,  # out (N, D)
    total_dgain: Floats,  # (D,): each band adds its share
    total_dbias: Floats,
    draw: MaybeUInts,
    drop: Drop,
    bands: Bands,
    D: Int,
    eps: Float,
) -> None:
    """dx = r * (dn - mean(dn) - n * mean(dn * n)), where dn = dy * gain."""
    tile = cuda.shared.array(TILE, float32)
    n, d = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)  # d: dy, dn, dx
    dgain, dbias = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    g = cuda.local.array(VECTOR, float32)
    load_once(g, gain, tile, bands)
    clear(dgain)
    clear(dbias)
    (mine, c), (start, stop), key = my_place(bands), band_rows(bands), site_key(draw, drop)

    for first in range(start, stop, bands.at_once):
        row = first + mine
        at, inside = row * bands.pitch + c, row < stop and c < D
        clear(n)
        clear(d)
        if inside:
            load(n, summed, at)
            load(d, dy, at)
        r = _normalise(n, c, D, eps, bands.lanes, tile)
        sum_dn = sum_dn_n = ZERO
        if inside:
            for j in range(VECTOR):
                dgain[j] += d[j] * n[j]
                dbias[j] += d[j]
                d[j] *= g[j]
                sum_dn += d[j]
                sum_dn_n += d[j] * n[j]
        mean_dn = row_mean(sum_dn, D, bands.lanes, tile)
        mean_dn_n = row_mean(sum_dn_n, D, bands.lanes, tile)
        if inside:
            for j in range(VECTOR):
                d[j] = r * (d[j] - mean_dn - n[j] * mean_dn_n)
            if given(dsummed):
                load(n, dsummed, at)
                for j in range(VECTOR):
                    d[j] += n[j]
            store(dx, at, d)
            if given(dupdate):
                drop_out(d, key, drop, row, c)
                store(dupdate, at, d)

    add_column_sums(total_dgain, D, dgain, tile, bands)
    add_column_sums(total_dbias, D, dbias, tile, bands)


class _Norm(Accumulating):
    """The two launches that all three ops share. The gradients of gain and bias are float32."""

    needs_grad = True

    @staticmethod
    def accepts(x: Array, *others: Array, **options: Any) -> bool:
        return x.shape[-1] <= _WIDEST

    def _forward(self, arrays: tuple[Array, ...], noise: Any, eps: float, keep_sum: bool) -> Array:
        (rows, update, gain, bias), shape = map(as_rows, arrays), arrays[0].shape
        y = empty(rows, dtype=rows.dtype)
        summed = empty(rows, dtype=rows.dtype) if keep_sum else None
        (grid, bands), (draw, drop) = bands_of(rows), drop_arguments(noise, shape)
        launch = _layer_norm_forward(rows.dtype)[grid]
        launch(rows, update, gain, bias, y, summed, draw, drop, bands, shape[-1], eps)
        self.summed: Array = rows if update is None else summed
        self.saved = gain, draw, drop, eps
        return from_rows(y, shape)

    def _backward(self, dy: Array, dsummed: Array | None, gain_input: int) -> tuple[Array, ...]:
        """dx, dupdate, dgain and dbias."""
        summed, (gain, draw, drop, eps) = self.summed, self.saved
        (grid, bands), D, dtype = bands_of(summed), dy.shape[-1], summed.dtype
        dx = empty(summed, dtype=dtype)
        dupdate = None if draw is None else empty(summed, dtype=dtype)
        totals = [self.total_or_zeros(gain_input + i, array_module(dy), (D,)) for i in (0, 1)]
        arrays = as_rows(dy, dtype), as_rows(dsummed, dtype), summed, gain, dx, dupdate, *totals
        _layer_norm_backward(dtype)[grid](*arrays, draw, drop, bands, D, eps)

        dx = from_rows(dx, dy.shape)
        dupdate = dx if dupdate is None else from_rows(dupdate, dy.shape)  # if nothing was dropped
        return dx, dupdate, *totals


class LayerNorm(_Norm):
    """There is no update to add."""

    def forward(self, x: Array, gain: Array, bias: Array, *, eps: float = 1e-5) -> Array:
        return self._forward((x, None, gain, bias), None, eps, keep_sum=False)

    def backward(self, dy: Array) -> tuple[Array | None, ...]:
        dx, _, dgain, dbias = self._backward(dy, None, gain_input=1)
        return self.not_yet_added(dx, dgain, dbias)


class ResidualNorm(_Norm):
    """layer_norm(x + dropout(update))."""

    def forward(
        self, x: Array, update: Array, gain: Array, bias: Array, *, noise: Any, eps: float = 1e-5
    ) -> Array:
        return self._forward((x, update, gain, bias), noise, eps, keep_sum=self.needs_grad)

    def backward(self, dy: Array) -> tuple[Array | None, ...]:
        return self.not_yet_added(*self._backward(dy, None, gain_input=2))


class ResidualPreNorm(_Norm):
    """The same, but the sum is a result too, because pre-norm's residual stream goes on from it."""

    def forward(
        self, x: Array, update: Array, gain: Array, bias: Array, *, noise: Any, eps: float = 1e-5
    ) -> tuple[Array, Array]:
        y = self._forward((x, update, gain, bias), noise, eps, keep_sum=True)
        return from_rows(self.summed, x.shape), y

    def backward(self, dys: tuple[Array, ...]) -> tuple[Array | None, ...]:
        dsummed, dy = dys
        dy = array_module(dsummed).zeros_like(dsummed) if dy is None else dy
        return self.not_yet_added(*self._backward(dy, dsummed, gain_input=2))
