"""Compiles `@cuda.jit` kernels with numba-cuda's own pipeline, without a driver."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from .assembler import Resources, assemble
from .buffers import as_array
from .errors import PtxSimError, UnsupportedError
from .runner import LoadedModule

Capability = tuple[int, int]


@dataclass(frozen=True)
class CompiledKernel:
    ptx: str = field(repr=False)
    entry: str
    resources: Resources
    numba_kernel: Any = field(repr=False)

    @functools.cached_property
    def loaded(self) -> LoadedModule:
        return LoadedModule(self.ptx)


def _target(cc: Capability) -> tuple[int, int, str]:
    """numba-cuda compiles for the arch-specific target (sm_90a) wherever there is one."""
    return cc[0], cc[1], "a" if cc >= (9, 0) else ""


@contextlib.contextmanager
def driverless(cc: Capability) -> Iterator[None]:
    """Answer numba-cuda's questions about the current device."""
    from numba import cuda

    if cuda.config.ENABLE_CUDASIM:
        raise PtxSimError("ptxsim needs the real compiler: unset NUMBA_ENABLE_CUDASIM")
    from numba.cuda import codegen, compiler, dispatcher

    cc = (cc[0], cc[1])
    device = types.SimpleNamespace(compute_capability=cc, id=0, name="ptxsim", WARP_SIZE=32)
    with contextlib.ExitStack() as stack:
        for module in (cuda, compiler, dispatcher):
            stack.enter_context(mock.patch.object(module, "get_current_device", lambda: device))
        stack.enter_context(mock.patch.object(cuda, "is_bfloat16_supported", lambda: cc >= (8, 0)))
        default = _target(cc)
        stack.enter_context(
            mock.patch.object(codegen.CUDACodeLibrary, "_ensure_cc", lambda _, cc: cc or default)
        )
        stack.enter_context(mock.patch.object(dispatcher._Kernel, "bind", lambda _: None))
        yield


def host_view(value: Any) -> Any:
    """`value` with device-array stand-ins replaced by NumPy views."""
    if isinstance(value, tuple):
        items = [host_view(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    array = as_array(value)
    return value if array is None else array


def _linked_ptx(item: Any, cc: Capability) -> str:
    from numba.cuda.cudadrv import nvrtc

    is_path = isinstance(item, str)
    name, data = (item, Path(item).read_text()) if is_path else (item.name, item.data)
    kind = Path(name).suffix[1:] if is_path else type(item).__name__
    if kind in ("cu", "CUSource"):
        # cuda.core would otherwise ask the driver whether it can load this PTX version.
        with mock.patch("cuda.core._program.driver_version", lambda: (99, 0, 0), create=True):
            data = nvrtc.compile(data, Path(name).name, _target(cc))[0].code
    elif kind not in ("ptx", "PTXSource"):
        raise UnsupportedError(f"cannot link {name}: only CUDA C and PTX sources can be simulated")
    return data.decode() if isinstance(data, bytes) else data


def _compile(kernel: Any, argtypes: tuple[Any, ...], cc: Capability) -> CompiledKernel:
    from numba.cuda.dispatcher import _Kernel

    with driverless(cc):
        compiled = _Kernel(kernel.py_func, argtypes, **kernel.targetoptions)
        library = compiled.library
        if kernel.targetoptions.get(
            "lto"
        ):  # the default: this is the PTX that reaches ptxas on a GPU
            modules = [library.get_lto_ptx()]
        else:
            modules = [
                *library.get_asm_strs(),
                *(_linked_ptx(item, cc) for item in library._linking_files),
            ]
    modules = [module.replace("\0", "") for module in modules]
    resources = assemble(modules, compiled.entry_name, kernel.targetoptions.get("max_registers"))
    return CompiledKernel("\n".join(modules), compiled.entry_name, resources, compiled)


def compile_kernel(kernel: Any, args: Sequence[object], cc: Capability = (9, 0)) -> CompiledKernel:
    """Compile a `@cuda.jit` kernel. Each of `args` is a Numba type or an example value."""
    from numba.core.types import Type as CoreType
    from numba.cuda.types import Type

    argtypes = tuple(
        arg if isinstance(arg, Type | CoreType) else kernel.typeof_pyval(host_view(arg))
        for arg in args
    )
    if not kernel._can_compile:  # declared with explicit signatures
        chosen = kernel.typingctx.resolve_overload(
            kernel.py_func, kernel.nopython_signatures, argtypes, {}
        )
        if chosen is None:
            raise TypeError(f"no signature of {kernel.__name__} matches {argtypes}")
        argtypes = tuple(chosen.args)
    cache: dict[object, CompiledKernel] = vars(kernel).setdefault("_ptxsim_compiled", {})
    key = (argtypes, (cc[0], cc[1]))
    if key not in cache:
        cache[key] = _compile(kernel, *key)
    return cache[key]
