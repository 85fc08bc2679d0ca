"""The likeliest tokens at each position: from the whole model, and after each layer."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from minitransformer.autograd import Tensor
from minitransformer.decoding.top_k import likeliest
from minitransformer.explorer.example import Example
from minitransformer.nn.hooks import intervene

__all__ = ["prediction"]

_SHOWN = 4


def prediction(example: Example) -> dict[str, Any]:
    """The logit lens: an early layer's output is put in the place of the last one's."""
    history, stages = example.seen.history, []
    layers = [history[time] for time in example.layout.layers["target"]]
    for number, (_, y) in enumerate(layers[:-1]):
        name, last = layers[-1]
        if y.shape == last.shape:
            change = _at_call(len(example.seen.calls(name)), y)  # a shared layer has several
            with intervene(example.subject.model, {name: change}):
                stages.append({"layer": number} | _guesses(example, example.log_probabilities()))
    whole = {"layer": len(layers) - 1 if layers else None}
    return {"stages": [*stages, whole | _guesses(example, example.log_p)]}


def _at_call(number: int, other: Tensor) -> Callable[[Tensor], Tensor]:
    calls = count(1)
    return lambda y: other if next(calls) == number else y


def _guesses(example: Example, log_p: np.ndarray) -> dict[str, Any]:
    tokens, _ = likeliest(log_p, k=min(_SHOWN, log_p.shape[1]))  # (T, k)
    own, spell = example.of_labels(log_p), example.subject.spell
    return {
        "tokens": [[spell([token])[0] for token in row] for row in tokens.tolist()],
        "p": np.exp(np.take_along_axis(log_p, tokens, 1)),
        "is_label": tokens == np.array(example.pair.labels)[:, None],
        "label_log_p": own,
        "label_rank": (1 + (log_p > own[:, None]).sum(1)).tolist(),
    }
