"""Checks for chapter 9."""

import numpy as np

import minitransformer as mt
from course.checking import Exercise


def _feed_forward(*arrays):
    x, w1, b1, w2, b2 = map(mt.Tensor, arrays)
    return mt.ops.linear(mt.ops.linear_relu(x, w1, b1), w2, b2).data


def _parts(rng):
    """Stand-ins for the sub-layers, such that any other wiring gives other numbers."""
    y, memory = rng.normal(size=(2, 3, 4))
    return [(y, memory, np.sin, lambda y, memory: np.cos(y + 2 * memory), np.square, np.tanh)]


def _wired(wrap):
    def layer(y, memory, attend, consult, think, norm):
        for part in (attend, lambda y: consult(y, memory), think):
            y = wrap(y, part, norm)
        return y

    return layer


_pre_norm = _wired(lambda y, part, norm: y + part(norm(y)))

EXERCISES = {
    "feed_forward": Exercise(
        cases=lambda rng: [[rng.normal(size=s) for s in ((2, 3, 4), (4, 6), 6, (6, 4), 4)]],
        truth=_feed_forward,
        mistakes={
            "With no ReLU between them, two linear layers can do no more than one.": (
                lambda x, w1, b1, w2, b2: (x @ w1 + b1) @ w2 + b2
            ),
            "There is no ReLU after the second layer: an update may be negative.": (
                lambda *arrays: np.maximum(_feed_forward(*arrays), 0)
            ),
        },
        otherwise="ReLU is np.maximum(x, 0). np.max is a different function.",
    ),
    "shift_right": Exercise(
        cases=lambda rng: [(np.array([[7, 8, 9, 3], [6, 5, 4, 3]]),)],
        truth=lambda labels: mt.Batch.of(labels, labels[:, :-1]).target,
        mistakes={
            "The EOS has come round to the front. The decoder starts from BOS.": (
                lambda labels: np.roll(labels, 1, axis=1)
            ),
            "Drop the last label: nothing follows EOS, so the decoder never reads it.": (
                lambda labels: np.insert(labels, 0, 2, axis=1)
            ),
        },
        otherwise="Column 0 is BOS, and column t is the label of column t - 1.",
    ),
    "pre_norm_decoder_layer": Exercise(
        cases=_parts,
        truth=_pre_norm,
        mistakes={
            "That is post-norm. The norm should apply only to what goes into each part.": (
                _wired(lambda y, part, norm: norm(y + part(y)))
            ),
            "Add each update to y itself, and not to norm(y).": (
                _wired(lambda y, part, norm: norm(y) + part(norm(y)))
            ),
            "Leave the memory as it is. The encoder has normalised it, once for all layers.": (
                lambda y, memory, *parts: _pre_norm(y, parts[-1](memory), *parts)
            ),
        },
        otherwise="It is y = y + part(norm(y)) three times: attend, consult, think.",
    ),
}
