"""The commands `plot attention`, `plot curves` and `plot tree`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags
from minitransformer.cli.overwriting import check_output
from minitransformer.errors import UserError
from minitransformer.progress import Progress

__all__ = ["attention", "curves", "tree"]

_Output = Annotated[Path, Parameter(alias="-o")]


def attention(
    run: Path,
    sentence: str,
    /,
    *,
    output: _Output,
    kind: Literal["cross", "encoder", "decoder"] = "cross",
    layer: int | None = None,
    to: str | None = None,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Translate a sentence and draw where each attention head looked.

    Parameters
    ----------
    run
        A folder made by train or demo, or a published translator such as google-t5/t5-small.
    sentence
        The sentence to translate.
    output
        The picture to write: .png, .svg or .pdf.
    kind
        The decoder's view of the source, or either stack's view of itself.
    layer
        Draw only this layer, counting from 1.
    to
        For a published model that writes several languages, which; T5's default is de.
    """
    from minitransformer import plots
    from minitransformer.tasks.translation.translator import Translator

    check_output(output, run, chosen.model)
    maps = Translator.load(run, device="cpu", to=to, **asdict(chosen)).attention(sentence)
    plots.attention(maps, output, kind, layer)
    Progress().say(f"Wrote {output}")


def curves(
    *runs: Path,
    output: _Output,
    against: Literal["steps", "tokens", "time"] = "steps",
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Draw the loss, validation score and learning rate of one run, or of several together.

    It reads only the runs' logs, so --model and --set are accepted but not needed.

    Parameters
    ----------
    runs
        Folders made by train or demo.
    output
        The picture to write: .png, .svg or .pdf.
    against
        The horizontal axis: steps, target tokens trained on, or seconds in training steps.
    """
    from minitransformer import plots

    for run in runs:
        check_output(output, run, chosen.model)
    plots.curves(runs, output, against=against)
    Progress().say(f"Wrote {output}")


def tree(run: Path, sentence: str, /, *, output: _Output, chosen: ModelFlags = STOCK_MODEL) -> None:
    """Parse a sentence and draw its tree.

    Parameters
    ----------
    run
        A folder made by parse train.
    sentence
        With spaces around every word and mark.
    output
        The picture to write: .png, .svg or .pdf.
    """
    from minitransformer import plots
    from minitransformer.tasks.parsing.parser import Parser

    check_output(output, run, chosen.model)
    (brackets,) = Parser.load(run, device="cpu", **asdict(chosen)).parse([sentence])
    if not brackets:
        raise UserError("The sentence is blank, so there is nothing to draw.")
    plots.tree(brackets, output)
    Progress().say(f"Wrote {output}")
