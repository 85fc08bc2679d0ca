"""Starting a kernel: its arguments are checked against its signature, then CuPy launches it.

Numba's own launcher works out the types again at every call, which takes longer than most of our
kernels run. CuPy's is quick because it checks nothing: it ignores strides and dtypes, and sends a
Python number as 64 bits whatever the kernel expects. So the checking is done here.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from minitransformer_kernels import emulator
from minitransformer_kernels.cuda import compiler
from minitransformer_kernels.cuda.language import Array, Parameter
from minitransformer_kernels.cuda.variants import (
    HALVES,
    Variant,
    dtype_name,
    emulated,
    numpy_dtype,
)

__all__ = [
    "EMULATED_ARCH",
    "KERNELS",
    "Kernel",
    "address",
    "arch_of",
    "array_module",
    "blocks_for",
    "empty",
    "indices",
    "kernel",
    "kernel_variants",
    "packed",
]

KERNELS: dict[str, "Kernel"] = {}
EMULATED_ARCH = 90  # the card that the emulator plays
_NULL = np.uint64(0)
_SHARED_WITHOUT_ASKING = 48 * 1024


class Kernel:
    """A kernel's source and the shape of its blocks. `kernel[grid](*args)` launches it."""

    def __init__(
        self,
        source: Callable[..., None],
        block: tuple[int, ...],
        choices: tuple[tuple[str, Any], ...] = (),
        shared_bytes: Callable[[Variant], int] = lambda variant: 0,
    ) -> None:
        self.source, self.block, self.choices = source, block, choices
        self.shared_bytes = shared_bytes  # the size of `cuda.shared.array(0, ...)`
        self.parameters = compiler.parameters_of(source)
        self.dtype = Variant(choices).dtype
        suffixes = [value if isinstance(value, str) else f"{key}{value}" for key, value in choices]
        self.name = "_".join([source.__name__.lstrip("_"), *suffixes])
        KERNELS[self.name] = self

    def __getitem__(self, grid: int | tuple[int, ...]) -> Callable[..., None]:
        return lambda *args: self._launch(grid if isinstance(grid, tuple) else (grid,), args)

    def runs_on(self, arch: str) -> bool:
        return self.dtype != "bf16" or compiler.arch_number(arch) >= 80

    def build(self, arch: str) -> compiler.Binary:
        """Compile for an architecture such as "sm_90", or find that already done."""
        if not self.runs_on(arch):
            raise compiler.CompileError(f"{self.name} needs sm_80 or later, not {arch}.")
        return compiler.build(self.source, self.name, self.block, arch, self.choices)

    def _launch(self, grid: tuple[int, ...], args: tuple[Any, ...]) -> None:
        if len(args) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, not {len(args)}.")
        xp = array_module(args[0])
        values = []
        for (name, parameter), value in zip(self.parameters.items(), args, strict=True):
            try:
                values.append(_convert(value, parameter, xp, self.dtype))
            except (TypeError, OverflowError) as error:
                raise TypeError(f"Bad argument `{name}` for {self.name}: {error}.") from None
        if xp is np:
            self._emulate(grid, values)
        else:
            function, shared = _load(self, xp.cuda.runtime.getDevice())
            function(grid, self.block, tuple(_spread(values)), shared_mem=shared)

    def _emulate(self, grid: tuple[int, ...], values: list[Any]) -> None:
        variant = Variant(self.choices, EMULATED_ARCH)
        flat = [_as_seen(v) if isinstance(v, np.ndarray) else v for v in values]
        size = self.shared_bytes(variant)
        dynamic = {"shared_bytes": size} if size else {}
        emulator.launch(emulated(self.source, variant), grid, self.block, *flat, **dynamic)


