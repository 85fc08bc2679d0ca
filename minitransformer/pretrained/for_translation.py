"""The vocabulary of a published translator, with its special ids and its task prefix."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from minitransformer.data.arguments import as_texts
from minitransformer.data.text import clean, is_blank
from minitransformer.data.tokenizer import Specials
from minitransformer.errors import UserError
from minitransformer.pretrained.generation import check_search, generation_settings
from minitransformer.pretrained.source import Source, needed
from minitransformer.pretrained.terms import Settings
from minitransformer.pretrained.tokenizer_files import spelling
from minitransformer.pretrained.vocabulary import FromJson, PublishedVocabulary

__all__ = ["TASKS", "ForTranslation", "T5Vocabulary", "note_open_choice", "tidied"]

TASKS = "task_specific_params"  # in config.json. Its task "translation" is the one to use.
# What clean_up_tokenization_spaces removes.
_STRAY_SPACE = re.compile(r" (') | ([.?!,]|n't|'m|'s|'ve|'re)")


def tidied(text: str) -> str:
    return _STRAY_SPACE.sub(r"\1\2", text)


class ForTranslation(PublishedVocabulary):
    """Stands in for `Tokenizer`. A model of several tasks is told which, before each source."""

    specials: Specials
    prefix: str | None  # None until one of the `languages` is chosen
    languages: dict[str, str]  # the prefix for each

    @abstractmethod
    def _ids(self, text: str, is_source: bool) -> list[int]: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def pieces(self, ids: Sequence[int]) -> list[str]: ...

    def choose(self, language: str | None = None, prefix: str | None = None) -> None:
        if prefix is not None:
            self.prefix = f"{clean(prefix)} ".lstrip()
        elif language is not None:
            if not self.languages:
                raise UserError(f"{self.title} writes one language, so leave --to out.")
            if language not in self.languages:
                listed = ", ".join(self.languages)
                raise UserError(f"--to must be one of {listed}, not {language!r}.")
            self.prefix = self.languages[language]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Sources: with the prefix, but without the end mark."""
        texts, prefix = as_texts(texts, "texts"), self.prefix or ""
        return [[] if is_blank(t) else self._ids(prefix + clean(t), True) for t in texts]

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        return [[] if is_blank(t) else self._ids(clean(t), False) for t in as_texts(texts, "texts")]

    @cached_property
    def blank_ids(self) -> list[int]:
        return [i for i in range(self._size) if is_blank(self.decode([i]))]

    def files(self) -> dict[str, bytes]:
        """config.json also tells the present prefix."""
        files = super().files()
        if self.prefix is not None:
            config = json.loads(files["config.json"])
            tasks = config[TASKS] if isinstance(config.get(TASKS), dict) else {}
            config[TASKS] = tasks | {"translation": {"prefix": self.prefix}}
            files["config.json"] = json.dumps(config, indent=2).encode() + b"\n"
        return files

    def _read_tasks(self, source: Source, settings: Settings) -> None:
        """Of several into one language, English keeps its name; the rest are like "fr_to_de"."""
        tasks, found = settings.get(TASKS, {}), {}
        for name, table in tasks.items() if isinstance(tasks, dict) else ():
            pair = re.fullmatch(r"translation(?:_(\w+)_to_(\w+))?", name)
            if pair and isinstance(table, dict):
                check_search(task := source.watched(table, f"config.json's {name}"))
                found[pair[1], pair[2]] = str(task.get("prefix", settings.get("prefix", "")))
        self.prefix = found.pop((None, None), None)
        targets = [to for _, to in found]
        self.languages = {
            to if start == "en" or targets.count(to) == 1 else f"{start}_to_{to}": prefix
            for (start, to), prefix in found.items()
        }

    def _marks(self, theirs: Settings, closing: int | None, pad: int, end: int) -> Specials:
        """`closing` is the tokenizer's end mark. `pad` and `end` are the family's usual ids."""
        pads, start, first, ends = (
            theirs.ids(f"{mark}_token_id", self._size)
            for mark in ("pad", "decoder_start", "bos", "eos")
        )
        pad, ends = [*pads, pad][0], sorted(set(ends)) or [end]
        if len(ends) > 1 or closing not in (None, ends[0]):  # we end the source with it too
            raise theirs.refusal("eos_token_id", "it must be the tokenizer's one end mark")
        if pad == ends[0]:  # the search never writes padding
            raise theirs.refusal("pad_token_id", "it must differ from the end mark")
        if theirs.get("bad_words_ids") == [[pad]]:  # as in every OPUS-MT model
            del theirs.table["bad_words_ids"]
        check_search(theirs)
        return Specials([*start, *first, pad][0], ends[0], (pad,))


def note_open_choice(vocabulary: Any, say: Callable[[str], None]) -> None:
    undecided = isinstance(vocabulary, ForTranslation) and vocabulary.prefix is None
    if undecided and (names := list(vocabulary.languages)):
        listed = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
        say(f"Note: {vocabulary.title} writes several languages. --to chooses: {listed}")


class T5Vocabulary(ForTranslation, FromJson):
    """T5 is told its task in words."""

    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(source, settings)
        closing = self._inner.token_to_id(spelling(self._how.get("eos_token", "</s>")))
        self.specials = self._marks(generation_settings(source, settings), closing, pad=0, end=1)
        self._read_tasks(source, settings)
        if self.prefix is None and not self.languages:
            raise settings.refusal(TASKS, "it must list a translation. `train` takes --prefix")
        targets = [name.split("_to_")[-1] for name in self.languages]
        self._usual = "de" if "de" in targets or not targets else targets[0]
        if self.prefix is None:
            self.prefix = self.languages.get(self._usual)
        bpe = isinstance(self._inner.model, needed("tokenizers").models.BPE)
        self._tidy = self._how.flag("clean_up_tokenization_spaces", False) and not bpe
        self._inner.encode_special_tokens = True  # "</s>" in a sentence is only text

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if self.prefix is None:
            self.choose(self._usual)  # several tasks write that language, so this asks which
        return super().encode(texts)

    def _ids(self, text: str, is_source: bool) -> list[int]:
        return self._encoded(text, marks=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        text = FromJson.decode(self, ids)
        return clean(tidied(text) if self._tidy else text)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return FromJson.pieces(self, ids)
