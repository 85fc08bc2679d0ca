"""The linear layer: `gemm` makes the products, and a kernel each way does the bias and the ReLU."""

from numpy import float32

from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cuda.gemm import gemm
from minitransformer_kernels.cuda.language import (
    WARP,
    ZERO,
    Array,
    Floats,
    Int,
    MaybeReals,
    Reals,
    cuda,
    given,
)
from minitransformer_kernels.cuda.launch import array_module, empty, kernel_variants, packed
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
    my_vector,
    vector_blocks,
    vectors_in,
)
from minitransformer_kernels.cuda.variants import DTYPES
from minitransformer_kernels.cuda.vectors import VECTOR, clear, load, store

__all__ = ["Linear", "LinearReLU"]


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _add_bias(y: Reals, bias: Reals, rectify: Int, N: Int, vectors: Int) -> None:
    """y += bias, and then perhaps y = max(y, 0), in place."""
    values, shift = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    row, c = my_vector(vectors)
    if row >= N:
        return
    at = row * vectors * VECTOR + c
    load(values, y, at)
    load(shift, bias, c)
    for j in range(VECTOR):
        value = values[j] + shift[j]
        values[j] = ZERO if rectify and value < ZERO else value  # `max` would hide a NaN
    store(y, at, values)


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _column_sums(
    dy: Reals,  # (N, O)
    y: MaybeReals,  # (N, O): the output of a ReLU, to go back through first
    dz: MaybeReals,  # out (N, O): dy * [y > 0]
    dbias: Floats,  # (O,): the sum of dz, or else of dy, is added to this
    bands: Bands,
    outputs: Int,
) -> None:
    tile = cuda.shared.array(TILE, float32)
    values, rectified = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    sums = cuda.local.array(VECTOR, float32)
    clear(sums)
    (mine, c), (start, stop) = my_place(bands), band_rows(bands)
    for row in range(start + mine, stop if c < bands.pitch else 0, bands.at_once):
        at = row * bands.pitch + c
        load(values, dy, at)
        if given(y):
            load(rectified, y, at)
            for j in range(VECTOR):
                values[j] = values[j] if rectified[j] > ZERO else ZERO
            store(dz, at, values)
        for j in range(VECTOR):
            sums[j] += values[j]
    add_column_sums(dbias, outputs, sums, tile, bands)


class Linear(Accumulating):
    """y = x @ weight + bias. The gradients of weight and bias are float32, whatever x is."""

    rectify = False

    def forward(self, x: Array, weight: Array, bias: Array) -> Array:
        inputs, weight = packed(x, x.dtype).reshape(-1, x.shape[-1]), packed(weight, x.dtype)
        y = as_rows(gemm(inputs, weight))  # (N, O)
        _add_bias(y.dtype)[vector_blocks(y)](y, as_rows(bias), self.rectify, len(y), vectors_in(y))
        self.saved = x.shape, inputs, weight, y if self.rectify else None
        return from_rows(y, (*x.shape[:-1], bias.size))

    def backward(self, dy: Array) -> tuple[Array | None, ...]:
        shape, inputs, weight, y = self.saved
        rows, outputs = as_rows(dy, weight.dtype), weight.shape[1]
        dz = None if y is None else empty(y, dtype=y.dtype)
        grid, bands = bands_of(rows, most_lanes=WARP)
        dbias = self.total_or_zeros(2, array_module(dy), (outputs,))
        _column_sums(rows.dtype)[grid](rows, y, dz, dbias, bands, outputs)

        dz, total = from_rows(rows if dz is None else dz, (bands.N, outputs)), self.total(1)
        dweight = gemm(
            inputs.T, dz, empty(weight) if total is None else total, add=total is not None
        )
        return self.not_yet_added(gemm(dz, weight.T).reshape(shape), dweight, dbias)


class LinearReLU(Linear):
    """relu(linear(x)). The output is positive exactly where the slope is 1, so no mask is kept."""

    rectify = True
