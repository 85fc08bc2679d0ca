"""Progress on standard error: a live bar on a terminal, and plain lines anywhere else."""

import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

__all__ = ["Messages", "Meter", "Progress", "is_terminal", "listed", "printable"]

_LINE_EVERY = 15  # seconds between plain lines
# The control characters but LF, and the stand-ins for a file name's undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text may hold control characters, which a terminal would obey."""
    return _UNPRINTABLE.sub("\ufffd", text)


def listed(figures: dict[str, float], gap: str) -> str:
    return "".join(f"{gap}{name} {value:.4g}" for name, value in figures.items())


def is_terminal(stream: Any) -> bool:
    """Python makes a standard stream None if it was closed at the start, or has no console."""
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):
        return False


class Messages:
    """Standard error, which may be closed, full or hung up. That is no reason to lose a run."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if self._stream is not None:
            with suppress(OSError, ValueError):
                self._stream.write(text)
                self._stream.flush()
        return len(text)

    def flush(self) -> None:
        """`write` has done so."""

    def isatty(self) -> bool:
        return is_terminal(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Meter:
    """Counts finished sentences, from any thread, and says how many once the work proves long."""

    def __init__(
        self, say: Callable[[str], None], total: int | None = None, unit: str = "sentences"
    ) -> None:
        self._say, self._total, self._unit, self._done = say, total, unit, 0
        self._lock, self._next = threading.Lock(), time.monotonic() + _LINE_EVERY

    def add(self, count: int) -> None:
        with self._lock:
            self._done += count
            if time.monotonic() >= self._next:
                self._next = time.monotonic() + _LINE_EVERY
                of = f" of {self._total:,}" if self._total else ""
                self._say(f"{self._done:,}{of} {self._unit} done.")


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._bar: Any = None
        self._recent: deque[tuple[float, int, float]] = deque(maxlen=30)
        self._first: tuple[float, float] | None = None  # the time and budget at the first step
        self._last_line = 0.0
        self.unit = "tokens"
        self.figures: dict[str, float] = {}  # the user's own, as last logged

    def say(self, message: str) -> None:
        if self._bar:
            self._bar.console.out(printable(message), highlight=False)  # never read as markup
        elif not self._quiet:
            Messages(sys.stderr).write(f"{printable(message)}\n")

    @contextmanager
    def bar(self) -> Iterator[None]:
        if self._quiet or not is_terminal(sys.stderr):
            yield
            return
        from rich import console, progress

        columns = progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False)
        stream: Any = Messages(sys.stderr)
        with progress.Progress(
            *columns,
            console=console.Console(file=stream),
            transient=True,
            refresh_per_second=2,
            redirect_stdout=is_terminal(sys.stdout),  # or results would never reach their file
        ) as bar:
            self._bar, self._task = bar, bar.add_task("compiling kernels", total=1)
            try:
                yield
            finally:
                self._bar = None

    def step(self, step: int, spent: float, loss: float, tokens: int, seconds: float) -> None:
        """Note one training step. `spent` is the share of the budget that is used."""
        now = time.monotonic()
        if self._first is None:  # its time includes compiling, so it would spoil the rates
            self._first, self._last_line = (now, spent), now - _LINE_EVERY + 3
            return
        self._recent.append((loss * tokens, tokens, seconds))
        loss, count, seconds = map(sum, zip(*self._recent, strict=True))
        pace = (now - self._first[0]) / max(spent - self._first[1], 1e-9)
        left = divmod(round(max(1 - spent, 0) * pace), 60)
        text = (
            f"step {step:,}  loss {loss / count:.3f}{listed(self.figures, '  ')}  "
            f"{count / seconds:,.0f} {self.unit}/s  {left[0]}:{left[1]:02d} left"
        )
        if self._bar:
            self._bar.update(self._task, completed=spent, description=text)
        elif now - self._last_line >= _LINE_EVERY:
            self._last_line = now
            self.say(f"{min(spent, 1):4.0%}  {text}")
