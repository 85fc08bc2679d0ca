"""What kernels are written with: the types of their arguments, and sums across threads.

`cuda` here is the emulator's, so a kernel is ordinary Python until `compiler.py` puts Numba's in
its place. Numba takes a bare `0.5` for float64, which is slow on most cards, so every constant
that meets a float is wrapped in `float32`.
"""

from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy import float32

from minitransformer_kernels.emulator import cuda

__all__ = [
    "LOWEST",
    "NAN",
    "ONE",
    "WARP",
    "ZERO",
    "Array",
    "Float",
    "Floats",
    "Int",
    "Ints",
    "MaybeFloats",
    "MaybeInts",
    "MaybeReals",
    "MaybeUInts",
    "Parameter",
    "Reals",
    "UInt",
    "block_max",
    "block_sum",
    "cuda",
    "given",
    "lanes_max",
    "lanes_sum",
]


class Parameter(NamedTuple):
    """How one argument travels to the card."""

    dtype: type | None  # None for the dtype of the kernel's variant
    pointer: bool = False  # an array, which the kernel sees flat and without its shape
    optional: bool = False  # None is allowed, and travels as a null pointer


Array: TypeAlias = Any  # a cupy.ndarray or a numpy.ndarray
Int: TypeAlias = Annotated[int, Parameter(np.int32)]
UInt: TypeAlias = Annotated[Any, Parameter(np.uint32)]
Float: TypeAlias = Annotated[Any, Parameter(np.float32)]
Floats: TypeAlias = Annotated[Any, Parameter(np.float32, pointer=True)]
Ints: TypeAlias = Annotated[Any, Parameter(np.int32, pointer=True)]
MaybeFloats: TypeAlias = Annotated[Any, Parameter(np.float32, pointer=True, optional=True)]
MaybeInts: TypeAlias = Annotated[Any, Parameter(np.int32, pointer=True, optional=True)]
MaybeUInts: TypeAlias = Annotated[Any, Parameter(np.uint32, pointer=True, optional=True)]
# Of the variant's dtype. A kernel sees a 16-bit number as its bits, a uint16: see `vectors.py`.
Reals: TypeAlias = Annotated[Any, Parameter(None, pointer=True)]
MaybeReals: TypeAlias = Annotated[Any, Parameter(None, pointer=True, optional=True)]

ZERO, ONE = float32(0), float32(1)
LOWEST = np.finfo(float32).min  # starts a maximum; with -inf, an empty one would give inf - inf
NAN = float32(np.nan)  # the result for an id that is out of range, since a kernel cannot raise
WARP = 32  # threads that run in step, and can read one another's registers; each is a "lane"
_WHOLE_WARP = 0xFFFFFFFF


def given(array: Array) -> bool:
    """Whether an optional array was passed. Compiled, this compares the pointer with null."""
    return array is not None


@cuda.jit(device=True)
def lanes_sum(value: Float, lanes: int) -> Float:
    """Sum over each group of `lanes` neighbours (a power of two). All of them get the result.

    Lanes pair up and swap totals, then the pairs do, and so on: 5 steps for a whole warp.
    """
    distance = 1
    while distance < lanes:
        value += cuda.shfl_xor_sync(_WHOLE_WARP, value, distance)
        distance *= 2
    return value


@cuda.jit(device=True)
def lanes_max(value: Float, lanes: int) -> Float:
    distance = 1
    while distance < lanes:
        value = max(value, cuda.shfl_xor_sync(_WHOLE_WARP, value, distance))
        distance *= 2
    return value


@cuda.jit(device=True)
def block_sum(value: Float, scratch: Array) -> Float:
    """Sum over a one-dimensional block: first within each warp, then across the warps.

    `scratch` is shared memory with an entry for each warp. The kernel declares it, because
    numba-cuda cannot link a shared array that it reaches through two different helpers.
    """
    return lanes_sum(_gather_warps(lanes_sum(value, WARP), ZERO, scratch), WARP)


@cuda.jit(device=True)
def block_max(value: Float, scratch: Array) -> Float:
    return lanes_max(_gather_warps(lanes_max(value, WARP), LOWEST, scratch), WARP)


@cuda.jit(device=True)
def _gather_warps(value: Float, neutral: Float, scratch: Array) -> Float:
    """Hand warp w's value to lane w of every warp. Warps can meet only in shared memory."""
    if cuda.laneid == 0:
        scratch[cuda.threadIdx.x // WARP] = value
    cuda.syncthreads()
    value = scratch[cuda.laneid] if cuda.laneid < cuda.blockDim.x // WARP else neutral
    cuda.syncthreads()  # the next call will overwrite `scratch`
    return value
