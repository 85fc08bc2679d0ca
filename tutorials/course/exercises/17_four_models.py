"""Checks for chapter 17."""

import numpy as np

from course.checking import Exercise


def _kept(p, top_p, fewer=0):
    count = next(n for n in range(1, len(p) + 1) if p[:n].sum() >= top_p)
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
        cases=lambda rng: [(np.array([0.4, 0.3, 0.2, 0.1]), top_p) for top_p in (0.8, 0.1)],
        truth=lambda p, top_p: _shares(_kept(p, top_p)),
        mistakes={
            "The right tokens, but they no longer sum to 1.": _kept,
            "Those hold less than top_p. Keep the token that crosses it too.": (
                lambda p, top_p: _shares(_kept(p, top_p, fewer=1))
            ),
        },
        otherwise="A token stays if those before it hold less than top_p.",
    ),
    "hide": Exercise(
        cases=lambda rng: [(np.array([7, 9, 5, 8]), np.array([False, True, False, True]), 4)],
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
        cases=lambda rng: [(rng.normal(size=(6, 6)), 2)],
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
