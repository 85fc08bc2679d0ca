"""A parallel corpus as a list of clean sentence pairs, whatever form it came in."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from minitransformer.data.formats import Pair, Reading, file_pairs
from minitransformer.data.limits import bounded_lines, open_seekable
from minitransformer.data.text import clean, is_blank
from minitransformer.errors import UserError

__all__ = ["Corpus", "fingerprint", "held_out_sources", "read_corpus", "stream_corpus"]

_DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_MAX_HELD_OUT = 1_000
_CANDIDATES = 50_000


@dataclass
class Corpus:
    """The pairs that were read, and an account of everything else in the file."""

    pairs: list[tuple[str, str]] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # reason -> count
    notes: list[str] = field(default_factory=list)  # decisions that the user should hear about


def read_corpus(paths: Sequence[str | os.PathLike[str]], **options: Any) -> Corpus:
    """All of `stream_corpus`, in memory."""
    corpus = Corpus()
    corpus.pairs += stream_corpus(paths, corpus, **options)
    return corpus


def stream_corpus(
    paths: Sequence[str | os.PathLike[str]],
    corpus: Corpus,
    *,
    columns: Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    keep_blank: bool = False,
) -> Iterator[Pair]:
    """Read two aligned files, or one file of pairs in any format, keeping account in `corpus`.

    `columns`, `header` and `delimiter` apply to a single file only. `keep_blank` is for scoring:
    it keeps pairs with one blank side and every line of aligned files, and leaves the references
    as they are.
    """
    names = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if len(names) not in (1, 2):
        raise UserError(f"A corpus is one file of pairs or two aligned files, not {len(names)}.")
    wanted, delimiter = _check_columns(columns), _check_delimiter(delimiter)
    if len(names) == 2:
        rows = _aligned([bounded_lines(name, encoding) for name in names], names, corpus.notes)
    else:
        reading = Reading(names[0], wanted, header, delimiter, corpus.skipped, corpus.notes)
        rows = _single(reading, encoding)
    found = False
    for source, target in rows:
        blanks = is_blank(source) + is_blank(target)
        if blanks and not (keep_blank and (blanks == 1 or len(names) == 2)):
            corpus.skipped["blank" if blanks == 2 else "one side blank"] += 1
        else:
            found = found or blanks < 2
            yield clean(source), target if keep_blank else clean(target)
    if not found:
        reasons = "".join(f"; {why}: {count:,}" for why, count in corpus.skipped.items())
        raise UserError(f"There are no sentence pairs in {' and '.join(names)}{reasons}.")


def held_out_sources(pairs: Iterable[Pair], seed: int) -> set[str]:
    """The sources whose pairs to validate on: about 5% of the pairs, and at most 1,000.

    Pairs with the same source stay together. Tatoeba lists a sentence once per translation, so a
    split by line would validate on sentences that the model has trained on.
    """
    sizes: Counter[tuple[bytes, str]] = Counter()
    total, bound = 0, b"\xff" * 33
    for source, _ in pairs:
        total += 1
        place = hashlib.sha256(f"{seed} {source}".encode()).digest()  # shuffles alike everywhere
        if place < bound:
            sizes[place, source] += 1
        if len(sizes) > 2 * _CANDIDATES:  # only the first few can be chosen, so forget the rest
            order = sorted(sizes)
            bound, sizes = (
                order[_CANDIDATES][0],
                Counter({k: sizes[k] for k in order[:_CANDIDATES]}),
            )
    if len(sizes) < 2:
        raise UserError(
            "The corpus has too few different sentences to hold any out. Add more, or give --valid."
        )

    room, held = max(1, min(total // 20, _MAX_HELD_OUT)), set()
    for (_, source), size in sorted(sizes.items()):
        if size <= room:
            held.add(source)
            room -= size
    return held or {min(sizes, key=sizes.__getitem__)[1]}  # every group was too large


def fingerprint(pairs: Iterable[Pair]) -> str:
    """A SHA-256 that changes with any pair or with their order."""
    digest = hashlib.sha256()
    for pair in pairs:
        digest.update(json.dumps(pair).encode())
    return digest.hexdigest()


def _check_columns(columns: Sequence[str] | None) -> list[str] | None:
    if columns is None:
        return None
    wanted = [clean(str(column)) for column in columns]
    if isinstance(columns, str) or len(wanted) != 2 or not all(wanted):
        raise UserError("--columns takes two numbers or names: the source, then the target.")
    return wanted


def _check_delimiter(delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    character = (_DELIMITERS | {"\\t": "\t"}).get(delimiter.lower(), delimiter)
    if len(character) != 1 or character in '"\r\n':
        raise UserError(
            f"--delimiter must be one character, or one of {', '.join(_DELIMITERS)}; "
            f"got {delimiter!r}."
        )
    return character


def _single(reading: Reading, encoding: str | None) -> Iterator[Pair]:
    with open_seekable(reading.name) as file:
        yield from file_pairs(reading, file, encoding)


def _aligned(files: list[Iterator[str]], names: list[str], notes: list[str]) -> Iterator[Pair]:
    counts, tabbed = [0, 0], 0
    unmatched = False
    for source, target in zip_longest(*files):
        counts[0] += source is not None
        counts[1] += target is not None
        if source is not None and target is not None:
            tabbed += "\t" in source.strip() or "\t" in target.strip()
            yield source, target
        elif not is_blank(source or target or ""):  # blank lines after the end shift nothing
            unmatched = True
    if unmatched:
        raise UserError(
            f"{names[0]} has {counts[0]:,} lines but {names[1]} has {counts[1]:,}. "
            "Each line of one file must translate the same line of the other."
        )
    if 2 * tabbed > min(counts):
        notes.append(
            f"Most lines of {names[0]} or {names[1]} hold a tab, which was read as a space. "
            "If one of them is a table of pairs, name it alone."
        )
