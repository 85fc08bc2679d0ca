"""The command `evaluate`."""

import json as json_module
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags
from minitransformer.cli.overwriting import check_output
from minitransformer.cli.references import Files, Layout, Scoring, line_warnings
from minitransformer.cli.search import Ensemble, Search
from minitransformer.config import Precision
from minitransformer.errors import UserError
from minitransformer.files import atomic_write

__all__ = ["evaluate"]

_USUAL, _LAYOUT, _SCORING = Search(), Layout(), Scoring()


def evaluate(
    run: Path,
    /,
    *,
    test: Files,
    json: bool = False,
    save: Path | None = None,
    worst: int = 0,
    ensemble: Ensemble = None,
    to: str | None = None,
    prefix: str | None = None,
    scoring: Scoring = _SCORING,
    layout: Layout = _LAYOUT,
    precision: Precision = "auto",
    shortlist: bool = False,
    search: Search = _USUAL,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Translate a test set and report BLEU and chrF, with sacrebleu's signatures.

    Parameters
    ----------
    run
        A folder made by train or demo, or a published translator such as google-t5/t5-small.
    test
        The source file and the reference file, or one file of pairs: a table, .xlsx, TMX or JSON.
    json
        Print one JSON object.
    save
        Write the translations to this file, one a line.
    worst
        Also list this many sentences, those with the lowest chrF.
    to
        For a published model that writes several languages, which; T5's default is de.
    prefix
        In place of --to: the words to put before each source.
    precision
        On a GPU, auto takes 16 bits, unless the run was trained with --precision float32.
    shortlist
        Faster on a CPU: score only the tokens that each sentence is likely to need.
    """
    from minitransformer.data.text import clean
    from minitransformer.scoring.breakdown import check_count

    check_count(worst, "--worst")
    if str(save) == "-":
        raise UserError("--save takes a file. `translate` writes to standard output.")
    inputs = {"test": test, "reference": scoring.reference, "ensemble": ensemble}
    check_output(save, run, chosen.model, flag="--save", **inputs)
    sources, references = layout.read(test)
    options = scoring.keywords(test, sources, layout.encoding)
    loading: Any = {"to": to, "prefix": prefix, "precision": precision, "shortlist": shortlist}
    with atomic_write(save.expanduser()) if save else nullcontext() as file:
        translator = search.load_translator(run, ensemble, chosen, **loading)
        translator.line_warnings = line_warnings(test, scoring.group)
        how = search.beam, search.alpha, search.batch_size
        scores = translator.evaluate(sources, references, *how, **options)
        if file:
            file.write("".join(f"{text}\n" for text in scores.translations).encode())

    examples = scores.worst(worst) if worst else []
    if json:
        more = {"worst": [example._asdict() for example in examples]} if worst else {}
        print(
            json_module.dumps(asdict(scores) | {"beam": search.beam, "alpha": search.alpha} | more)
        )
        return
    print(f"BLEU {scores.bleu:.2f}  {scores.bleu_signature}")
    print(f"chrF {scores.chrf:.2f}  {scores.chrf_signature}")
    print(f"{scores.sentences:,} sentences, beam {search.beam}, alpha {search.alpha}")
    for example in examples:
        print(f"\nLine {example.line:,}, chrF {example.chrf:.1f}\n  source       {example.source}")
        for reference in example.references:
            print(f"  reference    {clean(reference)}")
        print(f"  translation  {example.translation}")
