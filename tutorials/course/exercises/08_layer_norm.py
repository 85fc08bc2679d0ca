"""Checks for chapter 8."""

import numpy as np

import minitransformer as mt
from course.checking import Exercise
from course.slopes import measured_gradient, measured_gradients


def _layer_norm(x, gain, bias, eps):
    return mt.ops.layer_norm(mt.Tensor(x), mt.Tensor(gain), mt.Tensor(bias), eps).data


def _divided(x, gain, bias, divisor, axis=-1):
    return gain * (x - x.mean(axis, keepdims=True)) / divisor + bias


def _saved(rng):
    x, gain, dy = rng.normal(size=(2, 3, 5)), rng.normal(size=5), rng.normal(size=(2, 3, 5))
    r = 1 / x.std(-1, keepdims=True)
    return [(_divided(x, 1, 0, 1 / r), r, gain, dy)]


def _gradients(n, r, gain, dy):
    return measured_gradients(lambda *inputs: _layer_norm(*inputs, 0), (n / r, gain, 0 * gain), dy)


def _dropout(x, keep, rate, dy):
    def forward(x):
        return np.where(keep, x / (1 - rate), 0)

    return forward(x), measured_gradient(forward, x, dy)


EXERCISES = {
    "layer_norm": Exercise(
        cases=lambda rng: [(rng.normal(size=(2, 3, 5)), *rng.normal(size=(2, 5)), 0.01)],
        truth=_layer_norm,
        mistakes={
            "eps goes inside the square root.": (
                lambda x, gain, bias, eps: _divided(x, gain, bias, x.std(-1, keepdims=True) + eps)
            ),
            "Each token has its own mean and variance: take them along the last axis only.": (
                lambda x, gain, bias, eps: _divided(x, gain, bias, (x.var() + eps) ** 0.5, None)
            ),
            "That is n. Now apply the gain and the bias.": (
                lambda x, gain, bias, eps: _layer_norm(x, np.ones(5), np.zeros(5), eps)
            ),
        },
        errors={ValueError: "To broadcast a token's mean over its features, use keepdims=True."},
        otherwise="Follow the four formulas in order, with means along the last axis.",
    ),
    "layer_norm_backward": Exercise(
        cases=_saved,
        truth=_gradients,
        mistakes={
            "That holds only if all gains are equal. dn = dy * gain goes inside the means.": (
                lambda n, r, gain, dy: (gain * _gradients(n, r, np.ones(5), dy)[0], 0, 0)
            ),
            "The gain is missing from dx: y = gain * n + bias, so what is dn?": (
                lambda n, r, gain, dy: (_gradients(n, r, np.ones(5), dy)[0], 0, 0)
            ),
            "Every token of every sentence uses gain and bias, so sum over both B and T.": (
                lambda n, r, gain, dy: (0, (dy * n).sum(0), dy.sum(0))
            ),
        },
        otherwise="Undo y = gain * n + bias first. Then use the formula for dx on each token.",
    ),
    "dropout": Exercise(
        cases=lambda rng: [
            (rng.normal(size=6), np.array([1, 0, 1, 1, 0, 1], bool), 0.3, rng.normal(size=6))
        ],
        truth=_dropout,
        mistakes={
            "Only a share 1 - rate survives, so divide by that, in forward and in backward.": (
                lambda x, keep, rate, dy: (x * keep, dy * keep)
            ),
            "If half are dropped, the rest must double. Which factor does that for any rate?": (
                lambda x, keep, rate, dy: (x * keep * (1 + rate), dy * keep * (1 + rate))
            ),
            "A dropped entry had no effect on the loss, so its gradient is zero.": (
                lambda x, keep, rate, dy: (0, dy / (1 - rate))
            ),
        },
        otherwise="For a given `keep`, each entry is just multiplied by a constant.",
    ),
}
