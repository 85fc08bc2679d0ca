"""Checks for chapter 5."""

import numpy as np

import minitransformer as mt
from course.checking import Exercise
from course.slopes import measured_gradient


def _softmax(s):
    return mt.ops.softmax(mt.Tensor(s)).data


def _shifted(s, shift):
    e = np.exp(s - shift)
    return e / e.sum(-1, keepdims=True)


def _one_total(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum()


def _scores(rng):
    s = rng.normal(size=(3, 4))
    return [(s,), (s + np.array([[1000], [0], [-1000]]),), (s * 2000,)]


def _loss_gradient(p, targets, smoothing, ignore=0):
    def loss(logits):
        return mt.ops.cross_entropy(mt.Tensor(logits), targets, smoothing, ignore).data

    return measured_gradient(loss, np.log(p), 1.0)


EXERCISES = {
    "stable_softmax": Exercise(
        cases=_scores,
        truth=_softmax,
        mistakes={
            "exp overflowed. Shift the scores so that none is above 0.": lambda s: _shifted(s, 0),
            "One shift for all rows leaves a low row with 0 / 0. Give each row its own.": (
                lambda s: _shifted(s, s.max())
            ),
            "After subtracting the mean, a score can still be huge. Which shift rules that out?": (
                lambda s: _shifted(s, s.mean(-1, keepdims=True))
            ),
            "The whole array adds up to 1, but each row should.": _one_total,
        },
        errors={ValueError: "To broadcast a row's max or sum along the row, use keepdims=True."},
        otherwise="Subtract each row's largest score before you take exp.",
    ),
    "softmax_backward": Exercise(
        cases=lambda rng: [(_softmax(rng.normal(size=(3, 4))), rng.normal(size=(3, 4)))],
        truth=lambda p, dp: measured_gradient(_softmax, np.log(p), dp),
        mistakes={
            "That is only the Jacobian's diagonal. A score moves the other probabilities too.": (
                lambda p, dp: p * (1 - p) * dp
            ),
            "Inside the sum, each dp is weighted by its p.": (
                lambda p, dp: p * (dp - dp.sum(-1, keepdims=True))
            ),
            "Each row is a softmax of its own, so sum along the last axis only.": (
                lambda p, dp: p * (dp - (dp * p).sum())
            ),
        },
        errors={ValueError: "To broadcast a row's sum along the row, use keepdims=True."},
        otherwise="The first term leaves only i = j. In the second, p_j comes out of the sum.",
    ),
    "cross_entropy_backward": Exercise(
        cases=lambda rng: [(_softmax(rng.normal(size=(4, 5))), np.array([2, 4, 0, 1]), 0.2)],
        truth=_loss_gradient,
        mistakes={
            "A row whose target is padding should get a gradient of zero.": (
                lambda p, targets, e: _loss_gradient(p, targets, e, ignore=-1)
            ),
            "That is the gradient without smoothing.": (
                lambda p, targets, e: _loss_gradient(p, targets, 0)
            ),
            "The sign is wrong: it is what the model said minus the target.": (
                lambda *case: -_loss_gradient(*case)
            ),
            "Some programs share the smoothing among the V - 1 wrong tokens. We use all V.": (
                lambda p, targets, e: _loss_gradient(p, targets, e * 5 / 4)
            ),
        },
        otherwise="Build q, check that its rows add up to 1, and then see to the padding.",
    ),
}
