"""Vocabulary size, character coverage, special ids and round trips."""

import io

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.data import tokenizer as tokenizer_module
from minitransformer.data.text import clean, is_blank
from minitransformer.data.tokenizer import BOS, EOS, PAD, UNK, Tokenizer
from minitransformer.errors import UserError
from tests.data.test_text import seeded

TEXTS = ["The kettle is warm.", "Der Kessel ist warm.", "Der Kahn\u200b ist nah."]


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.train(TEXTS, 8_000)


def round_trip(tokenizer, texts):
    return [tokenizer.decode(ids) for ids in tokenizer.encode(texts)]


def test_the_size_is_a_ceiling(tokenizer):
    assert 30 < len(tokenizer) < 200
    assert len(Tokenizer.train(TEXTS, 30)) == 30
    assert len(Tokenizer.train(TEXTS, 10**12)) == len(tokenizer)


def test_too_small_a_size_names_the_smallest_that_works():
    with pytest.raises(UserError, match="at least --vocab-size 8,"):
        Tokenizer.train(["abc cab"], 7)
    assert round_trip(Tokenizer.train(["abc cab"], 8), ["abc cab"]) == ["abc cab"]


def test_training_is_silent_and_repeatable(tokenizer, capfd):
    assert Tokenizer.train(TEXTS, 8_000).to_bytes() == tokenizer.to_bytes()
    assert capfd.readouterr() == ("", "")
    assert Tokenizer(tokenizer.to_bytes()).encode(TEXTS) == tokenizer.encode(TEXTS)


@pytest.mark.parametrize(
    "rare",
    ["Über 7 Äpfel?", "10 m² …", "你好，好吗？", "می\u200cروم", "แมวนอน", "🦉", "<s> <unk> </s>"],
)
def test_what_was_seen_once_comes_back_unchanged(rare):
    tokenizer = Tokenizer.train([*TEXTS * 500, rare], 60)
    assert round_trip(tokenizer, [rare]) == [rare]


def test_a_character_seen_once_in_forty_million_is_covered():
    tokenizer = Tokenizer.train(["abcdefghijklmnopqrstuvwx " * 40] * 40_000 + ["ß"], 40)
    assert round_trip(tokenizer, ["ß"]) == ["ß"]


def test_sampling_and_cutting_lose_no_character(monkeypatch):
    monkeypatch.setattr(tokenizer_module, "_MAX_SENTENCES", 5)
    texts = [f"word {chr(0x4E00 + i)}" for i in range(50)] + ["猫" * 70_000 + "犬"]
    tokenizer = Tokenizer.train(texts, 200)
    assert round_trip(tokenizer, texts) == texts
    assert Tokenizer.train(texts, 200).to_bytes() == tokenizer.to_bytes()
    assert round_trip(Tokenizer.train(texts[-1:], 200), texts[-1:]) == texts[-1:]


@seeded
@given(st.lists(st.text(st.characters(exclude_characters="\u2581\u2585")), max_size=4))
def test_any_training_text_round_trips(texts):
    texts = [*texts, "a"]
    expected = ["" if is_blank(text) else clean(text) for text in texts]
    assert round_trip(Tokenizer.train(texts, 500), texts) == expected


def test_unseen_characters_are_unknown(tokenizer):
    [ids] = tokenizer.encode(["warm ж"])
    assert ids[-1] == UNK
    assert tokenizer.decode(ids) == "warm ⁇"


def test_lost_characters_are_listed_once_in_order(tokenizer):
    assert tokenizer.lost_characters(TEXTS) == []
    texts = ["\x1b[1mwarm\t\u00a0ж", "\u2060", "▁ я ж", "wa\u00adrm z\u030c"]
    assert tokenizer.lost_characters(texts) == ["ж", "▁", "я", "\u00ad", "ž"]


def test_nothing_visible_has_no_ids(tokenizer):
    assert tokenizer.encode(["", "  ", "\u200b", "\ufeff\n"]) == [[], [], [], []]
    with pytest.raises(UserError, match="no text"):
        Tokenizer.train(["", "\u200b"], 100)


def test_special_and_blank_ids(tokenizer):
    assert tokenizer.pieces([PAD, UNK, BOS, EOS]) == ["<pad>", "<unk>", "<s>", "</s>"]
    blank = set(tokenizer.pieces(tokenizer.blank_ids))
    assert blank == {"<pad>", "<s>", "</s>", "▁", "\u200b"}
    [ids] = tokenizer.encode([" The\tkettle\n"])
    assert tokenizer.decode(np.array([BOS, *ids, EOS, PAD])) == "The kettle"


def test_misuse_gets_a_message(tokenizer):
    for bad in -1, len(tokenizer):
        with pytest.raises(UserError, match="outside this vocabulary"):
            tokenizer.decode([bad])
    with pytest.raises(UserError, match="list of sentences"):
        tokenizer.encode("warm")
    with pytest.raises(UserError, match="list of sentences"):
        Tokenizer.train("The kettle is warm.", 100)
    with pytest.raises(UserError, match=r"texts\[1\] is None"):
        tokenizer.encode(["warm", None])


@pytest.mark.parametrize("ids", [[4.7], ["4"], [[4, 5]], np.array([[4]]), [np.nan], 4, None, "45"])
def test_only_whole_numbers_are_ids(tokenizer, ids):
    for method in tokenizer.decode, tokenizer.pieces:
        with pytest.raises(UserError, match="ids of one sentence"):
            method(ids)


def test_generators_serve_as_lists(tokenizer):
    assert Tokenizer.train(iter(TEXTS), 100).to_bytes() == Tokenizer.train(TEXTS, 100).to_bytes()
    [ids] = tokenizer.encode(iter(["warm"]))
    assert tokenizer.decode(iter(ids)) == tokenizer.decode(np.array(ids, float)) == "warm"


def test_a_damaged_model_is_refused_quietly(tokenizer, capfd):
    for proto in b"", b"<html>", tokenizer.to_bytes()[:-3]:
        with pytest.raises(UserError, match="damaged"):
            Tokenizer(proto)
    assert capfd.readouterr() == ("", "")


def foreign_model(**options):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_writer=proto,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return proto.getvalue()


def test_a_model_without_a_padding_id_is_refused():
    with pytest.raises(UserError, match=r"\(-1, 0, 1, 2\).*pad_id=0"):
        Tokenizer(foreign_model())


def test_a_byte_piece_cannot_break_the_line():
    tokenizer = Tokenizer(foreign_model(pad_id=0, unk_id=1, bos_id=2, eos_id=3, byte_fallback=True))
    pieces = tokenizer.pieces(range(len(tokenizer)))
    assert tokenizer.decode([pieces.index(p) for p in ("<0x41>", "<0x0A>", "<0x42>")]) == "A B"
