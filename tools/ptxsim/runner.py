"""The low-level entry point: launch a kernel from PTX text."""

from __future__ import annotations

import ctypes
import functools
import operator
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from . import abi, native
from .buffers import as_array, region, registered_regions, require_array
from .errors import Dim3, LaunchError
from .limits import Dims, check_launch, dim3
from .options import Options
from .parser import Variable, parse
from .program import Program
from .stats import Stats, summarise
from .storage import Globals, align_up

_running = threading.RLock()  # a program's parameter buffer serves one launch at a time


class LoadedModule:
    """Parsed PTX with its global variables and the kernels translated so far."""

    def __init__(self, ptx: str) -> None:
        self.module = parse(ptx)
        self.globals = Globals(self.module.variables)
        self._programs: dict[str, Program] = {}

    def program(self, entry: str | None) -> Program:
        entries = [function for function in self.module.functions.values() if function.is_entry]
        chosen = [function for function in entries if entry in (None, function.name)]
        if len(chosen) != 1:
            raise LaunchError(
                f"entry {entry!r} does not pick one of {[function.name for function in entries]}"
            )
        if chosen[0].name not in self._programs:
            self._programs[chosen[0].name] = Program(self.module, self.globals, chosen[0])
        return self._programs[chosen[0].name]


_load = functools.lru_cache(maxsize=256)(LoadedModule)


def parameter_sizes(ptx: str, entry: str | None) -> list[int]:
    """The bytes of each of a kernel's parameters."""
    return [param.size for param in _load(ptx).program(entry).entry.params]


def launch(
    ptx: str,
    entry: str | None,
    grid: Dims,
    block: Dims,
    args: Sequence[object],
    shared_bytes: int = 0,
    *,
    buffers: Iterable[object] = (),
    **options: Any,
) -> Stats:
    """Run kernel `entry` (None if there is only one) with one value in `args` per PTX parameter.

    An array passes its address. `buffers` are further arrays the kernel reaches through raw
    addresses. `options` are the fields of `Options`.
    """
    program = _load(ptx).program(entry)
    return run(
        program,
        program.entry.name,
        dim3(grid),
        dim3(block),
        args,
        shared_bytes,
        buffers,
        Options(**options),
    )


def _encode(param: Variable, value: object) -> bytes:
    """NumPy scalars and bytes go in bit for bit; Python numbers take the parameter's type."""
    if (array := as_array(value)) is not None:
        value = np.uint64(array.ctypes.data)
    if isinstance(value, np.generic | bytes):
        raw = value.tobytes() if isinstance(value, np.generic) else value
    elif isinstance(value, float) or param.type[0] == "f":
        if param.type[0] in "us" or param.size not in (2, 4, 8):
            raise ValueError("a float does not fit")
        raw = np.array(value, f"f{param.size}").tobytes()
    else:
        number = operator.index(value)  # type: ignore[arg-type]
        raw = number.to_bytes(param.size, "little", signed=number < 0)
    if len(raw) != param.size:
        raise ValueError(f"it has {len(raw)} bytes")
    return raw


def _set_params(program: Program, kernel: str, args: Sequence[object]) -> None:
    params = program.entry.params
    if len(args) != len(params):
        raise LaunchError(f"kernel {kernel} takes {len(params)} parameters, got {len(args)}")
    for i, (param, offset, value) in enumerate(
        zip(params, program.param_offsets, args, strict=True)
    ):
        try:
            program.params[offset : offset + param.size] = np.frombuffer(
                _encode(param, value), np.uint8
            )
        except (TypeError, ValueError, OverflowError) as error:
            raise LaunchError(
                f"kernel {kernel}: bad value for parameter {i} (.{param.type}, "
                f"{param.size} bytes): {error}"
            ) from None


def run(
    program: Program,
    kernel: str,
    grid: Dim3,
    block: Dim3,
    args: Sequence[object],
    shared_bytes: int,
    buffers: Iterable[object],
    options: Options,
) -> Stats:
    check_launch(kernel, program, grid, block, shared_bytes, options)
    arrays = [array for array in map(as_array, args) if array is not None]
    arrays += [*map(require_array, buffers), *program.globals.memory.values()]
    regions = [(*region(program.params)[:3], False), *map(region, arrays), *registered_regions()]
    *static, (dynamic_start, _) = program.shared.extents
    tables = {
        "constants": program.constants,
        "regions": np.array(regions, np.uint64),
        "shared_variables": np.array(
            [*static, (dynamic_start, dynamic_start + shared_bytes)], np.uint64
        ),
        "local_variables": np.array(program.local.extents, np.uint64),
    }
    counters = np.zeros((len(program.code), len(abi.COUNTERS)), np.uint64)
    state = abi.Launch(
        code=program.code.ctypes.data,
        counters=counters.ctypes.data,
        n_slots=program.n_slots,
        shared_bytes=dynamic_start + shared_bytes,
        dynamic_bytes=shared_bytes,
        local_bytes=align_up(program.local.size, 16),
        granule_shift=program.granule.bit_length() - 1,
        grid=grid,
        block=block,
        other_pc=-1,
        **{name: table.ctypes.data for name, table in tables.items()},
        **{f"n_{name}": len(table) for name, table in tables.items()},
        **{name: getattr(options, name) for name in abi.OPTION_FIELDS},
    )
    with _running:
        _set_params(program, kernel, args)
        status = native.runtime().ptxsim_run(ctypes.byref(state))
    if status:
        raise _failure(status, state, program, kernel)
    return summarise(program, kernel, counters) if options.count else Stats(kernel)


def _failure(status: int, state: abi.Launch, program: Program, kernel: str) -> Exception:
    if status not in abi.ERRORS:
        return MemoryError(f"not enough host memory to simulate kernel {kernel}")
    x, y, _ = state.block
    linear = state.error_thread
    block, thread = dim3(list(state.error_block)), (linear % x, linear // x % y, linear // (x * y))
    text = (
        f"{state.message.decode(errors='replace')}\n  kernel {kernel}, "
        f"block {block}, thread {thread}"
    )
    text += f"\n  {program.describe(state.error_pc)}"
    if state.other_pc >= 0:
        text += f"\n  the other is at {program.describe(state.other_pc)}"
    error = abi.ERRORS[status](text)
    error.kernel, error.block, error.thread = kernel, block, thread
    error.line = program.ops[state.error_pc].statement.line
    return error
