"""A published tokenizer.json, with the methods that our own vocabularies have."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from minitransformer.data.running_text import MASK
from minitransformer.data.text import clean, is_blank
from minitransformer.data.tokenizer import Specials
from minitransformer.errors import UserError
from minitransformer.tasks.published.source import Source, needed
from minitransformer.tasks.published.terms import Settings

__all__ = ["ForFilling", "ForGeneration", "ForTranslation"]


class _Vocabulary:
    def __init__(self, source: Source, settings: Settings) -> None:
        path, tokenizers = source.path("tokenizer.json"), needed("tokenizers")
        if not (version := tokenizers.__version__).startswith("0."):
            raise UserError(f'We cannot use tokenizers {version}. Run: pip install "tokenizers<1"')
        try:
            self._inner = inner = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the only kind that the library raises
            raise UserError(f"tokenizer.json is damaged: {error}.") from error
        inner.no_padding()
        inner.no_truncation()
        self._size, self._settings = settings.size("vocab_size"), settings
        self._characters: dict[str, list[int]] = {}
        known = set(inner.get_vocab().values())
        if max(known, default=self._size) >= self._size:
            raise settings.refusal("vocab_size", f"tokenizer.json has {len(known):,} subwords")
        self.never = sorted(set(range(self._size)) - known)  # rows that only pad the table

    def __len__(self) -> int:
        return self._size

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, with any marks that the model expects around it."""
        if isinstance(texts, str):
            raise UserError("encode takes a list of sentences, not one string.")
        return [self._inner.encode(text).ids for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return self._inner.decode(list(map(int, ids)), skip_special_tokens=True)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._inner.id_to_token(int(i)) or "<unused>" for i in ids]

    def _lost(self, texts: Iterable[str]) -> list[str]:
        """The visible characters that encoding drops, or turns into the unknown token."""
        lost: dict[str, None] = {}
        for text in map(clean, texts):
            suspects = {c for c in set(text) if not self._alone(c)}
            found = self._inner.encode(text, add_special_tokens=False)
            for token, (start, end) in zip(found.ids, found.offsets, strict=True):
                if token == self._unknown and (word := text[start:end]) != self.pieces([token])[0]:
                    # WordPiece gives up a whole word for one character, so name that one.
                    suspects.update([c for c in word if token in self._alone(c)] or word)
            lost |= dict.fromkeys(c for c in text if c in suspects)
        return [c for c in lost if not is_blank(c)]

    def _alone(self, character: str) -> list[int]:
        if character not in self._characters:
            ids = self._inner.encode(character, add_special_tokens=False).ids
            self._characters[character] = [i for i in ids if self.pieces([i]) != ["▁"]]
        return self._characters[character]

    @cached_property
    def _unknown(self) -> int | None:
        model = json.loads(self._inner.to_str())["model"]
        return model.get("unk_id", self._inner.token_to_id(model.get("unk_token") or ""))

    def _ids(self, key: str, default: int | None = None) -> list[int]:
        value = self._settings.get(key, default)
        ids = value if isinstance(value, list) else [] if value is None else [value]
        if not all(type(i) is int and 0 <= i < self._size for i in ids):
            raise self._settings.refusal(key, "that is not in the vocabulary")
        return ids or ([] if default is None else [default])


class ForGeneration(_Vocabulary):
    """Stands in for `RunningText`."""

    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(source, settings)
        self.stops, (self.opening,) = self._ids("eos_token_id"), self.encode([""])
        self._start = (self._ids("bos_token_id") + self.stops)[:1]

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
        self.mask = self._inner.token_to_id(MASK)
        if self.mask is None or self.mask not in self.encode([MASK])[0]:
            raise UserError(f"tokenizer.json has no {MASK}.")

    def with_blanks(self, text: str) -> list[int]:
        return self.encode([text])[0]

    def word(self, token: int) -> str:
        return self.pieces([token])[0]


class ForTranslation(_Vocabulary):
    """Stands in for `Tokenizer`. T5 is told its task in words, before each sentence."""

    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(source, settings)
        pad, end = self._ids("pad_token_id", 0)[0], self._ids("eos_token_id", 1)[0]
        self._specials = Specials(self._ids("decoder_start_token_id", pad)[0], end, (pad,))
        tasks = settings.get("task_specific_params", {})
        self._prefixes = {
            match[1]: str(task.get("prefix", ""))
            for name, task in (tasks.items() if isinstance(tasks, dict) else ())
            if isinstance(task, dict) and (match := re.fullmatch(r"translation_\w+_to_(\w+)", name))
        }
        if not self._prefixes:
            raise settings.refusal("task_specific_params", "it must list a translation")
        self.choose("de" if "de" in self._prefixes else next(iter(self._prefixes)))
        self._inner.encode_special_tokens = True  # "</s>" in a sentence is only text

    def choose(self, language: str) -> None:
        if language not in self._prefixes:
            raise UserError(f"--to must be one of {', '.join(self._prefixes)}, not {language!r}.")
        self._prefix = self._prefixes[language]

    @cached_property
    def blank_ids(self) -> list[int]:
        return [i for i in range(self._size) if is_blank(self.decode([i]))]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """With the task, but without the end mark."""
        if isinstance(texts, str):
            raise UserError("encode takes a list of sentences, not one string.")
        inputs = ["" if is_blank(text) else self._prefix + clean(text) for text in texts]
        return [self._inner.encode(text, add_special_tokens=False).ids for text in inputs]

    def decode(self, ids: Sequence[int]) -> str:
        return clean(super().decode(ids))
