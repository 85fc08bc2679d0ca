"""A vector of 16 floats for Numba, for the short loops that its compiler leaves scalar.

LLVM maps the vector onto whatever the processor has: two AVX2 registers, or four of NEON's.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model

from minitransformer_kernels.cpu.jit import helper

__all__ = [
    "LANES",
    "LOWEST",
    "accumulate",
    "add",
    "any_greater",
    "entry",
    "everywhere",
    "exp",
    "fma",
    "four_totals",
    "has_avx512",
    "largest",
    "load",
    "multiply",
    "multiply_add",
    "pointers",
    "processor_has",
    "splat",
    "store",
    "total",
]

LANES = 16
LOWEST = np.finfo(np.float32).min  # starts a maximum; with -inf, an empty one would give inf - inf
_intrinsic: Any = extending.intrinsic  # callers leave out the first argument, `typing`
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x16")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


@cache
def processor_has(feature: str) -> bool:
    """Whether kernels are being compiled for a processor with this extension, as LLVM names it."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


def pointers(context: Any, builder: Any, kind: Any, array: Any, to: Any) -> Callable[..., Any]:
    """A function from offsets into a dense array, which it adds up, to a pointer to `to`."""

    def at(*offsets: Any) -> Any:
        pointer = context.make_array(kind)(context, builder, array).data
        for offset in offsets:
            pointer = builder.gep(pointer, [offset])
        return builder.bitcast(pointer, to.as_pointer())

    return at


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any = _VECTOR) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())


def _llvm(builder: Any, name: str, result: Any, args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def everywhere(builder: Any, x: Any) -> Any:
    """The instructions of `splat`, for an intrinsic that is being built."""
    first = builder.insert_element(_VECTOR(ir.Undefined), x, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def multiply_add(builder: Any, *terms: Any) -> Any:
    """Likewise those of `fma`, for vectors or for single floats."""
    kind = terms[0].type
    return _llvm(builder, f"llvm.fmuladd.{'v16' if kind == _VECTOR else ''}f32", kind, terms)


@_intrinsic
def has_avx512(typing: Any) -> Any:
    """Whether a vector fits one register, and there are 32 of them. A constant, once compiled."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, _, features = context.codegen().magic_tuple()
        return ir.IntType(1)("+avx512f" in features)

    return types.boolean(), build


@_intrinsic
def entry(typing: Any, array: Any, at: Any) -> Any:
    """The float that lies `at` floats into a dense array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, ir.FloatType()))

    return types.float32(array, types.intp), build


@_intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """The 16 floats that start `at` floats into a dense array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _vector(array, types.intp), build


@_intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _vector), build


@_intrinsic
def splat(typing: Any, x: Any) -> Any:
    """One float in every lane."""
    return _vector(types.float32), lambda context, builder, _, args: everywhere(builder, *args)


@_intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c in every lane, rounded once or twice as the processor prefers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return multiply_add(builder, *args)

    return _vector(_vector, _vector, _vector), build


@_intrinsic
def accumulate(typing: Any, so_far: Any, x: Any) -> Any:
    """so_far + x, in a loop that may take its terms in any order, and so can use vectors."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["reassoc", "contract"])

    return types.float32(types.float32, types.float32), build


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lane_by_lane(combine: Any) -> Any:
    @_intrinsic
    def operation(typing: Any, a: Any, b: Any) -> Any:
        return _vector(_vector, _vector), lambda context, builder, _, args: combine(builder, *args)

    return operation


add = _lane_by_lane(ir.IRBuilder.fadd)
multiply = _lane_by_lane(ir.IRBuilder.fmul)
_maximum = _lane_by_lane(_larger)


@_intrinsic
def any_greater(typing: Any, a: Any, b: Any) -> Any:
    """Whether a > b in some lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return types.boolean(_vector, _vector), build


def _fold(builder: Any, value: Any, combine: Any) -> Any:
    """Combine each lane with the one 8 away, then 4, 2 and 1: now all hold the result."""
    for half in (8, 4, 2, 1):
        order = ir.VectorType(ir.IntType(32), LANES)([i ^ half for i in range(LANES)])
        value = combine(value, builder.shuffle_vector(value, value, order))
    return builder.extract_element(value, ir.IntType(32)(0))


@_intrinsic
def _largest_lane(typing: Any, a: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fold(builder, args[0], partial(_larger, builder))

    return types.float32(_vector), build


@_intrinsic
def total(typing: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fold(builder, args[0], builder.fadd)

    return types.float32(_vector), build


@_intrinsic
def four_totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """`total` of each of four vectors, in a third of the instructions: they share each step."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def summed(x: Any, y: Any, left: list[int], apart: int) -> Any:
            kind = ir.VectorType(ir.IntType(32), len(left))
            orders = left, [i + apart for i in left]
            return builder.fadd(*(builder.shuffle_vector(x, y, kind(order)) for order in orders))

        a, b, c, d = (summed(x, x, [*range(8)], 8) for x in args)
        neighbours = [0, 2, 8, 10, 4, 6, 12, 14]  # this order is one instruction on x86
        each = summed(summed(a, b, neighbours, 1), summed(c, d, neighbours, 1), neighbours, 1)
        each = summed(each, each, [0, 1, 2, 3], 4)
        sums = [builder.extract_element(each, ir.IntType(32)(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(types.float32, 4)(*[_vector] * 4), build


@helper
def largest(x: np.ndarray) -> np.float32:
    """The maximum of a dense 1-D array."""
    whole = x.size - x.size % LANES
    tops = splat(-np.inf)
    for i in range(0, whole, LANES):
        tops = _maximum(load(x, i), tops)
    top = _largest_lane(tops)
    for i in range(whole, x.size):
        top = max(top, x[i])
    return top


@_intrinsic
def exp(typing: Any, x: Any) -> Any:
    """e^x for x <= 0, of one float or of a vector. A call to `math.exp` would not vectorise.

    Split x = n ln 2 + r, with n whole and |r| <= ln 2 / 2. Then e^r is a short Taylor series,
    and 2^n is n written into a float's exponent bits. Below -69 (1e-30) the result is exactly 0,
    which keeps products with it clear of denormal floats: those are a hundred times slower.
    """
    kind = _vector if x == _vector else types.float32

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (x,) = args
        wide = kind == _vector
        real, whole = x.type, ir.VectorType(ir.IntType(32), LANES) if wide else ir.IntType(32)

        def constant(value: float, of: Any = real) -> Any:
            return of([value] * LANES if wide else value)

        shift = constant(1.5 * 2**23)  # adding this rounds to a whole number, left in the low bits
        shifted = multiply_add(builder, x, constant(1 / np.log(2)), shift)
        n = builder.fsub(shifted, shift)
        r = multiply_add(builder, n, constant(-0.693359375), x)  # ln 2 in two parts, one exact
        r = multiply_add(builder, n, constant(0.693359375 - np.log(2)), r)
        series = constant(1 / 720)
        for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
            series = multiply_add(builder, series, r, constant(coefficient))
        exponent = builder.add(builder.bitcast(shifted, whole), constant(127, whole))
        power = builder.bitcast(builder.shl(exponent, constant(23, whole)), real)
        tiny = builder.fcmp_ordered("<", x, constant(-69.0))
        return builder.select(tiny, constant(0.0), builder.fmul(series, power))

    return kind(kind), build
