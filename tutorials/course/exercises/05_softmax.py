"""Checks for chapter 5."""

import numpy as np

import minitransformer as mt
from course.checking import Exercise, Hint
from course.slopes import measured_gradient

SHAPES = [(2, 3), (4, 4), (2, 3, 5), (3, 3, 3), (6,)]
WRONG_AXIS = (
    "The softmax runs along the wrong axis. Each row is one set of scores, so take the max and "
    "the sum along the last axis, axis=-1, however many axes the array has."
)
WHOLE_ARRAY = (
    "The sum runs over the whole array, but each row should have its own. Sum along the last "
    "axis, axis=-1."
)
KEEPDIMS = (
    "A max or a sum without keepdims=True loses its axis, and then lines up with the columns "
    "instead of the rows."
)
OVERFLOW = "exp overflows for a score such as 1000. Subtract each row's largest score first."
ONE_SHIFT = (
    "You subtract one max from the whole array, so exp turns a row of much lower scores into "
    "zeros. Subtract from each row its own max."
)
SHAPE_ERRORS = {
    np.exceptions.AxisError: "The array may have any number of axes. The last one is axis=-1.",
    ValueError: f"Is a keepdims=True missing? {KEEPDIMS}",
}


def _softmax(s):
    return mt.ops.softmax(mt.Tensor(s)).data


def _log_softmax(s):
    return mt.ops.log_softmax(mt.Tensor(s)).data


def _max(s):
    return s.max(-1, keepdims=True)


def _sum(s):
    return s.sum(-1, keepdims=True)


def _shifted(s, shift):
    return np.exp(s - shift) / _sum(np.exp(s - shift))


def _log_shifted(s, shift):
    return s - shift - np.log(_sum(np.exp(s - shift)))


def _scores(rng, hidden=False):
    for shape in SHAPES:
        yield (rng.normal(size=shape),)
    yield (rng.normal(size=(3, 4)) + np.array([[1000], [0], [-1000]]),)
    yield (rng.normal(size=(2, 3)) + np.array([5000, 2000, 1000]),)
    if hidden:
        yield (np.where(np.tri(3, 4, dtype=bool), rng.normal(size=(3, 4)), -np.inf),)


def _watching_the_axis(to_probabilities):
    """Name the axis along which the result adds up to 1, whatever else the answer does."""

    def run(answer, s):
        result = answer(s)
        if isinstance(result, np.ndarray) and result.shape == s.shape:
            p = to_probabilities(result)
            if not np.allclose(p.sum(-1), 1):
                if any(np.allclose(p.sum(axis), 1) for axis in range(s.ndim - 1)):
                    raise Hint(WRONG_AXIS)
                if np.isclose(p.sum(), 1, rtol=1e-12, atol=0):
                    raise Hint(WHOLE_ARRAY)
        return result

    return run


def _ds(p, dp):
    return measured_gradient(_softmax, np.log(p), dp)


def _batches(rng):
    """Logits, labels and smoothing. Each batch has padding, id 1, and the highest id."""
    for shape, V in [((4,), 3), ((4,), 4), ((2, 3), 7), ((4, 4), 4)]:
        labels = rng.integers(V, size=shape)
        labels.flat[:3] = 1, V - 1, 0
        yield rng.normal(size=(*shape, V)), labels, round(rng.uniform(0.1, 0.3), 2)
    yield rng.normal(size=(2, 2, 5)), rng.integers(1, 5, size=(2, 2)), 0.0


def _confident_batches(rng):
    yield from _batches(rng)
    yield rng.normal(size=(2, 3)) + np.array([0, 1000, -1000]), np.array([2, 1]), 0.1


def _wanted(logits, labels, smoothing, others=None):
    """Built entry by entry. `others` is what each wrong token gets."""
    V = logits.shape[-1]
    q = np.full(logits.shape, smoothing / V if others is None else others)
    for place, label in np.ndenumerate(labels):
        q[place][label] = 1 - (V - 1) * q[place][label]
    return q


