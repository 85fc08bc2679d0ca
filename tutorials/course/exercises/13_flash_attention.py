"""Checks for chapter 13."""

import numpy as np

from course.checking import Exercise
from course.slopes import measured_gradients


def _summaries(rng):
    low, high = (1.0, 1.5, rng.normal(size=3)), (2.5, 1.2, rng.normal(size=3))
    return [(low, high), (high, low), ((1001.0, *low[1:]), (1002.5, *high[1:]))]


def _joined(first, second):
    """In logarithms, where no total can overflow."""
    logs = [top + np.log(total) for top, total, _ in (first, second)]
    top, whole = max(first[0], second[0]), np.logaddexp(*logs)
    share, total = np.exp(logs[0] - whole), np.exp(whole - top)
    return top, total, total * (share * first[2] / first[1] + (1 - share) * second[2] / second[1])


def _tiles(rng):
    q, k, v, dy = (rng.normal(size=shape) for shape in ((3, 4), (9, 4), (9, 6), (3, 6)))
    e = np.exp(q @ k.T / 2)
    return [(q, k[:5], v[:5], e @ v / e.sum(-1, keepdims=True), dy, np.log(e.sum(-1)))]


def _tile_gradients(q, k, v, y, dy, log_totals):
    """Nudge this tile's scores, while the other keys' share of both sums stands still."""
    e = np.exp(q @ k.T / 2)
    totals = np.exp(log_totals)[:, None]
    other_weighted, other_totals = y * totals - e @ v, totals - e.sum(-1, keepdims=True)

    def attention(q, k):
        e = np.exp(q @ k.T / 2)
        return (other_weighted + e @ v) / (other_totals + e.sum(-1, keepdims=True))

    return measured_gradients(attention, (q, k), dy)


def _summed_within_tile(q, k, v, y, dy, log_totals):
    return _tile_gradients(q, k, v, np.exp(q @ k.T / 2 - log_totals[:, None]) @ v, dy, log_totals)


def _visible_tiles(T, tile):
    return len({(i // tile, j // tile) for i in range(T) for j in range(i + 1)})


EXERCISES = {
    "join": Exercise(
        cases=_summaries,
        truth=_joined,
        mistakes={
            "Each summary is relative to its own top. Shrink both of its sums to the new one.": (
                lambda a, b: (max(a[0], b[0]), a[1] + b[1], a[2] + b[2])
            ),
            "exp overflowed. Subtract the tops before you take it.": (
                lambda a, b: (np.nan, np.nan, np.full(3, np.nan))
            ),
        },
        otherwise="Either summary may hold the larger top.",
    ),
    "tile_backward": Exercise(
        cases=_tiles,
        truth=_tile_gradients,
        mistakes={
            "sum(dp * p) over this tile misses the other keys. Use dy and y.": _summed_within_tile,
            "A softmax over this tile alone gives the wrong weights. Use log_totals.": (
                lambda q, k, v, y, dy, _: _tile_gradients(
                    q, k, v, y, dy, np.log(np.exp(q @ k.T / 2).sum(-1))
                )
            ),
            "The scores were divided by sqrt(d_k), so dq and dk must be too.": (
                lambda *case: tuple(2 * part for part in _tile_gradients(*case))
            ),
        },
        errors={ValueError: "log_totals has a number for each row: index it with [:, None]."},
        otherwise="Make p again, then dp and ds, and finish as in chapter 6.",
    ),
    "causal_tiles": Exercise(
        cases=lambda rng: [(64, 16), (70, 16), (5, 8)],
        truth=_visible_tiles,
        mistakes={
            "Partial tiles count too: those on the diagonal, and those that T cuts short.": (
                lambda T, tile: _visible_tiles(T - tile, tile)
            ),
        },
        otherwise="Round the number of tiles up. The first row needs 1, the next 2, and so on.",
    ),
}
