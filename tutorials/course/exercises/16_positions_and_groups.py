"""Checks for chapter 16."""

import math

import numpy as np

import minitransformer as mt
from course.checking import Exercise


def _rotated(x, angles):
    return mt.ops.rotate(mt.Tensor(x[None, :, None]), np.cos(angles), np.sin(angles)).data[0, :, 0]


def _neighbours_paired(x, angles):
    return _rotated(np.concatenate([x[:, ::2], x[:, 1::2]], 1), angles)


def _table(rule):
    def table(slopes, length):
        places = range(length)
        return np.array([[[m * rule(t, s) for s in places] for t in places] for m in slopes])

    return table


EXERCISES = {
    "rotate": Exercise(
        cases=lambda rng: [
            (rng.normal(size=(T, d)), rng.normal(size=(T, d // 2)))
            for T, d in [(1, 4), (4, 4), (3, 6)]
        ],
        truth=_rotated,
        mistakes={
            "That turns the other way, as the backward pass does.": lambda x, a: _rotated(x, -a),
            "Pair feature i with i + d/2, not with its neighbour.": _neighbours_paired,
        },
        otherwise="The first half of the result holds each pair's new a, and the second its new b.",
    ),
    "alibi": Exercise(
        cases=lambda rng: [
            (rng.uniform(0.1, 1, heads), T) for heads, T in [(2, 3), (4, 4), (3, 7)]
        ],
        truth=_table(lambda t, s: -abs(t - s)),
        mistakes={
            "That rewards distance. Scores should fall.": _table(lambda t, s: abs(t - s)),
            "Keys that lie ahead get a bonus there. Take the absolute distance.": (
                _table(lambda t, s: s - t)
            ),
        },
        otherwise="Entry [h, t, s] depends on slopes[h], and on how far t is from s.",
    ),
    "cache_bytes": Exercise(
        cases=lambda rng: [(7, 3, 5, 11), rng.integers(2, 30, 4).tolist()],
        truth=lambda *sizes: 8 * math.prod(sizes),
        mistakes={
            "Count the values as well as the keys.": lambda *sizes: 4 * math.prod(sizes),
            "That counts numbers. A float32 takes 4 bytes.": lambda *sizes: 2 * math.prod(sizes),
        },
        otherwise="Each token has a key and a value in every layer and every key head.",
    ),
}
