"""Standard output and error as a command sees them, be they terminals, full or closed."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from minitransformer.files import hold_standard_descriptors
from minitransformer.progress import Messages, Progress, is_terminal, printable

__all__ = ["Results", "for_terminal", "standard_streams"]


def for_terminal(text: str) -> str:
    """Tabs part our columns. Every other control character would be a command to the terminal."""
    return "\t".join(map(printable, text.split("\t")))


class Results:
    """Standard output. A file or a pipe gets the text as it is, and a failure names the stream."""

    styled = False  # whether escape codes are ours, as in the help

    def __init__(self, stream: TextIO | None) -> None:
        self._stream, self.terminal = stream, is_terminal(stream)

    def write(self, text: str) -> int:
        if self._stream is None:
            raise OSError(errno.EBADF, "it is closed", "Cannot write to standard output")
        with self._named():
            self._stream.write(for_terminal(text) if self.terminal and not self.styled else text)
        return len(text)

    def flush(self) -> None:
        if self._stream is not None:
            with self._named():
                self._stream.flush()

    def isatty(self) -> bool:
        return self.terminal

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = "Cannot write to standard output"
            raise


@contextmanager
def standard_streams() -> Iterator[Results]:
    """Put `Results` and `Messages` in the place of the two streams, and show warnings plainly."""
    hold_standard_descriptors()
    streams = [s for s in (sys.stdout, sys.stderr) if isinstance(s, io.TextIOWrapper)]
    for stream in streams:  # pipes and Windows may default to a code page
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    results: Any = Results(sys.stdout)
    messages: Any = Messages(sys.stderr)
    shown, warnings.showwarning = warnings.showwarning, _show_warning
    try:
        with redirect_stdout(results), redirect_stderr(messages):
            yield results
    finally:
        warnings.showwarning = shown
        results.terminal = False  # or colorama, which Numba starts, sends an escape code at exit
        for stream in streams:
            try:
                stream.flush()
            except OSError:  # at exit Python would try again, complain, and change the status
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    Progress().say(f"Warning: {message}")
