"""Checks for chapter 17."""

import numpy as np

from course.checking import Exercise, Hint


def _nucleus_cases(rng):
    """Sums of powers of two are exact, so the last fixed case can reach top_p with no rounding."""
    for top_p in (0.8, 0.1, 0.75):
        yield np.array([0.5, 0.25, 0.1875, 0.0625]), top_p
    for _ in range(3):
        yield _shares(np.sort(rng.random(9))[::-1]), rng.uniform(0.3, 0.9)
    yield np.full(10, 0.1), 1.0  # rounding leaves the running sum just under 1


def _hide_cases(rng):
    for shape in [(4,), (3, 3), (2, 5)]:
        hidden = rng.permutation(np.prod(shape)).reshape(shape) % 2 == 0
        yield rng.integers(10, 99, shape), hidden, int(rng.integers(4, 10))


def _try_hide(answer, *arguments):
    result = answer(*arguments)
    if isinstance(result, tuple) and any(np.asarray(x).dtype.kind == "f" for x in result):
        raise Hint("Ids and labels must be integers. np.zeros gives floats.")
    return result


def _kept(p, top_p, fewer=0):
    count = next(n for n in range(1, len(p) + 1) if p[:n].sum() >= top_p - 1e-12)
    return p * (np.arange(len(p)) < count - fewer)


def _shares(p):
    return p / p.sum()


def _squares(picture, P):
    starts = range(0, len(picture), P)
    return np.array([[picture[y : y + P, x : x + P].ravel() for x in starts] for y in starts])


def _hidden(ids, hidden, mask_id):
    return ids + hidden * (mask_id - ids), ids * hidden


EXERCISES = {
    "nucleus": Exercise(
        cases=_nucleus_cases,
        truth=lambda p, top_p: _shares(_kept(p, top_p)),
        mistakes={
            "The right tokens, but they no longer sum to 1.": _kept,
            "The kept tokens can hold more than top_p. Divide by their own sum.": (
                lambda p, top_p: _kept(p, top_p) / top_p
            ),
            "Those hold less than top_p. Keep the token that crosses it too.": (
                lambda p, top_p: _shares(_kept(p, top_p, fewer=1))
            ),
            "That keeps one token too many. Stop as soon as the kept ones hold top_p or more.": (
                lambda p, top_p: _shares(_kept(p, top_p, fewer=-1))
            ),
        },
        errors={IndexError: "With a top_p of 1, rounding may keep the running sum just under it."},
        otherwise="A token stays if those before it hold less than top_p.",
    ),
    "hide": Exercise(
        cases=_hide_cases,
        run=_try_hide,
        truth=_hidden,
        mistakes={
            "The answers are still in the input.": lambda ids, hidden, _: (ids, ids * hidden),
            "A token that it can see teaches only copying. Give those the label 0.": (
                lambda ids, *rest: (_hidden(ids, *rest)[0], ids)
            ),
        },
        otherwise="np.where makes each of the two.",
    ),
    "patches": Exercise(
        cases=lambda rng: [
            (rng.normal(size=(side, side)), P) for side, P in [(4, 2), (6, 2), (6, 3)]
        ],
        truth=lambda picture, P: _squares(picture, P).reshape(-1, P * P),
        mistakes={
            "Those are pieces of rows, not squares. A reshape alone moves no pixel.": (
                lambda picture, P: picture.reshape(-1, P * P)
            ),
            "The squares are right, but go down the columns. Go along the rows.": (
                lambda picture, P: _squares(picture, P).swapaxes(0, 1).reshape(-1, P * P)
            ),
        },
        otherwise="Split each axis into (square, pixel within it), and bring the squares first.",
    ),
}
