"""Marian's vocabulary: a SentencePiece model cuts each side, and vocab.json numbers the pieces."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import sentencepiece

from minitransformer.data.text import clean, is_blank
from minitransformer.errors import UserError
from minitransformer.pretrained.for_translation import ForTranslation, tidied
from minitransformer.pretrained.generation import generation_settings
from minitransformer.pretrained.source import Source
from minitransformer.pretrained.terms import Settings
from minitransformer.pretrained.tokenizer_files import spelling

__all__ = ["MarianVocabulary"]

_CODE = re.compile(r">>([^<]+)<<")  # opens a source, to name the target language
_HARMLESS = """
    source_lang target_lang model_max_length tokenizer_class name_or_path special_tokens_map_file
    tokenizer_file sp_model_kwargs backend is_local local_files_only target_vocab_file
    extra_special_tokens return_tensors
"""


class MarianVocabulary(ForTranslation):
    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(source, settings)
        how = source.settings("tokenizer_config.json", optional=True)
        how.only("separate_vocabs", False)
        how.only("auto_map", None)
        how.skip(_HARMLESS)
        self._tidy = how.flag("clean_up_tokenization_spaces", False)
        self._source, self._target = (_cutter(source, f"{s}.spm") for s in ("source", "target"))
        self._numbers = source.json("vocab.json")
        if not all(type(i) is int and 0 <= i < self._size for i in self._numbers.values()):
            raise settings.refusal("vocab_size", "vocab.json has ids that do not fit it")
        self._pieces = {i: piece for piece, i in self._numbers.items()}

        usual = {"unk": "<unk>", "eos": "</s>", "pad": "<pad>"}
        marks = [str(spelling(how.get(f"{key}_token", mark))) for key, mark in usual.items()]
        if missing := [mark for mark in marks if mark not in self._numbers]:
            raise UserError(f"vocab.json lacks {missing[0]}.")
        added = how.get("added_tokens_decoder", {})
        if not isinstance(added, dict) or any(spelling(t) not in marks for t in added.values()):
            raise how.refusal("added_tokens_decoder", "only the three usual marks are supported")
        self._unknown, end, pad = self._hidden = [self._numbers[mark] for mark in marks]
        self.specials = self._marks(generation_settings(source, settings), end, pad, end)

        self._read_tasks(source, settings)
        codes = filter(None, map(_CODE.fullmatch, self._numbers))
        self.languages |= {code[1]: f"{code[0]} " for code in codes}

    def _ids(self, text: str, is_source: bool) -> list[int]:
        code = _CODE.match(text) if is_source else None
        cutter, rest = (
            self._source if is_source else self._target,
            text[code.end() if code else 0 :],
        )
        pieces = ([code[0]] if code else []) + cutter.encode(rest, out_type=str)
        return [self._numbers.get(piece, self._unknown) for piece in pieces]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._pieces.get(int(i), "<unused>") for i in ids]

    def decode(self, ids: Sequence[int]) -> str:
        shown = [i for i in map(int, ids) if i in self._pieces and i not in self._hidden]
        # A piece that only the source's model has comes back as it is, with its word marker.
        text = self._target.decode_pieces(self.pieces(shown)).replace("▁", " ") if shown else ""
        return clean(tidied(text) if self._tidy else text)

    def lost_characters(self, texts: Iterable[str]) -> list[str]:
        characters = dict.fromkeys("".join(map(clean, texts)))
        return [c for c in characters if not is_blank(c) and self._unknown in self._ids(c, True)]


def _cutter(source: Source, file: str) -> Any:
    model, proto = sentencepiece.SentencePieceProcessor(), source.read(file)
    try:
        model.load_from_serialized_proto(proto)
    except (RuntimeError, ValueError, OSError) as error:
        raise UserError(f"{file} is damaged, or not a SentencePiece model.") from error
    return model
