"""Spreading work that is mostly Python, which threads cannot speed up, over processes."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from typing import Any

__all__ = ["in_processes"]


def in_processes(function: Callable[[Any], Any], items: Sequence[Any], count: int) -> Iterator[Any]:
    """Like `map`. The function must be importable, and its results must pickle."""
    if count == 1:
        yield from map(function, items)
        return
    with _deaf_children():  # this starts multiprocessing's resource tracker
        pool = ProcessPoolExecutor(count, get_context("spawn"), _follow_parent)
    try:
        with _deaf_children():  # and this the workers
            results = pool.map(function, items)
        yield from results
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _deaf_children() -> Iterator[None]:
    """A terminal signals every process. Those started here inherit a mask, and leave it to us."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end if it is killed."""

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
