"""Routes `kernel[grid, block](...)` to the simulator."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from .errors import Dim3, UnsupportedError
from .limits import check_registers, dim3
from .numba_compile import Capability, CompiledKernel, compile_kernel, driverless, host_view
from .options import Options
from .runner import run
from .stats import Stats


def _flatten(numba_type: Any, value: Any, params: list[object], arrays: list[NDArray[Any]]) -> None:
    """Append the PTX parameters that Numba's calling convention uses for one argument."""
    from numba.cuda import types

    if isinstance(numba_type, types.Array):
        arrays.append(value)
        params += [
            0,
            0,
            value.size,
            value.itemsize,
            value.ctypes.data,
            *value.shape,
            *value.strides,
        ]
    elif isinstance(numba_type, types.BaseTuple):
        for item_type, item in zip(numba_type, value, strict=True):
            _flatten(item_type, item, params, arrays)
    elif isinstance(numba_type, types.EnumMember):
        _flatten(numba_type.dtype, value.value, params, arrays)
    elif isinstance(numba_type, types.CPointer | types.Boolean):
        params.append(int(value))
    elif isinstance(numba_type, types.Integer):
        params.append(int(value) % (1 << numba_type.bitwidth))
    elif isinstance(numba_type, types.Float):
        params.append(np.dtype(numba_type.name).type(value))
    elif isinstance(numba_type, types.Complex):
        for part in (value.real, value.imag):
            _flatten(numba_type.underlying_float, part, params, arrays)
    else:
        raise UnsupportedError(f"unsupported kernel argument type {numba_type}")


def _raise_kernel_exception(compiled: CompiledKernel) -> None:
    """A `debug=True` kernel reports a Python exception through a global variable."""
    memory = compiled.loaded.globals.memory.get(f"{compiled.entry}__errcode__")
    if memory is not None and (code := int(memory.view(np.int32)[0])):
        memory[:] = 0
        exception, args, _ = compiled.numba_kernel.call_helper.get_exception(code)
        raise exception(*(args or ()))


@dataclass
class Simulator:
    """What `patch_numba` yields. `launches` has one entry per finished launch."""

    cc: Capability
    options: Options
    launches: list[Stats] = field(default_factory=list)

    @property
    def total(self) -> Stats:
        return sum(self.launches, Stats())

    def _launch(
        self, kernel: Any, grid: Dim3, block: Dim3, shared_bytes: int, *args: object
    ) -> None:
        if kernel.extensions:
            raise UnsupportedError("argument extensions are not supported")
        compiled = compile_kernel(kernel, args, self.cc)
        params: list[object] = []
        arrays: list[NDArray[Any]] = []
        for numba_type, value in zip(compiled.numba_kernel.argument_types, args, strict=True):
            _flatten(numba_type, host_view(value), params, arrays)
        name = kernel.py_func.__name__
        check_registers(name, compiled.resources.registers, block)
        program = compiled.loaded.program(compiled.entry)
        self.launches.append(
            run(program, name, grid, block, params, shared_bytes, arrays, self.options)
        )
        _raise_kernel_exception(compiled)


@contextlib.contextmanager
def patch_numba(cc: Capability = (9, 0), **options: Any) -> Iterator[Simulator]:
    """Inside the block, `@cuda.jit` kernels run in the simulator. `options` are the fields of `Options`."""
    simulator = Simulator(cc, Options(**options))
    with driverless(cc):
        from numba import cuda
        from numba.cuda.dispatcher import CUDADispatcher
        from numba.cuda.errors import normalize_kernel_dimensions

        def configure(
            kernel: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
        ) -> Callable[..., None]:
            grid, block = map(dim3, normalize_kernel_dimensions(griddim, blockdim))
            return functools.partial(simulator._launch, kernel, grid, block, int(sharedmem))

        def forall(
            kernel: Any, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
        ) -> Callable[..., None]:
            threads = tpb or 128
            return (
                configure(kernel, -(-ntasks // threads), threads, stream, sharedmem)
                if ntasks
                else lambda *_: None
            )

        with (
            mock.patch.multiple(CUDADispatcher, configure=configure, forall=forall),
            mock.patch.object(cuda, "synchronize", lambda: None),
        ):
            yield simulator
