"""A run's curves, and the same sentence at each checkpoint that it kept."""

from typing import Any

import numpy as np

from minitransformer.errors import UserError
from minitransformer.explorer.example import Example
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.metrics import Metrics

__all__ = ["training"]

_CURVES = "loss", "valid_loss", "valid_bleu", "valid_perplexity", "lr"
_MOST_POINTS = 1000  # of a curve; the screen has no room for more


def training(example: Example) -> dict[str, Any]:
    model, folder = example.subject.model, RunFolder(example.subject.trained.run_folder)
    rows = Metrics(folder.metrics_path).read()
    curves = {key: [(row["step"], row[key]) for row in rows if key in row] for key in _CURVES}
    files = folder.numbered("step") | folder.numbered("weights")
    own, checkpoints, unread = model.weights(), [], []
    try:
        for step in sorted(files):
            try:
                held = folder.read_tensors(files[step])[0]  # it may hold the optimiser's state too
                model.load_weights({name: held[name] for name in own})
                checkpoints.append({"step": step} | _result(example))
            except (UserError, KeyError, ValueError):  # damaged, or just removed by a trainer
                unread.append(step)
    finally:
        if files:
            model.load_weights(own)
    return {
        "curves": {key: _thinned(points) for key, points in curves.items() if points},
        "checkpoints": [*checkpoints, {"step": None} | _result(example)],
        "unread": unread,
    }


def _result(example: Example) -> dict[str, Any]:
    subject, log_p = example.subject, example.log_probabilities()
    return {
        "output": subject.text(example.ids, subject.answer(example.ids)),
        "log_p": example.total(log_p),
        "p": np.exp(example.of_labels(log_p)),
    }


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    kept = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)
    return [points[i] for i in kept]
