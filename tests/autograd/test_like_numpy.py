"""stack, where, clip, var, min, cumsum and sigmoid: NumPy's values, and the right gradients."""

import numpy as np
import pytest

import minitransformer as mt

RNG = np.random.default_rng(0)
X, ROW, COLUMN = RNG.normal(size=(2, 3, 4)), RNG.normal(size=4), RNG.normal(size=(3, 1))

# Each runs with `lib` as `np` on arrays, and as `mt` on tensors.
EXPRESSIONS = """lib.stack([x, 2 * x]); lib.stack((x, x, X), -1); lib.stack([x], 2); lib.stack(x, 1)
lib.stack([x.sum(), 1.5]); lib.concatenate([x, X], 1); lib.where(x > 0, x, row)
lib.where(column > 0, 2, row); lib.where(True, column, row); lib.where([0, 2, 0, -1], x, ROW)
lib.where(x.sum() > 0, x.sum(), 0); x.clip(-0.5, 0.5); x.clip(None, row); x.clip(column, None)
x.clip(1, -1); row.clip(column, x); x.clip(ROW, 1); x.clip(None, None); x.sum().clip(-9, row)
x.var(); x.var(-1, keepdims=True); x.var((0, 2), ddof=1); x.var(1, ddof=0.5); column.var(1)
x.min(); x.min(0); x.min((-1, 0), keepdims=True); x.cumsum(); x.cumsum(0); x.cumsum(-2)
x.sum().cumsum()""".replace("\n", "; ").split("; ")


def leaf(values):
    return mt.Tensor(np.array(values, float), requires_grad=True)


def gradient(function, values, dy=None):
    y = function(x := leaf(values))
    y.backward(np.ones(y.shape) if dy is None else np.array(dy))
    return x.grad.tolist()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_value_precision_and_gradient(expression):
    function = eval(f"lambda x, row, column, lib=mt: {expression}")
    want = function(X, ROW, COLUMN, np)
    np.testing.assert_allclose(function(*map(leaf, (X, ROW, COLUMN))).data, want, strict=True)
    y = function(*map(mt.nn.parameter, (X, ROW, COLUMN)))
    assert {y.dtype, *(dx.dtype for _, dx in y.gradients(want))} == {np.dtype(np.float32)}
    assert mt.gradcheck(function, X, ROW, COLUMN)


def test_integers_stay_integers():
    ids = mt.Tensor(np.array([5, 0, 9]))
    results = mt.where(ids > 0, ids, 1), ids.clip(1, 6), ids.cumsum(), mt.stack([ids.min(), 2])
    assert [y.data.tolist() for y in results] == [[5, 1, 9], [5, 1, 6], [5, 5, 14], [0, 2]]
    assert {y.dtype.kind for y in results} == {"i"}
    assert ids.var().item() == pytest.approx(np.var([5, 0, 9]))


def test_ties_share_the_gradient_and_a_value_on_a_bound_keeps_it():
    assert gradient(mt.Tensor.min, [1, 3, 1]) == [0.5, 0, 0.5]
    assert gradient(lambda x: x.clip(0, 1), [-1, 0, 0.5, 1, 2]) == [0, 1, 1, 1, 0]
    assert gradient(lambda low: leaf([-1, 0, 1]).clip(low), 0) == 1


def test_the_side_that_is_not_chosen_gets_zero_even_from_an_infinite_gradient():
    assert gradient(lambda x: mt.where(x > 0, x, -np.inf), [-1, 1], [np.inf, 2]) == [0, 2]
    assert gradient(lambda x: x.clip(0), [-1, 1], [np.inf, 2]) == [0, 2]
    assert np.isnan(leaf(np.nan).clip(0, 1).item())


def test_var_is_accurate_far_from_zero():
    assert mt.nn.parameter([1e6 - 1, 1e6, 1e6 + 1]).var(ddof=1).item() == 1


@pytest.mark.filterwarnings("error")
def test_sigmoid_never_overflows_and_keeps_its_slope_in_the_tails():
    x = mt.nn.parameter([-np.inf, -1e4, -20, 0, 20, 1e4])
    y = mt.ops.sigmoid(x)
    y.sum().backward()
    np.testing.assert_allclose(y.data, [0, 0, np.exp(-20), 0.5, 1, 1], rtol=1e-6)
    np.testing.assert_allclose(x.grad, [0, 0, np.exp(-20), 0.25, np.exp(-20), 0], rtol=1e-6)
    assert y.dtype == np.float32
    assert mt.Tensor(np.uint32(2)).sigmoid().item() == pytest.approx(1 / (1 + np.exp(-2)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: mt.stack([]), "got none"),
        (lambda x: mt.concatenate([]), "at least one"),
        (lambda x: mt.stack([x, x, x[0]]), r"\(2, 3, 4\) and \(3, 4\)"),
        (lambda x: mt.stack([x, x], 4), "axis 4 is out of bounds"),
        (lambda x: mt.stack([[x, x], [x, x]]), "gradient"),
        (lambda x: mt.where([True, False], x, 0), "broadcast"),
        (lambda x: mt.where(None, x, 0), "real numbers"),
        (lambda x: mt.where(x > 0, x, None), "real numbers"),
        (lambda x: x.clip("0"), "real numbers"),
        (lambda x: x.var(0, ddof=2), "more than 2 entries here, but has 2"),
        (lambda x: x[:0].var(), "has 0"),
        (lambda x: x.var(0, 1), "positional"),
        (lambda x: x.cumsum(3), "axis 3 is out of bounds"),
    ],
)
def test_mistakes_are_errors(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(leaf(X))
