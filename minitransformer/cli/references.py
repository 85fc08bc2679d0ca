"""The flags that name a test set, and reading it."""

import codecs
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from minitransformer.progress import Progress

if TYPE_CHECKING:
    from minitransformer.tasks.common.line_warnings import LineWarnings

__all__ = ["Files", "Layout", "Scoring", "line_warnings", "note_any_bom"]

Files = Annotated[list[str], Parameter(consume_multiple=True)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read --test.

    Parameters
    ----------
    columns
        Source and target column, by number or name.
    header
        Whether a table starts with a header; detected if unset.
    delimiter
        What separates a table's columns; detected if unset.
    encoding
        The files' encoding, if not UTF-8 or UTF-16.
    """

    columns: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    delimiter: str | None = None
    encoding: str | None = None

    def read(self, test: Sequence[str]) -> tuple[list[str], list[str]]:
        """The sources and the targets."""
        from minitransformer.data.corpus import read_corpus

        corpus = read_corpus(test, **asdict(self), keep_blank=True)
        skipped = [f"Skipped {n:,} ({why})." for why, n in corpus.skipped.items()]
        for note in corpus.notes + skipped:
            Progress().say(note)
        return [source for source, _ in corpus.pairs], [target for _, target in corpus.pairs]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What to score against, and how.

    Parameters
    ----------
    reference
        More files of references, each with a line for every test sentence.
    group
        Make the rows that share a source one sentence with several references, as for Tatoeba.
    tokenize
        sacrebleu's tokeniser; if unset 13a, or zh or char for scripts without spaces.
    lowercase
        Ignore case.
    """

    reference: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    group: bool = False
    tokenize: str | None = None
    lowercase: bool = False

    def keywords(self, test: list[str], sources: list[str], encoding: str | None) -> dict[str, Any]:
        """For `evaluate` and `compare` in Python."""
        from minitransformer.tasks.translation.evaluation import aligned_lines

        note_any_bom([*test[1:], *(self.reference or ())])
        real = [source for source in sources if source]
        if not self.group and (repeats := len(real) - len({*real})) > len(real) / 20:
            Progress().say(
                f"Note: {repeats:,} rows repeat a source. If they are other translations of "
                "it, --group scores it once, against them all."
            )
        more = [aligned_lines(path, encoding, sources) for path in self.reference or ()]
        how = {"group": self.group, "tokenize": self.tokenize, "lowercase": self.lowercase}
        return {"more_references": more} | how


def line_warnings(test: list[str], group: bool = False) -> "LineWarnings":
    from minitransformer.tasks.common.line_warnings import LineWarnings

    return LineWarnings(Progress().say, "group" if group else "line" if len(test) == 2 else "pair")


def note_any_bom(files: Sequence[str]) -> None:
    """Our reader drops it, and sacrebleu's does not."""
    from minitransformer.scoring.bleu_chrf import BOM_NOTE

    if any(_starts_with_bom(Path(name).expanduser()) for name in files):
        Progress().say(BOM_NOTE)


def _starts_with_bom(path: Path) -> bool:
    from minitransformer.data.containers import open_file, read_chunks

    if not path.is_file():  # a pipe cannot be read again
        return False
    with open_file(path) as file:
        return next(read_chunks(file, str(path)), b"").startswith(codecs.BOM_UTF8)
