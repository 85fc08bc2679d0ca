"""Tokenised pairs on disk: written once as they are made, then memory-mapped.

`tokens.bin` holds every sentence's ids end to end, then every sentence's size as int32.
`tokens.json` says what they were made from, and is written last.
"""

import json
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from minitransformer.data.batching import Pairs
from minitransformer.files import atomic_write

__all__ = ["TokenCache"]

_DAMAGE = OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError


class TokenCache:
    def __init__(self, folder: Path, key: str, vocab_size: int) -> None:
        """`key` must change with anything that would change the ids."""
        self._ids, self._notes, self._key = folder / "tokens.bin", folder / "tokens.json", key
        self._dtype = np.dtype("<u2" if vocab_size <= 2**16 else "<i4")

    def read(self) -> tuple[Pairs, Counter[str]] | None:
        """The pairs and the counts of those left out, or None if they must be made again."""
        with suppress(*_DAMAGE):
            notes = json.loads(self._notes.read_bytes())
            if notes["key"] == self._key and notes["crc32"] == self._checksum():
                ends = notes["ids"] * self._dtype.itemsize
                sizes = np.fromfile(self._ids, "<i4", offset=ends)
                if sizes.sum() == notes["ids"]:
                    skipped = Counter({why: int(n) for why, n in notes["skipped"].items()})
                    return self._mapped(sizes), skipped
        return None

    def write(
        self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]], skipped: Counter[str]
    ) -> Pairs:
        """`skipped` is read only after the last pair, so making the pairs may fill it in."""
        sentences, counts = chain.from_iterable(pairs), array("i")
        with atomic_write(self._ids) as file:
            while chunk := list(islice(sentences, 10_000)):
                counts.extend(map(len, chunk))
                file.write(np.fromiter(chain.from_iterable(chunk), self._dtype).tobytes())
            sizes = np.array(counts, "<i4")
            file.write(sizes.tobytes())
        notes = {"key": self._key, "crc32": self._checksum(), "ids": int(sizes.sum())}
        with atomic_write(self._notes) as file:
            file.write(json.dumps(notes | {"skipped": skipped}).encode())
        return self._mapped(sizes)

    def _mapped(self, sizes: np.ndarray) -> Pairs:
        if not sizes.any():  # nothing cannot be mapped
            return Pairs([])
        return Pairs.over(np.memmap(self._ids, self._dtype, "r", shape=int(sizes.sum())), sizes)

    def _checksum(self) -> int:
        crc = 0
        with open(self._ids, "rb") as file:
            while block := file.read(2**22):
                crc = zlib.crc32(block, crc)
        return crc
