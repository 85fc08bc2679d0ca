"""Checks for chapter 8."""

import copy

import numpy as np

import minitransformer as mt
from course import ours
from course.checking import Exercise, Hint
from course.exercises.wiring import CUT, close, data_of, run_beside, values

EPS = 1e-5


def _norm_cases(rng):
    """A large eps, then the default on features that differ so little that it still matters."""
    for shape, size, eps in [
        ((2, 3), 1, [0.5]),
        ((3, 3, 3), 1, [0.1]),
        ((2, 3, 5), 0.003, []),
        ((4,), 1, []),
        ((2, 4), 0, []),
    ]:
        yield size * rng.normal(size=shape), *rng.normal(size=(2, shape[-1])), *eps


def _layer_norm(x, gain, bias, eps=EPS):
    return mt.ops.layer_norm(mt.Tensor(x), mt.Tensor(gain), mt.Tensor(bias), eps).data


def _dividing_by(divisor, axis=-1):
    def norm(x, gain, bias, eps=EPS):
        return gain * (x - x.mean(axis, keepdims=True)) / divisor(x, eps) + bias

    return norm


def _variance(x, axis=-1, ddof=0):
    return x.var(axis, ddof=ddof, keepdims=True)


def _backward_cases(rng):
    for x, gain, bias, *eps in _norm_cases(rng):
        yield x, gain, bias, rng.normal(size=x.shape), *eps


def _gradients(x, gain, bias, dy, eps=EPS):
    tensors = [mt.Tensor(array, requires_grad=True) for array in (x, gain, bias)]
    mt.ops.layer_norm(*tensors, eps).backward(dy)
    return tuple(tensor.grad for tensor in tensors)


def _slip(dx=None, dgain=None, dbias=None):
    """A backward pass with these formulas, each a function of (r, n, gain, dy)."""

    def backward(x, gain, bias, dy, eps=EPS):
        r = (_variance(x) + eps) ** -0.5
        n = (x - _mean(x)) * r
        return tuple(f(r, n, gain, dy) if f else np.inf for f in (dx, dgain, dbias))

    return backward


def _mean(x):
    return x.mean(-1, keepdims=True)


def _projected(n, dn):
    return dn - _mean(dn) - n * _mean(dn * n)


def _dropout_cases(rng):
    x = rng.uniform(1, 2, (12, 20, 30)) * rng.choice([-1, 1], (12, 20, 30))
    yield ours.Tensor(x[0, :2, :3]), None
    for rate in ([0.25], [0.75], [], [0.0]):
        yield ours.Tensor(x), rng.spawn(1)[0], *rate
    yield ours.Tensor(x[0].astype(np.float32)), rng.spawn(1)[0], 0.5


def _near(events, p):
    """Whether this share of independent events could be true. Chance alone fails 1 in 10^9."""
    return abs(events.mean() - p) <= 6.5 * (p * (1 - p) / events.size) ** 0.5


def _try_dropout(answer, x, rng, *given_rate):
    """Judge by statistics, so that any way of drawing from the rng passes."""
    (rate,), rng_before = given_rate or [ours.DROPOUT], copy.deepcopy(rng)
    result = answer(x, rng, *given_rate)
    y = values(result)
    if rng is None:
        if not close(y, x.data):
            raise Hint("With no rng we are not training, so return x as it is.")
        return True
    if y.shape != x.data.shape:
        raise Hint("The result should have the shape of x.")
    _judge_the_mask(y == 0, rate)
    factors = y / x.data
    if not np.allclose(factors[y != 0], 1 / (1 - rate)):
        raise Hint(
            "Only a share 1 - rate of the entries survives, so divide the survivors by that."
        )
    if not close(values(answer(x, rng_before, *given_rate)), y):
        raise Hint("Draw from the rng that is given, so that a run can be repeated.")
    if rate and close(values(answer(x, rng, *given_rate)), y):
        raise Hint("Two calls dropped the same entries. Draw afresh from the rng that is given.")
    ours.backpropagate(result * ours.Tensor(x.data))
    if x.grad is None or not np.allclose(x.grad, factors * x.data):
        raise Hint(CUT)
    if y.dtype != x.data.dtype:
        raise Hint(
            "The values are right, but a float32 x came out as float64, which slows training. "
            "Convert the factors with .astype(x.data.dtype)."
        )
    return True


def _judge_the_mask(dropped, rate):
    for axis in range(dropped.ndim):
        if rate and dropped.any() and (dropped == dropped.take([0], axis)).all():
            raise Hint("Whole rows share one fate. Draw a random number for every entry of x.")
    if _near(dropped, rate):
        return
    if _near(dropped, 1 - rate):
        raise Hint("That keeps a share `rate` of the entries. It should drop that share.")
    raise Hint(
        f"At a rate of {rate} it set {dropped.mean():.0%} of the entries to zero. "
        "Compare the rate with rng.random, whose numbers are spread evenly from 0 to 1."
    )


def _add_and_norm_cases(rng):
    for shape, noise in [((1, 2, 3), None), ((4, 4, 4), None), ((4, 7, 9), rng.spawn(1)[0])]:
        x, update = map(ours.Tensor, rng.normal(size=(2, *shape)))
        gain, bias = map(ours.Tensor, rng.normal(size=(2, shape[-1])))
        yield x, update, ours.Weights(gain=gain, bias=bias), noise


