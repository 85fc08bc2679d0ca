"""The stand-in's `cupy.cuda`: streams, graphs and memory pools.

Work given to a capturing stream is recorded and not run. A graph repeats it on the same memory,
with the same scalar arguments, and refuses to if any of that memory has since been given back.
"""

import itertools
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

WAITS = []  # each time that the host waited for the card, until a test clears it
_streams = weakref.WeakValueDictionary()  # by `ptr`
_blocks = weakref.WeakValueDictionary()  # by the id of the NumPy array that owns the memory
_addresses = itertools.count(2**40, 8)  # too large for a C int


def poison(memory):
    """Fill with NaN, or with huge integers, so that an entry which is never written shows."""
    memory.ravel("K").view(np.uint8).fill(0xFF if memory.dtype.kind in "fV" else 0x7F)


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self._graph, self._blocking = next(_addresses), None, not non_blocking
        _streams[self.ptr] = self

    def __enter__(self):
        self._before, _current.stream = _current.stream, self
        return self

    def __exit__(self, *error):
        _current.stream = self._before

    def begin_capture(self):
        if self._blocking or self._graph:
            raise RuntimeError("cudaErrorStreamCaptureUnsupported")
        self._graph = Graph()

    def end_capture(self):
        graph, self._graph = self._graph, None
        if graph._spoilt:
            raise RuntimeError("cudaErrorStreamCaptureInvalidated")
        return graph


_null = Stream()
_null.ptr, _streams[0] = 0, _null
_current = SimpleNamespace(stream=_null, allocator=None)


def capturing():
    return _current.stream._graph is not None


def enqueue(work, stream=None):
    """Run `work` on the current stream, or on the one with this `ptr`."""
    graph = (_current.stream if stream is None else _streams[stream])._graph
    if graph:
        graph._work.append(work)
    else:
        with np.errstate(all="ignore"):  # a card overflows in silence
            work()


def wait(reason):
    if capturing():
        _current.stream._graph._spoilt = True
        raise RuntimeError(f"cudaErrorStreamCaptureUnsupported: {reason} waits for the stream")
    WAITS.append(reason)


class Graph:
    def __init__(self):
        self._work, self._spoilt = [], False
        self._needs, self._temporaries = [], {}

    def launch(self):
        if any(need() is None for need in self._needs):
            raise RuntimeError("The graph uses memory that has been freed.")
        for memory in self._temporaries.values():  # other graphs share the pool
            poison(memory)
        for work in self._work:
            enqueue(work)


class Block:
    """One allocation. It lives for as long as any of the stand-in's arrays views it."""

    def __init__(self, memory):
        self.memory = memory
        self._chunk = _current.allocator(memory.nbytes) if _current.allocator else None

    def use(self):
        if graph := _current.stream._graph:
            graph._needs.append(weakref.ref(self._chunk.mem if self._chunk else self))
            if self._chunk:
                graph._temporaries[id(self.memory)] = self.memory


def _owner(memory):
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    return memory


def is_allocated(memory):
    return id(_owner(memory)) in _blocks


def block_of(memory):
    owner = _owner(memory)
    block = _blocks.get(id(owner)) or Block(owner)
    _blocks[id(owner)] = block
    return block


def bytes_at(address, size):
    """Card memory by its address, or None unless one allocation holds all of it."""
    for block in _blocks.values():
        start = address - block.memory.ctypes.data
        if 0 <= start <= block.memory.nbytes - size:
            return block.memory.ravel("K").view(np.uint8)[start : start + size]
    return None


class Memory:
    def __init__(self, size):
        self.size = size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = mem


class MemoryPool:
    """Like CuPy 14's, it forgets its free blocks when the last one in use comes back."""

    def __init__(self, allocator=None):
        self._allocator = allocator or (lambda size: MemoryPointer(Memory(size), 0))
        self._free, self._in_use = [], 0

    def malloc(self, size):
        fits = sorted((mem for mem in self._free if mem.size >= size), key=lambda mem: mem.size)
        if fits:
            self._free.remove(fits[0])
        chunk = MemoryPointer(fits[0] if fits else self._allocator(size).mem, 0)
        self._in_use += 1
        weakref.finalize(chunk, MemoryPool._give_back, weakref.ref(self), chunk.mem)
        return chunk

    @staticmethod
    def _give_back(reference, mem):
        if pool := reference():
            pool._in_use -= 1
            pool._free = [*pool._free, mem] if pool._in_use else []

    def free_all_blocks(self):
        self._free = []


@contextmanager
def using_allocator(allocator):
    before, _current.allocator = _current.allocator, allocator
    try:
        yield
    finally:
        _current.allocator = before


class Device:
    compute_capability = "90"
    mem_info = (2**34, 2**34)

    def __init__(self, device=None):
        self.id = device or 0

    def use(self):
        return self

    def synchronize(self):
        wait("synchronize")


def make_namespace():
    runtime = SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda device: {
            "name": b"Stand-in",
            "totalGlobalMem": 2**34,
            "major": Device.compute_capability[:-1],
            "minor": Device.compute_capability[-1],
        },
    )
    things = Device, Graph, Memory, MemoryPointer, MemoryPool, Stream, using_allocator
    named = {thing.__name__: thing for thing in things}
    return SimpleNamespace(**named, runtime=runtime, get_current_stream=lambda: _current.stream)
