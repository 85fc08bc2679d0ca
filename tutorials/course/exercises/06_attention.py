"""Checks for chapter 6."""

import numpy as np

import minitransformer as mt
from course.checking import Exercise
from course.slopes import measured_gradients


def _visible(rule):
    def build(lengths, T):
        return [[[rule(i, j, n) for j in range(T)] for i in range(T)] for n in lengths]

    return build


def _weights(q, k, hide=lambda s: s):
    return mt.ops.softmax(mt.Tensor(hide(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5))).data


def _batch(rng):
    q, k, v = (rng.normal(size=shape) for shape in ((2, 3, 4), (2, 5, 4), (2, 5, 6)))
    return [(q, k, v, np.array([np.tri(3, 5, 1, bool), np.tri(3, 5, 0, bool)]))]


def _masked(q, k, v, visible):
    """Leaves the hidden keys out altogether."""
    y = np.zeros((*q.shape[:2], v.shape[-1]))
    for b, i in np.ndindex(q.shape[:2]):
        y[b, i] = _weights(q[b, i], k[b, visible[b, i]]) @ v[b, visible[b, i]]
    return y


def _sentence(rng):
    for d_k in (4, 9):
        q, k, v, dy = (rng.normal(size=shape) for shape in ((3, d_k), (5, d_k), (5, 6), (3, 6)))
        yield q, k, v, _weights(q, k), dy


def _gradients(q, k, v, p, dy):
    return measured_gradients(lambda k, v: _weights(q, k) @ v, (k, v), dy)


EXERCISES = {
    "visible_keys": Exercise(
        cases=lambda rng: [(np.array([4, 2, 1]), 4)],
        truth=_visible(lambda i, j, n: j <= i and j < n),
        mistakes={
            "A query may see its own position.": _visible(lambda i, j, n: j < i and j < n),
            "That shows the future and hides the past.": _visible(lambda i, j, n: i <= j < n),
            "Positions count from 0, so key number lengths[b] is already padding.": (
                _visible(lambda i, j, n: j <= i and j <= n)
            ),
            "The padding mask hides keys, not queries: compare j with the length.": (
                _visible(lambda i, j, n: j <= i < n)
            ),
        },
        otherwise="Make a (T, T) causal mask and a (B, 1, T) padding mask, and join them with &.",
    ),
    "masked_attention": Exercise(
        cases=_batch,
        truth=_masked,
        mistakes={
            "The scores need dividing by sqrt(d_k).": lambda q, *rest: _masked(q * 2, *rest),
            "A score of 0 still gets a weight, since exp(0) is 1. Use -np.inf.": (
                lambda q, k, v, visible: _weights(q, k, lambda s: s * visible) @ v
            ),
            "Masking after the softmax leaves weights that add up to less than 1.": (
                lambda q, k, v, visible: (_weights(q, k) * visible) @ v
            ),
        },
        errors={ValueError: "On three axes, .T reverses them all. Use swapaxes(1, 2)."},
        otherwise="Score, scale, mask, take the softmax along the keys, then average the values.",
    ),
    "attention_backward": Exercise(
        cases=_sentence,
        truth=_gradients,
        mistakes={
            "Forward divided by sqrt(d_k), so dk must be divided too.": (
                lambda *case: (_gradients(*case)[0] * 2, 0)
            ),
            "d_k is not always 4. Take it from the shape of q.": (
                lambda q, *rest: (_gradients(q, *rest)[0] * q.shape[-1] ** 0.5 / 2, 0)
            ),
            "That is the gradient of k.T. Transpose it.": lambda *case: (_gradients(*case)[0].T, 0),
            "You went from dp straight to dk. The softmax lies in between.": (
                lambda q, k, v, p, dy: (v @ dy.T @ q / 2, 0)
            ),
        },
        otherwise="In y = a @ b, db = a.T @ dy. Apply that to p @ v, and to q @ k.T.",
    ),
}
