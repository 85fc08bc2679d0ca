"""Where a run's tokenizer and first weights come from: nowhere, --init-from, or its checkpoints."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from minitransformer import interfaces
from minitransformer.config import Config
from minitransformer.errors import UserError
from minitransformer.interfaces import TextModel
from minitransformer.pretrained import Published, is_published
from minitransformer.pretrained.for_translation import note_open_choice
from minitransformer.pretrained.source import Source
from minitransformer.runs.folder import RunFolder, set_aside
from minitransformer.runs.settings import stored_config
from minitransformer.tasks.common.building import Maker, build, stock_name
from minitransformer.tasks.common.inheritance import FirstWeights, vocabulary_of, with_task
from minitransformer.tasks.common.opening import StoredModel, changed_model, other_model
from minitransformer.tasks.common.own_tokenizer import (
    OwnTokenizer,
    Vocabulary,
    completed,
    is_own,
    reopened,
)
from minitransformer.tasks.common.preparation import Texts
from minitransformer.tasks.common.probe import Probe, Recorder
from minitransformer.tasks.common.task import Task
from minitransformer.user_code import write_keywords

__all__ = ["Start"]


@dataclass
class Start:
    """Training calls these methods in the order in which they stand."""

    task: Task
    folder: RunFolder
    maker: Maker
    named: bool  # whether the user chose the model
    say: Callable[[str], None]
    published: Published | None = None  # what --init-from names, or descends from
    _first: FirstWeights | None = None
    _recorder: Recorder | None = None

    def configured(self, config: Config) -> Config:
        """Check the model and its keywords, which it may inherit from the --init-from run."""
        folder, begun = self.folder, self.folder.numbered("step")
        # The probe cannot see the loss, so a run goes on only under the name that it began with.
        settled = folder.config_path.exists() and (begun or not self.named)
        if settled and not self.maker.has_name_of(folder.read_config()):
            raise other_model(folder, self.maker, "Cannot resume: ")
        if not config.init_from or begun:
            return self.maker.configured(config)
        if self.published and is_published(config.init_from):
            return self.maker.configured(config, self.published.keywords)
        return self.maker.configured(config, stored_config(RunFolder(config.init_from)).set)

    def names(self, tokenizer: interfaces.Tokenizer | None) -> dict[str, Any]:
        """What config.json says of the user's code, so that a message can ask for it."""
        own = tokenizer is not None and isinstance(completed(tokenizer), OwnTokenizer)
        more = {"model_option": self.maker.typed, "tokenizer": own and type(tokenizer).__name__}
        return {"model": self.maker.name} | {key: value for key, value in more.items() if value}

    def tokenizer(
        self, config: Config, texts: Texts, given: interfaces.Tokenizer | None
    ) -> Vocabulary:
        folder = self.folder
        if folder.numbered("step"):
            for part, name in (("train", "training"), ("valid", "validation")):
                if folder.read_fingerprints()[part] != texts.fingerprints[part]:
                    raise UserError(
                        f"Cannot resume {folder.path}: the {name} data has changed. To train on "
                        "new data, name this run in --init-from and choose another --out."
                    )
            return self._stored_tokenizer(config, texts, given)
        if config.init_from:
            if self.published and is_published(config.init_from):
                return self._inherit_published(self.published, config, given)
            return self._inherit_run(RunFolder(config.init_from), config, given)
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
        if self._first:
            self._first.pass_on(model, self.maker, self._recorder, self.say)
            self._first = None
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

    def _inherit_run(
        self, parent: RunFolder, config: Config, given: interfaces.Tokenizer | None
    ) -> Vocabulary:
        stored = StoredModel.read(parent, self.maker.task, given)
        if not self.named or stock_name(parent, self.maker.task):
            stored.open()  # refuses an edited config.json, or a forgotten --model
        same_name = self.maker.has_name_of(parent.read_config())
        self._first = FirstWeights(str(parent.path), stored.weights, stored.probe, same_name)
        return with_task(stored.tokenizer, config)

    def _inherit_published(
        self, published: Published, config: Config, given: interfaces.Tokenizer | None
    ) -> Vocabulary:
        if given is not None:
            raise UserError("A published model has its own tokenizer, so leave tokenizer= out.")
        vocabulary, probe = vocabulary_of(published, config), None
        note_open_choice(vocabulary, self.say)
        model = cast(TextModel, published.model())
        if self.maker.function is not published.family.model or config.set != write_keywords(
            published.keywords
        ):
            probe = Probe(model, self.maker.task, len(vocabulary)).take()
        self._first = FirstWeights(published.source.name, model.weights(), probe, False)
        return vocabulary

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
            elif config.init_from and is_published(config.init_from):
                tokenizer = vocabulary_of(Published(Source(config.init_from)), config)
            elif config.init_from:
                inherited = RunFolder(config.init_from).read_tokenizer()
                tokenizer = with_task(reopened(inherited, None), config)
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
