"""A record of which thread used which entry of memory. It costs nothing until it is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from greenlet import getcurrent

from minitransformer_kernels.emulator.errors import KernelError
from minitransformer_kernels.emulator.memory import GlobalArray, SharedArray

__all__ = ["Access", "TracedGlobalArray", "TracedSharedArray", "current_trace", "tracing"]


class Access(NamedTuple):
    """One read or write of global or shared memory."""

    block: tuple[int, int, int]
    thread: tuple[int, int, int]
    array: str  # the name of the kernel's argument, or "shared"
    entry: tuple[int, ...]
    is_write: bool


class Trace(NamedTuple):
    accesses: list[Access]
    limit: int


current_trace: ContextVar[Trace | None] = ContextVar("current_trace", default=None)


@contextmanager
def tracing(limit: int = 1_000_000) -> Iterator[list[Access]]:
    """List the accesses of every launch inside the `with` block, each thread's in its own order.

    More than `limit` of them raise KernelError, so an endless loop cannot fill the memory.
    """
    trace = Trace([], limit)
    token = current_trace.set(trace)
    try:
        yield trace.accesses
    finally:
        current_trace.reset(token)


def _note(array: str, index: Any, is_write: bool) -> None:
    thread: Any = getcurrent()
    accesses, limit = thread.trace
    if len(accesses) >= limit:
        raise KernelError(f"Memory was used over {limit:,} times. Does every loop come to an end?")
    entry = index if type(index) is tuple else (index,)
    accesses.append(Access(thread.block, thread.index, array, entry, is_write))


class _Traced:
    name: str

    def __getitem__(self, index: Any) -> Any:
        _note(self.name, index, False)
        return super().__getitem__(index)  # type: ignore[misc]

    def __setitem__(self, index: Any, value: Any) -> None:
        _note(self.name, index, True)
        super().__setitem__(index, value)  # type: ignore[misc]


class TracedGlobalArray(_Traced, GlobalArray):
    """An argument of a kernel that was launched inside `tracing`."""


class TracedSharedArray(_Traced, SharedArray):
    """A shared array of such a kernel. An atomic addition counts as one write."""

    def atomic_add(self, index: Any, value: Any) -> Any:
        _note(self.name, index, True)
        return super().atomic_add(index, value)
