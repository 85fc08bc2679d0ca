"""Queries, keys and values in one matrix product, with the weights side by side.

The weights stay separate arrays, and attention wants its inputs so too. `_join` and `_split` move
between the two forms, and do the biases' work on the way, which would take a pass in any case.
"""

from typing import Any, NamedTuple

from numpy import float32

from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cuda.flat import is_flat
from minitransformer_kernels.cuda.gemm import gemm
from minitransformer_kernels.cuda.language import (
    WARP,
    Array,
    Int,
    MaybeFloats,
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

__all__ = ["Linears"]


class Widths(NamedTuple):
    """The columns of parts a, b and c, each in whole vectors. With two parts, c is 0."""

    a: Int
    b: Int
    c: Int


@cuda.jit(device=True)
def _of_part(part: int, a: Any, b: Any, c: Any) -> Any:
    return a if part == 0 else (b if part == 1 else c)


@cuda.jit(device=True)
def _columns_of(part: int, widths: Widths) -> tuple[int, int]:
    """A part's first column in the joined array, and its width."""
    first = _of_part(part, 0, widths.a, widths.a + widths.b)
    return first, _of_part(part, widths.a, widths.b, widths.c)


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _join(
    joined: Reals,  # out (N, the three widths)
    a: Reals,  # (N, its width)
    b: Reals,
    c: MaybeReals,
    a_sums: MaybeFloats,  # (its width,): the sum down each column is added to this
    b_sums: MaybeFloats,
    c_sums: MaybeFloats,
    widths: Widths,
    bands: Bands,
) -> None:
    """The grid is (band, stretch, part)."""
    tile = cuda.shared.array(TILE, float32)
    values, sums = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    part = cuda.blockIdx.z
    x, total = _of_part(part, a, b, c), _of_part(part, a_sums, b_sums, c_sums)
    (first, width), pitch = _columns_of(part, widths), widths.a + widths.b + widths.c
    (mine, column), (start, stop) = my_place(bands), band_rows(bands)
    clear(sums)
    for row in range(start + mine, stop if column < width else 0, bands.at_once):
        load(values, x, row * width + column)
        store(joined, row * pitch + first + column, values)
        for j in range(VECTOR):
            sums[j] += values[j]
    if given(total):
        add_column_sums(total, width, sums, tile, bands)


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _split(
    joined: Reals,  # (N, the three widths)
    a: Reals,  # out (N, its width): its columns of `joined`, plus its addend
    b: Reals,
    c: MaybeReals,
    a_addend: Reals,  # one row, or with `row_by_row`, N of them. It may be `a` itself.
    b_addend: Reals,
    c_addend: MaybeReals,
    row_by_row: Int,
    widths: Widths,
    N: Int,
    vectors: Int,
) -> None:
    values, addend = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    row, column = my_vector(vectors)
    if row >= N:
        return
    part = 0 if column < widths.a else (1 if column < widths.a + widths.b else 2)
    first, width = _columns_of(part, widths)
    at = row * width + column - first
    load(values, joined, row * vectors * VECTOR + column)
    load(addend, _of_part(part, a_addend, b_addend, c_addend), at if row_by_row else column - first)
    for j in range(VECTOR):
        values[j] += addend[j]
    store(_of_part(part, a, b, c), at, values)


def _three(arrays: Any) -> tuple[Any, ...]:
    return (*arrays, None, None, None)[:3]


def _widths(parts: list[Array]) -> Widths:
    return Widths(*[*(part.shape[1] for part in parts), 0][:3])


def _joined(parts: list[Array], sums: Any = ()) -> Array:
    widths = _widths(parts)
    joined = empty(parts[0], (len(parts[0]), sum(widths)), parts[0].dtype)
    grid, bands = bands_of(max(parts, key=lambda part: part.size), most_lanes=WARP)
    _join(joined.dtype)[*grid, len(parts)](joined, *_three(parts), *_three(sums), widths, bands)
    return joined


def _split_into(parts: list[Array], joined: Array, addends: list[Array]) -> None:
    launch = _split(joined.dtype)[vector_blocks(joined)]
    sizes = _widths(parts), len(joined), vectors_in(joined)
    launch(joined, *_three(parts), *_three(addends), addends is parts, *sizes)


class Linears(Accumulating):
    """x @ weight + bias, for two or three of each. Their gradients are float32, whatever x is."""

    def forward(self, x: Array, *parameters: Array) -> tuple[Array, ...]:
        inputs = packed(x, x.dtype).reshape(-1, x.shape[-1])  # (N, I)
        weights, biases = ([as_rows(p) for p in parameters[i::2]] for i in (0, 1))
        weight = _joined(weights)  # (I, every output)
        ys = [empty(x, (len(inputs), bias.size), x.dtype) for bias in biases]
        _split_into(ys, gemm(inputs, weight), biases)
        shapes = [(*x.shape[:-1], bias.size) for bias in parameters[1::2]]
        self.saved = x.shape, inputs, weight, shapes
        return tuple(map(from_rows, ys, shapes))

    def backward(self, dys: tuple[Array | None, ...]) -> tuple[Array | None, ...]:
        x_shape, inputs, weight, shapes = self.saved
        xp, (_, features) = array_module(inputs), inputs.shape
        parts = [
            as_rows(xp.zeros(shape, inputs.dtype) if dy is None else dy, inputs.dtype)
            for dy, shape in zip(dys, shapes, strict=True)
        ]
        widths = [part.shape[1] for part in parts]
        dweights = [self._room(2 * i + 1, xp, (features, n)) for i, n in enumerate(widths)]
        dbiases = [self._room(2 * i + 2, xp, (n,)) for i, n in enumerate(widths)]

        dz = _joined(parts, sums=dbiases)
        _split_into(dweights, gemm(inputs.T, dz, empty(weight)), dweights)
        gradients = [gemm(dz, weight.T).reshape(x_shape)]
        for *pair, (*_, n) in zip(dweights, dbiases, shapes, strict=True):
            gradients += [d if d.shape[-1] == n else d[..., :n] for d in pair]
        return self.not_yet_added(*gradients)

    def _room(self, i: int, xp: Any, shape: tuple[int, ...]) -> Array:
        """The input's total, unless its rows are not whole vectors."""
        total = self.total(i)
        fits = total is not None and total.shape == shape and is_flat(total)
        return total if fits else xp.zeros(shape, float32)
