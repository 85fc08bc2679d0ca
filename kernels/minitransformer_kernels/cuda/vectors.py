"""Sixteen bytes at a time, and 16-bit numbers.

The widest load a thread can make is 16 bytes: four 32-bit words. A word holds one float32 or two
16-bit numbers. Those are only for storage: kernels unpack them and compute in float32.

Most kernels give each thread one vector, 16 bytes' worth of neighbouring numbers, in a local array
`cuda.local.array(VECTOR, float32)`. Loops over it unroll, so it lives in registers.
"""

import numpy as np
from numpy import float32, uint16, uint32

from minitransformer_kernels.cuda.language import ZERO, Array, Float, UInt, cuda
from minitransformer_kernels.cuda.variants import Variant, constant, numpy_dtype, primitive
from minitransformer_kernels.emulator import KernelError

__all__ = [
    "IS_HALF",
    "VECTOR",
    "as_float",
    "as_word",
    "atomic_add",
    "clear",
    "load",
    "load_words",
    "pack",
    "store",
    "store_words",
    "unpack",
]

IS_HALF = constant(lambda variant: variant.dtype != "f32")
VECTOR = constant(lambda variant: 4 if variant.dtype == "f32" else 8)
_DTYPE = constant(lambda variant: numpy_dtype(variant.dtype))


def _sixteen_bytes(array: Array, index: int) -> range:
    count = 16 // array.dtype.itemsize
    if index % count:
        raise KernelError(f"16 bytes cannot start at entry {index}: it is no multiple of {count}")
    return range(index, index + count)


@primitive("ld.global.v4.b32 {$0, $1, $2, $3}, [$4];", takes="g", gives="rrrr")
def load_words(array: Array, index: int) -> tuple[UInt, ...]:
    """The 16 bytes that start at array[index], whose address must be a multiple of 16."""
    entries = [array[i] for i in _sixteen_bytes(array, index)]
    return tuple(np.array(entries, array.dtype).view(uint32))


@primitive("st.global.v4.b32 [$0], {$1, $2, $3, $4};", takes="grrrr")
def store_words(array: Array, index: int, a: UInt, b: UInt, c: UInt, d: UInt) -> None:
    entries = np.array([a, b, c, d], uint32).view(array.dtype)
    for i, entry in zip(_sixteen_bytes(array, index), entries, strict=True):
        array[i] = entry


@primitive("red.global.add.f32 [$0], $1;", takes="gf")
def atomic_add(array: Array, index: int, value: Float) -> None:
    """array[index] += value, safely among blocks. Their order varies, and the rounding with it."""
    array[index] += value


@primitive("mov.b32 $0, $1;", takes="r", gives="f")
def as_float(word: UInt) -> Float:
    """The same 32 bits, read as a float32."""
    return uint32(word).view(float32)


@primitive("mov.b32 $0, $1;", takes="f", gives="r")
def as_word(value: Float) -> UInt:
    return float32(value).view(uint32)


def _pack_ptx(variant: Variant) -> str:
    if variant.arch >= 80:  # the high half is named first
        return f"cvt.rn.{'bf16' if variant.dtype == 'bf16' else 'f16'}x2.f32 $0, $2, $1;"
    return "{ .reg .f16 a, b; cvt.rn.f16.f32 a, $1; cvt.rn.f16.f32 b, $2; mov.b32 $0, {a, b}; }"


@primitive(_pack_ptx, takes="ff", gives="r")
def pack(low: Float, high: Float) -> UInt:
    """Round two numbers to the variant's 16-bit dtype. `low` is the first in memory."""
    return np.array([low, high], float32).astype(_DTYPE).view(uint32)[0]


def _unpack_ptx(variant: Variant) -> str:
    if variant.dtype == "bf16":  # which is just the top half of a float32
        return "{ .reg .b32 w; mov.b32 w, $2; shl.b32 $0, w, 16; and.b32 $1, w, 0xFFFF0000; }"
    return "{ .reg .f16 a, b; mov.b32 {a, b}, $2; cvt.f32.f16 $0, a; cvt.f32.f16 $1, b; }"


@primitive(_unpack_ptx, takes="r", gives="ff")
def unpack(word: UInt) -> tuple[Float, ...]:
    """(low, high), as float32."""
    return tuple(np.array([word], uint32).view(uint16).view(_DTYPE).astype(float32))


@cuda.jit(device=True)
def load(values: Array, array: Array, index: int) -> None:
    """values[:] = array[index : index + VECTOR]"""
    words = load_words(array, index)
    for j in range(4):
        if IS_HALF:
            values[2 * j], values[2 * j + 1] = unpack(words[j])
        else:
            values[j] = as_float(words[j])


@cuda.jit(device=True)
def store(array: Array, index: int, values: Array) -> None:
    """array[index : index + VECTOR] = values"""
    store_words(
        array, index, _word(values, 0), _word(values, 1), _word(values, 2), _word(values, 3)
    )


@cuda.jit(device=True)
def _word(values: Array, j: int) -> UInt:
    if IS_HALF:
        return pack(values[2 * j], values[2 * j + 1])
    return as_word(values[j])


@cuda.jit(device=True)
def clear(values: Array) -> None:
    for j in range(VECTOR):
        values[j] = ZERO
