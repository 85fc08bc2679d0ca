"""Which weights a run ends with."""

from collections.abc import Callable
from typing import NamedTuple

from minitransformer.interfaces import Model
from minitransformer.runs.checkpoints import Checkpoints
from minitransformer.runs.state import State
from minitransformer.runs.tensor_files import Weights

__all__ = ["Choice", "Validation", "choose_weights", "step_label"]


class Validation(NamedTuple):
    """What a task makes of the model's present weights."""

    score: list[float]  # higher is better; later entries break ties
    figures: dict[str, float]  # for metrics.jsonl
    summary: str
    details: list[str]  # such as sample outputs


class Choice(NamedTuple):
    score: list[float]
    label: str
    weights: Weights


def step_label(step: int | None) -> str:
    return f"step {step:,}" if step else "step 0 (the starting weights)"


def choose_weights(
    model: Model,
    score: list[float],
    state: State,
    checkpoints: Checkpoints,
    average: int,
    validate: Callable[[], Validation],
    say: Callable[[str], None],
) -> Choice:
    """The best of three: the present weights (`score`), the best validated, and a recent mean.

    This leaves `state` alone, so a finished run can be extended as if it had never stopped.
    """
    last = model.weights()
    choices = [Choice(score, step_label(state.step), last)]
    if (best := checkpoints.load_best(state)) and state.best_score:
        choices.append(Choice(state.best_score, step_label(state.best_step), best))
    earlier = [step for step in reversed(state.snapshots) if step != state.step]
    mean, count = checkpoints.average(last, earlier[: average - 1])
    if count > 1:
        model.load_weights(mean)
        result = validate()
        say(f"Average of the last {count}: {result.summary}")
        choices.append(Choice(result.score, f"the average of the last {count} validations", mean))
    return max(choices, key=lambda choice: choice.score)
