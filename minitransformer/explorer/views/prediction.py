"""The likeliest tokens at each position: from the whole model, and after each layer."""

from typing import Any

import numpy as np

from minitransformer.decoding.top_k import likeliest
from minitransformer.explorer.example import Example
from minitransformer.nn.hooks import intervene

__all__ = ["prediction"]

_SHOWN = 4


def prediction(example: Example) -> dict[str, Any]:
    """The logit lens: an early layer's output is put in the place of the last one's."""
    seen, stages = example.seen, []
    layers = [name for name in example.layout.layers("target") if name in seen]
    for number, name in enumerate(layers[:-1]):
        if example.layout.side_of(y := seen[name]) and y.shape == seen[layers[-1]].shape:
            with intervene(example.subject.model, {layers[-1]: lambda _, y=y: y}):
                stages.append({"layer": number} | _guesses(example, example.log_probabilities()))
    last = {"layer": len(layers) - 1 if layers else None}
    return {"stages": [*stages, last | _guesses(example, example.log_p)]}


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
