"""The command `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Literal

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags
from minitransformer.progress import Progress

__all__ = ["export"]


def export(
    run: Path,
    /,
    *,
    to: Literal["ctranslate2", "transformers"],
    out: Path,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Write a run's model in a format that works without this package.

    Parameters
    ----------
    run
        A folder made by train, train-lm or demo.
    to
        ctranslate2 for a translator of your own, or transformers for a fine-tuned published model.
    out
        The folder to create.
    """
    from minitransformer.tasks import export as exporting

    exporting.export(run, to=to, out=out, **asdict(chosen))
    Progress().say(f"Wrote {out}. Its README.md shows how to use it.")
