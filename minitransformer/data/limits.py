"""How large a corpus file may be. One that is past a limit is refused before it is parsed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from minitransformer.data.containers import open_file, read_chunks
from minitransformer.data.text import MAX_LINE, read_lines
from minitransformer.errors import UserError

__all__ = ["bounded_lines", "check_file", "checked_lines", "open_seekable"]

# Of one file, unpacked. WMT 2014 English-German has 4.5 million pairs.
MAX_BYTES = 3_000_000_000
MAX_LINES = 20_000_000


def bounded_lines(name: str, encoding: str | None, fold: bool = False) -> Iterator[str]:
    """The lines of a file, within the limits."""
    if os.path.isfile(os.path.expanduser(name)):
        with open_file(name) as file:
            check_file(file, name)
    return checked_lines(read_lines(name, encoding, fold), name)


def check_file(file: BinaryIO, name: str, count_lines: bool = True) -> None:
    """Counting is far quicker than parsing and keeps nothing, so it comes first."""
    _check_size(name, file.seek(0, os.SEEK_END), 0)
    file.seek(0)
    size = lf = cr = 0
    for chunk in read_chunks(file, name):
        size, lf = size + len(chunk), lf + chunk.count(b"\n")
        cr += 0 if lf else chunk.count(b"\r")
        _check_size(name, size, (lf or cr) if count_lines else 0)


def checked_lines(lines: Iterator[str], name: str) -> Iterator[str]:
    size = 0
    for number, line in enumerate(lines, 1):
        size += len(line)
        _check_size(name, size, number)  # a pipe cannot be counted beforehand
        if len(line) >= MAX_LINE:
            raise UserError(
                f"{name}, line {number}, reaches the limit of {MAX_LINE:,} characters. "
                "A corpus has one sentence, or one pair, on each line."
            )
        yield line


@contextmanager
def open_seekable(name: str) -> Iterator[BinaryIO]:
    """The file, or a temporary copy of a pipe, since a table is read more than once."""
    with open_file(name) as file:
        try:
            if file.seekable():
                yield file
                return
            with tempfile.TemporaryFile() as copy:
                while block := file.read(2**20):
                    copy.write(block)
                    _check_size(name, copy.tell(), 0)
                yield cast(BinaryIO, copy)
        except OSError as error:
            raise UserError(f"Cannot read {name}: {error.strerror or error}.") from error


def _check_size(name: str, size: int, lines: int) -> None:
    if size > MAX_BYTES or lines > MAX_LINES:
        raise UserError(
            f"{name} is past the limit for a corpus file, which is {MAX_BYTES:,} bytes unpacked "
            f"and {MAX_LINES:,} lines. Use a part of it."
        )
