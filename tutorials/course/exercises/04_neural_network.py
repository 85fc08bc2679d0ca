"""Checks for chapter 4."""

import numpy as np

from course import ours
from course.checking import Exercise, Hint
from course.slopes import measured_gradient, measured_gradients

_SAMPLES = 40_000  # their variance is then within 5% of the true one, by 7 standard errors


def _run_initial_weight(answer, d_in, d_out, seed):
    """Any distribution is right, so this tests the statistics of many draws."""
    rng = np.random.default_rng(seed)
    first = answer(d_in, d_out, rng)
    if not isinstance(first, np.ndarray) or first.shape != (d_in, d_out):
        raise Hint(
            "Return a NumPy array of shape (d_in, d_out). rng.normal takes a shape only by name, "
            "as `size=`."
        )
    more = [answer(d_in, d_out, rng) for _ in range(1 + _SAMPLES // first.size)]
    draws, again = np.array([first, *more]), answer(d_in, d_out, np.random.default_rng(seed))
    if not np.isfinite(draws).all():
        raise Hint("Every weight should be a finite number.")
    if (draws == first).all() or not np.array_equal(first, again):
        raise Hint("Draw the weights from the `rng` that you are given.")
    if abs(draws.mean()) > 7 * draws.std() / np.sqrt(draws.size):
        raise Hint("The mean should be 0. rng.normal is centred on 0, but rng.random is not.")
    # Weights that share a draw are correlated with their neighbours along a row or a column.
    for a, b in [(draws[:, 1:], draws[:, :-1]), (draws[:, :, 1:], draws[:, :, :-1])]:
        if a.size and abs(np.mean(a * b)) > 0.1 * draws.var():
            raise Hint("Neighbouring weights are alike. Draw each entry separately, with `size`.")

    wanted = 2 / (d_in + d_out)
    hints = {
        wanted**2: "You scaled by the variance. Scale by its square root, the standard deviation.",
        wanted / 3: "A uniform draw between -a and a has the variance a**2 / 3, so widen it.",
        1.0: "The variance is 1. Scale the draw so that it is 2 / (d_in + d_out).",
    }
    for variance, hint in hints.items():
        if abs(draws.var() / variance - 1) < 0.05:
            raise Hint(hint)
    if abs(draws.var() / wanted - 1) >= 0.05:
        raise Hint(
            f"For d_in = {d_in} and d_out = {d_out}, your weights have a variance of about "
            f"{draws.var():.3g}. It should be 2 / (d_in + d_out), which is {wanted:.3g}."
        )
    return first.shape


def _layer(weight, bias):
    return ours.Weights(weight=weight, bias=bias)


def _recorded(call):
    """A `run` that gives a layer's result and, after a backward pass, every input's gradient."""

    def run(answer, dy, *arrays):
        tensors = [ours.Tensor(array) for array in arrays]
        y = call(answer, *tensors)
        if not isinstance(y, ours.Tensor):
            raise Hint("Return a Tensor, made with `apply` and the other ops on tensors.")
        if np.shape(y.data) != dy.shape:
            raise Hint("The result has the wrong shape. Only the last axis of x should change.")
        ours.backpropagate(ours.apply(lambda y: np.sum(y * dy), lambda y, dL: dL * dy, y))
        return y.data, *[np.zeros(x.data.shape) if x.grad is None else x.grad for x in tensors]

    return run


def _like(formula):
    """The result and the gradients of a formula on arrays."""
    return lambda dy, *arrays: (formula(*arrays), *measured_gradients(formula, arrays, dy))


def _value_of(formula):
    """A mistake that is recognised by the result alone."""
    return lambda dy, *arrays: (formula(*arrays), *[[]] * len(arrays))


def _no_gradients(dy, *arrays):
    return [], *[np.zeros(array.shape) for array in arrays]


def _linear_cases(rng):
    for rows, d_in, d_out in [((2,), 3, 4), ((3,), 3, 3), ((2, 3), 2, 1)]:
        shapes = [(*rows, d_out), (*rows, d_in), (d_in, d_out), (d_out,)]
        yield [rng.normal(size=shape) for shape in shapes]


def _network_cases(rng):
    """Hidden values and outputs have both signs, and no hidden value is near the kink."""
    for rows, D, H, d_out in [((4,), 3, 3, 3), ((3,), 2, 4, 1), ((2, 2), 2, 5, 2)]:
        shapes = [(*rows, d_out), (*rows, D), (D, H), (H,), (H, d_out), (d_out,)]
        while True:
            _, x, w1, b1, w2, b2 = case = [rng.normal(size=shape) for shape in shapes]
            hidden, y = x @ w1 + b1, _network(x, w1, b1, w2, b2)
            mixed = all(z.min() < -0.1 and z.max() > 0.1 for z in (x, hidden, y))
            if mixed and abs(hidden).min() > 1e-3:
                break
        yield case


def _rectified(x):
    return (x + abs(x)) / 2


def _network(x, w1, b1, w2, b2):
    return _rectified(x @ w1 + b1) @ w2 + b2


def _signed(rng):
    """Inputs with both signs, exact zeros, and small and large sizes."""
    yield np.array([-2.0, 0.5, 3.0])
    yield np.array([0.0, -1e-4, 1e-4, 100.0, -100.0])
    yield from (rng.normal(size=shape) for shape in [(3, 3), (2, 3, 4)])


def _with_dy(rng):
    """In the first case, dy has both signs where x is positive."""
    for x in _signed(rng):
        signs = (-1.0) ** np.arange(x.size).reshape(x.shape)
        yield x, signs * rng.uniform(0.5, 2, x.shape)


def _errors(rng):
    for shape in [(2, 1), (5, 1), (3, 3)]:
        yield rng.normal(size=shape), rng.uniform(1.2, 1.8), rng.normal(size=shape)


def _squared_error(outputs, dy, labels):
    return measured_gradient(lambda y: np.mean((y - labels) ** 2), outputs, dy)


_NOT_RECORDED = (
    "The values are right, but a gradient does not reach its tensor. Work on the tensors "
    "themselves: a Tensor that you make from `.data` has no record of its inputs."
)

EXERCISES = {
    "linear": Exercise(
        cases=_linear_cases,
        truth=_like(lambda x, weight, bias: x @ weight + bias),
        run=_recorded(lambda answer, x, weight, bias: answer(x, _layer(weight, bias))),
        mistakes={
            "The bias is missing.": _value_of(lambda x, weight, bias: x @ weight),
            _NOT_RECORDED: _no_gradients,
        },
        errors={NameError: "Inside your file, write `apply` and `matmul_backward` without `my.`."},
        otherwise="The call is apply(forward, backward, first input, second input), and its "
        "inputs are tensors. Add the bias to what it returns.",
    ),
    "squared_error_backward": Exercise(
        cases=_errors,
        truth=_squared_error,
        mistakes={
            "The loss is a mean, so divide by N, which is outputs.size.": (
                lambda y, dy, labels: _squared_error(y, dy, labels) * y.size
            ),
            "The derivative of a square has the factor 2.": lambda *case: _squared_error(*case) / 2,
            "The sign is wrong. If an output is above its label, raising it raises the loss.": (
                lambda *case: -_squared_error(*case)
            ),
            "That is the local derivative. The chain rule multiplies it by dy.": (
                lambda y, dy, labels: _squared_error(y, 1, labels)
            ),
        },
        otherwise="Each output gets its own error, times 2, over outputs.size, times dy.",
    ),
    "descent_step": Exercise(
        cases=lambda rng: [
            (rng.normal(size=shape), rng.normal(size=shape), rng.uniform(0.2, 0.4))
            for shape in [(2,), (2, 3), (3, 3)]
        ],
        truth=lambda weight, grad, rate: weight - rate * grad,
        mistakes={
            "That step raises the loss. Move against the gradient.": (
                lambda weight, grad, rate: weight + rate * grad
            ),
            "Multiply the gradient by the learning rate.": lambda weight, grad, rate: weight - grad,
            "That is only the change. Return the weights after it.": (
                lambda weight, grad, rate: -rate * grad
            ),
        },
        otherwise="Each weight moves against its own gradient, by `rate` times that gradient.",
    ),
    "relu": Exercise(
        cases=lambda rng: [(x,) for x in _signed(rng)],
        truth=_rectified,
        mistakes={
            "That keeps the negative entries. Keep the positive ones.": lambda x: x - _rectified(x),
            "np.max finds the largest entry of one array. np.maximum compares entry by entry.": (
                lambda x: x.max(0)
            ),
        },
        errors={ValueError: "Python's `max` and `if` do not work entry by entry. np.maximum does."},
        otherwise="Take the larger of each entry and 0.",
    ),
    "relu_backward": Exercise(
        cases=_with_dy,
        truth=lambda x, dy: np.where(x == 0, 0, measured_gradient(_rectified, x, dy)),
        mistakes={
            "That is the local derivative. The chain rule multiplies it by dy.": lambda x, dy: (
                x > 0
            ),
            "The slope depends on the sign of x, and not on the sign of dy.": (
                lambda x, dy: _rectified(dy)
            ),
            "Multiply dy by the ReLU's slope, which is 0 or 1, and not by its value.": (
                lambda x, dy: dy * _rectified(x)
            ),
            "Where x is exactly 0, we take the slope to be 0.": lambda x, dy: dy * (x >= 0),
        },
        errors={ValueError: "`if` does not work entry by entry. Multiply by a comparison instead."},
        otherwise="dy passes through where x is positive, and becomes 0 elsewhere.",
    ),
    "feed_forward": Exercise(
        cases=_network_cases,
        truth=_like(_network),
        run=_recorded(
            lambda answer, x, w1, b1, w2, b2: answer(
                x, ours.Weights(widen=_layer(w1, b1), narrow=_layer(w2, b2))
            )
        ),
        mistakes={
            "The ReLU is missing, so this is one linear layer.": (
                _value_of(lambda x, w1, b1, w2, b2: (x @ w1 + b1) @ w2 + b2)
            ),
            "There is no ReLU after the second layer. The output must be able to be negative.": (
                _value_of(lambda *arrays: _rectified(_network(*arrays)))
            ),
            "w.widen comes first, and w.narrow last.": (
                _value_of(lambda x, w1, b1, w2, b2: _network(x, w2, b2, w1, b1))
            ),
            _NOT_RECORDED: _no_gradients,
        },
        otherwise="`linear` takes a tensor and a layer. `relu` takes an array, so to use it on a "
        "tensor, pass it to `apply` together with `relu_backward`.",
    ),
    "initial_weight": Exercise(
        cases=lambda rng: [
            (*shape, int(rng.integers(2**32))) for shape in [(3, 7), (60, 20), (50, 50), (64, 1)]
        ],
        truth=lambda d_in, d_out, seed: (d_in, d_out),
        run=_run_initial_weight,
        mistakes={},
        otherwise="rng.normal(size=(d_in, d_out)) has the variance 1. Scale it.",
    ),
}
