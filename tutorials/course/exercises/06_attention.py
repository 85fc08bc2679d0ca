"""Checks for chapter 6."""

import numpy as np

import minitransformer as mt
from course.checking import Exercise, Hint
from course.slopes import measured_gradient

TRANSPOSE = {ValueError: "Check the shapes on both sides of each @. To transpose, use .mT, not .T."}
IGNORED = "The mask is ignored, so hidden keys get weight too."
TOO_LATE = (
    "The mask is applied after the softmax, so a query's weights add up to less than 1. "
    "Set the hidden scores to -np.inf before the softmax."
)
UNSCALED = "The scores are not scaled. Divide them by sqrt(d), where d is q.shape[-1]."


def _boolean(answer, *arguments):
    mask = answer(*arguments)
    if isinstance(mask, np.ndarray) and mask.dtype != bool:
        raise Hint(
            "A mask should hold True (visible) and False (hidden), but yours holds numbers. "
            "A comparison, such as a != b or a >= b, gives an array of True and False."
        )
    return mask


def _ids(rng):
    for B, S in [(2, 3), (4, 4), (1, 6)]:
        ids = rng.integers(2, 9, size=(B, S))
        ids[0, 0], ids[0, -1] = 1, 0
        ids[1::2, -2:] = 0
        yield (ids,)
    yield (rng.integers(1, 9, size=(3, 4)),)


def _real(ids):
    return np.array([[[[token != 0 for token in row]]] for row in ids])


def _square(visible):
    return lambda T: [[visible(i, j) for j in range(T)] for i in range(T)]


def _softmax(s, axis=-1):
    return mt.ops.softmax(mt.Tensor(s), axis).data


def _scores(q, k):
    return np.einsum("...td,...sd->...ts", q, k) / q.shape[-1] ** 0.5


def _weights(q, k, mask):
    """Leaves the hidden keys out altogether, one query at a time."""
    scores = _scores(q, k)
    mask, p = np.broadcast_to(mask, scores.shape), np.zeros(scores.shape)
    for query in np.ndindex(scores.shape[:-1]):
        p[query][mask[query]] = _softmax(scores[query][mask[query]])
    return p


def _filled(q, k, mask, score=-np.inf, axis=-1):
    return _softmax(np.where(mask, _scores(q, k), score), axis)


def _inputs(rng):
    """q, k, v and a mask, under which every query sees a key."""
    padding = np.arange(5) < np.array([5, 3])[:, None, None, None]
    for batch, T, S, d, mask in [
        ((), 2, 3, 2, ~np.eye(2, 3, 1, bool)),
        ((), 3, 3, 3, np.tri(3, dtype=bool)),
        ((2, 3), 4, 5, 6, padding),
        ((2, 2), 2, 2, 2, np.tri(2, dtype=bool)),
    ]:
        yield *(rng.normal(size=(*batch, *shape)) for shape in [(T, d), (S, d), (S, d)]), mask


def _extreme_inputs(rng):
    """Also scores near 2,000 for one query, and near -2,000 for the other."""
    yield from _inputs(rng)
    q, k, v = rng.normal(size=(2, 4)), rng.normal(size=(3, 4)), rng.normal(size=(3, 4))
    q[:, 0], k[:, 0] = [80, -80], 50
    yield q, k, v, np.array([True, True, False])


def _backward_inputs(rng):
    for q, k, v, mask in _inputs(rng):
        yield q, k, v, rng.normal(size=q.shape), mask


def _gradients(q, k, v, dy, mask):
    """Finite differences along each score, and then the sums that the chapter writes out."""
    p, scale = _filled(q, k, mask), q.shape[-1] ** -0.5
    ds = measured_gradient(lambda s: _softmax(np.where(mask, s, -np.inf)) @ v, _scores(q, k), dy)
    return (
        np.einsum("...ij,...jd->...id", ds, k) * scale,
        np.einsum("...ij,...id->...jd", ds, q) * scale,
        np.einsum("...ij,...id->...jd", p, dy),
    )


def _changed(change):
    """A mistake that is a change to the right dq, dk and dv, given sqrt(d)."""
    return lambda q, *rest: change(*_gradients(q, *rest), q.shape[-1] ** 0.5)


def _no_softmax(q, k, v, dy, mask):
    ds = dy @ v.mT / q.shape[-1] ** 0.5
    return ds @ k, ds.mT @ q, 0


