"""Checks for chapter 7."""

import numpy as np

import minitransformer as mt
from course.checking import Exercise


def _waves_at(T, D, exponents):
    angles = np.arange(T)[:, None] * 10000.0 ** (-exponents / D)
    return np.where(np.arange(D) % 2, np.cos(angles), np.sin(angles))


EXERCISES = {
    "split_heads": Exercise(
        cases=lambda rng: [(rng.normal(size=(2, 5, 12)), 3)],
        truth=lambda x, H: np.stack(np.split(x, H, axis=-1), axis=1),
        mistakes={
            "The shape is right, but reshape alone has dealt whole tokens out among the heads. "
            "Split the last axis first, then swap.": lambda x, H: x.reshape(2, H, 5, -1),
            "Good so far. Now bring the heads in front of time.": (
                lambda x, H: x.reshape(2, 5, H, -1)
            ),
        },
        otherwise="Go by way of (B, T, H, D / H).",
    ),
    "merge_heads": Exercise(
        cases=lambda rng: [(rng.normal(size=(2, 3, 5, 4)),)],
        truth=lambda y: np.concatenate([y[:, head] for head in range(3)], axis=-1),
        mistakes={
            "The shape is right, but reshape alone has mixed different tokens together. "
            "Swap first, so that a token's heads lie side by side.": lambda y: y.reshape(2, 5, -1)
        },
        otherwise="Undo the two steps of split_heads, last first.",
    ),
    "sinusoids": Exercise(
        cases=lambda rng: [(5, 8)],
        truth=mt.nn.sinusoids,
        mistakes={
            "Some programs put all the sines first. The paper alternates sine and cosine.": (
                lambda T, D: mt.nn.sinusoids(T, D)[:, [*range(0, D, 2), *range(1, D, 2)]]
            ),
            "Features 2i and 2i + 1 share one speed.": lambda T, D: _waves_at(T, D, np.arange(D)),
            "The exponent is -2i / D, where i numbers the pairs.": (
                lambda T, D: _waves_at(T, D, np.arange(D) // 2)
            ),
        },
        otherwise="Make angles (T, D / 2), and fill table[:, 0::2] and table[:, 1::2] from them.",
    ),
}
