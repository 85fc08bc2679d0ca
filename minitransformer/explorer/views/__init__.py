"""The numbers behind each view. A question names a view, and may add numbers: "backward/3"."""

from collections.abc import Callable
from typing import Any

from minitransformer.backend import use_kernels
from minitransformer.errors import UserError
from minitransformer.explorer.example import Example
from minitransformer.explorer.switches import switches_of
from minitransformer.explorer.views import (
    attention,
    backward,
    beam,
    overview,
    prediction,
    training,
    what_if,
)

__all__ = ["answer", "every_question"]

_VIEWS: dict[str, Callable[[Example], Any]] = {
    "overview": overview.overview,
    "attention": attention.attention,
    "prediction": prediction.prediction,
    "beam": beam.beam,
    "what_if": what_if.costs,
    "training": training.training,
}


@use_kernels("plain")
def answer(example: Example, question: str) -> Any:
    view, *rest = question.split("/")
    numbers = [int(x) for x in rest if x.isascii() and x.isdigit() and len(x) < 9]
    if view in ("overview", *overview.views_of(example)) and len(numbers) == len(rest):
        if not numbers and view in _VIEWS:
            return _VIEWS[view](example)
        if view == "backward" and len(numbers) == 1 and numbers[0] < len(example.pair.labels):
            return backward.backward(example, numbers[0])
        if view == "what_if" and max(numbers) < len(switches_of(example)):
            return what_if.without(example, numbers)
    raise UserError("This model and sentence have no such view.")


def every_question(example: Example) -> list[str]:
    """All that a page can ask, with one switch off at a time."""
    views = ["overview", *overview.views_of(example)]
    questions = [view for view in views if view in _VIEWS]
    questions += [f"backward/{position}" for position in range(len(example.pair.labels))]
    return questions + [f"what_if/{number}" for number in range(len(switches_of(example)))]
