"""One pool of threads for the CPU. The BLAS is held to one thread, so the two never compete."""

import contextvars
import ctypes
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from minitransformer.hardware.limits import usable_cores

__all__ = ["Workers", "blas_threads", "usable_cores", "workers"]


class Workers:
    """Runs a function over items, `count` at a time."""

    def __init__(self, count: int, pool: ThreadPoolExecutor | None = None) -> None:
        self.count, self._pool = count, pool

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """The results, in order. Each call sees the caller's `no_grad` and `use_kernels`."""
        if self._pool is None or len(items) < 2:
            return [function(item) for item in items]
        try:
            jobs = [self._pool.submit(contextvars.copy_context().run, function, x) for x in items]
        except RuntimeError as error:  # each thread's stack counts against `ulimit -v`
            self._pool.shutdown(cancel_futures=True)
            raise MemoryError(f"The system would not start {self.count} threads.") from error
        try:
            return [job.result() for job in jobs]
        finally:
            for job in jobs:  # after an error or Ctrl-C, do not start the rest
                job.cancel()


@contextmanager
def workers(threads: int | None, device: str = "cpu") -> Iterator[Workers]:
    """A pool of `threads` (by default, every usable core). A GPU is fed by one thread."""
    count = 1 if device == "cuda" else threads or usable_cores()
    _keep_freed_memory()
    with _thread_pools().limit(limits=1, user_api="blas"), ThreadPoolExecutor(count) as pool:
        yield Workers(count, pool if count > 1 else None)


@contextmanager
def blas_threads(threads: int | None) -> Iterator[None]:
    """A single text cannot be shared among workers, so there the BLAS gets the cores."""
    blas = _thread_pools().select(user_api="blas")
    allowed = [library.num_threads for library in blas.lib_controllers]  # the caller's own limit
    with blas.limit(limits=threads or min([usable_cores(), *allowed])):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding the loaded libraries is slow. A BLAS that it cannot control is left as it is."""
    return ThreadpoolController()


@cache
def _keep_freed_memory() -> None:
    """Ask glibc to reuse each step's arrays, not return their pages and fault them in again."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arenas = -1, -3, -8
        for option, value in ((trim_threshold, 2**30), (mmap_threshold, 2**25), (arenas, 1)):
            ctypes.CDLL(None).mallopt(option, value)
