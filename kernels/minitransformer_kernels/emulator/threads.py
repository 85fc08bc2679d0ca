"""Blocks of threads, and the `cuda` object through which a kernel sees them.

Blocks run one after another. Each thread of a block is a greenlet, a function call that can be
paused: it runs until it needs the others, at a barrier or at an instruction of the whole
warp such as a shuffle, and then the next one runs.
"""

import inspect
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from greenlet import getcurrent, greenlet

from minitransformer_kernels.emulator.errors import BarrierError, KernelError
from minitransformer_kernels.emulator.memory import GlobalArray, LocalArray, SharedArray, Traffic
from minitransformer_kernels.emulator.trace import (
    TracedGlobalArray,
    TracedSharedArray,
    current_trace,
)

__all__ = ["counting", "cuda", "finish_copies", "launch", "warp_wide"]

_WARP = 32
_WHOLE_WARP = 0xFFFFFFFF
_tallies: ContextVar[tuple[Traffic, ...]] = ContextVar("tallies", default=())
_one_launch = threading.Lock()  # `cuda` describes a single running thread


class _Dim3(NamedTuple):
    x: int = 1
    y: int = 1
    z: int = 1


class _Wait(NamedTuple):
    """Why a thread has paused."""

    line: int
    call: str = "cuda.syncthreads()"
    value: Any = None  # what it offers to its warp
    combine: Callable[[list[Any]], Any] | None = None  # see `warp_wide`; None at a barrier


class _Thread(greenlet):
    def __init__(self, body: Callable[[], None], index: _Dim3, lane: int) -> None:
        super().__init__()
        self.body, self.index, self.lane = body, index, lane
        self.block, self.trace = cuda.blockIdx, current_trace.get()
        self.wait: _Wait | None = None

    def run(self, _: None) -> None:
        with np.errstate(all="ignore"):  # on a GPU integers wrap and floats overflow in silence
            self.body()

    def resume(self, value: Any = None) -> None:
        """Run until the next wait, or to the end."""
        cuda.threadIdx, cuda.laneid = self.index, self.lane
        try:
            self.wait = self.switch(value)
        except KernelError as error:
            error.args = (f"{error} (thread {tuple(self.index)})",)
            raise


class _Kernel:
    """What `cuda.jit` returns: `kernel[blocks, threads](*args)` launches it.

    As in Numba, a stream (ignored here) and the bytes of dynamic shared memory may follow.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.py_func = function

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., Traffic]:
        blocks, threads, *rest = shape
        shared_bytes = rest[1] if len(rest) > 1 else 0
        return partial(launch, self.py_func, blocks, threads, shared_bytes=shared_bytes)

    def __call__(self, *args: Any) -> None:
        name = self.py_func.__name__
        raise KernelError(f"Say how many threads to start: {name}[blocks, threads](...)")


class _Cuda:
    """The part of `numba.cuda` that is emulated, under the same names."""

    warpsize = _WARP
    threadIdx = blockIdx = blockDim = gridDim = _Dim3()
    laneid = 0

    def __init__(self) -> None:
        self.shared = SimpleNamespace(array=self._shared_array)
        self.local = SimpleNamespace(array=LocalArray)
        self.atomic = SimpleNamespace(add=self._atomic_add)
        self._shared: dict[Any, SharedArray] = {}
        self._shared_kind = SharedArray
        self._dynamic_bytes = 0

    def jit(self, function: Any = None, *, device: bool = False, **options: Any) -> Any:
        """Mark a kernel or, with `device=True`, a function that kernels call."""
        if function is None:
            return partial(self.jit, device=device)
        return function if device else _Kernel(function)

    def grid(self, ndim: int) -> Any:
        """This thread's position among all the threads of the launch."""
        place = [self.blockIdx[i] * self.blockDim[i] + self.threadIdx[i] for i in range(ndim)]
        return place[0] if ndim == 1 else tuple(place)

    def gridsize(self, ndim: int) -> Any:
        size = [self.gridDim[i] * self.blockDim[i] for i in range(ndim)]
        return size[0] if ndim == 1 else tuple(size)

    def syncthreads(self) -> None:
        """Wait until every thread of the block has come to this line."""
        _pause(_Wait(sys._getframe(1).f_lineno))

    def shfl_sync(self, mask: int, value: Any, lane: int) -> Any:
        """The `value` of another lane of this warp."""
        return self._shuffle(mask, value, lane % _WARP)

    def shfl_xor_sync(self, mask: int, value: Any, bits: int) -> Any:
        return self._shuffle(mask, value, self.laneid ^ bits)

    def shfl_down_sync(self, mask: int, value: Any, distance: int) -> Any:
        return self._shuffle(mask, value, self.laneid + distance)

    def _shuffle(self, mask: int, value: Any, source: int) -> Any:
        if mask not in (_WHOLE_WARP, -1):
            raise KernelError("Only shuffles of a whole warp, with mask 0xFFFFFFFF, are emulated")
        source = source if source < _WARP else self.laneid  # past the end, a lane keeps its own
        return _pause(_Wait(sys._getframe(2).f_lineno, "a shuffle", (value, source), _deliver))

    def _shared_array(self, shape: Any, dtype: Any, alignment: int | None = None) -> SharedArray:
        """Shape 0 asks for the dynamic shared memory, whose size is given at the launch."""
        caller = sys._getframe(1)
        place = caller.f_code, caller.f_lasti  # all threads get one array from one declaration
        if place not in self._shared:
            if shape == 0:
                shape = self._dynamic_bytes // LocalArray(0, dtype).dtype.itemsize
            self._shared[place] = self._shared_kind(shape, dtype)
        return self._shared[place]

    def _atomic_add(self, array: Any, index: Any, value: Any) -> Any:
        if isinstance(array, SharedArray):
            return array.atomic_add(index, value)
        old = array[index]
        array[index] = old + value
        return old


