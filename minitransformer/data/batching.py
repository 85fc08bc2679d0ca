"""Sentences of similar length, padded into batches of about the same number of tokens."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, Self

import numpy as np

from minitransformer.data.tokenizer import BOS, EOS, PAD, Specials

__all__ = [
    "Batch",
    "BatchMaker",
    "Pairs",
    "Steps",
    "group_by_length",
    "marked_batch",
    "pad",
    "shifted_batch",
]


def pad(sentences: Sequence[Any], end: int | None = EOS) -> tuple[np.ndarray, np.ndarray]:
    """Ids (B, longest), each sentence followed by `end` and then PAD, and lengths (B,) with it."""
    if not len(sentences):
        raise ValueError("A batch needs at least one sentence.")
    sentences, ending = [_token_ids(s) for s in sentences], [] if end is None else [end]
    lengths = np.array([len(sentence) + len(ending) for sentence in sentences], np.int32)
    ids = np.full((len(sentences), lengths.max()), PAD, np.int32)
    for row, sentence, length in zip(ids, sentences, lengths, strict=True):
        row[: len(sentence)], row[len(sentence) : length] = sentence, ending
    return ids, lengths


def _token_ids(sentence: Any) -> np.ndarray:
    """A plain cast would turn 4.7, "4" and 2**32 + 4 all into 4."""
    ids = np.asarray(sentence)
    if ids.ndim == 1 and ids.dtype == np.int32:
        return ids
    if ids.ndim != 1 or ids.dtype.kind not in "iuf":
        raise TypeError(f"A sentence must be a list of token ids, not {reprlib.repr(sentence)}.")
    if not (whole := (ids == ids.round()) & (abs(ids.astype(float)) < 2**31)).all():
        raise ValueError(f"A token id must be a whole number under 2**31, not {ids[~whole][0]}.")
    return ids


@dataclass(frozen=True)
class Batch:
    """What the model reads and what it should answer."""

    source: Any  # (B, S): a dog EOS PAD
    source_lengths: Any  # (B,)
    target: Any  # (B, T): BOS ein Hund
    labels: Any  # (B, T): ein Hund EOS, the token that follows each one of `target`
    tokens: int  # the labels that are not padding
    padding: int = field(default=PAD, kw_only=True)  # in `labels`; -1 where id 0 is a real token

    @classmethod
    def of(cls, sources: Sequence[Any], targets: Sequence[Any]) -> Self:
        """Pad sentences of token ids, adding BOS and EOS."""
        if len(sources) != len(targets):
            raise ValueError(f"{len(sources)} sources cannot pair with {len(targets)} targets.")
        return cls._shifted(sources, *pad(targets))

    @classmethod
    def continuing(cls, texts: Sequence[Any]) -> Self:
        """For GPT: each token is predicted from BOS and those before it. There is no source."""
        return cls._shifted([np.zeros(0, np.int32)] * len(texts), *pad(texts, end=None))

    @classmethod
    def blanks(cls, texts: Sequence[Any], places: Sequence[Any], answers: Sequence[Any]) -> Self:
        """For BERT: texts with blanks, where the blanks are, and the tokens that they hide."""
        for text, where, hidden in zip(texts, places, answers, strict=True):
            if len(where) != len(hidden) or not all(0 <= place < len(text) for place in where):
                raise ValueError("Each blank needs a place within its text, and one answer.")
        labels, _ = pad(answers, end=None)
        return cls(*pad(texts, end=None), pad(places, end=None)[0], labels, _real(labels))

    @classmethod
    def _shifted(cls, sources: Sequence[Any], labels: np.ndarray, lengths: np.ndarray) -> Self:
        target = np.roll(labels, 1, axis=1)
        target[:, 0] = BOS
        target[np.arange(labels.shape[1]) >= lengths[:, None]] = PAD
        return cls(*pad(sources), target, labels, _real(labels))

    def __len__(self) -> int:
        return len(self.source)

    def rows(self, start: int, stop: int) -> "Batch":
        """These sentences, without the padding that only the others needed."""
        part = self.map(lambda array: array[start:stop])
        real = part.labels != self.padding
        S, T = part.source_lengths.max(), np.nonzero(real)[1].max(initial=-1) + 1
        target, labels = part.target[:, :T], part.labels[:, :T]
        source, lengths = part.source[:, :S], part.source_lengths
        return Batch(source, lengths, target, labels, int(real.sum()), padding=self.padding)

    def map(self, change: Callable[[Any], Any]) -> "Batch":
        """Apply `change` to each array, for instance to move it to a GPU."""
        arrays = self.source, self.source_lengths, self.target, self.labels
        source, source_lengths, target, labels = map(change, arrays)
        return Batch(source, source_lengths, target, labels, self.tokens, padding=self.padding)


def _real(labels: np.ndarray) -> int:
    return int((labels != PAD).sum())


def marked_batch(sources: Sequence[Any], targets: Sequence[Any], ids: Specials) -> Batch:
    """`Batch.of`, with the start and end ids of any vocabulary."""
    texts = [np.concatenate([[ids.start], target, [ids.end]]) for target in targets]
    return shifted_batch(*pad(sources, ids.end), texts, PAD if PAD in ids.never else -1)


def shifted_batch(source: Any, source_lengths: Any, texts: Sequence[Any], padding: int) -> Batch:
    """Each text's tokens but the last are the input, and all but the first are the labels."""
    target, _ = pad([text[:-1] for text in texts], end=None)
    labels, lengths = pad([text[1:] for text in texts], end=None)
    labels[np.arange(labels.shape[1]) >= lengths[:, None]] = padding
    tokens = int((labels != padding).sum())
    return Batch(source, source_lengths, target, labels, tokens, padding=padding)


