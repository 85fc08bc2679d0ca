"""Which model goes into which format. The folder is written whole, or not at all."""

import os
from typing import Any, Literal

from minitransformer.errors import UserError
from minitransformer.files import new_folder
from minitransformer.pretrained import Published, is_published
from minitransformer.pretrained.source import Source
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.tasks import HOLDS
from minitransformer.tasks.common.building import ModelMaker
from minitransformer.tasks.export.to_ctranslate2 import write_ctranslate2
from minitransformer.tasks.export.to_transformers import write_transformers
from minitransformer.tasks.language.generator import TextGenerator
from minitransformer.tasks.translation.ensemble import Ensemble
from minitransformer.tasks.translation.translator import Translator
from minitransformer.user_code import Keywords

__all__ = ["export"]

_Path = str | os.PathLike[str]
_WRITERS = {"ctranslate2": write_ctranslate2, "transformers": write_transformers}
_KINDS: dict[str, Any] = {"translation": Translator, "generation": TextGenerator}


def export(
    run: _Path | Translator | TextGenerator,
    *,
    to: Literal["ctranslate2", "transformers"],
    out: _Path,
    model: ModelMaker | str | None = None,
    set: Keywords = None,
) -> None:
    """Write a run, a `Translator` or a `TextGenerator` into the new folder `out`, with a README.

    Our own translators go to CTranslate2, and fine-tuned published models back to transformers.
    """
    if to not in list(_WRITERS):
        raise UserError(f"--to must be {' or '.join(_WRITERS)}, not {to!r}.")
    with new_folder(out) as folder:
        trained = _opened(run, model, set) if isinstance(run, str | os.PathLike) else run
        if isinstance(trained, Ensemble) or not isinstance(trained, Translator | TextGenerator):
            raise UserError(
                f"export takes a run, a Translator or a TextGenerator, not {type(run).__name__}."
            )
        _WRITERS[to](trained, folder)


def _opened(run: _Path, model: ModelMaker | str | None, keywords: Keywords) -> Any:
    if is_published(run):
        task = Published(Source(run)).family.task
    else:
        task = str(RunFolder(run).read_config().get("task", "translation"))
    if task not in _KINDS:
        held = HOLDS.get(task, "another kind of model").partition(":")[0]
        raise UserError(f"{run} holds {held}, which neither format can express.")
    return _KINDS[task].load(run, device="cpu", model=model, set=keywords)
