"""The training loop: take a step, and now and then log, validate, call back and save."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from minitransformer.backend.precision import FLOAT32, Plan
from minitransformer.config import Config
from minitransformer.data.batching import Batch
from minitransformer.errors import Diverged, UserError
from minitransformer.hardware.mpi import Ranks
from minitransformer.hardware.threads import Workers
from minitransformer.interfaces import Model
from minitransformer.progress import Progress, listed
from minitransformer.runs.checkpoints import Checkpoints
from minitransformer.runs.folder import RunFolder, set_aside
from minitransformer.runs.metrics import Metrics
from minitransformer.runs.state import State
from minitransformer.training.budget import Budget
from minitransformer.training.callbacks import call_back
from minitransformer.training.figures import Loss, means
from minitransformer.training.interrupts import Interrupted, deferred_signals
from minitransformer.training.objective import objective_for
from minitransformer.training.parallel import Stepper
from minitransformer.training.plugins import Plugins
from minitransformer.training.selection import Choice, Validation, choose_weights, step_label
from minitransformer.training.tally import Outcome, Tally
from minitransformer.training.unsaved import Unsaved

__all__ = ["Trainer"]

_LOG_EVERY = 10


class Data(Protocol):
    per_epoch: int  # steps, or 0 if there are no epochs

    def after(self, steps_done: int) -> Iterator[list[Any]]:
        """The batches of each step to come. They depend only on the step's number."""


