"""The command `translate`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags
from minitransformer.cli.output import FileFlag, answer_lines, as_one_input
from minitransformer.cli.search import Ensemble, Search
from minitransformer.config import Precision

__all__ = ["translate"]

_USUAL = Search()


def translate(
    run: Path,
    /,
    *,
    input: Annotated[FileFlag, Parameter(alias="-i")] = None,
    output: Annotated[FileFlag, Parameter(alias="-o")] = None,
    n_best: int | None = None,
    split_sentences: bool = False,
    ensemble: Ensemble = None,
    to: str | None = None,
    prefix: str | None = None,
    encoding: str | None = None,
    precision: Precision = "auto",
    shortlist: bool = False,
    search: Search = _USUAL,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Translate a file or standard input: one line out for each line in.

    Parameters
    ----------
    run
        A folder made by train or demo, or a published translator such as google-t5/t5-small.
    input
        Sentences, one a line; standard input if unset.
    output
        Where to write; standard output if unset.
    n_best
        Write this many lines for each input: its line number, a score and a translation.
    split_sentences
        For paragraphs: translate each sentence of a line alone, and join the results.
    to
        For a published model that writes several languages, which; T5's default is de.
    prefix
        In place of --to: the words to put before each source.
    encoding
        The input's encoding, if not UTF-8 or UTF-16.
    precision
        On a GPU, auto takes 16 bits, unless the run was trained with --precision float32.
    shortlist
        Faster on a CPU: score only the tokens that each sentence is likely to need.
    """
    count, number = 1 if n_best is None else n_best, 0
    how = count, search.beam, search.alpha, search.batch_size
    loading: Any = {"to": to, "prefix": prefix, "precision": precision, "shortlist": shortlist}
    with answer_lines(run, chosen.model, input, output, encoding, ensemble) as (chunks, write):
        translator = search.load_translator(run, ensemble, chosen, count, **loading)
        for chunk in as_one_input(translator, chunks, input):
            lists = translator.n_best(chunk, *how, split_sentences=split_sentences)
            write(
                text if n_best is None else f"{line}\t{score:.4f}\t{text}"
                for line, found in enumerate(lists, number + 1)
                for text, score in found
            )
            number += len(lists)