def _wired(formula):
    def add_and_norm(x, update, w, rng):
        return formula(x.data, update.data, lambda x: _layer_norm(x, w.gain.data, w.bias.data))

    return add_and_norm


EXERCISES = {
    "layer_norm": Exercise(
        cases=_norm_cases,
        truth=_layer_norm,
        mistakes={
            "eps is missing. Without it, a token whose features are all equal gives 0 / 0.": (
                _dividing_by(lambda x, eps: _variance(x) ** 0.5)
            ),
            "eps goes inside the square root.": (
                _dividing_by(lambda x, eps: _variance(x) ** 0.5 + eps)
            ),
            "Add eps to the variance, inside the square root, and not to r.": (
                _dividing_by(lambda x, eps: 1 / (_variance(x) ** -0.5 + eps))
            ),
            "Use the argument `eps`, and not a fixed number.": (
                _dividing_by(lambda x, eps: (_variance(x) + EPS) ** 0.5)
            ),
            "That divides by the variance. Take the square root first.": (
                _dividing_by(lambda x, eps: _variance(x) + eps)
            ),
            "The variance here is a plain mean: divide by D, and not by D - 1.": (
                _dividing_by(lambda x, eps: (_variance(x, ddof=1) + eps) ** 0.5)
            ),
            "Each token has its own mean and variance: take them along the last axis only.": (
                _dividing_by(lambda x, eps: (x.var() + eps) ** 0.5, None)
            ),
            "That normalises each feature across the batch. Use the last axis, which is -1.": (
                _dividing_by(lambda x, eps: (_variance(x, 0) + eps) ** 0.5, 0)
            ),
            "That is n. Now apply the gain and the bias.": (
                lambda x, gain, bias, *eps: _layer_norm(x, gain**0, 0 * bias, *eps)
            ),
        },
        errors={ValueError: "To broadcast a token's mean over its features, use keepdims=True."},
        otherwise="Follow the table's steps in order, with each mean along the last axis.",
    ),
    "layer_norm_backward": Exercise(
        cases=_backward_cases,
        truth=_gradients,
        mistakes={
            "eps is missing. Work out r just as the forward pass does.": (
                lambda x, gain, bias, dy, eps=EPS: _gradients(x, gain, bias, dy, 0.0)
            ),
            "That holds only if all gains are equal. dn = dy * gain goes inside the means.": (
                _slip(dx=lambda r, n, gain, dy: gain * r * _projected(n, dy))
            ),
            "The gain is missing from dx: y = gain * n + bias, so what is dn?": (
                _slip(dx=lambda r, n, gain, dy: r * _projected(n, dy))
            ),
            "That dx is only the direct path. x also moves the mean and the variance.": (
                _slip(dx=lambda r, n, gain, dy: r * dy * gain)
            ),
            "The path through the variance is missing from dx: see steps 3 and 4.": (
                _slip(dx=lambda r, n, gain, dy: r * (dy * gain - _mean(dy * gain)))
            ),
            "That is dc. The path through the mean is missing from dx: see step 5.": (
                _slip(dx=lambda r, n, gain, dy: r * (dy * gain - n * _mean(dy * gain * n)))
            ),
            "dx lacks its factor r.": _slip(dx=lambda r, n, gain, dy: _projected(n, dy * gain)),
            "Every token uses the gain and the bias, so add up their gradients: use unbroadcast.": (
                _slip(dgain=lambda r, n, gain, dy: dy * n, dbias=lambda r, n, gain, dy: dy)
            ),
            "x may have any number of axes. For dgain and dbias, sum over all but the last.": (
                _slip(dbias=lambda r, n, gain, dy: dy.sum((0, 1) if dy.ndim == 2 else 0))
            ),
        },
        errors={ValueError: "Take each mean along the last axis, with keepdims=True."},
        otherwise="Return dx, dgain and dbias. Compare each step with the chapter's example.",
    ),
    "dropout": Exercise(
        cases=_dropout_cases,
        run=_try_dropout,
        truth=lambda *case: True,
        mistakes={},
        errors={
            AttributeError: (
                "If rng is None, return x at once. Otherwise the array is x.data, "
                "and the factors must be wrapped in a Tensor."
            )
        },
        otherwise="Multiply x by a Tensor of factors, each 0 or 1 / (1 - rate).",
    ),
    "add_and_norm": Exercise(
        cases=_add_and_norm_cases,
        run=run_beside(
            ours.add_and_norm, "Call dropout once, with the rng, on the update and not on x."
        ),
        truth=data_of(ours.add_and_norm),
        mistakes={
            "The residual connection is missing: add x to the update before the norm.": (
                _wired(lambda x, update, norm: norm(update))
            ),
            "That normalises only the update. Add first, and then normalise the sum.": (
                _wired(lambda x, update, norm: x + norm(update))
            ),
            "That is the sum. It still has to go through layer norm.": (
                _wired(lambda x, update, norm: x + update)
            ),
        },
        otherwise="Give `apply` layer_norm, its backward, and three tensors: the sum, gain, bias.",
    ),
}
