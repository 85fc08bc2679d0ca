"""The command `ablate`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from minitransformer.cli.flags import MAIN, ModelName, settings_flags
from minitransformer.config import Preset

__all__ = ["ablate"]

_Flags: Any = settings_flags(
    ("minutes", "patience", "init_from", "to", "prefix", "average", "valid_every")
)
_NO_FLAGS = _Flags()


def ablate(
    *,
    out: Annotated[Path, MAIN],
    preset: Annotated[Preset | None, MAIN] = None,
    config: Annotated[Path | None, MAIN] = None,
    rows: Annotated[list[str] | None, MAIN, Parameter(consume_multiple=True)] = None,
    variations: Annotated[Path | None, MAIN] = None,
    seeds: Annotated[int | None, MAIN] = None,
    base_seeds: Annotated[int | None, MAIN] = None,
    model: ModelName = None,
    resume: Annotated[bool, MAIN] = False,
    flags: Annotated[_Flags, Parameter(name="*")] = _NO_FLAGS,
) -> None:
    """Train a base setting and variations of it for equal steps, as in the paper's Table 3.

    Parameters
    ----------
    out
        The folder for the runs, the table and the plot.
    preset
        The base setting, which the config file and the flags then change.
    config
        A TOML file of settings, named as the flags are.
    rows
        Rows of Table 3, such as A or C2. All of them, if this and --variations are unset.
    variations
        A TOML file with a [name] and its settings for each variation of your own. The
        settings may include model, set and optimizer.
    seeds
        How many seeds to train each setting with; 1 if unset.
    base_seeds
        More seeds for the base setting alone, to measure the noise.
    resume
        Continue the ablation in --out. Rows and seeds may be added. Name any code of your own
        again.
    """
    from minitransformer.tasks import ablation

    plan: dict[str, Any] = {
        "model": model,
        "rows": rows,
        "variations": variations,
        "seeds": seeds,
        "base_seeds": base_seeds,
    }
    ablation.ablate(out=out, preset=preset, config=config, resume=resume, **plan, **asdict(flags))
    print(Path(os.path.expanduser(out), "table.md").read_text(encoding="utf-8"), end="")
