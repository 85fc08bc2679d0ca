"""Where a command's answers go, and the check that they overwrite nothing of value."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from minitransformer.errors import UserError

__all__ = ["FileFlag", "answer_lines", "check_output"]

FileFlag = Annotated[Path | None, Parameter(allow_leading_hyphen=True)]


@contextmanager
def answer_lines(
    run: Path, input: Path | None, output: Path | None, encoding: str | None
) -> Iterator[tuple[Iterator[list[str]], Callable[[Iterable[str]], None]]]:
    """The input's lines, in chunks as they arrive, and a function that writes the answers."""
    from minitransformer.data.streaming import as_they_come, standard_input
    from minitransformer.data.text import read_lines
    from minitransformer.files import atomic_write

    input, output = (None if str(path) == "-" else path for path in (input, output))
    lines = read_lines(input or standard_input(), encoding)
    check_output(output, run, input)

    def chunks() -> Iterator[list[str]]:
        if not input and sys.stdin.isatty():
            print("Type a sentence and press Enter. Ctrl-C ends.", file=sys.stderr)
        yield from as_they_come(lines)

    def write(answers: Iterable[str]) -> None:
        file.writelines(f"{answer}\n".encode() for answer in answers)
        file.flush()

    with atomic_write(output) if output else nullcontext(sys.stdout.buffer) as file:
        yield chunks(), write


def check_output(output: Path | None, run: Path, source: Path | None = None) -> None:
    """A slip of -o must not cost the input, or the run."""
    if output is None or not output.is_file():
        return
    from minitransformer.tasks.published import is_published
    from minitransformer.training.run_folder import RunFolder

    if source and output.samefile(source):
        raise UserError(f"{output} is also the input. Choose another --output.")
    own = run.expanduser().glob("*.json") if is_published(run) else RunFolder(run).files()
    if output.suffix == ".safetensors" or any(map(output.samefile, own)):
        raise UserError(f"{output} is part of a run, or its data. Choose another --output.")
