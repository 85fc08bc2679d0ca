"""A published tokenizer.json, with the methods that our own vocabularies have."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from minitransformer.data.arguments import as_texts
from minitransformer.data.running_text import BREAK, MASK
from minitransformer.data.text import clean, is_blank
from minitransformer.errors import UserError
from minitransformer.pretrained.bundle import pack
from minitransformer.pretrained.generation import Rules, generation_settings
from minitransformer.pretrained.source import Source
from minitransformer.pretrained.terms import Settings
from minitransformer.pretrained.tokenizer_files import marks_around, read_tokenizer, spelling

__all__ = ["ForFilling", "ForGeneration", "FromJson", "PublishedVocabulary"]


class PublishedVocabulary(ABC):
    """It keeps the small files that it was made from, so that a run can store them."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self.title, self._files = source.title, source.files
        self._size = settings.size("vocab_size")

    def __len__(self) -> int:
        return self._size

    def files(self) -> dict[str, bytes]:
        return dict(self._files)

    def to_bytes(self) -> bytes:
        return pack(self.title, self.files())

    @abstractmethod
    def lost_characters(self, texts: Iterable[str]) -> list[str]: ...


class FromJson(PublishedVocabulary):
    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(source, settings)
        self._inner, self._how = read_tokenizer(source, settings)
        self._characters: dict[str, list[int | None]] = {}
        known = set(self._inner.get_vocab().values())
        if max(known, default=self._size) >= self._size:
            raise settings.refusal("vocab_size", f"tokenizer.json has {len(known):,} subwords")
        self.never = sorted(set(range(self._size)) - known)  # rows that only pad the table

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, with any marks that the model expects around it."""
        return [self._encoded(text).ids for text in as_texts(texts, "texts")]

    def decode(self, ids: Sequence[int]) -> str:
        return self._inner.decode(list(map(int, ids)), skip_special_tokens=True)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._inner.id_to_token(int(i)) or "<unused>" for i in ids]

    def lost_characters(self, texts: Iterable[str]) -> list[str]:
        """The visible characters that encoding drops, or turns into the unknown token."""
        lost: dict[str, None] = {}
        for text in map(clean, texts):
            suspects = {c for c in set(text) if not self._alone(c)}
            found = self._encoded(text, marks=False)
            for token, (start, end) in zip(found.ids, found.offsets, strict=True):
                if token == self._unknown and (word := text[start:end]) != self.pieces([token])[0]:
                    # WordPiece gives up a whole word for one character, so name that one.
                    suspects.update([c for c in word if token in self._alone(c)] or word)
            lost |= dict.fromkeys(c for c in text if c in suspects)
        return [c for c in lost if not is_blank(c)]

    def _alone(self, character: str) -> list[int | None]:
        if character not in self._characters:
            try:
                ids = self._encoded(character, marks=False).ids
                self._characters[character] = [i for i in ids if self.pieces([i]) != ["▁"]]
            except UserError:  # a vocabulary of whole words
                self._characters[character] = [None]
        return self._characters[character]

    def _encoded(self, text: str, marks: bool = True) -> Any:
        try:
            return self._inner.encode(text, add_special_tokens=marks)
        except Exception as error:  # as when it has no unknown token
            raise UserError(f"tokenizer.json cannot encode {text!r:.50}: {error}.") from error

    @cached_property
    def _unknown(self) -> int | None:
        model = json.loads(self._inner.to_str())["model"]
        return model.get("unk_id", self._inner.token_to_id(model.get("unk_token") or ""))


class ForGeneration(FromJson):
    """Stands in for `RunningText`."""

    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(source, settings)
        theirs = generation_settings(source, settings)
        self.stops = theirs.ids("eos_token_id", self._size)
        self.rules = Rules(theirs, self._size, self.stops)
        self._start = (theirs.ids("bos_token_id", self._size) + self.stops)[:1]
        self.opening = marks_around(self._inner)[0]

    def prompt(self, text: str) -> list[int]:
        if ids := self.encode([text])[0] or self._start:
            return ids
        raise UserError("This model has no start mark, so it needs a --prompt.")

    def text(self, ids: Sequence[int]) -> str:
        return self._inner.decode(list(ids), skip_special_tokens=False)

    def windows(self, passages: Iterable[str], size: int) -> Iterator[list[int]]:
        """Running text as lists of up to `size` ids. Each starts as a prompt would."""
        ids = self._encoded("".join(passages).replace(BREAK, "\n"), marks=False).ids
        room = max(size - len(self.opening), 1)
        found = ([*self.opening, *ids[at : at + room]] for at in range(0, len(ids), room))
        return (window for window in found if len(window) > 1)  # the first is never predicted


class ForFilling(FromJson):
    """Stands in for `RunningText`."""

    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(source, settings)
        self._blank = spelling(self._how.get("mask_token", MASK))
        self.mask = self._inner.token_to_id(self._blank)
        if self.mask is None or self.mask not in self.with_blanks(MASK):
            raise UserError(f"tokenizer.json has no {self._blank}.")

    def with_blanks(self, text: str) -> list[int]:
        return self.encode([text.replace(MASK, self._blank)])[0]

    def word(self, token: int) -> str:
        return self.pieces([token])[0]
