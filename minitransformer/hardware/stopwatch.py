"""Timing each op as it runs. `choose` hands out timed ops while a stopwatch is on."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

from minitransformer.backend.dispatch import op_wrapper

__all__ = ["Lap", "stopwatch"]


class Lap(NamedTuple):
    op: str
    backward: bool
    thread: int
    seconds: float
    shapes: list[tuple[int, ...]]  # of the arguments


_laps: ContextVar[list[Lap] | None] = ContextVar("laps", default=None)


@contextmanager
def stopwatch() -> Iterator[list[Lap]]:
    """Collect a lap for every forward and backward in the block, on any worker."""
    laps: list[Lap] = []
    token, wrapper = _laps.set(laps), op_wrapper.set(_timed)
    try:
        yield laps
    finally:
        op_wrapper.reset(wrapper)
        _laps.reset(token)


def _timed(op: Any) -> Any:
    """An op's class, or a function, made to report its laps. Inside another op, `op` itself."""
    if _laps.get() is None:
        return op
    return _timed_class(op) if isinstance(op, type) else partial(_lap, op.__name__, False, op)


@cache
def _timed_class(op: type) -> type:
    class Timed(op):
        def forward(self, *inputs: Any, **options: Any) -> Any:
            return _lap(op.__name__, False, super().forward, *inputs, **options)

        def backward(self, dy: Any) -> Any:
            return _lap(op.__name__, True, super().backward, dy)

    Timed.__name__ = op.__name__
    return Timed


def _lap(
    name: str, backward: bool, work: Callable[..., Any], /, *inputs: Any, **options: Any
) -> Any:
    token = _laps.set(None)  # an op that calls others is counted once, as a whole
    start = time.perf_counter()
    try:
        result = work(*inputs, **options)
    finally:
        _laps.reset(token)
    seconds, shapes = time.perf_counter() - start, [getattr(x, "shape", ()) for x in inputs]
    if (laps := _laps.get()) is not None:
        laps.append(Lap(name, backward, threading.get_ident(), seconds, shapes))
    return result
