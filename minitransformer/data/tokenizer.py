"""Text to ids and back, with one byte-pair vocabulary for both languages (paper section 5.1)."""

import io
import random
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sentencepiece

from minitransformer.data.arguments import WrongType, as_texts
from minitransformer.data.spool import Sentences
from minitransformer.data.text import clean, is_blank
from minitransformer.errors import UserError

__all__ = ["BOS", "EOS", "PAD", "UNK", "Specials", "Tokenizer"]

PAD, UNK, BOS, EOS = 0, 1, 2, 3

_Texts = Sequence[str] | Sentences
_SPECIALS = 4
_MARKER = "\u2581"  # stands for the space before a word
_MAX_SENTENCES = 1_000_000  # more would hardly change which merges are the most frequent
_MAX_CHARACTERS = 1_000  # of one sentence; SentencePiece aborts on a very long unspaced one
_MAX_PIECES = 1_000_000
# SentencePiece's trainer skips a sentence that holds U+2585, and is blind inside special names.
_RESERVED = re.compile("\u2585|<pad>|<unk>|</?s>")


class Specials(NamedTuple):
    """The ids that a search must know. A published vocabulary has its own."""

    start: int = BOS
    end: int = EOS
    never: tuple[int, ...] = PAD, UNK, BOS  # in an output


class Tokenizer:
    """A SentencePiece model whose first four ids are PAD, UNK, BOS and EOS."""

    specials = Specials()

    def __init__(self, proto: bytes) -> None:
        self._proto = bytes(proto)
        self._model = model = sentencepiece.SentencePieceProcessor()
        try:
            model.load_from_serialized_proto(self._proto)
            ids = model.pad_id(), model.unk_id(), model.bos_id(), model.eos_id()
            texts = [model.decode([i]) for i in range(len(self))]
        except (RuntimeError, ValueError, OSError) as error:
            raise UserError("The tokenizer is damaged, or not a SentencePiece model.") from error
        if ids != (PAD, UNK, BOS, EOS):
            raise UserError(
                f"The tokenizer's ids for padding, unknown, start and end are {ids}. "
                f"Train it with pad_id={PAD}, unk_id={UNK}, bos_id={BOS} and eos_id={EOS}."
            )
        #: Ids that decode to nothing visible: PAD, BOS, EOS, the bare word marker and the like.
        self.blank_ids = [i for i, text in enumerate(texts) if is_blank(text)]

    @classmethod
    def train(cls, texts: Sequence[str], vocab_size: int) -> "Tokenizer":
        """Learn at most `vocab_size` pieces, with one for every character in `texts`."""
        return cls.train_on_stream(as_texts(texts, "texts"), vocab_size)

    @classmethod
    def train_on_stream(
        cls, texts: _Texts, vocab_size: int, symbols: Sequence[str] = ()
    ) -> "Tokenizer":
        """`symbols` get ids of their own, which no text ever encodes to."""
        sentences, counts = _training_text(texts)
        needed = _SPECIALS + len(symbols) + len(counts.keys() | {_MARKER})
        if vocab_size < needed:
            raise UserError(
                f"--vocab-size {vocab_size} is too small: this text needs {needed} pieces for "
                f"its characters alone. Use at least --vocab-size {needed}, and more to leave "
                "room for words."
            )
        # SentencePiece takes characters by falling frequency until its float32 coverage reads 1,
        # which in a large corpus is before the rarest. Required characters are taken first.
        threshold = counts.total() / 1e6
        rare = "".join(sorted(c for c, count in counts.items() if count < threshold))
        proto = io.BytesIO()
        optional: dict[str, Any] = {"control_symbols": list(symbols)} if symbols else {}
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=proto,
                model_type="bpe",
                vocab_size=min(vocab_size, _MAX_PIECES),
                hard_vocab_limit=False,  # a small corpus runs out of merges sooner
                character_coverage=1.0,
                required_chars=rare,
                **optional,
                normalization_rule_name="identity",  # `clean` is the only normalisation
                pad_id=PAD,
                unk_id=UNK,
                bos_id=BOS,
                eos_id=EOS,
                num_threads=1,  # the count is stored in the model, so it must not vary
                minloglevel=2,
            )
        except (RuntimeError, ValueError, OSError) as error:
            raise UserError(
                f"No vocabulary could be learned from this text with --vocab-size {vocab_size}."
            ) from error
        return cls(proto.getvalue())

    def to_bytes(self) -> bytes:
        """An ordinary SentencePiece model file."""
        return self._proto

    def __len__(self) -> int:
        return int(self._model.get_piece_size())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without BOS or EOS. A text with nothing visible has none."""
        texts = as_texts(texts, "texts")
        return [[] if is_blank(text) else self._model.encode(clean(text)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        """One line of text. PAD, BOS and EOS vanish, and UNK shows as ⁇."""
        return clean(self._model.decode(self._checked(ids)))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The piece behind each id, such as ▁dog."""
        return [self._model.id_to_piece(i) for i in self._checked(ids)]

    def unknown_characters(self, characters: Iterable[str]) -> list[str]:
        return [c for c in dict.fromkeys(characters) if UNK in self.encode([c])[0]]

    def lost_characters(self, texts: Iterable[str]) -> list[str]:
        """The distinct characters that `encode` makes unknown, or like ▁ reads as a space."""
        characters = dict.fromkeys("".join(clean(text) for text in texts if not is_blank(text)))
        return [c for c in characters if c == _MARKER or UNK in self._model.encode(c)]

    def symbols(self) -> dict[str, int]:
        ids = [i for i in range(_SPECIALS, len(self)) if self._model.is_control(i)]
        return dict(zip(self.pieces(ids), ids, strict=True))

    def _checked(self, ids: Sequence[int]) -> list[int]:
        try:
            given = list(ids)
            checked = [int(i) for i in given if not getattr(i, "ndim", 0)]
        except (TypeError, ValueError, OverflowError):
            checked = None
        if checked is None or checked != given:  # `int` also takes 4.7 and "4"
            raise WrongType(
                f"Pass the ids of one sentence, as whole numbers, not {reprlib.repr(ids)}."
            )
        size = len(self)
        for i in checked:
            if not 0 <= i < size:
                raise UserError(f"Id {i} is outside this vocabulary of {size} pieces.")
        return checked


def _training_text(texts: _Texts) -> tuple[list[str], Counter[str]]:
    """A bounded sample of `texts` that still holds all their characters, and its counts of them."""
    chosen: range | set[int] = range(len(texts))
    if len(texts) > _MAX_SENTENCES:
        chosen = set(random.Random(0).sample(range(len(texts)), _MAX_SENTENCES))
    sentences: list[str] = []
    alphabet: set[str] = set()
    counts: Counter[str] = Counter()
    for index, text in enumerate(map(clean, texts)):
        alphabet.update(text)
        if index in chosen and text:
            sentences.append(_RESERVED.sub(" ", text[:_MAX_CHARACTERS]))
            counts.update(sentences[-1])
    alphabet -= {" ", _MARKER, "\u2585"}
    if all(map(is_blank, alphabet)):
        raise UserError("There is no text to learn a vocabulary from.")
    missing = sorted(alphabet - counts.keys())
    counts.update(missing)
    del counts[" "]
    return sentences + missing, counts
