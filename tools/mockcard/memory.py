"""The card's memory, which is the host's: allocations, copies and memsets."""

import ctypes
import fcntl
import mmap
import os
from functools import cache
from types import SimpleNamespace

import numpy as np
import ptxsim

from mockcard import COUNT, streams
from mockcard.device import EXCLUSIVE, MEMORY, NULL
from mockcard.hooks import Error, Int, Pointer, Refusal, Size, mock, put_int, put_size, view

_TO_CARD, _TO_HOST, _WITHIN_CARD = 1, 2, 3  # enum cudaMemcpyKind
_NO_RESERVE = 0x4000  # MAP_NORESERVE: a page costs nothing until it is touched
_MOST_POISONED = 2**24  # bytes

usage = SimpleNamespace(now=0, peak=0)
_card: dict[int, np.ndarray] = {}  # blocks of bytes, by address
_pinned: dict[int, np.ndarray] = {}
_mappings: dict[int, mmap.mmap] = {}  # kept when freed, so that no address is ever given out twice


def _holds(blocks: dict[int, np.ndarray], at: int, size: int = 1) -> bool:
    # A copy, because the garbage collector may free a block at any moment.
    return any(0 <= at - start <= len(block) - size for start, block in blocks.copy().items())


def is_on_card(at: int, size: int = 1) -> bool:
    """Whether one allocation holds all these bytes."""
    return _holds(_card, at, size)


def on_card(at: int, count: int, dtype: object = np.uint8) -> np.ndarray:
    """The card's memory as an array, for queued work to compute with."""
    array = view(at, count, dtype)
    if not is_on_card(at, array.nbytes):
        raise IndexError(f"{array.nbytes} bytes at {at:#x} are freed, or outside an allocation")
    return array


def _allocate(blocks: dict[int, np.ndarray], out: int, size: int) -> np.ndarray:
    streams.refuse_unless_relaxed()
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    mapping = mmap.mmap(-1, size + 1, flags)  # a byte more, so that two blocks never touch
    block = np.frombuffer(mapping, np.uint8, size)
    if not NULL and size < _MOST_POISONED:
        block[:] = 0xFF  # NaN in every float type, so an entry that is never written shows
    blocks[block.ctypes.data], _mappings[block.ctypes.data] = block, mapping
    put_size(out, block.ctypes.data)
    return block


def _release(blocks: dict[int, np.ndarray], at: int) -> int:
    if not at:
        return 0
    streams.refuse_unless_relaxed()
    streams.finish()
    _mappings[at].madvise(mmap.MADV_DONTNEED)
    return len(blocks.pop(at))


@cache
def _take_card() -> None:
    """Exclusive-process mode. The lock is held until the process ends."""
    lock = os.open(f"{os.environ['MOCKCARD_HOME']}/exclusive.lock", os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise Refusal(Error.DEVICE_UNAVAILABLE) from None


if EXCLUSIVE:  # since CUDA 12, choosing a device makes a context
    mock("cudaSetDevice")(lambda: _take_card())


@mock("cudaMalloc")
def _malloc(out: Pointer, size: Size) -> None:
    if EXCLUSIVE:
        _take_card()
    if usage.now + size > MEMORY:
        raise Refusal(Error.OUT_OF_MEMORY)
    ptxsim.register_buffer(_allocate(_card, out, size))
    usage.now += size
    usage.peak = max(usage.peak, usage.now)


@mock("cudaFree")
def _free(at: Pointer) -> None:
    size = _release(_card, at)
    usage.now -= size


@mock("cudaHostAlloc")
def _malloc_pinned(out: Pointer, size: Size) -> None:
    _allocate(_pinned, out, size)


@mock("cudaFreeHost")
def _free_pinned(at: Pointer) -> None:
    _release(_pinned, at)


@mock("cudaMemGetInfo")
def _memory_info(free: Pointer, total: Pointer) -> None:
    put_size(free, MEMORY - usage.now)
    put_size(total, MEMORY)


@mock("cudaPointerGetAttributes")
def _pointer_attributes(out: Pointer, at: Pointer) -> None:
    """The struct is an int for the kind of memory, one for the card, and two addresses."""
    ctypes.memset(out, 0, 24)
    put_int(out, 1 if _holds(_pinned, at) else 2 if is_on_card(at) else 0)
    put_size(out + 8, at)


@mock("cudaMemcpyAsync")
def _copy(to: Pointer, source: Pointer, size: Size, kind: Int, stream: Pointer) -> int:
    to_card, from_card = is_on_card(to), is_on_card(source)
    kind = _WITHIN_CARD if to_card and from_card else _TO_CARD if to_card else _TO_HOST
    COUNT[f"copy kind {kind}"] += 1
    pageable = not (from_card or NULL or _holds(_pinned, source))
    staged = view(source, size).copy() if pageable else None  # the driver reads that at once

    def work() -> None:
        data = (on_card if from_card else view)(source, size) if staged is None else staged
        (on_card if to_card else view)(to, size)[:] = data

    streams.enqueue(stream, work)
    if NULL and not to_card:
        ctypes.memset(to, 0, size)
    return 0 if to_card or _holds(_pinned, to) else streams.wait_for(stream)


@mock("cudaMemcpy")
def _copy_and_wait(to: Pointer, source: Pointer, size: Size, kind: Int) -> int:
    return _copy(to, source, size, kind, streams.DEFAULT_STREAM) or streams.finish()


@mock("cudaMemsetAsync")
def _fill(at: Pointer, byte: Int, size: Size, stream: Pointer) -> None:
    streams.enqueue(stream, lambda: on_card(at, size).fill(byte & 0xFF))


@mock("cudaMemset")
def _fill_on_default_stream(at: Pointer, byte: Int, size: Size) -> None:
    _fill(at, byte, size, streams.DEFAULT_STREAM)
