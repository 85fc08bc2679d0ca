"""Dropout's random mask, which is computed from each entry's coordinates and never stored."""

import math
from typing import NamedTuple

import numpy as np

from minitransformer.autograd.modes import scramble
from minitransformer.backend import Array, array_module

__all__ = ["Noise", "keep_mask"]


class Noise(NamedTuple):
    """All that decides a dropout mask, apart from the shape."""

    rate: float  # the chance of dropping an entry
    site: int  # tells the dropout layers of one model apart; under 2^32
    draw: Array  # uint32 (2,): a hash of seed and step; the batch's first sentence within the step


def keep_mask(shape: tuple[int, ...], noise: Noise) -> Array:
    """Which entries survive, as a hash of (seed, step, site, sentence, position, feature).

    A random generator would make the mask depend on the order of the draws. With a hash,
    padding, threads and devices change nothing, and a resumed run drops the same entries.
    """
    xp = array_module(noise.draw)
    B = shape[0] if len(shape) > 1 else 1
    T, D = math.prod(shape[1:-1]), math.prod(shape[-1:])
    sentence = noise.draw[1:] + xp.arange(B, dtype=np.uint32)
    h = scramble(noise.draw[:1] ^ np.uint32(noise.site))  # (1,)
    h = scramble(h + sentence)  # (B,)
    h = scramble(h[:, None] + xp.arange(T, dtype=np.uint32))  # (B, T)
    h = scramble(h[:, :, None] + xp.arange(D, dtype=np.uint32))  # (B, T, D)
    return (h >= np.uint32(int(noise.rate * 2**32))).reshape(shape)
