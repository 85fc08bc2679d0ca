"""Ctrl-C, SIGTERM and SIGHUP: a command tidies up first, and training saves its step first."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

__all__ = ["Interrupted", "deferred_signals", "raised_signals"]

_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Interrupted(KeyboardInterrupt):
    """Work stopped on a signal. Training has saved by then."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects the signals. A second Ctrl-C is not put off."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    def means_stop(number: signal.Signals) -> bool:
        """SIGHUP does not under nohup, nor in a program that has its own use for it."""
        handler = signal.getsignal(number)
        return number.name != "SIGHUP" or handler == signal.SIG_DFL or isinstance(handler, _Raiser)

    with _handled(note, (s for s in _SIGNALS if means_stop(s))):
        yield received


@contextmanager
def raised_signals() -> Iterator[None]:
    """Turn the signals into exceptions, so that every `finally` runs. For the command line."""

    def again(lost: Any) -> None:
        """Python drops an exception in `__del__`, or in a callback from C such as Numba makes."""
        if isinstance(lost.exc_value, Interrupted):
            threading.Timer(0.05, signal.raise_signal, [lost.exc_value.number]).start()
        else:
            hook(lost)

    raiser, hook, sys.unraisablehook = _Raiser(), sys.unraisablehook, again
    try:
        with _handled(raiser, (s for s in _SIGNALS if signal.getsignal(s) != signal.SIG_IGN)):
            yield
    finally:
        sys.unraisablehook = hook
        if raiser.raised:  # a library may have turned it into an error of its own
            raise raiser.raised


class _Raiser:
    raised: Interrupted | None = None

    def __call__(self, number: int, frame: object) -> None:
        # `timeout` and a closing terminal both signal twice, which must not cut the tidying short.
        if number == signal.SIGINT or not isinstance(sys.exception(), KeyboardInterrupt):
            self.raised = Interrupted(number)
            raise self.raised


@contextmanager
def _handled(handler: Callable[[int, object], None], numbers: Iterable[int]) -> Iterator[None]:
    main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    # A handler that was set from C reads as None, and could not be put back.
    ours = [n for n in numbers if main and signal.getsignal(n) is not None]
    before = {number: signal.signal(number, handler) for number in ours}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
