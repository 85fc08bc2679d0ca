"""The two inner loops of `bf16.py`, written as LLVM instructions on vectors of 16 words."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from minitransformer_kernels.cpu.simd import LANES, pointers, processor_has

__all__ = ["HEIGHT", "INFINITY", "NAN", "WIDTH", "block", "is_native", "pair_vectors"]

HEIGHT, WIDTH = 6, 64  # a block of the result: 24 of the 32 vector registers
INFINITY, NAN = 0x7F800000, 0x7FC00000  # a float32's bits
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_intrinsic: Any = extending.intrinsic  # callers leave out the first argument, `typing`


def is_native() -> bool:
    """Whether this processor has AVX512-BF16. Any other can run the same code, but slowly."""
    return processor_has("avx512bf16")


def _rounded(builder: Any, bits: Any) -> Any:
    """`_rounded` of `bf16.py`, in each lane."""
    size = builder.and_(bits, _WORDS([0x7FFFFFFF] * LANES))
    is_nan = builder.icmp_unsigned(">", size, _WORDS([INFINITY] * LANES))
    nearest = builder.add(bits, _WORDS([0x8000] * LANES))
    return builder.select(is_nan, _WORDS([NAN] * LANES), nearest)


@_intrinsic
def pair_vectors(typing: Any, pairs: Any, at: Any, x: Any, first: Any, apart: Any) -> Any:
    """pairs[at + j] joins x[first + j] and x[first + apart + j], rounded, for 16 values of j."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, at, _, first, apart = args
        out, x = (pointers(context, builder, signature.args[i], args[i], _WORDS) for i in (0, 2))
        low, high = (
            _rounded(builder, builder.load(pointer, align=4))
            for pointer in (x(first), x(first, apart))
        )
        low = builder.lshr(low, _WORDS([16] * LANES))
        high = builder.and_(high, _WORDS([0xFFFF0000] * LANES))
        builder.store(builder.or_(low, high), out(at), align=4)

    return types.void(pairs, types.intp, x, types.intp, types.intp), build


@_intrinsic
def block(
    typing: Any, c: Any, pitch: Any, add: Any, a: Any, down: Any, across: Any, b: Any, depth: Any
) -> Any:
    """c[i * pitch + j] = (or +=) the sum over k of a[i * down + k * across] . b[k * WIDTH + j].

    The loops over i and j run while compiling, and leave straight code with its sums in registers.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, pitch, add, _, down, across, _, depth = args
        c, a, b = (
            pointers(context, builder, signature.args[i], args[i], to)
            for i, to in ((0, _FLOATS), (3, _WORDS.element), (6, _WORDS))
        )
        n, times, columns = depth.type, builder.mul, range(0, WIDTH, LANES)
        places = {(i, j): c(times(n(i), pitch), n(j)) for i, j in product(range(HEIGHT), columns)}
        sums = {place: cgutils.alloca_once_value(builder, _FLOATS(None)) for place in places}
        with builder.if_then(add):
            for place, pointer in places.items():
                builder.store(builder.load(pointer, align=4), sums[place])
        with cgutils.for_range(builder, depth) as loop:
            k = loop.index
            row = {j: builder.load(b(times(k, n(WIDTH)), n(j)), align=4) for j in columns}
            for i in range(HEIGHT):
                word = builder.load(a(times(n(i), down), times(k, across)))
                first = builder.insert_element(_WORDS(ir.Undefined), word, _WORDS.element(0))
                everywhere = builder.shuffle_vector(first, first, _WORDS(None))
                for j in columns:
                    total = _dot(builder, builder.load(sums[i, j]), everywhere, row[j])
                    builder.store(total, sums[i, j])
        for place, pointer in places.items():
            builder.store(builder.load(sums[place]), pointer, align=4)

    whole = types.intp
    return types.void(c, whole, types.boolean, a, whole, whole, b, whole), build


def _dot(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """In each lane, total + x.second * y.second + x.first * y.first."""
    if is_native():
        kind = ir.FunctionType(_FLOATS, [_FLOATS, _WORDS, _WORDS])
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        instruction = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(instruction, [total, x, y])
    for widen, amount in ((builder.and_, 0xFFFF0000), (builder.shl, 16)):
        factors = (builder.bitcast(widen(z, _WORDS([amount] * LANES)), _FLOATS) for z in (x, y))
        total = builder.fadd(total, builder.fmul(*factors))
    return total