@dataclass
class Trainer:
    model: Model
    data: Data
    validate: Callable[[], Validation] | None  # without it, the run ends with its last weights
    config: Config
    budget: Budget
    folder: RunFolder
    workers: Workers
    progress: Progress
    plan: Plan = FLOAT32
    ranks: Ranks | None = None
    plugins: Plugins = field(default_factory=Plugins)
    loss: Loss | None = None  # in place of the model's own, for batches of any kind
    state: State = field(default_factory=State)

    def __post_init__(self) -> None:
        config, say = self.config, self.progress.say
        self.optimizer = self.plugins.make_optimizer(self.model.parameters(), config)
        self.schedule = self.plugins.make_schedule(config)
        self.stepper = Stepper(
            self.model,
            self.optimizer,
            self.workers,
            config.label_smoothing,
            config.seed,
            self.plan._replace(graphs=False) if self.plugins.callbacks else self.plan,
            say,
            self.ranks,
            self.loss,
            objective_for(self.model, config),
        )
        self.tally = Tally(self.budget, self.progress)
        self.checkpoints = Checkpoints(
            self.folder, self.model, self.optimizer, say, self.plugins.states
        )
        self.metrics = Metrics(self.folder.metrics_path)
        self.valid_every = config.valid_every or min(max(self.data.per_epoch, 200), 2000)
        self._latest: Validation | None = None  # of the present weights
        self._model_problem: str | None = None
        self._logged: dict[str, float] = {}  # what the loss gave `log_figure` for the last row
        self._unsaved = Unsaved(self.optimizer, self.plugins.schedule)
        self._unheard = False  # whether the callbacks have yet to hear of the present step

    def resume(self) -> bool:
        """Take up the newest sound checkpoint. Returns whether there is anything left to do."""
        self.state = self.checkpoints.load_newest()
        self.stepper.loss_scale = self.state.loss_scale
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
        self._announce_plugins()
        # A user's code might freeze a parameter, or change the model in another way.
        helpers = self.stepper.with_helpers() if self.plugins == Plugins() else nullcontext()
        with deferred_signals() as signals, self.progress.bar(), helpers:
            if self.config.init_from and not state.step:
                self._validate_start()
            while not self._done():
                self._step(next(steps))
                if state.step % _LOG_EVERY == 0:
                    self._log()
                if self.validate and state.step % self.valid_every == 0:
                    self._validate()
                elif state.step % _LOG_EVERY == 0:
                    self._call_back()
                if state.step % self.config.save_every == 0:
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
        with self._saved_if_it_fails("The schedule"):
            rate = self.schedule(state.step + 1, self.budget.spent_at_next_step(state))
        # The tally looks for NaN, before anything is saved.
        with self._saved_if_it_fails("The next step"), np.errstate(all="ignore"):
            loss, norm = self.stepper(batches, state.step + 1, rate, self.config.clip)
        self._latest, self._rate, self._unheard = None, rate, True
        tokens, figures = sum(b.tokens for b in batches), self.stepper.model.take_figures()
        self.tally.add(state, Outcome(started, tokens, loss, norm, figures))

    def _announce_plugins(self) -> None:
        config, say = self.config, self.progress.say
        if config.optimizer != "adam" or self.plugins.schedule:
            say(
                f"Optimiser: {config.optimizer}, with weight decay {config.weight_decay:g}. "
                f"Schedule: {config.schedule}."
            )
        if self.plugins.callbacks and self.plan.graphs:
            say("Going on without CUDA graphs, which is slower: a callback may change the model.")

    def _out_of_patience(self) -> bool:
        return self.state.stale >= (self.config.patience or math.inf)

    def _done(self) -> bool:
        return self.budget.spent(self.state) >= 1 or self._out_of_patience()

    def _log(self) -> None:
        self.tally.settle(self.state)
        self.metrics.add(self.state.step, **self._recent(), lr=self._rate)
        self._logged = means(self.state.recent_figures)
        self.progress.figures |= self._logged
        self.state.recent_loss, self.state.recent_tokens, self.state.recent_figures = 0.0, 0, {}
        if self.state.step == _LOG_EVERY and not self.budget.steps:  # now the pace is known
            self.budget.warn_if_short(self.state, self.progress.say)

    def _recent(self) -> dict[str, float]:
        """The figures of the steps since the last row of training metrics, if there are any."""
        state = self.state
        if not state.recent_tokens:
            return {}
        counts = {"target_tokens": state.target_tokens, "seconds": round(state.seconds, 4)}
        return (
            {"loss": state.recent_loss / state.recent_tokens} | counts | means(state.recent_figures)
        )

    def _call_back(self) -> None:
        """Once for each row of metrics, and before that step's checkpoint."""
        if not (self.plugins.callbacks and self._unheard):
            return
        self._unheard, step = False, self.state.step
        row = {"step": step, **self._recent(), "lr": self._rate} | self.metrics.row(step)
        validated = self.optimizer.weights.copy() if self._latest else None
        with self._saved_if_it_fails("A callback"):
            added, changed = call_back(
                self.plugins, self.model, self.optimizer, row, bool(self.ranks)
            )
        self._unsaved.warn_of_attributes(changed)
        if validated is not None and (validated != self.optimizer.weights).any():
            self._latest = None
        if added:
            self.metrics.add(step, **added)
            self.progress.figures |= added

    @contextmanager
    def _saved_if_it_fails(self, what: str) -> Iterator[None]:
        """The weights are still those of the last step, unless the optimiser has begun on them."""
        updates = self.optimizer.steps
        try:
            yield
        except (Exception, SystemExit) as error:
            whole = self.optimizer.steps == updates and not isinstance(error, Diverged)
            if self.state.step and whole:
                with suppress(Exception):  # the first error is the news
                    self._save()
                    self._offer_best()
                    step = self.state.step
                    self.progress.say(f"{what} failed. Step {step:,} is saved, to resume from.")
            raise

    def _save(self) -> None:
        self.tally.settle(self.state)
        self.state.loss_scale = self.stepper.loss_scale or self.state.loss_scale
        self.state.clock = self.budget.clock()
        self._unsaved.warn_once(self.progress.say)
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
        assert self.validate
        if self._latest is None:
            self.tally.settle(self.state)
            state, start = self.state, time.perf_counter()
            with self._saved_if_it_fails("Validation"):
                self._latest = result = self.validate()
            state.validation_seconds = time.perf_counter() - start
            self.metrics.add(state.step, **result.figures, clock=round(self.budget.clock(), 2))
            per_epoch = self.data.per_epoch
            epoch = f" (epoch {state.step / per_epoch:.1f})" if per_epoch else ""
            when = f"Step {state.step:,}{epoch}" if state.step else "Starting weights"
            figures = listed(means(state.recent_figures) or self._logged, ", ")
            self.progress.say(f"{when}: {result.summary}{figures}")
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
        weights = self.model.weights() if improved else None  # before a callback can change them
        self._call_back()
        self._save()
        if weights:
            self.folder.offer_model(weights, score)

    def _finish(self) -> None:
        state, say = self.state, self.progress.say
        if self._out_of_patience():
            say(f"Stopping early: {state.stale} validations in a row without a gain.")
        if state.recent_tokens:
            self.metrics.add(state.step, **self._recent())
        if self.validate:
            self._judge()
        self._call_back()
        best = self._choose()
        replaced = self.folder.offer_model(best.weights, best.score or None, self._figures())
        label = best.label if replaced else "an earlier ending, which validated better"
        if not replaced and self.folder.model_score() == state.best_score:
            label = step_label(state.best_step)  # whose snapshot is lost
        self.model.load_weights(self.folder.read_model())
        ending = {"budget": self.budget.label, "stopped_early": self._out_of_patience()}
        self.folder.write_result({"step": state.step, "weights": label, **ending})
        say(f"{self.folder.model_path} holds the weights of {label}.")

    def _choose(self) -> Choice:
        state, say = self.state, self.progress.say
        if not self.validate:
            return Choice([], step_label(state.step), self.model.weights())
        score, average = self._judge().score, self.config.average
        return choose_weights(
            self.model, score, state, self.checkpoints, average, self.validate, say
        )
