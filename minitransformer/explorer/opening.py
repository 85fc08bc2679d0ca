"""From a run, a published model or a loaded one, to the `Subject` of its kind."""

import os
from typing import Any

from minitransformer.errors import UserError
from minitransformer.explorer.subjects import Filling, Generation, Subject, Translation
from minitransformer.pretrained import Published, is_published
from minitransformer.pretrained.source import Source
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.tasks import HOLDS
from minitransformer.tasks.common.building import ModelMaker
from minitransformer.tasks.common.trained import Trained
from minitransformer.tasks.language.filler import MaskFiller
from minitransformer.tasks.language.generator import TextGenerator
from minitransformer.tasks.translation.ensemble import Ensemble
from minitransformer.tasks.translation.translator import Translator
from minitransformer.user_code import Keywords

__all__ = ["open_subject"]

_KINDS: dict[str, tuple[type[Trained], type[Subject]]] = {
    "translation": (Translator, Translation),
    "generation": (TextGenerator, Generation),
    "filling": (MaskFiller, Filling),
}
_ONLY = "explore shows translators, language models and BERT."


def open_subject(
    run: Any,
    model: ModelMaker | str | None = None,
    keywords: Keywords = None,
    to: str | None = None,
) -> Subject:
    if not isinstance(run, str | os.PathLike):
        if model or keywords or to:
            raise UserError("model=, set= and to= are for opening a run. This one is open.")
        return _of_loaded(run)
    task, title = _task_and_title(run)
    if task not in _KINDS:
        raise UserError(f"{_ONLY} {run} holds {HOLDS.get(task, 'another kind of model')}.")
    if to is not None and task != "translation":
        raise UserError("--to is for published translators. Leave it out.")
    loader, kind = _KINDS[task]
    how: dict[str, Any] = {"device": "cpu", "kernels": "plain"} | ({"to": to} if to else {})
    return kind(loader.load(run, model=model, set=keywords, **how), title)


def _task_and_title(run: str | os.PathLike[str]) -> tuple[str, str]:
    """A page may be sent to someone, so its title has no path of this machine."""
    if is_published(run):
        source = Source(run)
        return Published(source).family.task, source.title
    folder = RunFolder(run)
    if not folder.path.exists():
        return "translation", ""  # loading it will say what is wrong
    return str(folder.read_config().get("task", "translation")), folder.path.resolve().name


def _of_loaded(trained: Any) -> Subject:
    if isinstance(trained, Ensemble):
        raise UserError("An ensemble has no layers of its own. Explore one of its .members.")
    for loader, kind in _KINDS.values():
        if isinstance(trained, loader):
            folder, unnamed = trained.run_folder, type(trained.model).__name__
            title = folder.name if folder else getattr(trained.tokenizer, "title", unnamed)
            return kind(trained, str(title))
    raise UserError(
        f"{_ONLY} Give it a run, or a Translator, TextGenerator or MaskFiller, not a "
        f"{type(trained).__name__}. mt.Translator(model, tokenizer) wraps a model of your own."
    )
