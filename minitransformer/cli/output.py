"""For the commands that answer line by line: where the lines come from, and where answers go."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from minitransformer.cli.overwriting import check_not_piped, check_output
from minitransformer.cli.streams import for_terminal
from minitransformer.files import atomic_write
from minitransformer.progress import Meter, Progress, is_terminal

if TYPE_CHECKING:
    from minitransformer.tasks.common.trained import Trained

__all__ = ["FileFlag", "answer_lines", "as_cell", "as_one_input"]

FileFlag = Annotated[Path | None, Parameter(allow_leading_hyphen=True)]


@contextmanager
def answer_lines(
    run: Path,
    model: str | None,
    input: Path | None,
    output: Path | None,
    encoding: str | None,
    ensemble: list[Path] | None = None,
) -> Iterator[tuple[Iterator[list[str]], Callable[[Iterable[str]], None]]]:
    """The input's lines, in chunks as they arrive, and a function that writes the answers."""
    from minitransformer.data.streaming import as_they_come, standard_input
    from minitransformer.data.text import read_lines

    input, output = _file(input, "/dev/stdin"), _file(output, "/dev/stdout")
    check_output(output, run, model, input or "-", ensemble=ensemble)
    lines = read_lines(input or standard_input(), encoding)
    typed = not input and is_terminal(sys.stdin)
    first: list[str] = []  # the first chunk, while it is being answered
    if not input:
        with suppress(OSError, AttributeError):  # or "nothing yet" would be read as the end
            os.set_blocking(sys.stdin.fileno(), True)
    if not output:
        sys.stdout.write("")  # if it is closed, fail before the work

    def chunks() -> Iterator[list[str]]:
        if typed:
            Progress().say("Type a sentence and press Enter. Ctrl-C ends.")
        for number, chunk in enumerate(as_they_come(lines)):
            first[:] = [] if number or typed else chunk
            yield chunk

    def write(answers: Iterable[str]) -> None:
        answers = list(answers)
        if first and answers != first:  # a model that copies its input harms nothing
            check_not_piped(output, input, first, encoding)
        text = "".join(f"{answer}\n" for answer in answers)
        if file:
            file.write((for_terminal(text) if file.isatty() else text).encode())
            file.flush()
        else:
            print(text, end="", flush=True)

    with atomic_write(output) if output else nullcontext() as file:
        yield chunks(), write


def as_one_input(
    trained: "Trained", chunks: Iterator[list[str]], input: Path | None
) -> Iterator[list[str]]:
    """The same chunks, with `trained` numbering and summing up its warnings across them all."""
    from minitransformer.data.text import MAX_LINE
    from minitransformer.tasks.common.line_warnings import LineWarnings

    typed = str(input or "-") == "-" and is_terminal(sys.stdin)
    trained.line_warnings = warnings = LineWarnings(Progress().say, each_chunk=typed)
    trained.meter = Meter((lambda _: None) if typed else Progress().say)
    for chunk in chunks:
        warnings.add(
            f"only the first {MAX_LINE:,} characters of a line were read",
            "Break it into several lines.",
            chunk,
            (i for i, line in enumerate(chunk) if len(line) >= MAX_LINE - 1),  # 1 for a BOM
        )
        yield chunk
    warnings.sum_up()


def as_cell(text: str) -> str:
    """A tab or a line end inside a cell would break the row."""
    return re.sub("[\t\r\n]", " ", text)


def _file(path: Path | None, standard: str) -> Path | None:
    return None if path is None or str(path) in ("-", standard) else Path(os.path.expanduser(path))
