"""How much of a run's steps, epochs or minutes is used."""

import time
from collections.abc import Callable

from minitransformer.config import Config
from minitransformer.runs.state import State

__all__ = ["Budget"]


class Budget:
    def __init__(self, config: Config, steps_per_epoch: int, valid_tokens: int, started: float):
        """`started` is the command's start by `time.monotonic`: minutes cover all of it."""
        self._config, self._valid_tokens, self._started = config, valid_tokens, started
        self.steps = config.max_steps or (config.epochs or 0) * steps_per_epoch or None
        self.label = f"{self.steps:,} steps" if self.steps else f"{config.minutes:g} minutes"

    def carry_on(self, state: State) -> None:
        """Count the time that a resumed run had already used."""
        self._started -= state.clock

    def clock(self) -> float:
        return time.monotonic() - self._started

    def spent(self, state: State) -> float:
        """From 0 at the first step to 1 at the end."""
        if self.steps:
            return state.step / self.steps
        if state.step == 0:
            return 0.0
        limit, start = 60 * (self._config.minutes or 0), state.clock_at_first_step
        # Leave time to validate the last weights, and their average with the snapshots.
        guess = self._valid_tokens * state.seconds / state.target_tokens
        averages = bool(state.snapshots) and self._config.average > 1
        closing = (state.validation_seconds or guess) * (1 + averages)
        end = limit - min(closing, limit / 4)
        return (self.clock() - start) / (end - start) if end > start else 1.0

    def spent_at_next_step(self, state: State) -> float:
        """For the schedule. It is above 0 and under 1, so that no step has a rate of zero."""
        return (state.step + 1) / (self.steps + 1) if self.steps else max(self.spent(state), 1e-9)

    def advice_on_diverging(self, step: int) -> str:
        """The settings that may be why a loss at this step is not finite."""
        config = self._config
        if step <= 1:
            return (
                "No weight had been updated, so the learning rate is not the cause. Check "
                "--embedding-scale, --norm-eps, --precision and any layer of your own."
            )
        cure = f"an --lr under {config.peak_rate:.2g} or a longer --warmup"
        cure += ", or --norm pre" * (config.norm == "post") + ", or --clip 1" * (not config.clip)
        if config.peak_rate * config.weight_decay > 2:  # then decay multiplies by less than -1
            cure = "a lower --lr or --weight-decay, whose product must be far under 1"
        return (
            f"Any earlier checkpoints are intact. Start a new run with {cure}; --init-from keeps "
            "the saved weights."
        )

    def warn_if_short(self, state: State, say: Callable[[str], None]) -> None:
        """Say so if the whole run is, or at its present pace will be, no longer than warm-up."""
        config, total = self._config, self.steps or round(state.step / max(self.spent(state), 1e-9))
        if config.warmup >= total and config.schedule in ("linear", "paper"):
            effect = "never peaks" if config.schedule == "paper" else "peaks at a third of them"
            say(
                f"Warning: --warmup {config.warmup:,} outlasts the run's {total:,} steps, so the "
                f"rate {effect}. Lower --warmup, or train for longer: a Transformer usually needs "
                "1,000 steps or more."
            )
