"""Counting steps' losses, tokens and seconds, without waiting for a GPU after every step.

A GPU runs behind the host, and its results are arrays that it may not have filled yet. Reading one
makes the host wait, and then the card idles while the host prepares the next step. So results are
read a few at a time, and always before the weights are validated or saved.
"""

import math
import time
from typing import Any, NamedTuple

from minitransformer.errors import Diverged
from minitransformer.progress import Progress
from minitransformer.runs.state import State
from minitransformer.training.budget import Budget
from minitransformer.training.figures import Figure, add_up

__all__ = ["Outcome", "Tally"]

_MOST_AHEAD = 0.25  # seconds of queued work; the clock that `--minutes` reads is off by no more


class Outcome(NamedTuple):
    started: float  # by `time.perf_counter`
    tokens: int
    loss: Any  # a float, or an array on the card
    norm: Any
    figures: list[Figure]


class Tally:
    def __init__(self, budget: Budget, progress: Progress) -> None:
        self._budget, self._progress = budget, progress
        self._unread: list[Outcome] = []
        self._pace = math.inf  # seconds a step, when last measured

    def add(self, state: State, outcome: Outcome) -> None:
        """Count a step. If its loss is already here, there is nothing to put off."""
        state.step += 1
        self._unread.append(outcome)
        if isinstance(outcome.loss, float) or len(self._unread) * self._pace >= _MOST_AHEAD:
            self.settle(state)

    def settle(self, state: State) -> None:
        """Wait for every step so far, and bring `state` up to date. Raises if one diverged."""
        if not self._unread:
            return
        outcomes, self._unread = self._unread, []
        figures = [(o.tokens, float(o.loss), float(o.norm)) for o in outcomes]
        self._pace = (time.perf_counter() - outcomes[0].started) / len(outcomes)
        for outcome in outcomes:
            add_up(outcome.figures, state.recent_figures)
        for step, (tokens, loss, norm) in enumerate(figures, state.step + 1 - len(figures)):
            if not math.isfinite(loss + norm):
                raise Diverged(
                    f"Training diverged at step {step}: loss {loss:.4g}, gradient norm "
                    f"{norm:.4g}. {self._budget.advice_on_diverging(step)}"
                )
            state.target_tokens += tokens
            state.seconds += self._pace
            state.recent_loss += loss * tokens
            state.recent_tokens += tokens
            if step == 1:
                state.clock_at_first_step = self._budget.clock()
            self._progress.step(step, self._budget.spent(state), loss, tokens, self._pace)
