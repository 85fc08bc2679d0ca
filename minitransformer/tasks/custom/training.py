"""Training any model that has a loss, with the loop, checkpoints and metrics of every other run."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import numpy as np

from minitransformer import backend, nn
from minitransformer.autograd import Tensor, dropout_on, no_grad
from minitransformer.config import Config
from minitransformer.data.batching import Batch
from minitransformer.errors import Diverged, UserError
from minitransformer.hardware.devices import pick_device
from minitransformer.hardware.mpi import launched_ranks
from minitransformer.hardware.threads import Workers, blas_threads
from minitransformer.interfaces import Model
from minitransformer.progress import Progress
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.settings import resolve
from minitransformer.tasks.common.opening import check_task
from minitransformer.tasks.common.trial import warn_of_a_mean
from minitransformer.tasks.custom.batches import OwnBatch, OwnLoss, OwnSteps, is_list
from minitransformer.training.budget import Budget
from minitransformer.training.figures import Watched, add_up, means
from minitransformer.training.interrupts import Interrupted
from minitransformer.training.loop import Trainer
from minitransformer.training.plugins import take_plugins
from minitransformer.training.selection import Validation

__all__ = ["fit"]

_Module = TypeVar("_Module", bound=nn.Module)
_SETTINGS = (
    *("max_steps", "epochs", "minutes", "accumulate", "seed"),
    *("optimizer", "betas", "weight_decay", "clip", "schedule", "lr", "warmup"),
    *("valid_every", "patience", "average", "save_every", "keep", "device", "kernels", "threads"),
)


def fit(
    model: _Module,
    batches: Sequence[Any] | Callable[[int], Any],
    *,
    out: str | os.PathLike[str],
    valid: Sequence[Any] | None = None,
    loss: Callable[[_Module, Any], Tensor] | None = None,
    resume: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> _Module:
    """Train `model` in place on your own batches, keep the run in `out`, and return the model.

    `batches` is a list, shuffled for each epoch, or a function from 1, 2, 3... to a batch. The loss
    is `model.loss(batch)` or `loss(model, batch)`: a mean, but for an `mt.Batch` a sum over tokens.
    The model ends with the weights that did best on the list `valid`, or else with its last ones.
    `settings` are those of `train` for the budget, optimiser, schedule, callbacks and checkpoints.
    """
    started, progress, folder = time.monotonic(), Progress(quiet), _Folder(out)
    trained = _checked(model, valid, settings)
    own_loss = OwnLoss(trained, loss)
    settings, plugins = take_plugins(settings, {})
    with folder.locked(resume), _thawed_afterwards(model):
        config = _configure(settings, folder)
        plugins.check(config)
        steps = OwnSteps(batches, config.accumulate, config.seed)
        if config.epochs and not steps.per_epoch:
            raise UserError("epochs needs a list of batches. For a function, give max_steps.")
        record = _record(folder, config, model, steps.count, 0 if valid is None else len(valid))
        present = backend.device_of(model.parameters()[0].data)
        device, kernels = pick_device(
            settings.get("device") or present, config.kernels, progress.say
        )
        model.to(device)
        validate = None if valid is None else partial(_validate, trained, own_loss, valid)
        budget = Budget(config, steps.per_epoch, 0, started)
        with backend.use_kernels(kernels), blas_threads(config.threads):
            _try_loss(own_loss, first := next(steps.after(0))[0], valid)
            progress.unit = "tokens" if isinstance(first.content, Batch) else "batches"
            parts = trained, steps, validate, config, budget, folder, Workers(1), progress
            trainer = Trainer(*parts, plugins=plugins, loss=own_loss)
            if not trainer.resume():
                model.load_weights(folder.read_model())
                return model
            folder.write_config(record)
            (folder.path / "checkpoints").mkdir(exist_ok=True)
            _run(trainer, f"{device}, {kernels} kernels")
    return model


@contextmanager
def _thawed_afterwards(model: nn.Module) -> Iterator[None]:
    """Undo a callback's freezing, which a checkpoint keeps, so that the same call can resume."""
    parameters = model.parameters()
    try:
        yield
    finally:
        for p in parameters:
            p.requires_grad = True


class _Folder(RunFolder):
    """A run with no tokenizer, which only the user's own program can resume."""

    @cached_property
    def tokenizer_hash(self) -> str:
        return ""

    def resume_command(self) -> str:
        return f"mt.fit(..., out={str(self.path)!r}, resume=True)"