cuda = _Cuda()


def launch(
    kernel: Callable[..., None], blocks: Any, threads: Any, *args: Any, shared_bytes: int = 0
) -> Traffic:
    """Run `kernel(*args)` in every thread. The NumPy arrays among `args` are its global memory."""
    grid, block = _dim3(blocks), _dim3(threads)
    if min(*grid, *block) < 1 or math.prod(block) > 1024:
        raise KernelError(
            f"Cannot launch {blocks} blocks of {threads} threads: "
            "there must be a block, with 1 to 1024 threads"
        )
    traffic, traced = Traffic(), current_trace.get() is not None
    global_kind = TracedGlobalArray if traced else GlobalArray
    seen = [
        global_kind(name, value, traffic) if isinstance(value, np.ndarray) else value
        for name, value in inspect.signature(kernel).bind(*args).arguments.items()
    ]
    with _one_launch:
        cuda.gridDim, cuda.blockDim, cuda._dynamic_bytes = grid, block, shared_bytes
        cuda._shared_kind = TracedSharedArray if traced else SharedArray
        for cuda.blockIdx in _places(grid):
            try:
                _run_block(partial(kernel, *seen), block)
            except KernelError as error:
                error.args = (f"In {kernel.__name__}, block {tuple(cuda.blockIdx)}: {error}",)
                raise
    for tally in _tallies.get():
        tally.reads_of += traffic.reads_of
        tally.writes_of += traffic.writes_of
    return traffic


@contextmanager
def counting() -> Iterator[Traffic]:
    """Add up the traffic of every launch inside the `with` block."""
    tally = Traffic()
    token = _tallies.set((*_tallies.get(), tally))
    try:
        yield tally
    finally:
        _tallies.reset(token)


def warp_wide(combine: Callable[[list[Any]], Any], value: Any) -> Any:
    """For writing an instruction that the 32 lanes of a warp carry out together, such as `mma`.

    Each lane offers a value. `combine` runs once, on the list of all 32, and returns a result
    for each lane.
    """
    instruction = sys._getframe(1)
    line = (instruction.f_back or instruction).f_lineno
    return _pause(_Wait(line, instruction.f_code.co_name, value, combine))


def finish_copies() -> None:
    """Let everything arrive that this thread has sent to shared memory with `write_later`."""
    for array in cuda._shared.values():
        array.finish_writes()


def _deliver(offers: list[Any]) -> list[Any]:
    """A shuffle: each lane has offered its value, and named the lane whose value it wants."""
    return [offers[source][0] for _, source in offers]


def _run_block(body: Callable[[], None], block: _Dim3) -> None:
    cuda._shared = {}
    threads = [_Thread(body, index, n % _WARP) for n, index in enumerate(_places(block))]
    while not threads[0].dead:
        for start in range(0, len(threads), _WARP):
            _run_warp(threads[start : start + _WARP])
        _require_together(threads, "block")
        for array in cuda._shared.values():
            array.pass_barrier()


def _run_warp(warp: list[Any]) -> None:
    """Run a warp up to the next barrier, carrying values between its lanes on the way."""
    values: Any = [None] * len(warp)
    while True:
        for thread, value in zip(warp, values, strict=True):
            thread.resume(value)
        if all(thread.dead or thread.wait.combine is None for thread in warp):
            return
        _require_together(warp, "warp")
        wait = warp[0].wait
        if len(warp) < _WARP:
            raise BarrierError(f"{wait.call} needs {_WARP} threads, and this warp has {len(warp)}")
        values = wait.combine([thread.wait.value for thread in warp])


def _require_together(threads: list[Any], group: str) -> None:
    places = [thread.wait and (thread.wait.line, thread.wait.call) for thread in threads]
    for thread, place in zip(threads, places, strict=True):
        if place != places[0]:
            raise BarrierError(
                f"{_state(threads[0])}, but {_state(thread)}. "
                f"Every thread of the {group} must come to the same call"
            )


def _state(thread: _Thread) -> str:
    if thread.wait is None:
        return f"thread {tuple(thread.index)} has finished"
    return f"thread {tuple(thread.index)} waits at {thread.wait.call} on line {thread.wait.line}"


def _pause(wait: _Wait) -> Any:
    scheduler = getcurrent().parent
    if scheduler is None:
        raise KernelError("Barriers and shuffles work only inside a kernel")
    return scheduler.switch(wait)


def _dim3(size: Any) -> _Dim3:
    return _Dim3(*size) if isinstance(size, tuple | list) else _Dim3(size)


def _places(size: _Dim3) -> Iterator[_Dim3]:
    """Every index, with x changing fastest: the order in which threads are put into warps."""
    return (_Dim3(x, y, z) for z, y, x in product(range(size.z), range(size.y), range(size.x)))
