"""Opening a run's model, to use it or to start from it, and refusing any other model."""

import shlex
from dataclasses import dataclass, replace
from typing import Any

from minitransformer import interfaces
from minitransformer.errors import UserError
from minitransformer.interfaces import TextModel
from minitransformer.models.size import check_memory
from minitransformer.pretrained import Published
from minitransformer.pretrained.bundle import is_bundle
from minitransformer.progress import Progress
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.settings import stored_config
from minitransformer.runs.tasks import HOLDS
from minitransformer.runs.tensor_files import Weights
from minitransformer.tasks.common.building import Maker, ModelMaker, build, stock_name
from minitransformer.tasks.common.own_tokenizer import Vocabulary, reopened
from minitransformer.tasks.common.probe import Probe
from minitransformer.user_code import Keywords, write_keywords

__all__ = ["StoredModel", "changed_model", "check_task", "other_model"]


@dataclass
class StoredModel:
    """What a run holds of its model: everything but the code."""

    folder: RunFolder
    task: str
    tokenizer: Vocabulary
    weights: Weights
    probe: Any  # the note of `Probe.take`; None in format 1

    @classmethod
    def read(
        cls, folder: RunFolder, task: str, tokenizer: interfaces.Tokenizer | None = None
    ) -> "StoredModel":
        check_task(folder, task)
        config = stored_config(folder)
        try:
            vocabulary = reopened(folder.read_tokenizer(), tokenizer)
        except UserError as error:
            raise UserError(f"{folder.path}: {error}") from error
        check_memory(config, len(vocabulary), stacks=1 if task in ("generation", "filling") else 2)
        weights = folder.read_model()
        return cls(folder, task, vocabulary, weights, folder.read_probe(folder.model_path))

    def open(self, model: ModelMaker | str | None = None, keywords: Keywords = None) -> TextModel:
        """The named model, or else ours, with these weights, if it computes what the run's did."""
        folder, task, size = self.folder, self.task, len(self.tokenizer)
        if model is None and not (model := stock_name(folder, task)):
            model = self._published_class()
        maker = Maker.of(model, task)
        same_name = maker.has_name_of(folder.read_config())
        if self.probe is None and not same_name:
            raise other_model(folder, maker)
        stored = stored_config(folder)
        config = maker.configured(replace(stored, set=write_keywords(keywords)), stored.set)
        network, weights = build(config, size, maker), self.weights
        if not same_name:  # the run's model may have had weights that only its loss used
            weights = {name: weights[name] for name in network.weights().keys() & weights}
        try:
            network.load_weights(weights)
        except ValueError as error:
            if not same_name:
                raise other_model(folder, maker) from error
            given = f" with --set {' '.join(config.set)}" if config.set else ""
            raise UserError(
                f"{folder.model_path} does not fit config.json{given}. {error}"
            ) from error
        if self.probe is None:
            return network
        if not Probe(network, task, size).matches(self.probe, same_name):
            raise changed_model(folder, maker) if same_name else other_model(folder, maker)
        if self.probe["length"] < config.max_length and (not same_name or config.set != stored.set):
            Progress().say(
                f"Warning: {folder.path} was made by another model, or with other keywords. They "
                f"agree on {self.probe['length']} tokens, but longer inputs were not compared."
            )
        return network

    def _published_class(self) -> Any:
        """A run that began with a published model may have changed only that one's loss."""
        stored = self.tokenizer.to_bytes()
        return Published.stored(stored).family.model if is_bundle(stored) else None


def other_model(folder: RunFolder, maker: Maker, why: str = "") -> UserError:
    record = folder.read_config()
    made_by = record["model"].removeprefix("your ")
    if made_by == "custom":  # what `Maker` calls a function that has no name
        return UserError(
            f"{why}{folder.path} was made by a function with no name, such as a functools.partial, "
            f"not by {maker.name}. In Python, pass the same again as model=."
        )
    option = shlex.quote(folder.model_option() or f"FILE.py:{made_by}")
    return UserError(
        f"{why}{folder.path} was made by {record['model']}, not by {maker.name}. Give "
        f"--model {option}, or in Python pass model={made_by}."
    )


def changed_model(folder: RunFolder, maker: Maker) -> UserError:
    causes = "" if maker.is_stock else ", --set or the model's code"
    return UserError(
        f"{maker.name} no longer computes what it did when {folder.path} was saved: a setting in "
        f"{folder.config_path}{causes} has changed. Undo that. To train a changed model from these "
        "weights, start a new run with --init-from and --model."
    )


def check_task(folder: RunFolder, task: str) -> None:
    stored = str(folder.read_config().get("task", "translation"))
    if stored != task:
        kind = HOLDS.get(stored, f"a model for the unknown task {stored!r}")
        raise UserError(f"{folder.path} holds {kind}.")
