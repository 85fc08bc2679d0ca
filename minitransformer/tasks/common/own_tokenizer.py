"""A user's own tokenizer: the four methods of its Protocol, and all else worked out from them."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, cast

from minitransformer import interfaces
from minitransformer.data.batching import Batch, marked_batch
from minitransformer.data.text import is_blank
from minitransformer.data.tokenizer import BOS, EOS, PAD, UNK, Specials, Tokenizer
from minitransformer.errors import UserError
from minitransformer.pretrained import Published
from minitransformer.pretrained.bundle import is_bundle
from minitransformer.pretrained.for_translation import ForTranslation
from minitransformer.pretrained.vocabulary import PublishedVocabulary
from minitransformer.tasks.common.conformance import check_methods

__all__ = [
    "OwnTokenizer",
    "Vocabulary",
    "batch_for",
    "completed",
    "is_own",
    "reopened",
    "target_ids",
    "unwrapped",
]


class OwnTokenizer:
    """Wraps it, and checks what it returns: an id 0 in a sentence would pass for padding."""

    specials = Specials()

    def __init__(self, given: interfaces.Tokenizer) -> None:
        if isinstance(given, type | str):
            raise UserError(f"Pass a tokenizer object, not {given!r}. See mt.interfaces.Tokenizer.")
        check_methods(given, interfaces.Tokenizer)
        self.given, self._name = given, type(given).__name__
        if len(given) <= EOS + 1:
            raise UserError(f"{self._name} has {len(given)} ids, but 0 to 3 are reserved.")

    def __len__(self) -> int:
        return len(self.given)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        found, size = list(self.given.encode(list(texts))), len(self)
        if len(found) != len(texts) or not all(isinstance(ids, Iterable) for ids in found):
            raise UserError(f"{self._name}.encode must return a list of ids for each text.")
        for i in set().union(*found):
            if not isinstance(i, Integral) or not 0 <= int(i) < size or i in (PAD, BOS, EOS):
                raise UserError(
                    f"{self._name}.encode returned the id {i!r}. Ids must be whole numbers under "
                    f"its length, {size}, and 0, 2 and 3 are kept for padding, start and end."
                )
        return [
            [] if is_blank(t) else [*map(int, ids)] for t, ids in zip(texts, found, strict=True)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        if not isinstance(text := self.given.decode(list(ids)), str):
            raise UserError(f"{self._name}.decode must return text, not a {type(text).__name__}.")
        return text

    def pieces(self, ids: Sequence[int]) -> list[str]:
        found = list(self.given.pieces(list(ids)))
        if len(found) != len(ids) or not all(isinstance(piece, str) for piece in found):
            raise UserError(f"{self._name}.pieces must return a string for each id.")
        return found

    @cached_property
    def blank_ids(self) -> list[int]:
        ordinary = range(EOS + 1, len(self))
        return [PAD, BOS, EOS, *(i for i in ordinary if is_blank(self.decode([i])))]

    def lost_characters(self, texts: Iterable[str]) -> list[str]:
        """What it cannot read, word by word: its tokens need not be made of characters."""
        words = list(dict.fromkeys(word for text in texts for word in text.split()))
        return [word for word, ids in zip(words, self.encode(words), strict=True) if UNK in ids]

    def to_bytes(self) -> bytes:
        """A run holds no code, so it keeps just enough to know this tokenizer again."""
        ordinary = range(EOS + 1, len(self))
        sample, again = self.encode([self.decode(ordinary[:: len(self) // 256 + 1])] * 2)
        if sample != again:
            raise UserError(f"{self._name}.encode must give the same ids for a text every time.")
        return json.dumps({"pieces": self.pieces(ordinary), "sample": sample}).encode()


Vocabulary = Tokenizer | OwnTokenizer  # a published one stands in for the first


def completed(tokenizer: interfaces.Tokenizer) -> Vocabulary:
    """A subclass of ours is the user's own too: its file would not bring back its code."""
    if type(tokenizer) is Tokenizer or isinstance(tokenizer, PublishedVocabulary):
        return cast(Tokenizer, tokenizer)
    return OwnTokenizer(tokenizer)


def target_ids(vocabulary: interfaces.Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """A published translator encodes a target in its own way, and with no prefix."""
    if isinstance(vocabulary, ForTranslation):
        return vocabulary.encode_targets(texts)
    return vocabulary.encode(texts)


def batch_for(sources: Any, targets: Any, vocabulary: interfaces.Tokenizer) -> Batch:
    if isinstance(vocabulary, ForTranslation):
        return marked_batch(sources, targets, vocabulary.specials)
    return Batch.of(sources, targets)


def unwrapped(vocabulary: Vocabulary) -> interfaces.Tokenizer:
    return vocabulary.given if isinstance(vocabulary, OwnTokenizer) else vocabulary


def is_own(stored: bytes) -> bool:
    return stored.startswith(b'{"pieces": ')


def reopened(stored: bytes, given: interfaces.Tokenizer | None) -> Vocabulary:
    """The tokenizer of a run, from its file or, if that only describes it, from the user."""
    if given is None:
        if is_own(stored):
            raise UserError("It was trained with your own tokenizer. In Python, pass tokenizer=.")
        if is_bundle(stored):
            return cast(Tokenizer, Published.stored(stored).reader())
        return Tokenizer(stored)
    if (vocabulary := completed(given)).to_bytes() != stored:
        raise UserError("It was trained with another tokenizer than the one in tokenizer=.")
    return vocabulary
