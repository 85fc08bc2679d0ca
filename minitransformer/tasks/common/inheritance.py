"""What --init-from hands on from a run or a published model: settings, vocabulary and weights."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, cast

from minitransformer.config import Config
from minitransformer.errors import UserError
from minitransformer.interfaces import TextModel
from minitransformer.pretrained import Published, is_published
from minitransformer.pretrained.bundle import is_bundle
from minitransformer.pretrained.for_translation import ForTranslation
from minitransformer.pretrained.source import Source
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.settings import stored_config
from minitransformer.runs.tensor_files import Weights
from minitransformer.tasks.common.building import Maker
from minitransformer.tasks.common.own_tokenizer import Vocabulary
from minitransformer.tasks.common.probe import Recorder

__all__ = ["FirstWeights", "fine_tuning_config", "published_ancestor", "vocabulary_of", "with_task"]

_RECIPE: dict[str, Any] = {  # each family adds its rate and its dropout
    "batch_tokens": 1024,
    "warmup": 20,
    "label_smoothing": 0.0,
    "epochs": 1,
    "valid_every": 1000,
    "average": 1,
}


def published_ancestor(folder: RunFolder, init_from: Any, task: str) -> Published | None:
    """The published model that this run begins with, or that the run which it goes on from did."""
    if folder.numbered("step"):  # so that resuming needs no network
        init_from = folder.path
    elif init_from is None and folder.config_path.exists():
        init_from = stored_config(folder).init_from
    if not isinstance(init_from, str | os.PathLike) or "\0" in os.fspath(init_from):
        return None
    if is_published(init_from):
        published = Published(Source(init_from), task)
        if not published.family.recipe:
            raise UserError(
                f"--init-from takes T5, Marian, GPT-2 and LLaMA, but {init_from} is a "
                f"{published.model_type}. Train it with mt.load_pretrained and mt.fit."
            )
        return published
    with suppress(UserError):  # there is more to say about a bad run later
        if is_bundle(stored := RunFolder(init_from).read_tokenizer()):
            return Published.stored(stored)
    return None


def fine_tuning_config(published: Published) -> Config:
    """These take the place of a preset."""
    shape: dict[str, Any] = asdict(published.config) | {"set": published.keywords}
    return Config(**shape | _RECIPE | dict(published.family.recipe))


def vocabulary_of(published: Published, config: Config) -> Vocabulary:
    vocabulary = cast(Vocabulary, published.reader(config.prefix))
    if published.family.task == "generation" and published.source.has("chat_template.jinja"):
        published.source.read("chat_template.jinja")  # we have no use for it, but an export has
    return with_task(vocabulary, config)


def with_task(vocabulary: Vocabulary, config: Config) -> Vocabulary:
    if isinstance(vocabulary, ForTranslation):
        vocabulary.choose(config.to, config.prefix)
    elif (config.to, config.prefix) != (None, None):
        raise UserError("--to and --prefix are for a published translator in --init-from.")
    return vocabulary


@dataclass
class FirstWeights:
    """What --init-from hands on."""

    origin: str
    weights: Weights
    probe: Any  # the note of `Probe.take`, if there is one
    same_name: bool  # whether the new model's class is called as the old one's was

    def pass_on(
        self, model: TextModel, maker: Maker, recorder: Recorder | None, say: Callable[[str], None]
    ) -> None:
        """Give a new model the weights that it has in common with the old one."""
        own, run = model.weights(), self.origin
        shared = {name: x for name, x in self.weights.items() if name in own}
        if not shared:
            raise UserError(f"--init-from: {maker.name} has no weight in common with {run}.")
        try:
            model.load_weights(own | shared)
        except ValueError as error:
            raise UserError(f"--init-from: {run} does not fit {maker.name}. {error}") from error
        for names, fate in (
            ([name for name in own if name not in shared], f"are not in {run}, and start afresh"),
            ([name for name in self.weights if name not in own], f"of {run} are not used"),
        ):
            if names:
                listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
                say(f"Note: {len(names):,} weight tensor(s) {fate}: {listed}")
        held = self.probe and recorder and recorder.holding(own | shared)
        if held and not held.matches(self.probe, self.same_name):
            say(f"Note: with these weights, {maker.name} does not compute what {run}'s model did.")
