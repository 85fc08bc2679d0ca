"""A model that trains in no time, for trying the loop with `mt.fit`."""

import numpy as np
from safetensors.numpy import load_file

import minitransformer as mt
from minitransformer.user_code import find
from tests.manual import ROOT

LION = f"{ROOT}/examples/lion.py:Lion"
Lion = find(LION, "--optimizer", {})
_X = np.random.default_rng(0).normal(size=(7, 5, 2)).astype(np.float32)
BATCHES = [(x, x @ np.float32([[2], [-3]]) + 1) for x in _X]


class Line(mt.nn.Module):
    def __init__(self, dropout=0.1):
        rng = np.random.default_rng(0)
        self.layer, self.dropout = mt.nn.Linear(2, 1, rng), mt.nn.Dropout(dropout, rng)
        self.scale = mt.nn.parameter(1.0)

    def loss(self, batch):
        x, y = batch
        error = self.scale * self.layer(self.dropout(mt.Tensor(x))) - y
        mt.log_figure("error", abs(error).mean())
        return (error**2).mean()


def fit(out, model=None, batches=BATCHES, **changes):
    settings = {"max_steps": 30, "warmup": 3, "lr": 0.1} | changes
    return mt.fit(model or Line(), batches, out=out, **settings)


def newest(run):
    """The bytes of every array in the last checkpoint."""
    tensors = load_file(max(run.glob("checkpoints/step-*")))
    return {name: x.tobytes() for name, x in tensors.items()}
