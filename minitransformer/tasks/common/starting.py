"""Where a run's tokenizer and first weights come from: nowhere, another run, or its checkpoints."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from minitransformer import interfaces
from minitransformer.config import Config
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.errors import UserError
from minitransformer.interfaces import TextModel
from minitransformer.runs.folder import RunFolder, set_aside
from minitransformer.runs.settings import stored_config
from minitransformer.tasks.common.building import Maker, build, stock_name
from minitransformer.tasks.common.opening import StoredModel, changed_model, other_model
from minitransformer.tasks.common.own_tokenizer import Vocabulary, completed, is_own, reopened
from minitransformer.tasks.common.preparation import Texts
from minitransformer.tasks.common.probe import Probe, Recorder
from minitransformer.tasks.common.task import Task

__all__ = ["Start"]


@dataclass
class Start:
    """Training calls these methods in the order in which they stand."""

    task: Task
    folder: RunFolder
    maker: Maker
    named: bool  # whether the user chose the model
    say: Callable[[str], None]
    _parent: StoredModel | None = None
    _recorder: Recorder | None = None

    def configured(self, config: Config) -> Config:
        """Check the model and its keywords, which it may inherit from the --init-from run."""
        folder, begun = self.folder, self.folder.numbered("step")
        # The probe cannot see the loss, so a run goes on only under the name that it began with.
        settled = folder.config_path.exists() and (begun or not self.named)
        if settled and not self.maker.has_name_of(folder.read_config()):
            raise other_model(folder, self.maker, "Cannot resume: ")
        parent = RunFolder(config.init_from) if config.init_from and not begun else None
        return self.maker.configured(config, stored_config(parent).set if parent else None)

    def names(self, tokenizer: interfaces.Tokenizer | None) -> dict[str, Any]:
        """What config.json says of the user's code, so that a message can ask for it."""
        own = tokenizer is not None and type(tokenizer) is not Tokenizer
        more = {"model_option": self.maker.typed, "tokenizer": own and type(tokenizer).__name__}
        return {"model": self.maker.name} | {key: value for key, value in more.items() if value}

    def tokenizer(
        self, config: Config, texts: Texts, given: interfaces.Tokenizer | None
    ) -> Vocabulary:
        folder, task = self.folder, self.maker.task
        if folder.numbered("step"):
            for part, name in (("train", "training"), ("valid", "validation")):
                if folder.read_fingerprints()[part] != texts.fingerprints[part]:
                    raise UserError(
                        f"Cannot resume {folder.path}: the {name} data has changed. To train on "
                        "new data, name this run in --init-from and choose another --out."
                    )
            return self._stored_tokenizer(config, texts, given)
        if config.init_from:
            self._parent = StoredModel.read(RunFolder(config.init_from), task, given)
            if not self.named or stock_name(self._parent.folder, task):
                self._parent.open()  # refuses an edited config.json, or a forgotten --model
            return self._parent.tokenizer
        if given is not None:
            return completed(given)
        if texts.is_large:
            self.say("Learning the vocabulary.")
        return self.task.vocabulary(texts.train, config.vocab_size)

    def model(self, config: Config, vocab_size: int) -> TextModel:
        """From now on, the folder saves a probe with any weights."""
        model, spare = (build(config, vocab_size, self.maker) for _ in range(2))
        if not model.parameters():
            raise UserError(f"{self.maker.name} has no parameters to train. See mt.nn.parameter.")
        if set(map(id, model.parameters())).isdisjoint(map(id, spare.parameters())):
            probe = Probe(spare.to("cpu"), self.maker.task, vocab_size)
            self.folder.probe = self._recorder = Recorder(probe, self.say)
        if self._parent:
            self._parent.pass_on(model, self.maker, self._recorder, self.say)
            self._parent = None
        return model

    def check_resumed(self, model: TextModel, step: int) -> None:
        """`model` holds the weights of that step's checkpoint, if there is one."""
        path = self.folder.numbered("step").get(step)
        note = path and self.folder.read_probe(path)
        if (
            note
            and self._recorder
            and not self._recorder.holding(model.weights()).matches(note, True)
        ):
            raise changed_model(self.folder, self.maker)

    def _stored_tokenizer(
        self, config: Config, texts: Texts, given: interfaces.Tokenizer | None
    ) -> Vocabulary:
        """A lost one can be made again as it was at first. The checkpoints know its checksum."""
        folder, stored = self.folder, None
        with suppress(UserError):
            stored = folder.read_tokenizer()
        if stored is not None and folder.fits_checkpoints(stored):
            try:
                return reopened(stored, given)
            except UserError as error:
                if given is not None or is_own(stored):
                    raise UserError(f"Cannot resume {folder.path}: {error}") from error
        problem = f"{folder.tokenizer_path} is damaged or missing"
        with suppress(UserError):
            if given is not None:
                tokenizer = completed(given)
            elif config.init_from:
                tokenizer = Tokenizer(RunFolder(config.init_from).read_tokenizer())
            else:
                tokenizer = self.task.vocabulary(texts.train, config.vocab_size)
            if folder.fits_checkpoints(tokenizer.to_bytes()):
                set_aside(folder.tokenizer_path)
                folder.write_tokenizer(tokenizer.to_bytes())
                self.say(f"Warning: {problem}. Rebuilt it, as the checkpoints know it.")
                return tokenizer
        raise UserError(
            f"{problem}, and cannot be made again. Restore it from a copy, or train anew."
        )
