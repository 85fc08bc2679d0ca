"""Checks for chapter 2."""

import numpy as np

from course.checking import Exercise, Hint
from course.slopes import measured_gradient, measured_gradients

_BROADCASTS = [
    ((2, 3), (3,)),
    ((2, 3), (2, 1)),
    ((2, 3), (1, 3)),
    ((2, 3), (2, 3)),
    ((3, 3), (3,)),
    ((3, 3), (3, 1)),
    ((2, 3, 4), (3, 1)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (1, 3, 1)),
    ((2, 2, 2), (2, 2)),
    ((1, 2, 3), (2, 3)),
    ((2, 3), ()),
    ((), ()),
]
#: The shapes of x and weight. Square ones come first, so that a wrong transpose draws its own hint.
_PRODUCTS = [
    ((2, 2), (2, 2)),
    ((2, 3), (3, 4)),
    ((2, 3, 4), (4, 5)),
    ((3, 3, 3), (3, 3)),
    ((2, 1, 3, 2), (2, 1)),
    ((3,), (3, 2)),
]


def _unbroadcast(dy, shape):
    return measured_gradient(lambda x: x + np.zeros(dy.shape), np.zeros(shape), dy)


def _products(rng):
    for x, weight in _PRODUCTS:
        yield [rng.normal(size=shape) for shape in (x, weight, (*x[:-1], weight[1]))]


def _matmul(x, weight, dy):
    return measured_gradients(np.matmul, (x, weight), dy)


def _with(dx=None, dweight=None):
    """The right gradients, but for the one that a function of x, weight and dy replaces."""

    def mistake(*case):
        right = _matmul(*case)
        return dx(*case) if dx else right[0], dweight(*case) if dweight else right[1]

    return mistake


def _lookups(rng):
    """A table and ids. Ids repeat within a sentence and across sentences, and some never occur."""
    for V, D, B, T in [(3, 2, 1, 3), (7, 3, 2, 4), (4, 4, 4, 4)]:
        first, second = rng.permutation(V)[:2]
        ids = rng.choice([first, second], (B, T))
        ids[0, :3], ids[-1, -1] = (first, second, first), first
        yield rng.normal(size=(V, D)), ids
    yield rng.normal(size=(3, 5)), np.array([[2, 0, 1]])


def _embedding(table, ids):
    """The lookup as a product with rows of the identity matrix."""
    return np.eye(len(table))[ids] @ table * np.sqrt(table.shape[1])


def _dtable(table, dy, ids):
    return measured_gradient(lambda table: _embedding(table, ids), table, dy)


def _last_use_only(table, dy, ids):
    dtable = np.zeros(table.shape)
    dtable[ids] = dy * np.sqrt(table.shape[1])
    return dtable


def _run_dtable(answer, *case):
    if (dtable := answer(*case)) is None:
        raise Hint(
            "It returned nothing. np.add.at changes its first argument and returns None, so "
            "return that array afterwards."
        )
    return dtable


EXERCISES = {
    "unbroadcast": Exercise(
        cases=lambda rng: [(rng.normal(size=big), small) for big, small in _BROADCASTS],
        truth=_unbroadcast,
        mistakes={
            "The gradients from a value's uses add up. Take the sum, not the mean.": (
                lambda dy, shape: _unbroadcast(dy, shape) * np.prod(shape) / dy.size
            ),
            "An axis of size 1 in `shape` was stretched, so it needs a sum too.": (
                lambda dy, shape: dy.sum(tuple(range(dy.ndim - len(shape))))
            ),
            "The numbers are right, but a stretched axis should stay, with size 1: keepdims.": (
                lambda dy, shape: _unbroadcast(dy, shape).squeeze()
            ),
        },
        otherwise="Sum away axis 0 until dy has len(shape) axes. Then see to those of size 1.",
    ),
    "matmul_backward": Exercise(
        cases=_products,
        truth=_matmul,
        mistakes={
            "dx needs the transpose of weight. A square weight fits either way round.": (
                _with(dx=lambda x, w, dy: dy @ w)
            ),
            "dweight needs the transpose of x. A square x fits either way round.": (
                _with(dweight=lambda x, w, dy: x @ dy)
            ),
            "dweight is transposed. Its rows belong to the inputs, so x's transpose comes first.": (
                _with(dweight=lambda *case: _matmul(*case)[1].T)
            ),
            "dx has the right numbers. Reshape it to the shape of x.": (
                _with(dx=lambda x, w, dy: _matmul(x, w, dy)[0].reshape(-1, len(w)))
            ),
            "That is a dweight for each sentence. They share one weight, so add them up.": (
                _with(dweight=lambda x, w, dy: x.swapaxes(-1, -2) @ dy)
            ),
            "They are the wrong way round: return dx first.": lambda *case: _matmul(*case)[::-1],
        },
        otherwise="x may have any number of axes. Reshape x and dy to matrices with one row for "
        "each vector, and then use the chapter's two formulas.",
    ),
    "embedding": Exercise(
        cases=_lookups,
        truth=_embedding,
        mistakes={
            "The rows are right. Multiply them by sqrt(D).": lambda table, ids: table[ids],
            "Multiply by sqrt(D); do not divide.": (
                lambda table, ids: table[ids] / np.sqrt(table.shape[1])
            ),
            "That factor is sqrt(V). D is the length of a row, the table's second size.": (
                lambda table, ids: table[ids] * np.sqrt(len(table))
            ),
        },
        errors={NameError: "D is table.shape[1], and its square root is D ** 0.5."},
        otherwise="Index the table with the whole array of ids, and scale the result by sqrt(D).",
    ),
    "embedding_backward": Exercise(
        cases=lambda rng: [
            (table, rng.normal(size=(*ids.shape, table.shape[1])), ids)
            for table, ids in _lookups(rng)
        ],
        truth=_dtable,
        run=_run_dtable,
        mistakes={
            "A repeated token got only its last gradient. Even dtable[ids] += ... does that: "
            "add one position at a time, or use np.add.at.": _last_use_only,
            "The forward pass multiplies by sqrt(D), so the local derivative has that factor.": (
                lambda table, dy, ids: _dtable(table, dy, ids) / np.sqrt(table.shape[1])
            ),
            "The backward pass multiplies by the local derivative, sqrt(D). It does not divide.": (
                lambda table, dy, ids: _dtable(table, dy, ids) / table.shape[1]
            ),
        },
        otherwise="Start from zeros. Add each position's dy, times sqrt(D), to its token's row.",
    ),
}
