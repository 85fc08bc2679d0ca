"""Published tokenizers: what they lose, and the settings in the files around them."""

import shutil

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import minitransformer as mt
from tests.published.tiny import STORED


def with_tokenizer(folder, kind, model, **parts):
    shutil.copytree(STORED / kind, folder, dirs_exist_ok=True)
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def numbered(pieces):
    return {piece: i for i, piece in enumerate(pieces.split())}


def test_characters_that_t5_loses(tmp_path):
    model = models.Unigram([(p, -1.0) for p in ["<pad>", "</s>", "<unk>", "▁", "a", "é"]], 2)
    with_tokenizer(tmp_path, "t5", model, pre_tokenizer=pre_tokenizers.Metaspace())
    texts = ["a{a\u200b e\u0301", "", "a 猫{~"]
    assert mt.Translator.load(tmp_path).tokenizer._lost(texts) == ["{", "猫", "~"]


def test_characters_that_bert_loses(tmp_path):
    model = models.WordPiece(numbered("[UNK] [MASK] a ##a e ##e z"), unk_token="[UNK]")
    parts = {
        "normalizer": normalizers.BertNormalizer(),
        "pre_tokenizer": pre_tokenizers.Split(" ", "removed"),
    }
    with_tokenizer(tmp_path, "bert", model, **parts)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.add_special_tokens(["[UNK]", "[MASK]"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    lost = mt.MaskFiller.load(tmp_path).tokenizer._lost
    assert lost(["Aé [MASK] [UNK] z"]) == []
    assert lost(["a🐢e a\ufffd"]) == ["🐢", "\ufffd"]  # an unknown word, and a dropped character
    assert lost(["az"]) == ["a", "z"]  # no word can go on with z
