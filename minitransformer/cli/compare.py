"""The command `compare`."""

import json as json_module
from typing import Annotated, Any

from cyclopts import Parameter

from minitransformer.cli.flags import ModelFlags
from minitransformer.cli.references import Files, Layout, Scoring, line_warnings, note_any_bom
from minitransformer.cli.search import Search, flags_for
from minitransformer.config import Precision
from minitransformer.errors import UserError

__all__ = ["compare"]

_USUAL, _LAYOUT, _SCORING = Search(), Layout(), Scoring()


def compare(
    *systems: str,
    test: Files,
    json: bool = False,
    examples: int = 3,
    to: str | None = None,
    scoring: Scoring = _SCORING,
    layout: Layout = _LAYOUT,
    precision: Precision = "auto",
    search: Search = _USUAL,
    models: Annotated[tuple[str, ...], Parameter(name="--model", show_default=False)] = (),
    set: tuple[str, ...] | None = None,
) -> None:
    """Score several systems on one test set, and say whether their differences are significant.

    Parameters
    ----------
    systems
        Runs, published translators or files of translations. Each is tested against the first.
    test
        The source file and the reference file, or one file of pairs: a table, .xlsx, TMX or JSON.
    json
        Print a JSON list, with an object for each system.
    examples
        How many sentences to show, of those where a system differs most from the first.
    to
        For the published models that write several languages, which; T5's default is de.
    precision
        On a GPU, auto takes 16 bits, unless the run was trained with --precision float32.
    models
        For runs of your own model: FILE.py:NAME or MODULE:NAME. Repeat the flag for each model.
    set
        KEY=VALUE: a keyword for --model's constructor. Repeat the flag to give more.
    """
    from minitransformer.pretrained import is_published
    from minitransformer.tasks.translation import comparison
    from minitransformer.tasks.translation.evaluation import ReferenceSet
    from minitransformer.tasks.translation.translator import Translator

    if not systems:
        raise UserError("Name the runs, or the files of translations, before --test.")
    sources, references = layout.read(test)
    options = scoring.keywords(test, sources, layout.encoding)
    rows = ReferenceSet(sources, references, options["more_references"], scoring.group)
    files = [name for name in systems if not comparison.is_model(name)]
    if to is not None and not any(is_published(name) for name in systems if name not in files):
        raise UserError("--to is for a published model, and there is none among the systems.")
    opened: dict[str, Any] = {}
    for name in dict.fromkeys(files):
        opened[name] = comparison.read_translations(name, rows, layout.encoding)
    note_any_bom(files)
    for name in (name for name in systems if name not in opened):
        chosen = flags_for(name, [ModelFlags(model=model, set=set) for model in models])
        language = to if is_published(name) else None
        opened[name] = search.load(Translator, name, chosen, to=language, precision=precision)
        opened[name].line_warnings = line_warnings(test, scoring.group)

    named: dict[str, Any] = {}
    for name in systems:  # one that is named twice still has two rows
        named[f"{name} ({len(named) + 1})" if name in named else name] = opened[name]
    how = search.beam, search.alpha, search.batch_size
    result = comparison.compare(named, sources, references, *how, examples=examples, **options)
    print(json_module.dumps(result) if json else result)
