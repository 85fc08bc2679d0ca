"""The two switches that change how a forward pass runs. Each thread sees its own settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from minitransformer.backend import Array, to_device
from minitransformer.errors import UserError

__all__ = [
    "draw_for",
    "dropout_draw",
    "dropout_on",
    "fresh_dropout",
    "no_grad",
    "recording",
    "scramble",
    "switched",
]

recording = ContextVar("recording", default=True)
dropout_draw: ContextVar[Array | None] = ContextVar("dropout_draw", default=None)
_FRESH = np.uint32(0x9E3779B9)  # any constant but 0, which `scramble` would leave as it is


@contextmanager
def switched(switch: ContextVar[Any], value: Any) -> Iterator[None]:
    token = switch.set(value)
    try:
        yield
    finally:
        switch.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Compute without recording a graph, as for validation and translation."""
    with switched(recording, False):
        yield


@contextmanager
def dropout_on(
    step: int, seed: int = 0, *, first_sentence: int = 0, device: str = "cpu"
) -> Iterator[None]:
    """Turn dropout on for the block. The same step and seed always give the same masks.

    `first_sentence` places this batch within the step, so that splitting a step changes no mask.
    Naming the model's `device` saves each layer an upload.
    """
    with switched(dropout_draw, to_device(draw_for(step, seed, first_sentence), device)):
        yield


@contextmanager
def fresh_dropout(n: int = 1) -> Iterator[None]:
    """In this block, dropout layers draw other masks than they do outside it in the same step.

    Use it for a second forward pass, as in R-Drop. Each `n` gives its own masks, and so does each
    nested block. It does nothing while dropout is off.
    """
    if not isinstance(n, int | np.integer) or not 0 <= n < 2**32:
        raise UserError(f"fresh_dropout takes a whole number from 0 to 2**32 - 1, not {n!r}.")
    draw = dropout_draw.get()
    if draw is not None:  # array operations only: a CUDA graph replays them on each step's draw
        draw = draw.copy()
        draw[:1] = scramble(scramble(draw[:1] ^ _FRESH) + np.uint32(n))
    with switched(dropout_draw, draw):
        yield


def scramble(h: Array) -> Array:
    """Hash uint32s so that each input bit flips half the output bits (MurmurHash3's finaliser)."""
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> 13)) * np.uint32(0xC2B2AE35)
    return h ^ (h >> 16)


def draw_for(step: int, seed: int, first_sentence: int) -> np.ndarray:
    """The two words from which dropout layers work out their masks."""
    key = np.random.SeedSequence([seed, step]).generate_state(1)[0]
    return np.array([key, first_sentence], np.uint32)
