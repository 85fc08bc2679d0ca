"""The commands `parse train`, `parse predict` and `parse evaluate`."""

import json as json_module
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from minitransformer.cli.flags import MAIN, STOCK_MODEL, ModelFlags, ModelName, settings_flags
from minitransformer.cli.output import FileFlag, answer_lines, as_one_input
from minitransformer.cli.search import Search
from minitransformer.config import ONLY_FOR_PAIRS, PARSER, Preset
from minitransformer.progress import Progress

__all__ = ["evaluate", "predict", "train"]

_HELPS = {
    "train": "Files or folders of Penn trees.",
    "valid": "Validation trees; held out of --train if unset.",
    "extra": "More trees, made by a parser; never held out.",
}
_Flags: Any = settings_flags(ONLY_FOR_PAIRS, PARSER, _HELPS)
_NO_FLAGS = _Flags()


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _Search(Search):
    __doc__ = Search.__doc__
    alpha: float = 0.3


_USUAL = _Search()


def train(
    *,
    out: Annotated[Path, MAIN],
    preset: Annotated[Preset | None, MAIN] = None,
    config: Annotated[Path | None, MAIN] = None,
    model: ModelName = None,
    resume: Annotated[bool, MAIN] = False,
    profile: Annotated[bool, MAIN] = False,
    flags: Annotated[_Flags, Parameter(name="*")] = _NO_FLAGS,
) -> None:
    """Train a constituency parser on a treebank.

    Parameters
    ----------
    out
        The run folder to create.
    preset
        The starting settings; tiny, the default, is adjusted for trees.
    config
        A TOML file of settings, named as the flags are. Flags override it.
    resume
        Continue the run in --out, with the settings that it stored.
    profile
        Time the first 20 steps op by op, print a table, and train on. For the CPU.
    """
    started = time.monotonic()
    from minitransformer.tasks.common.fitting import Job, fit
    from minitransformer.tasks.parsing.training import Parsing

    job = Job(Parsing(), Progress(), started, model, profile)
    fit(job, out, asdict(flags), preset, config, resume)


def predict(
    run: Path,
    /,
    *,
    input: Annotated[FileFlag, Parameter(alias="-i")] = None,
    output: Annotated[FileFlag, Parameter(alias="-o")] = None,
    encoding: str | None = None,
    search: _Search = _USUAL,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Parse a file or standard input: one tree out for each line in.

    Parameters
    ----------
    run
        A folder made by parse train.
    input
        Sentences, one a line, with spaces around every word and mark; standard input if unset.
    output
        Where to write; standard output if unset.
    encoding
        The input's encoding, if not UTF-8 or UTF-16.
    """
    from minitransformer.tasks.parsing.parser import Parser

    with answer_lines(run, chosen.model, input, output, encoding) as (chunks, write):
        parser = search.load(Parser, run, chosen)
        for chunk in as_one_input(parser, chunks, input):
            write(parser.parse(chunk, search.beam, search.alpha, search.batch_size))


def evaluate(
    run: Path,
    /,
    *,
    test: Annotated[list[str], Parameter(consume_multiple=True)],
    max_words: int | None = None,
    save: Path | None = None,
    json: bool = False,
    encoding: str | None = None,
    search: _Search = _USUAL,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Parse a treebank's sentences, and report labelled bracket F1 by EVALB's conventions.

    Parameters
    ----------
    run
        A folder made by parse train.
    test
        Files or folders of Penn trees.
    max_words
        Score only sentences of up to this many words, punctuation included; 40 is usual.
    save
        A new folder for predicted.mrg and gold.mrg, which EVALB can read.
    json
        Print one JSON object.
    encoding
        The files' encoding, if not UTF-8 or UTF-16.
    """
    from minitransformer.tasks.parsing.parser import Parser

    how = search.beam, search.alpha, search.batch_size
    scores = search.load(Parser, run, chosen).evaluate(
        test, *how, max_words=max_words, save=save, encoding=encoding
    )
    if json:
        print(json_module.dumps(asdict(scores) | {"beam": search.beam, "alpha": search.alpha}))
        return
    within = "" if max_words is None else f" of up to {max_words} words"
    print(
        f"F1 {scores.f1:.2f}  precision {scores.precision:.2f}  recall {scores.recall:.2f}  "
        f"exact {scores.exact:.2f}\n"
        f"Right-branching baseline: F1 {scores.baseline_f1:.2f}\n"
        f"{scores.sentences:,} sentences{within}, {scores.split:,} of them parsed in parts; "
        f"beam {search.beam}, alpha {search.alpha}"
    )
