"""Where a model's heads look. It watches `ops.attention`, and knows nothing of the layers."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from minitransformer.autograd.modes import switched
from minitransformer.errors import UserError
from minitransformer.interfaces import TranslationModel
from minitransformer.nn.hooks import unrecorded
from minitransformer.ops.attention_function import weights_observer

__all__ = ["attention_weights", "encoder_weights"]

_Result = TypeVar("_Result")


def attention_weights(
    model: TranslationModel, source: np.ndarray, lengths: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The encoder's, the decoder's and cross-attention's weights, for a batch of one sentence.

    Each is (layers, heads, queries, keys). A model that lacks one kind has no layers of it.
    """
    (_, S), (_, T) = source.shape, target.shape
    memory, encoder = _watch(lambda: model.encode(source, lengths))
    _, calls = _watch(lambda: model.decode(target, memory, lengths, None))
    _require(encoder + calls)
    crosses = [p.shape[-1] == S for p in calls]
    if S == T:  # the shapes do not tell the two kinds apart, but a target of another length does
        other = target[:, :-1] if T > 1 else target.repeat(2, 1)
        with unrecorded():
            _, again = _watch(lambda: model.decode(other, memory, lengths, None))
        if len(again) == len(calls):
            crosses = [p.shape[-1] == S for p in again]
    decoder = [p for p, is_cross in zip(calls, crosses, strict=True) if not is_cross]
    cross = [p for p, is_cross in zip(calls, crosses, strict=True) if is_cross]
    return _stack(encoder, S, S), _stack(decoder, T, T), _stack(cross, T, S)


def encoder_weights(encode: Callable[[], object], length: int) -> np.ndarray:
    """The same for an encoder alone."""
    return _stack(_require(_watch(encode)[1]), length, length)


def _watch(run: Callable[[], _Result]) -> tuple[_Result, list[np.ndarray]]:
    calls: list[np.ndarray] = []
    with switched(weights_observer, lambda call: calls.append(call.weights)):
        return run(), calls


def _require(calls: list[np.ndarray]) -> list[np.ndarray]:
    if not calls:
        raise UserError("No layer of this model calls mt.ops.attention: it has nothing to show.")
    return calls


def _stack(calls: list[np.ndarray], queries: int, keys: int) -> np.ndarray:
    if not calls:
        return np.zeros((0, 0, queries, keys), np.float32)
    if {p.shape for p in calls} != {(1, calls[0].shape[1], queries, keys)}:
        raise UserError(
            "This model's attention layers differ in their heads, or do not have one query and one "
            "key for each token. Collect their weights with mt.nn.record_attention()."
        )
    return np.concatenate(calls)
