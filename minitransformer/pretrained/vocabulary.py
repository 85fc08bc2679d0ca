"""A published tokenizer.json, with the methods that our own vocabularies have."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from minitransformer.data.arguments import as_texts
from minitransformer.data.running_text import MASK
from minitransformer.data.text import clean, is_blank
from minitransformer.data.tokenizer import Specials
from minitransformer.errors import UserError
from minitransformer.pretrained.generation import Rules, check_search, generation_settings
from minitransformer.pretrained.source import Source, needed
from minitransformer.pretrained.terms import Settings
from minitransformer.pretrained.tokenizer_files import marks_around, read_tokenizer, spelling

__all__ = ["ForFilling", "ForGeneration", "ForTranslation"]

# What clean_up_tokenization_spaces removes.
_STRAY_SPACE = re.compile(r" (') | ([.?!,]|n't|'m|'s|'ve|'re)")


class _Vocabulary:
    def __init__(self, source: Source, settings: Settings) -> None:
        self._inner, self._how = read_tokenizer(source, settings)
        self._size = settings.size("vocab_size")
        self._characters: dict[str, list[int | None]] = {}
        known = set(self._inner.get_vocab().values())
        if max(known, default=self._size) >= self._size:
            raise settings.refusal("vocab_size", f"tokenizer.json has {len(known):,} subwords")
        self.never = sorted(set(range(self._size)) - known)  # rows that only pad the table

    def __len__(self) -> int:
        return self._size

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
                if (
                    token == self.unknown_characters
                    and (word := text[start:end]) != self.pieces([token])[0]
                ):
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
    def unknown_characters(self) -> int | None:
        model = json.loads(self._inner.to_str())["model"]
        return model.get("unk_id", self._inner.token_to_id(model.get("unk_token") or ""))


class ForGeneration(_Vocabulary):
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


class ForFilling(_Vocabulary):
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


class ForTranslation(_Vocabulary):
    """Stands in for `Tokenizer`. T5 is told its task in words, before each sentence."""

    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(source, settings)
        theirs = generation_settings(source, settings)
        check_search(theirs)
        self.specials, self._prefixes = self._marks(theirs), _prefixes(source, settings)
        targets = [name.split("_to_")[-1] for name in self._prefixes]
        self._language = "de" if "de" in targets else targets[0]
        bpe = isinstance(self._inner.model, needed("tokenizers").models.BPE)
        self._tidy = self._how.flag("clean_up_tokenization_spaces", False) and not bpe
        self._inner.encode_special_tokens = True  # "</s>" in a sentence is only text

    def _marks(self, theirs: Settings) -> Specials:
        pad, start, first, ends = (
            theirs.ids(f"{mark}_token_id", self._size)
            for mark in ("pad", "decoder_start", "bos", "eos")
        )
        pad, ends = pad or [0], sorted(set(ends)) or [1]
        closing = self._inner.token_to_id(spelling(self._how.get("eos_token", "</s>")))
        if len(ends) > 1 or closing not in (None, ends[0]):  # we end the source with it too
            raise theirs.refusal("eos_token_id", "T5 must end at its tokenizer's one end mark")
        if pad[0] == ends[0]:  # the search never writes padding
            raise theirs.refusal("pad_token_id", "it must differ from the end mark")
        return Specials((start + first + pad)[0], ends[0], (pad[0],))

    def choose(self, language: str) -> None:
        self._prefix(language)
        self._language = language

    def _prefix(self, language: str) -> str:
        if language not in self._prefixes:
            raise UserError(f"--to must be one of {', '.join(self._prefixes)}, not {language!r}.")
        return self._prefixes[language]

    @cached_property
    def blank_ids(self) -> list[int]:
        return [i for i in range(self._size) if is_blank(self.decode([i]))]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """With the task, but without the end mark."""
        texts = as_texts(texts, "texts")
        prefix = self._prefix(self._language)
        inputs = ["" if is_blank(text) else prefix + clean(text) for text in texts]
        return [self._encoded(text, marks=False).ids for text in inputs]

    def decode(self, ids: Sequence[int]) -> str:
        text = super().decode(ids)
        return clean(_STRAY_SPACE.sub(r"\1\2", text) if self._tidy else text)


def _prefixes(source: Source, settings: Settings) -> dict[str, str]:
    """By target language. Of several sources, English keeps that name; the rest are "fr_to_de"."""
    tasks, found = settings.get("task_specific_params", {}), {}
    for name, table in tasks.items() if isinstance(tasks, dict) else ():
        if isinstance(table, dict) and (pair := re.fullmatch(r"translation_(\w+)_to_(\w+)", name)):
            check_search(task := source.watched(table, f"config.json's {name}"))
            found[pair[1], pair[2]] = str(task.get("prefix", settings.get("prefix", "")))
    if not found:
        raise settings.refusal("task_specific_params", "it must list a translation")
    targets = [to for _, to in found]
    return {
        to if start == "en" or targets.count(to) == 1 else f"{start}_to_{to}": prefix
        for (start, to), prefix in found.items()
    }