def kernel(block: tuple[int, ...]) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel that runs in blocks of this shape. Its first argument must be an array."""
    return lambda source: Kernel(source, block)


def kernel_variants(
    block: tuple[int, ...] | Callable[[Variant], tuple[int, ...]],
    shared_bytes: Callable[[Variant], int] = lambda variant: 0,
    **options: Sequence[Any],
) -> Callable[[Callable[..., None]], Callable[..., Kernel]]:
    """Declare a kernel for every combination of the options. Each is compiled when first used.

    With `dtype=HALVES, d=(32, 64)`, one of the four is launched by `name(x.dtype, 64)[grid](...)`.
    """

    def declare(source: Callable[..., None]) -> Callable[..., Kernel]:
        family = {}
        for values in itertools.product(*options.values()):
            choices = tuple(zip(options, values, strict=True))
            shape = block(Variant(choices)) if callable(block) else block
            family[values] = Kernel(source, shape, choices, shared_bytes)
        return lambda dtype, *sizes: family[dtype_name(dtype), *sizes]

    return declare


def array_module(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["cupy"]


def arch_of(array: Array) -> int:
    """The compute capability of the card on which kernels given this array will run."""
    xp = array_module(array)
    return EMULATED_ARCH if xp is np else int(xp.cuda.Device().compute_capability)


def address(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def packed(array: Array | None, dtype: Any = np.float32) -> Array:
    """The array as a kernel needs it: of this dtype, row after row, from a multiple of 16 bytes.

    It is copied only if it is not.
    """
    if array is None:
        return None
    array = array_module(array).asarray(array, dtype, order="C")
    return array.copy() if address(array) % 16 else array


def indices(array: Array | None) -> Array:
    """Ids or lengths, `packed` as int32. One that does not fit stays out of range."""
    if array is not None and not np.can_cast(array.dtype, np.int32):
        array = array.clip(0 if array.dtype.kind == "u" else -(2**31), 2**31 - 1)
    return packed(array, np.int32)


def empty(beside: Array, shape: tuple[int, ...] | None = None, dtype: Any = np.float32) -> Array:
    """Room for a result, on the device of `beside` and by default of its shape."""
    return array_module(beside).empty(beside.shape if shape is None else shape, dtype)


def blocks_for(count: int, per_block: int) -> int:
    return (count + per_block - 1) // per_block


def _convert(value: Any, parameter: Any, xp: Any, real: str) -> Any:
    if not isinstance(parameter, Parameter):  # a NamedTuple of numbers
        kind, fields = parameter
        return kind(*(_convert(v, f, xp, real) for v, f in zip(value, fields, strict=True)))
    dtype: Any = parameter.dtype or numpy_dtype(real)
    if not parameter.pointer:  # from a Python int, NumPy refuses what does not fit
        number = float(value) if dtype is np.float32 else operator.index(value)
        return dtype(number)
    if value is None and parameter.optional:
        return None
    if not isinstance(value, xp.ndarray):
        raise TypeError(f"expected a {xp.__name__} array, got {type(value)}")
    if value.dtype != dtype:
        raise TypeError(f"expected {np.dtype(dtype)}, got {value.dtype}")
    if not value.flags.c_contiguous:
        raise TypeError("it is not contiguous")
    return value


def _spread(values: list[Any]) -> Iterator[Any]:
    """In machine code, each field of a tuple is a parameter of its own."""
    for value in values:
        if isinstance(value, tuple):
            yield from value
        else:
            yield _NULL if value is None else value


def _as_seen(array: np.ndarray) -> np.ndarray:
    """As a kernel sees it: flat, and with 16-bit numbers as their bits."""
    flat = array.reshape(-1)
    return flat.view(np.uint16) if dtype_name(flat.dtype) in HALVES else flat


@cache
def _load(kernel: Kernel, device: int) -> tuple[Any, int]:
    """The function that CuPy launches, and how much dynamic shared memory to give it."""
    cupy = sys.modules["cupy"]
    arch = int(cupy.cuda.Device(device).compute_capability)
    binary = kernel.build(f"sm_{arch}")
    function = cupy.RawModule(path=str(binary.cubin)).get_function(kernel.name)
    shared = kernel.shared_bytes(Variant(kernel.choices, arch))
    if shared and shared + binary.shared_bytes > _SHARED_WITHOUT_ASKING:
        function.max_dynamic_shared_size_bytes = shared
    return function, shared
