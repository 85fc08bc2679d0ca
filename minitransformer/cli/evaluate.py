"""The command `evaluate`."""

import codecs
import json as json_module
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags
from minitransformer.cli.search import Search
from minitransformer.config import Precision
from minitransformer.progress import Progress

__all__ = ["evaluate"]

_USUAL = Search()


def evaluate(
    run: Path,
    /,
    *,
    test: Annotated[list[str], Parameter(consume_multiple=True)],
    json: bool = False,
    to: str | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    columns: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    precision: Precision = "auto",
    shortlist: bool = False,
    search: Search = _USUAL,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Translate a test set and report BLEU and chrF, with sacrebleu's signatures.

    Parameters
    ----------
    run
        A folder made by train or demo, or a published T5 such as google-t5/t5-small.
    test
        The source file and the reference file, or one file of pairs: a table, .xlsx, TMX or JSON.
    json
        Print one JSON object.
    to
        For T5, the language to write: de (the default), fr or ro.
    tokenize
        sacrebleu's tokeniser; if unset 13a, or zh or char for scripts without spaces.
    lowercase
        Ignore case.
    columns
        Source and reference column, by number or name.
    header
        Whether a table starts with a header; detected if unset.
    delimiter
        What separates a table's columns; detected if unset.
    encoding
        The files' encoding, if not UTF-8 or UTF-16.
    precision
        On a GPU, auto takes 16 bits, unless the run was trained with --precision float32.
    shortlist
        Faster on a CPU: score only the tokens that each sentence is likely to need.
    """
    from minitransformer.data.corpus import read_corpus
    from minitransformer.scoring.bleu_chrf import BOM_NOTE
    from minitransformer.tasks.common.line_warnings import LineWarnings
    from minitransformer.tasks.translation.translator import Translator

    corpus = read_corpus(
        test,
        columns=columns,
        header=header,
        encoding=encoding,
        delimiter=delimiter,
        keep_blank=True,
    )
    for note in [*corpus.notes, *(f"Skipped {n:,} ({why})." for why, n in corpus.skipped.items())]:
        Progress().say(note)
    if len(test) == 2 and _starts_with_bom(Path(test[1]).expanduser()):  # the reader drops it
        Progress().say(BOM_NOTE)
    sources, references = ([pair[side] for pair in corpus.pairs] for side in (0, 1))
    translator = search.load(
        Translator, run, chosen, to=to, precision=precision, shortlist=shortlist
    )
    translator.line_warnings = LineWarnings(Progress().say, "line" if len(test) == 2 else "pair")
    how = search.beam, search.alpha, search.batch_size
    scores = translator.evaluate(sources, references, *how, tokenize=tokenize, lowercase=lowercase)
    if json:
        print(json_module.dumps(asdict(scores) | {"beam": search.beam, "alpha": search.alpha}))
    else:
        print(f"BLEU {scores.bleu:.2f}  {scores.bleu_signature}")
        print(f"chrF {scores.chrf:.2f}  {scores.chrf_signature}")
        print(f"{scores.sentences:,} sentences, beam {search.beam}, alpha {search.alpha}")


def _starts_with_bom(path: Path) -> bool:
    from minitransformer.data.containers import open_file, read_chunks

    if not path.is_file():  # a pipe cannot be read again
        return False
    with open_file(path) as file:
        return next(read_chunks(file, str(path)), b"").startswith(codecs.BOM_UTF8)
