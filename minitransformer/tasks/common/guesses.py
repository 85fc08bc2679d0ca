"""The likeliest few of many choices, by name."""

from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

import numpy as np

from minitransformer.errors import UserError

__all__ = ["Guess", "best_guesses", "check_top"]


class Guess(NamedTuple):
    text: str
    probability: float


def best_guesses(p: np.ndarray, top: int, name: Callable[[int], str]) -> list[Guess]:
    """Best first, leaving out what is impossible."""
    if not np.isfinite(p).all():
        raise UserError("The model's outputs are not finite: its weights are unusable.")
    return [Guess(name(int(i)), float(p[i])) for i in np.argsort(-p)[:top] if p[i] > 0]


def check_top(top: int) -> None:
    if not isinstance(top, Integral) or top < 1:
        raise UserError(f"--top must be a whole number from 1 up, not {top}.")
