"""The command `train`, whose flags are derived from `Config`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from minitransformer.cli.flags import MAIN, ModelName, settings_flags
from minitransformer.config import Preset
from minitransformer.progress import Progress

__all__ = ["train"]

_Flags: Any = settings_flags()
_NO_FLAGS = _Flags()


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
    """Train a translator on your own sentence pairs, or on Multi30k.

    Parameters
    ----------
    out
        The run folder to create.
    preset
        The starting settings: tiny (the default), quick for a few minutes on a small corpus,
        small, or the paper's base and big.
    config
        A TOML file of settings, named as the flags are. Flags override it.
    resume
        Continue the run in --out, with the settings that it stored.
    profile
        Time the first 20 steps op by op, print a table, and train on. For the CPU.
    """
    started = time.monotonic()
    from minitransformer.tasks.common.fitting import Job, fit
    from minitransformer.tasks.translation.training import Translation

    job = Job(Translation(), Progress(), started, model, profile)
    fit(job, out, asdict(flags), preset, config, resume)