def _total(logits, labels, smoothing, ignore=0):
    return mt.ops.cross_entropy(mt.Tensor(logits), labels, smoothing, ignore).data


def _loss(logits, labels, smoothing):
    return _total(logits, labels, smoothing) / np.count_nonzero(labels)


def _backward_batches(rng):
    for logits, labels, smoothing in _confident_batches(rng):
        yield logits, np.array(rng.uniform(1.5, 3)), labels, smoothing


def _dlogits(logits, dy, labels, smoothing):
    return measured_gradient(lambda s: _loss(s, labels, smoothing), logits, dy, h=1e-4)


def _all_rows(logits, dy, labels, smoothing):
    return dy * (_softmax(logits) - _wanted(logits, labels, smoothing))


def _real(labels):
    return np.count_nonzero(labels)


EXERCISES = {
    "softmax": Exercise(
        cases=lambda rng: _scores(rng, hidden=True),
        truth=_softmax,
        run=_watching_the_axis(lambda p: p),
        mistakes={
            OVERFLOW: lambda s: _shifted(s, 0),
            ONE_SHIFT: lambda s: _shifted(s, s.max()),
            "After you subtract the mean, a score can still be huge. Subtract the row's max.": (
                lambda s: _shifted(s, s.mean(-1, keepdims=True))
            ),
            "The max runs along the wrong axis. Like the sum, it belongs on axis=-1.": (
                lambda s: _shifted(s, s.max(0))
            ),
            "These are the exponentials. Divide each row by its sum.": (
                lambda s: np.exp(s - _max(s))
            ),
        },
        errors=SHAPE_ERRORS,
        otherwise="Subtract each row's max, take exp, and divide each row by its sum.",
    ),
    "softmax_backward": Exercise(
        cases=lambda rng: [(_softmax(rng.normal(size=s)), rng.normal(size=s)) for s in SHAPES],
        truth=_ds,
        mistakes={
            "That uses only the Jacobian's diagonal. A score moves the other probabilities too.": (
                lambda p, dp: p * (1 - p) * dp
            ),
            "Inside the sum, each dp should be weighted by its p.": (
                lambda p, dp: p * (dp - _sum(dp))
            ),
            "Take the sum of dp * p, not its mean. The weights p add up to 1 already.": (
                lambda p, dp: p * (dp - (dp * p).mean(-1, keepdims=True))
            ),
            WHOLE_ARRAY: lambda p, dp: p * (dp - (dp * p).sum()),
            "The sum runs along the wrong axis. Each row is one softmax, so use axis=-1.": (
                lambda p, dp: p * (dp - (dp * p).sum(0, keepdims=True))
            ),
            "Use axis=-1. Axis 1 is the last axis only when the array has two.": (
                lambda p, dp: p * (dp - (dp * p).sum(1, keepdims=True))
            ),
            "The argument p holds probabilities already, so do not take their softmax again.": (
                lambda p, dp: _ds(_softmax(p), dp)
            ),
            "Both terms have the factor p, the one with the sum too.": (
                lambda p, dp: p * dp - _sum(dp * p)
            ),
        },
        errors=SHAPE_ERRORS,
        otherwise="Find each row's average of dp, weighted by p. Subtract it, and multiply by p.",
    ),
    "log_softmax": Exercise(
        cases=_scores,
        truth=_log_softmax,
        run=_watching_the_axis(np.exp),
        mistakes={
            "A tiny probability rounds to 0, and log(0) is -inf. Do not take the log of the "
            "softmax: subtract the log of the sum from the shifted scores.": (
                lambda s: np.log(_softmax(s))
            ),
            OVERFLOW: lambda s: _log_shifted(s, 0),
            ONE_SHIFT: lambda s: _log_shifted(s, s.max()),
            "You shifted the scores inside the sum, but not outside it. Shift both.": (
                lambda s: _log_softmax(s) + _max(s)
            ),
        },
        errors=SHAPE_ERRORS,
        otherwise="Shift each row by its max. Then subtract the log of the row's sum of exps.",
    ),
    "smoothed_labels": Exercise(
        cases=_batches,
        truth=_wanted,
        mistakes={
            "These are the one-hot rows, without any smoothing.": (
                lambda logits, labels, e: _wanted(logits, labels, 0)
            ),
            "Some programs share the smoothing among the V - 1 wrong tokens. We use all V.": (
                lambda logits, labels, e: _wanted(logits, labels, e, e / (logits.shape[-1] - 1))
            ),
            "Each row adds up to more than 1. Multiply the one-hot row by 1 - smoothing.": (
                lambda logits, labels, e: _wanted(logits, labels, 0) + e / logits.shape[-1]
            ),
            "The V tokens share the smoothing, so each gets smoothing / V.": (
                lambda logits, labels, e: (1 - e) * _wanted(logits, labels, 0) + e
            ),
            "Treat PAD like any other label here. It is the loss that leaves those rows out.": (
                lambda logits, labels, e: _wanted(logits, labels, e) * (labels != 0)[..., None]
            ),
        },
        errors={
            ValueError: "labels may have any shape. labels[..., None] adds an axis at its end."
        },
        otherwise="V is logits.shape[-1]. Each row should add up to 1, and peak at its label.",
    ),
    "cross_entropy": Exercise(
        cases=_confident_batches,
        truth=_loss,
        mistakes={
            "The minus sign is missing. Log-probabilities are negative, and the loss is not.": (
                lambda *case: -_loss(*case)
            ),
            "That is the sum of the losses. Divide it by the number of labels that are not PAD.": (
                _total
            ),
            "The positions whose label is PAD are in your average. Leave them out.": (
                lambda logits, labels, e: _total(logits, labels, e, ignore=-1) / labels.size
            ),
            "The sum leaves out PAD, but the count does not. Count only the other labels.": (
                lambda logits, labels, e: _total(logits, labels, e) / labels.size
            ),
            "That is the loss without smoothing. Pass `smoothing` on to smoothed_labels.": (
                lambda logits, labels, e: _loss(logits, labels, 0)
            ),
            "Add up q * log p along the vocabulary. Only the positions are averaged.": (
                lambda logits, labels, e: _loss(logits, labels, e) / logits.shape[-1]
            ),
            "A tiny probability rounds to 0, and log(0) is -inf. Use log_softmax.": (
                lambda *case: -(_wanted(*case) * np.log(_softmax(case[0]))).sum()
            ),
        },
        otherwise="Find one loss for each position, then average those whose label is not PAD.",
    ),
    "cross_entropy_backward": Exercise(
        cases=_backward_batches,
        truth=_dlogits,
        mistakes={
            "A position whose label is PAD is not in the loss, so its gradient should be 0.": (
                lambda s, dy, labels, e: _all_rows(s, dy, labels, e) / _real(labels)
            ),
            "The loss is an average, so divide by the number of labels that are not PAD.": (
                lambda s, dy, labels, e: _dlogits(s, dy * _real(labels), labels, e)
            ),
            "You divide by the number of all positions. Count only those that are not PAD.": (
                lambda s, dy, labels, e: _dlogits(s, dy * _real(labels) / labels.size, labels, e)
            ),
            "The chain rule needs the factor dy, which is not always 1.": (
                lambda s, dy, labels, e: _dlogits(s, 1.0, labels, e)
            ),
            "That is the gradient without smoothing. Pass `smoothing` on to smoothed_labels.": (
                lambda s, dy, labels, e: _dlogits(s, dy, labels, 0)
            ),
            "The sign is wrong. The gradient is p - q, the prediction minus the target.": (
                lambda *case: -_dlogits(*case)
            ),
        },
        errors={
            ValueError: "`labels != PAD` has no vocabulary axis, so it needs [..., None]. To count "
            "it, use its .sum(): Python's sum() adds along the first axis only."
        },
        otherwise="Start from p - q, where p is the softmax of the logits. Then see to the "
        "padding, the average and dy.",
    ),
}
