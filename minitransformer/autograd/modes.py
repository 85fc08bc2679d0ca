"""The two switches that change how a forward pass runs. Each thread sees its own settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from minitransformer.backend import Array, to_device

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
# A draw, and how many `fresh_dropout` blocks have been opened directly under it.
_fresh_blocks: ContextVar[tuple[Array | None, int]] = ContextVar("fresh_blocks", default=(None, 0))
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
    with _drawing(to_device(draw_for(step, seed, first_sentence), device)):
        yield


@contextmanager
def fresh_dropout() -> Iterator[None]:
    """In this block, dropout layers draw new masks: use it for a second forward pass in one step.

    A block's masks depend on the step, the seed and how many blocks came before it, so a resumed
    run draws the same ones. It does nothing while dropout is off.
    """
    draw = dropout_draw.get()
    if draw is not None:
        counted, count = _fresh_blocks.get()
        count = count + 1 if counted is draw else 1
        _fresh_blocks.set((draw, count))
        draw = draw.copy()  # array operations only: a CUDA graph replays them on each step's draw
        draw[:1] = scramble(scramble(draw[:1] ^ _FRESH) + np.uint32(count))
    with _drawing(draw):
        yield


@contextmanager
def _drawing(draw: Array | None) -> Iterator[None]:
    with switched(dropout_draw, draw), switched(_fresh_blocks, (draw, 0)):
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
