"""Collecting the weights of attention layers, which their fused kernels never store."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from minitransformer.autograd.modes import switched
from minitransformer.nn.module import Module
from minitransformer.ops.attention_function import Observed, weights_observer

__all__ = ["calling_layer", "record_attention"]


@contextmanager
def record_attention() -> Iterator[dict[Module, np.ndarray]]:
    """Collect the weights (B, H, T, S) of each layer that calls `ops.attention` without a cache."""
    weights: dict[Module, np.ndarray] = {}

    def keep(call: Observed) -> None:
        if (layer := calling_layer()) is not None:
            weights[layer] = call.weights

    with switched(weights_observer, keep):
        yield weights


def calling_layer() -> Module | None:
    """The innermost layer with a method running. Looking here costs other calls nothing."""
    frame = inspect.currentframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), Module):
        frame = frame.f_back
    return None if frame is None else frame.f_locals["self"]
