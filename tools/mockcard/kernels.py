"""Loading and launching kernels. CuPy's and ours alike run in ptxsim."""

import ctypes
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ptxsim

from mockcard import COUNT, streams
from mockcard.device import MOST_SHARED, MOST_THREADS, NULL, USUAL_SHARED
from mockcard.hooks import (
    Error,
    Int,
    Pointer,
    Refusal,
    Text,
    Unsigned,
    mock,
    native,
    new_handle,
    put_int,
    view,
    warn,
)

_THREADS, _DYNAMIC_SHARED = 0, 8  # enum CUfunction_attribute
_MOST_BLOCKS = 2**31 - 1, 65535, 65535
# CuPy's own kernels lean on what hardware allows. Ours are held to every check.
_LAX = {"allow_exited_threads": True, "check_races": False, "check_uninitialised": False}


@dataclass
class Function:
    ptx: str
    name: str
    is_ours: bool
    most_shared: int = USUAL_SHARED


recordings: list[tuple[list[ptxsim.Stats], dict[str, Any]]] = []  # see `mockcard.recording`
_modules: dict[int, str] = {}
_functions: dict[int, Function] = {}

native("mock_nothing", "cuModuleUnload")


@mock("cuModuleLoad")
def _load_cubin(out: Pointer, path: Text) -> None:
    """Machine code cannot run here, but our compiler leaves the PTX beside it."""
    cubin = Path(path.decode())
    if not cubin.read_bytes().startswith(b"\x7fELF"):
        raise Refusal(Error.INVALID_IMAGE)
    _modules[new_handle(out)] = cubin.with_suffix(".ptx").read_text()


@mock("cuModuleLoadData")
def _load_ptx(out: Pointer, ptx: Text) -> None:
    _modules[new_handle(out)] = ptx.decode()


@mock("cuModuleGetFunction")
def _get_function(out: Pointer, module: Pointer, name: Text) -> None:
    ptx = _modules[module]
    if f".entry {name.decode()}(" not in ptx:
        raise Refusal(Error.NOT_FOUND)
    _functions[new_handle(out)] = Function(ptx, name.decode(), is_ours="NumbaEnv" in ptx)


@mock("cuFuncSetAttribute")
def _set_attribute(function: Pointer, attribute: Int, value: Int) -> None:
    if attribute == _DYNAMIC_SHARED:
        if value > MOST_SHARED:
            raise Refusal(Error.INVALID_VALUE)
        _functions[function].most_shared = value


@mock("cuFuncGetAttribute")
def _get_attribute(out: Pointer, attribute: Int, function: Pointer) -> None:
    known = {_THREADS: MOST_THREADS, _DYNAMIC_SHARED: _functions[function].most_shared}
    put_int(out, known.get(attribute, 0))


@mock("cuLaunchKernel")
def _launch(
    handle: Pointer,
    grid_x: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    block_x: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    shared: Unsigned,
    stream: Pointer,
    parameters: Pointer,
) -> None:
    function = _functions[handle]
    grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
    COUNT[f"kernel {function.name}"] += 1
    fits = all(0 < n <= most for n, most in zip(grid, _MOST_BLOCKS, strict=True))
    if not (fits and 0 < math.prod(block) <= MOST_THREADS and shared <= function.most_shared):
        warn(f"invalid launch of {function.name}: grid {grid}, block {block}, shared {shared}")
        raise Refusal(Error.INVALID_VALUE)
    arguments = [] if NULL else _read_arguments(function, parameters)  # now: a graph freezes them
    streams.enqueue(stream, lambda: _run(function, grid, block, arguments, shared))


def _read_arguments(function: Function, parameters: int) -> list[bytes]:
    sizes = ptxsim.parameter_sizes(function.ptx, function.name)
    addresses = view(parameters, len(sizes), "u8").tolist()
    return list(map(ctypes.string_at, addresses, sizes))


def _run(function: Function, *launch: Any) -> None:
    found, asked = recordings[-1] if recordings else ([], {"count": False})
    options = ({} if function.is_ours else _LAX) | asked
    # Static and dynamic shared memory together may pass 48 KB only if the kernel has asked.
    allowed = USUAL_SHARED if function.most_shared == USUAL_SHARED else MOST_SHARED
    found.append(
        ptxsim.launch(function.ptx, function.name, *launch, max_shared_bytes=allowed, **options)
    )