EXERCISES = {
    "padding_mask": Exercise(
        cases=_ids,
        truth=_real,
        run=_boolean,
        mistakes={
            "The mask is inverted. True marks a key that may be seen, so PAD should be False.": (
                lambda ids: ~_real(ids)
            ),
            "The values are right. Give them the shape (B, 1, 1, S), by indexing with None.": (
                lambda ids: ids != 0
            ),
            "That shape, (B, 1, S, 1), hides queries. The keys are on the last axis.": (
                lambda ids: _real(ids).mT
            ),
        },
        otherwise="Compare the ids with PAD, and add two axes of size 1 between B and S.",
    ),
    "causal_mask": Exercise(
        cases=lambda rng: [(4,), (1,), (int(rng.integers(5, 40)),)],
        truth=_square(lambda i, j: j <= i),
        run=_boolean,
        mistakes={
            "The mask leaks the future by one position: each query can see the next token, "
            "which is the very one that it must predict.": _square(lambda i, j: j <= i + 1),
            "The mask leaks the whole future: it is True everywhere, so it hides nothing. "
            "[i, j] should be False wherever j is greater than i.": _square(lambda i, j: True),
            "The mask is transposed, so it leaks the future and hides the past. "
            "Row i is the query, and column j is the key.": _square(lambda i, j: j >= i),
            "The mask hides the diagonal. A position may see itself, or else position 0 "
            "would have no key at all.": _square(lambda i, j: j < i),
            "The mask is inverted, so it shows only the future. "
            "Here True marks a key that may be seen.": _square(lambda i, j: j > i),
            "The mask hides the past: each position sees only itself.": (
                _square(lambda i, j: j == i)
            ),
        },
        otherwise="[i, j] should be True if j <= i. Any True above the diagonal leaks the future.",
    ),
    "attention_weights": Exercise(
        cases=lambda rng: [(q, k, mask) for q, k, _, mask in _extreme_inputs(rng)],
        truth=_weights,
        mistakes={
            f"{IGNORED} Set their scores to -np.inf before the softmax.": (
                lambda q, k, mask: _weights(q, k, True)
            ),
            TOO_LATE: lambda q, k, mask: _weights(q, k, True) * mask,
            "A visible score can be lower than the one that you give to hidden keys. "
            "Give them -np.inf.": lambda q, k, mask: _filled(q, k, mask, -1000),
            "A hidden key with a score of 0 still gets weight, since exp(0) is 1. Use -np.inf.": (
                lambda q, k, mask: _filled(q, k, mask, 0)
            ),
            "The mask is used the wrong way round. Keep the scores where it is True.": (
                lambda q, k, mask: _filled(q, k, ~mask)
            ),
            UNSCALED: lambda q, k, mask: _weights(q * q.shape[-1] ** 0.5, k, mask),
            "The scores are divided by d. Divide them by its square root.": (
                lambda q, k, mask: _weights(q / q.shape[-1] ** 0.5, k, mask)
            ),
            "The softmax runs along the wrong axis, over the queries. It belongs on the last "
            "axis, so that each query's weights add up to 1 over the keys.": (
                lambda q, k, mask: _filled(q, k, mask, axis=-2)
            ),
        },
        errors=TRANSPOSE,
        otherwise="Find the scores, and divide them by sqrt(d), where d is q.shape[-1]. Hide keys "
        "with minus infinity, -np.inf, and then call softmax.",
    ),
    "attention": Exercise(
        cases=_extreme_inputs,
        truth=lambda q, k, v, mask: _weights(q, k, mask) @ v,
        mistakes={
            f"{IGNORED} Pass it on to attention_weights.": (
                lambda q, k, v, mask: _weights(q, k, True) @ v
            ),
            TOO_LATE: lambda q, k, v, mask: (_weights(q, k, True) * mask) @ v,
            UNSCALED: lambda q, k, v, mask: _weights(q * q.shape[-1] ** 0.5, k, mask) @ v,
            "These are the weights. Use them to average the values.": (
                lambda q, k, v, mask: _weights(q, k, mask)
            ),
            "That averages the keys. The keys only decide the weights: average the values.": (
                lambda q, k, v, mask: _weights(q, k, mask) @ k
            ),
        },
        otherwise="Multiply the weights (..., T, S) by the values (..., S, d) with @.",
    ),
    "attention_backward": Exercise(
        cases=_backward_inputs,
        truth=_gradients,
        mistakes={
            "The mask is ignored. Use the same masked weights as the forward pass did.": (
                lambda q, k, v, dy, mask: _gradients(q, k, v, dy, True)
            ),
            "The forward pass divided the scores by sqrt(d), so dq and dk both need that too.": (
                _changed(lambda dq, dk, dv, root: (dq * root, dk * root, dv))
            ),
            "The values do not pass through the scores, so dv is not divided by sqrt(d).": (
                _changed(lambda dq, dk, dv, root: (dq, dk, dv / root))
            ),
            "Your dk is the gradient of k.mT. Transpose it, so that it has the shape of k.": (
                _changed(lambda dq, dk, dv, root: (dq, dk.mT, dv))
            ),
            "The gradients are in the wrong order. Return dq, then dk, then dv.": (
                _changed(lambda dq, dk, dv, root: (dv, dq, dq))
            ),
            "You went from dp straight to dq and dk. softmax_backward belongs in between.": (
                _no_softmax
            ),
        },
        errors=TRANSPOSE,
        otherwise="Find p again, then dv and dp from dy, ds from dp, and dq and dk from ds.",
    ),
}
