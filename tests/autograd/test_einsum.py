"""einsum gives NumPy's values, refuses what NumPy refuses, and has the right gradients."""

from string import ascii_letters

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minitransformer as mt

SIZES = {"i": 2, "j": 3, "K": 2, "a": 1}


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.normal(size=shape)) for shape in shapes]


def assert_like_numpy(subscripts, xs):
    """einsum is linear in each operand, so NumPy's value at a one-hot one is an exact slope."""
    want = np.einsum(subscripts, *xs)
    leaves = [mt.Tensor(x, requires_grad=True) for x in xs]
    y, (dy,) = mt.einsum(subscripts, *leaves), arrays(want.shape)
    np.testing.assert_allclose(y.data, want, atol=1e-12, strict=True)
    y.backward(dy)
    for i, x in enumerate(xs):
        one_hots = np.eye(x.size).reshape(x.size, *x.shape)
        slopes = [(np.einsum(subscripts, *xs[:i], e, *xs[i + 1 :]) * dy).sum() for e in one_hots]
        np.testing.assert_allclose(leaves[i].grad.ravel(), slopes, atol=1e-10)


@st.composite
def problems(draw):
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 4))):
        sizes = {c: draw(st.sampled_from([n, n, 1])) for c, n in SIZES.items()}
        axes = [(c, [sizes[c]]) for c in draw(st.text(list(SIZES), max_size=3))]
        if draw(st.booleans()):
            unnamed = draw(st.sampled_from([[], [2], [1], [3, 1], [1, 2]]))
            axes.insert(draw(st.integers(0, len(axes))), ("...", unnamed))
        terms.append("".join(name for name, _ in axes))
        shapes.append([n for _, sizes in axes for n in sizes])
    subscripts = ",".join(terms)
    if draw(st.booleans()):
        kept = [c for c in SIZES if c in subscripts and draw(st.booleans())]
        subscripts += "->" + "".join(draw(st.permutations([*kept, "..."])))
    return subscripts, shapes


@given(problems())
def test_random_subscripts(problem):
    assert_like_numpy(problem[0], arrays(*problem[1]))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bthd, bshd -> bhts", [(2, 3, 2, 2), (2, 4, 2, 2)]),
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(2, 3, 2)]),
        ("ij,k->", [(2, 3), (4,)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        (",i", [(), (3,)]),
        ("...i,i...", [(2, 1, 3), (3, 4)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("i,i->i", [(1,), (0,)]),
    ],
)
def test_chosen_subscripts(subscripts, shapes):
    assert_like_numpy(subscripts, arrays(*shapes))


def test_constants_take_the_tensors_precision_and_one_tensor_may_come_twice():
    x = mt.nn.parameter([1.0, 2.0])
    y = mt.einsum("i,ij,j,", x, np.eye(2), x, 3)
    y.backward()
    assert (y.dtype, y.item(), x.grad.tolist()) == (np.float32, 15, [6, 12])


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("b t, t2", [(2, 3), (3, 2)], "a letter for each axis"),
        ("i..j", [(2, 3)], "a letter for each axis"),
        ("ij->i->j", [(2, 3)], "a letter for each axis"),
        ("ij,jk", [(2, 3)], "for 2 operand"),
        ("ij", [], "of nothing"),
        ("i", [(2, 3)], r"'i' does not have one letter for each axis of \(2, 3\)"),
        ("ij...k", [(2, 3)], "does not have one letter"),
        ("ij->k", [(2, 3)], "no operand does"),
        ("i->ii", [(2,)], "more than once"),
        ("...i->i", [(2, 3)], 'needs "..." too'),
        ("ii", [(1, 3)], "diagonal"),
        ("ij,jk", [(2, 3), (4, 5)], "axis 0 of operand 1 has size 4, but should have 3"),
        ("...,...", [(2, 3), (2,)], "has size 2, but should have 3"),
        (f"{ascii_letters}...", [(1,) * 53], "at most 52"),
        (np.ones(2), [(1,)], "as a string"),
    ],
)
def test_bad_subscripts_are_explained(subscripts, shapes, message):
    with pytest.raises(mt.UserError, match=message):
        mt.einsum(subscripts, *arrays(*shapes))
