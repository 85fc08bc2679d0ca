"""The command `train-lm`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from minitransformer.cli.flags import MAIN, ModelName, settings_flags
from minitransformer.config import FOR_TEXT, KINDS, NOT_FOR_TEXT, Kind, Preset
from minitransformer.progress import Progress

__all__ = ["train_lm"]

_HELPS = {
    "train": "Text files.",
    "valid": "Validation text; held out of --train if unset.",
    "extra": "More text; never held out.",
    "vocab_size": "Most subwords in the vocabulary.",
    "layers": "Layers.",
    "max_length": "The most subwords that the model sees at once.",
}
_Flags: Any = settings_flags(NOT_FOR_TEXT, FOR_TEXT | KINDS["gpt"], _HELPS)
_NO_FLAGS = _Flags()


def train_lm(
    *,
    out: Annotated[Path, MAIN],
    kind: Annotated[Kind | None, MAIN] = None,
    preset: Annotated[Preset | None, MAIN] = None,
    config: Annotated[Path | None, MAIN] = None,
    model: ModelName = None,
    resume: Annotated[bool, MAIN] = False,
    profile: Annotated[bool, MAIN] = False,
    flags: Annotated[_Flags, Parameter(name="*")] = _NO_FLAGS,
) -> None:
    """Train a language model on plain text: a GPT, a LLaMA or a BERT.

    Parameters
    ----------
    out
        The run folder to create.
    kind
        gpt (the default) and llama learn to continue a text, and bert to fill in blanks.
    preset
        The size and recipe; tiny, the default, is adjusted for text.
    config
        A TOML file of settings, named as the flags are. Flags override it.
    resume
        Continue the run in --out, with the settings that it stored.
    profile
        Time the first 20 steps op by op, print a table, and train on. For the CPU.
    """
    started, settings = time.monotonic(), asdict(flags)
    from minitransformer.tasks.common.fitting import Job, fit
    from minitransformer.tasks.language.training import task_for

    task = task_for(kind, config, out if resume else None, settings["init_from"])
    fit(Job(task, Progress(), started, model, profile), out, settings, preset, config, resume)
