"""Where a score comes from: by sentence length, and sentence by sentence."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from minitransformer.errors import UserError
from minitransformer.scoring.bleu_chrf import spaces_words

__all__ = ["Band", "check_count", "length_bands"]


class Band(NamedTuple):
    label: str  # such as "10-12 words"
    rows: list[int]


def length_bands(sources: Sequence[str]) -> list[Band]:
    """The sources that are not blank, in up to four groups of about equal size, shortest first."""
    unit = "words" if spaces_words(sources) else "characters"
    lengths = np.array([len(text.split() if unit == "words" else text) for text in sources])
    if not lengths.any():
        return []
    ends = np.unique(np.quantile(lengths[lengths > 0], [0.25, 0.5, 0.75, 1], method="lower"))
    bands = []
    for number in range(len(ends)):
        rows = np.flatnonzero((ends.searchsorted(lengths) == number) & (lengths > 0))
        span = "-".join(map(str, dict.fromkeys([lengths[rows].min(), lengths[rows].max()])))
        bands.append(Band(f"{span} {unit}", rows.tolist()))
    return bands


def check_count(count: int, flag: str) -> None:
    if not isinstance(count, Integral) or count < 0:
        raise UserError(f"{flag} must be a whole number from 0 up, not {count}.")