# Sources and targets, and a generator for any chance in what is made of them.
BatchMaker = Callable[[list[Any], list[Any], np.random.Generator], Batch]


class Pairs:
    """Tokenised sentence pairs, in one flat array: lists of ints would take ten times the room."""

    def __init__(self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> None:
        sizes: list[int] = []

        def sentences() -> Iterator[Sequence[int]]:
            for sentence in chain.from_iterable(pairs):
                sizes.append(len(sentence))
                yield sentence

        ids = np.fromiter(chain.from_iterable(sentences()), np.int32)
        self._index(ids, np.array(sizes, np.int32))

    @classmethod
    def over(cls, ids: np.ndarray, sizes: np.ndarray) -> Self:
        """Pairs whose sources and targets lie in turn in `ids`, which may be memory-mapped."""
        pairs = cls([])
        pairs._index(np.asarray(ids), sizes)
        return pairs

    def _index(self, ids: np.ndarray, sizes: np.ndarray) -> None:
        self.ids, self.starts = ids, np.append(0, sizes.cumsum(dtype=np.int64))
        self.lengths = sizes.reshape(-1, 2) + 1  # (N, 2), counting EOS

    def __len__(self) -> int:
        return len(self.lengths)

    def batch(self, indices: Iterable[int]) -> Batch:
        return Batch.of(*self.sides(indices))

    def sides(self, indices: Iterable[int]) -> tuple[list[Any], list[Any]]:
        sources, targets = [], []
        for i in indices:
            start, middle, end = self.starts[2 * i : 2 * i + 3]
            sources.append(self.ids[start:middle])
            targets.append(self.ids[middle:end])
        return sources, targets


def group_by_length(
    lengths: np.ndarray, batch_tokens: int, rng: np.random.Generator | None = None
) -> list[np.ndarray]:
    """Split the indices of `lengths` (N, sides) so that sentences x longest side <= batch_tokens.

    A sentence over the budget gets a batch to itself. `rng` shuffles sentences of equal length
    and the order of the batches, but never changes how many batches there are.
    """
    longest = lengths.max(1)
    ties = np.arange(len(lengths)) if rng is None else rng.permutation(len(lengths))
    order = np.lexsort((ties, lengths.sum(1), longest))
    groups, start = [], 0
    for end, width in enumerate(longest[order].tolist()):
        if end > start and (end - start + 1) * width > batch_tokens:
            groups.append(order[start:end])
            start = end
    groups += [order[start:]] if len(order) else []
    return groups if rng is None else [groups[i] for i in rng.permutation(len(groups))]


class Steps:
    """The micro-batches of each training step, epoch after epoch.

    An epoch's order depends only on the seed and its number, so the step count is the whole data
    position. Its last step takes whatever batches are left, which may be fewer than `accumulate`.
    """

    def __init__(
        self,
        pairs: Pairs,
        batch_tokens: int,
        accumulate: int = 1,
        seed: int = 0,
        make: BatchMaker = lambda sources, targets, rng: Batch.of(sources, targets),
    ) -> None:
        self._pairs, self._batch_tokens, self._make = pairs, batch_tokens, make
        self.accumulate, self._seed = accumulate, seed
        self.per_epoch = -(-len(group_by_length(pairs.lengths, batch_tokens)) // accumulate)

    def after(self, steps_done: int) -> Iterator[list[Batch]]:
        first_epoch, skip = divmod(steps_done, self.per_epoch)
        for epoch in count(first_epoch):
            rng = np.random.default_rng([self._seed, epoch])
            groups = group_by_length(self._pairs.lengths, self._batch_tokens, rng)
            for at in range(skip * self.accumulate, len(groups), self.accumulate):
                chosen = enumerate(groups[at : at + self.accumulate], at)
                yield [self._batch(group, epoch, number) for number, group in chosen]
            skip = 0

    def _batch(self, group: np.ndarray, epoch: int, number: int) -> Batch:
        rng = np.random.default_rng([self._seed, epoch, number + 1])
        return self._make(*self._pairs.sides(group), rng)
