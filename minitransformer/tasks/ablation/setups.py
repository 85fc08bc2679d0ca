"""Getting every setting ready to train, so that a wrong one is refused before the first run."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple, cast

from minitransformer.data.batching import Pairs
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.errors import UserError
from minitransformer.interfaces import TranslationModel
from minitransformer.runs.folder import RunFolder
from minitransformer.tasks.ablation.code import CODE, Code
from minitransformer.tasks.ablation.record import Record
from minitransformer.tasks.common.building import Maker, build
from minitransformer.tasks.common.preparation import Texts
from minitransformer.tasks.common.trial import try_model
from minitransformer.tasks.translation.training import Translation
from minitransformer.tasks.translation.translator import Translator
from minitransformer.training.plugins import Plugins

__all__ = ["Setup", "check_unchanged", "same_as_base", "set_up", "try_models"]


class Setup(NamedTuple):
    maker: Maker
    plugins: Plugins

    @contextmanager
    def for_one_run(self) -> Iterator[None]:
        """A schedule may keep a `state`, and the next run must not start from this one's."""
        before = deepcopy(self.plugins.states())
        try:
            yield
        finally:
            for owner, state in self.plugins.states().items():
                state.clear()
                state.update(before[owner])


def set_up(record: Record, codes: dict[str, Code]) -> dict[str, Setup]:
    """The code for each setting that has a run still to do, checked against its settings."""
    setups = {}
    for name in dict.fromkeys(name for name, _ in record.waiting()):
        with _about(name):
            setup = Setup(*codes.get(name, Code()).completed(name, record, codes["base"]))
            setup.plugins.check(setup.maker.configured(record.config(name)))
        setups[name] = setup
    return setups


def same_as_base(name: str, record: Record, codes: dict[str, Code]) -> bool:
    """Equal names are not enough: two files may each have a class called Model."""
    if (record.config(name), record.model_of(name)) != (record.config("base"), record.model):
        return False
    named = record.variations[name].keys() & set(CODE)
    return all(codes[name].piece(kind) in (None, codes["base"].piece(kind)) for kind in named)


def check_unchanged(record: Record, codes: dict[str, Code], folder: Path) -> None:
    """A model that was edited after one of its runs would put two models in one row."""
    for name, code in codes.items():
        finished = [seed for seed, result in record.results.get(name, {}).items() if result]
        run = RunFolder(folder / f"{name}-seed-{finished[0]}") if finished else None
        if run and run.model_path.exists() and code.model and not code.model.is_stock:
            with _about(name):
                Translator.load(run.path, device="cpu", model=code.model.function)


def try_models(record: Record, setups: dict[str, Setup], texts: Texts) -> None:
    """Build each model of the user's own, and try it on a tiny batch."""
    task, tokenizers = Translation(), dict[int, Tokenizer]()
    for name, (maker, _) in setups.items():
        if not maker.is_stock:
            with _about(name):
                config = record.config(name)
                if config.vocab_size not in tokenizers:
                    tokenizers[config.vocab_size] = task.vocabulary(texts.train, config.vocab_size)
                tokenizer = tokenizers[config.vocab_size]
                model = cast(TranslationModel, build(config, len(tokenizer), maker))
                trained = Translator(model, tokenizer, quiet=True)
                few = texts.valid[:3]
                pairs = Pairs(task.encode(few, tokenizer, config.max_length))
                # Its warnings are left for the run itself to print.
                try_model(task, trained, model, pairs, few, config.label_smoothing, lambda _: None)


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"[{name}]: {error}") from error
    except Exception as error:  # its traceback points into the user's code, so it is let through
        error.add_note(f"This came from the ablation's [{name}], before any training.")
        raise