def _checked(model: Any, valid: Any, settings: dict[str, Any]) -> Model:
    if not isinstance(model, nn.Module):
        raise UserError(f"fit takes an object of a subclass of mt.nn.Module, not {model!r}.")
    if not model.parameters():
        raise UserError(f"{type(model).__name__} has no parameters to train.")
    if valid is not None and not (is_list(valid) and len(valid)):
        raise UserError("valid must be a list with at least one batch.")
    if unknown := sorted(settings.keys() - {*_SETTINGS, "callbacks"}):
        raise UserError(
            f"fit has no setting {unknown[0]!r}. It takes {', '.join(_SETTINGS)} and callbacks."
        )
    for name in ("valid_every", "patience", "average"):
        if valid is None and settings.get(name) is not None:
            raise UserError(f"{name} needs validation batches: give valid=.")
    if launched_ranks() > 1:
        raise UserError("fit runs in one process. Start it without mpiexec.")
    return cast(Model, model)  # `OwnLoss` sees to its loss


def _configure(settings: dict[str, Any], folder: RunFolder) -> Config:
    earlier = folder if folder.config_path.exists() else None
    if earlier:
        check_task(folder, "custom")
    config = resolve(settings, None, None, earlier, {"weight_decay": 0.0, "epochs": None})
    if not (config.max_steps or config.epochs or config.minutes):
        raise UserError("Say how long to train: give max_steps, epochs or minutes.")
    return config


def _record(
    folder: RunFolder, config: Config, model: nn.Module, train: int, valid: int
) -> dict[str, Any]:
    """The contents of config.json. All that a run can know of the batches is their number."""
    record = {
        "task": "custom",
        "model": type(model).__name__,
        "settings": {name: getattr(config, name) for name in _SETTINGS},
        "data": {
            "train": f"{train} batches" if train else "a function",
            "valid": f"{valid} batches",
        },
    }
    old = folder.read_config() if folder.numbered("step") else record
    for key in ("model", "data"):
        if old.get(key) != record[key]:
            raise UserError(
                f"Cannot resume {folder.path}: its {key} was {old.get(key)}, and is now "
                f"{record[key]}. Choose another `out`."
            )
    return record


def _try_loss(loss: OwnLoss, first: OwnBatch, valid: Sequence[Any] | None) -> None:
    """Before anything is written, and long before the first validation."""
    with dropout_on(1):
        if not (total := loss(first)).requires_grad:
            raise UserError("The loss has no gradient. Compute it from Tensors, not their .data.")
        if isinstance(batch := first.content, Batch):
            name, warn = "the loss of an mt.Batch", Progress().say
            warn_of_a_mean(name, lambda b: loss(OwnBatch(b)), batch, total.item(), warn)
    if valid is not None:
        with no_grad():
            loss(OwnBatch(valid[0]))


def _validate(model: Model, loss: OwnLoss, valid: Sequence[Any]) -> Validation:
    """By the loss, with dropout off. Each figure that it logs is kept too, as valid_NAME."""
    watched, total, tokens = Watched(model, loss), 0.0, 0
    with no_grad(), np.errstate(all="ignore"):
        for batch in (OwnBatch(valid[i]) for i in range(len(valid))):
            total, tokens = total + watched.loss(batch).item(), tokens + batch.tokens
    if not math.isfinite(total):
        raise Diverged(f"Training diverged: the validation loss is {total}. Try a lower lr.")
    figures = {"loss": total / tokens} | means(add_up(watched.figures, {}))
    summary = ", ".join(f"validation {name} {value:.4g}" for name, value in figures.items())
    return Validation([-total / tokens], {f"valid_{k}": x for k, x in figures.items()}, summary, [])


def _run(trainer: Trainer, where: str) -> None:
    say, state = trainer.progress.say, trainer.state
    say(f"Model: {trainer.optimizer.weights.size:,} parameters; on {where}.")
    start = f"Resuming at step {state.step:,} of" if state.step else "Training for"
    say(f"{start} {trainer.budget.label}.")
    try:
        trainer.run()
    except Interrupted:
        say(f"Saved at step {state.step:,}. To continue: {trainer.folder.resume_command()}")
        raise
