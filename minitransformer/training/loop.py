"""The training loop: batches, gradients, clip, update, log."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minitransformer.backend.precision import FLOAT32, Plan
from minitransformer.config import Config
from minitransformer.data.batching import Batch, Steps
from minitransformer.errors import UserError
from minitransformer.hardware.mpi import Ranks
from minitransformer.hardware.threads import Workers
from minitransformer.optim import Adam
from minitransformer.progress import Progress
from minitransformer.runs.checkpoints import Checkpoints
from minitransformer.runs.folder import RunFolder, set_aside
from minitransformer.runs.metrics import Metrics
from minitransformer.runs.state import State
from minitransformer.training.budget import Budget
from minitransformer.training.gradients import Gradients
from minitransformer.training.interrupts import Interrupted, deferred_signals
from minitransformer.training.plugins import Plugins
from minitransformer.training.selection import Validation, choose_weights, step_label
from minitransformer.training.tally import Outcome, Tally

__all__ = ["Trainer"]

_LOG_EVERY = 10


@dataclass
class Trainer:
    model: Any  # a Module with loss(batch, smoothing), which returns a sum over tokens
    data: Steps
    validate: Callable[[], Validation]
    config: Config
    budget: Budget
    folder: RunFolder
    workers: Workers
    progress: Progress
    plan: Plan = FLOAT32
    ranks: Ranks | None = None
    plugins: Plugins = field(default_factory=Plugins)
    state: State = field(default_factory=State)

    def __post_init__(self) -> None:
        config, say = self.config, self.progress.say
        self.optimizer = Adam(self.model.parameters(), weight_decay=config.weight_decay)
        self.gradients = Gradients(
            self.model,
            self.optimizer,
            self.workers,
            config.label_smoothing,
            config.seed,
            self.plan,
            say,
            self.ranks,
        )
        self.tally = Tally(self.budget, self.progress)
        self.checkpoints = Checkpoints(self.folder, self.model, self.optimizer, say)
        self.metrics = Metrics(self.folder.metrics_path)
        self.valid_every = config.valid_every or min(max(self.data.per_epoch, 200), 2000)
        self._latest: Validation | None = None  # of the present weights
        self._model_problem: str | None = None

    def resume(self) -> bool:
        """Take up the newest sound checkpoint. Returns whether there is anything left to do."""
        self.state = self.checkpoints.load_newest()
        self.gradients.loss_scale = self.state.loss_scale
        self.budget.carry_on(self.state)
        self._model_problem = self.checkpoints.model_problem() if self.state.step else None
        result = {} if self._model_problem else self.folder.read_result()
        same_limits = result.get("budget") == self.budget.label and not result.get("stopped_early")
        if result.get("step") == self.state.step and (same_limits or self._done()):
            need = "higher --patience" if self._out_of_patience() else "longer budget"
            self.progress.say(f"{self.folder.path} has finished. To go on, give a {need}.")
            return False
        if self.state.step > (self.budget.steps or math.inf):
            raise UserError(
                f"{self.folder.path} is at step {self.state.step:,}, past a budget of "
                f"{self.budget.label}. A budget is the run's total, not an addition."
            )
        return True

    def run(self) -> None:
        state, steps = self.state, self.data.after(self.state.step)
        self.folder.write_result(None)
        self.metrics.rewind(state.step)
        if self._model_problem:
            self.progress.say(f"Warning: {self._model_problem} Rebuilding it from the checkpoints.")
            set_aside(self.folder.model_path)
            self._offer_best()
        with deferred_signals() as signals, self.progress.bar():
            if self.config.init_from and not state.step:
                self._validate_start()
            while not self._done():
                self._step(next(steps))
                if state.step % _LOG_EVERY == 0:
                    self._log()
                if state.step % self.valid_every == 0:
                    self._validate()
                elif state.step % self.config.save_every == 0:
                    self._save()
                if signals:
                    self._save()
                    raise Interrupted(signals[0])
            self._save()
            self._finish()
            if signals:
                raise Interrupted(signals[0])

    def _step(self, batches: list[Batch]) -> None:
        state, started = self.state, time.perf_counter()
        rate = self.budget.rate(state)
        with np.errstate(all="ignore"):  # the tally looks for NaN, before anything is saved
            loss = self.gradients(batches, state.step + 1)
            norm = self.optimizer.clip(self.config.clip)
            self.optimizer.step(rate)
        self._latest, self._rate = None, rate
        self.tally.add(state, Outcome(started, sum(b.tokens for b in batches), loss, norm))

    def _out_of_patience(self) -> bool:
        return self.state.stale >= (self.config.patience or math.inf)

    def _done(self) -> bool:
        return self.budget.spent(self.state) >= 1 or self._out_of_patience()

    def _log(self) -> None:
        self.tally.settle(self.state)
        self.metrics.add_training(self.state, lr=self._rate)
        self.state.recent_loss, self.state.recent_tokens = 0.0, 0
        if self.state.step == _LOG_EVERY and not self.budget.steps:  # now the pace is known
            self.budget.warn_if_short(self.state, self.progress.say)

    def _save(self) -> None:
        self.tally.settle(self.state)
        self.state.loss_scale = self.gradients.loss_scale or self.state.loss_scale
        self.state.clock = self.budget.clock()
        self.metrics.sync()
        self.checkpoints.save(self.state, self.config.keep)
        if not self.state.best_step:  # so that the run can already be tried, or fine-tuned
            self._offer_best()

    def _offer_best(self) -> None:
        """The best weights so far, or before any validation the present ones."""
        best = self.checkpoints.load_best(self.state)
        score = self.state.best_score if best else None
        self.folder.offer_model(best or self.model.weights(), score, self._figures())

    def _figures(self) -> int:
        """The starting weights never replace others that beat them, however narrowly."""
        return len(self.state.best_score or ()) if self.state.best_step == 0 else 1

    def _judge(self) -> Validation:
        """Validate the present weights, once."""
        if self._latest is None:
            self.tally.settle(self.state)
            state, start = self.state, time.perf_counter()
            self._latest = result = self.validate()
            state.validation_seconds = time.perf_counter() - start
            self.metrics.add(state.step, **result.figures, clock=round(self.budget.clock(), 2))
            epoch = state.step / self.data.per_epoch
            when = f"Step {state.step:,} (epoch {epoch:.1f})" if state.step else "Starting weights"
            self.progress.say(f"{when}: {result.summary}")
            for line in result.details:
                self.progress.say(line)
        return self._latest

    def _validate_start(self) -> None:
        """Fine-tuning can do harm, so the starting weights are the first to beat.

        They are not averaged. Nor is a checkpoint written, since that would fix the settings.
        """
        self.state.best_step, self.state.best_score = 0, self._judge().score
        self.state.validation_seconds = None  # it included compiling the kernels
        self.checkpoints.save_snapshot(0)

    def _validate(self) -> None:
        state, score = self.state, self._judge().score
        improved = state.best_score is None or score > state.best_score
        if improved:
            state.best_step, state.best_score = state.step, score
        state.stale = 0 if improved else state.stale + 1
        state.snapshots = [*state.snapshots, state.step][-self.config.average :]
        self.checkpoints.save_snapshot(state.step)
        self._save()
        if improved:
            self.folder.offer_model(self.model.weights(), score)

    def _finish(self) -> None:
        state, say = self.state, self.progress.say
        if self._out_of_patience():
            say(f"Stopping early: {state.stale} validations in a row without a gain.")
        if state.recent_tokens:
            self.metrics.add_training(state)
        score, average = self._judge().score, self.config.average
        best = choose_weights(
            self.model, score, state, self.checkpoints, average, self.validate, say
        )
        replaced = self.folder.offer_model(best.weights, best.score, self._figures())
        label = best.label if replaced else "an earlier ending, which validated better"
        if not replaced and self.folder.model_score() == state.best_score:
            label = step_label(state.best_step)  # whose snapshot is lost
        self.model.load_weights(self.folder.read_model())
        ending = {"budget": self.budget.label, "stopped_early": self._out_of_patience()}
        self.folder.write_result({"step": state.step, "weights": label, **ending})
        say(f"{self.folder.model_path} holds the weights of {label}.")
