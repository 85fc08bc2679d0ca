"""Checks for chapter 3."""

import numpy as np

from course.checking import Exercise
from course.slopes import measured_gradient


def _cubes(x):
    return (x**3).sum()


def _slopes(rng):
    """A large step tells the two kinds of difference apart. The last case takes the default."""
    for shape in [(2,), (2, 3), (3, 3)]:
        yield _cubes, rng.normal(size=shape), rng.normal(size=shape), rng.uniform(0.1, 0.4)
    yield _cubes, rng.normal(size=3), rng.normal(size=3)


def _central(f, x, direction, h=0.0):
    """For a cubic, the central difference is known exactly."""
    return (3 * x**2 * direction + h**2 * direction**3).sum()


def _picks(rng):
    for size, ids in [(3, [2, 0, 2]), (5, [3, 0, 3, 1, 3, 0]), (4, rng.permutation(4)[:2])]:
        yield rng.normal(size=size), rng.normal(size=len(ids)), np.array(ids)


def _last_pick_only(x, dy, ids):
    dx = np.zeros(x.shape)
    dx[ids] = 2 * x[ids] * dy
    return dx


EXERCISES = {
    "measured_slope": Exercise(
        cases=_slopes,
        truth=_central,
        mistakes={
            "That is one-sided. Step both ways from x.": (
                lambda f, x, direction, h: (f(x + h * direction) - f(x)) / h
            ),
            "The two points are 2h apart.": lambda *case: 2 * _central(*case),
            "The sign is wrong. Subtract the value behind x from the value ahead of it.": (
                lambda *case: -_central(*case)
            ),
            "Python reads / 2 * h as (... / 2) * h. Put brackets round 2 * h.": (
                lambda f, x, direction, h: _central(f, x, direction, h) * h**2
            ),
            "The step should be h * direction, and not h in every entry.": (
                lambda f, x, direction, h: _central(f, x, np.ones(x.shape), h)
            ),
        },
        otherwise="Evaluate f at x + h * direction and at x - h * direction.",
    ),
    "rotate_backward": Exercise(
        cases=lambda rng: [(rng.normal(size=n), rng.normal(size=n)) for n in (3, 5)],
        truth=lambda x, dy: measured_gradient(lambda x: np.roll(x, 1), x, dy),
        mistakes={
            "That is the planted bug. x[0] became y[1], so which entry of dy is its gradient?": (
                lambda x, dy: np.roll(dy, 1)
            ),
            "The entries moved, so their gradients have to move too.": lambda x, dy: dy,
        },
        otherwise="Try dy = [0, 1, 0] by hand: which entry of x does the loss depend on?",
    ),
    "squash_backward": Exercise(
        cases=lambda rng: [
            (rng.uniform(-0.9, 0.9, n), rng.normal(size=n), sign * rng.uniform(1.5, 3))
            for n, sign in [(2, 1), (5, -1)]
        ],
        truth=lambda x, dy, gain: measured_gradient(lambda x: np.tanh(gain * x), x, dy),
        mistakes={
            "That is the planted bug. With a gain of 2, how fast does y move near x = 0?": (
                lambda x, dy, gain: dy * (1 - np.tanh(gain * x) ** 2)
            ),
            "The backward pass multiplies by the local derivative, gain. It does not divide.": (
                lambda x, dy, gain: dy * (1 - np.tanh(gain * x) ** 2) / gain
            ),
        },
        otherwise="This is a chain of two ops: a product, then tanh.",
    ),
    "pick_backward": Exercise(
        cases=_picks,
        truth=lambda x, dy, ids: measured_gradient(lambda x: x[ids] ** 2, x, dy),
        mistakes={
            "That is the planted bug. Try ids = [2, 2], and count the additions.": _last_pick_only,
            "That is a gradient for each pick. Send each back to its place in x.": (
                lambda x, dy, ids: 2 * x[ids] * dy
            ),
        },
        otherwise="Each pick adds 2 * x * dy to the entry that it came from.",
    ),
}
