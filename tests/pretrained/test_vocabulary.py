"""Published tokenizers: what they lose, and the settings in the files around them."""

import json
import shutil

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

import minitransformer as mt
from tests.pretrained.tiny import STORED

CONFIG = "tokenizer_config.json"


def numbered(pieces):
    return {piece: i for i, piece in enumerate(pieces.split())}


def tokenizer_of(kind):
    """Each family's usual kind, with room in the 16 rows for more tokens."""
    if kind == "gpt2":
        made = Tokenizer(models.BPE(numbered("<|endoftext|> a b Ġ Ġa < >"), [("Ġ", "a")]))
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif kind == "llama":
        pieces = numbered("<unk> <s> </s> ▁ a <0xC3> <0xA9> <0x0A> <0xEF> <0xBF> <0xBD>")
        made = Tokenizer(models.BPE(pieces, [], unk_token="<unk>", byte_fallback=True))
        spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        made.normalizer = normalizers.Sequence(spaces)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    elif kind == "bert":
        pieces = numbered("[PAD] [UNK] [CLS] [SEP] [MASK] a ##a e ##e z A é <mask>")
        made = Tokenizer(models.WordPiece(pieces, unk_token="[UNK]"))
        made.normalizer = normalizers.BertNormalizer()
        made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    else:
        pieces = numbered("<pad> </s> <unk> ▁ a é ! ' s")
        made = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 2))
        made.pre_tokenizer, made.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    marks = "<|endoftext|>", "<unk>", "<s>", "</s>", "[UNK]", "[MASK]"
    made.add_special_tokens([mark for mark in marks if mark in made.get_vocab()])
    return made


def write(folder, kind, files=(), tokenizer=None):
    shutil.copytree(STORED / kind, folder, dirs_exist_ok=True)
    (tokenizer or tokenizer_of(kind)).save(str(folder / "tokenizer.json"))
    for name, table in dict(files).items():
        (folder / name).write_text(json.dumps(table))
    return {"bert": mt.MaskFiller, "t5": mt.Translator}.get(kind, mt.TextGenerator).load(folder)


def test_characters_that_t5_loses(tmp_path):
    texts = ["a{a\u200b e\u0301", "", "a 猫{~"]
    assert write(tmp_path, "t5").tokenizer.lost_characters(texts) == ["{", "猫", "~"]


def test_characters_that_bert_loses(tmp_path):
    lost = write(tmp_path, "bert").tokenizer.lost_characters
    assert lost(["Aé [MASK] [UNK] z"]) == []
    assert lost(["a🐢e a\ufffd"]) == ["🐢", "\ufffd"]  # an unknown word, and a dropped character
    assert lost(["az"]) == ["a", "z"]  # no word can go on with z


def test_generate_and_fill_warn_of_lost_characters(tmp_path, capsys):
    write(tmp_path / "1", "bert").fill("a [MASK] 猫")
    write(tmp_path / "2", "gpt2").generate("a ~", 1)
    first, second = capsys.readouterr().err.splitlines()
    assert "猫" in first and "~" in second


def test_a_vocabulary_with_no_unknown_token(tmp_path):
    generator = write(tmp_path, "gpt2", tokenizer=Tokenizer(models.WordLevel(numbered("ab cd"))))
    assert generator.tokenizer.lost_characters(["cd"]) == []
    with pytest.raises(mt.UserError, match="cannot encode 'ef'"):
        generator.generate("ef")


ADDED = {"7": {"content": "<ab>", "lstrip": True, "special": False}, "8": {"content": "bb"}}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
AMENDMENTS = [
    ("gpt2", {}, "a a", "a Ġa"),
    ("gpt2", {CONFIG: {"add_prefix_space": True}}, "a a", "Ġa Ġa"),
    (
        "gpt2",
        {CONFIG: {"add_prefix_space": True, "tokenizer_class": "PreTrainedTokenizerFast"}},
        "a",
        "a",
    ),
    ("gpt2", {CONFIG: {"added_tokens_decoder": ADDED}}, "a <ab>bb", "a <ab> bb"),
    ("gpt2", {"added_tokens.json": {"bb": 8, "<ab>": 7}}, "a <ab>bb", "a Ġ <ab> bb"),
    ("gpt2", {"special_tokens_map.json": {"sep_token": {"content": "<b>"}}}, "a<b>", "a <b>"),
    (
        "gpt2",
        {CONFIG: {"additional_special_tokens": ["<b>"], "pad_token": "<a>"}},
        "<b><a>",
        "<b> <a>",
    ),
    ("gpt2", {CONFIG: {"pad_token": "<a>", "split_special_tokens": True}}, "<a>", "< a >"),
    ("llama", {}, " a", "▁ ▁ a"),
    ("llama", {CONFIG: LLAMA}, " a", "▁ a"),
    ("llama", {CONFIG: LLAMA | {"legacy": True}}, "a</s>a", "▁ a </s> ▁ a"),
    ("llama", {CONFIG: LLAMA | {"legacy": False}}, "a</s>a", "▁ a </s> a"),
    ("llama", {CONFIG: LLAMA | {"add_prefix_space": False}}, "a a", "a ▁ a"),
    ("bert", {}, "A é", "[CLS] a e [SEP]"),
    ("bert", {CONFIG: {"do_lower_case": False}}, "A é", "[CLS] A é [SEP]"),
    ("bert", {CONFIG: {"strip_accents": False}}, "A é", "[CLS] a é [SEP]"),
    ("bert", {CONFIG: {"tokenize_chinese_chars": False}}, "a猫", "[CLS] [UNK] [SEP]"),
]


@pytest.mark.parametrize(("kind", "files", "text", "want"), AMENDMENTS)
def test_the_files_beside_tokenizer_json(kind, files, text, want, tmp_path, capsys):
    tokenizer = write(tmp_path, kind, files).tokenizer
    assert tokenizer.pieces(tokenizer.encode([text])[0]) == want.split()
    assert "Warning" not in capsys.readouterr().err


def test_padding_cutting_and_dropout_are_off(tmp_path):
    made = tokenizer_of("gpt2")
    made.enable_padding(length=9)
    made.enable_truncation(2)
    made.model.dropout = 1.0
    assert write(tmp_path, "gpt2", tokenizer=made).tokenizer.encode([" a a a"]) == [[4, 4, 4]]


def test_a_blank_is_the_models_own_mask_token(tmp_path):
    filler = write(tmp_path, "bert", {CONFIG: {"mask_token": "<mask>"}})
    assert filler.attention("a [MASK]")[0] == ["[CLS]", "a", "<mask>", "[SEP]"]


def test_a_token_with_no_row_is_only_text(altered):
    folder = altered("gpt2", file="added_tokens.json", **{"[PAD]": 16})
    altered("gpt2", file=CONFIG, pad_token="[PAD]")
    assert mt.TextGenerator.load(folder).tokenizer.encode(["[PAD]"]) == [[2]]


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({CONFIG: {"auto_map": {"AutoTokenizer": ["mine.Mine", None]}}}, "has auto_map"),
        ({CONFIG: {"add_prefix_space": "no"}}, "has add_prefix_space"),
        ({CONFIG: {"added_tokens_decoder": {"x": 1}}}, "tokens are damaged"),
        ({CONFIG: {"pad_token": 5}}, "tokens are damaged"),
        ({CONFIG: []}, f"{CONFIG} is damaged"),
        ({"added_tokens.json": {"bb": 9}}, "added_tokens.json gives 'bb' the id 9"),
    ],
)
def test_refusals(files, complaint, tmp_path):
    with pytest.raises(mt.UserError, match=complaint):
        write(tmp_path, "gpt2", files)


@pytest.mark.parametrize(("key", "value"), [("add_bos_token", True), ("tokenizer_class", "Mine")])
def test_what_tokenizer_json_overrules_is_named(key, value, tmp_path, capsys):
    write(tmp_path, "llama", {CONFIG: {key: value, "add_eos_token": False}})
    said = capsys.readouterr().err
    assert f"'{key}' = " in said and "add_eos_token" not in said


@pytest.mark.parametrize(("tidy", "want"), [(False, "a ! a ' a 's"), (True, "a! a'a's")])
def test_t5_tidies_its_spaces_if_it_is_told_to(tidy, want, tmp_path):
    tokenizer = write(tmp_path, "t5", {CONFIG: {"clean_up_tokenization_spaces": tidy}}).tokenizer
    assert tokenizer.decode([4, 3, 6, 3, 4, 3, 7, 3, 4, 3, 7, 8]) == want


@pytest.mark.parametrize("prompt", ["a", "é", "éé", "\ufffd", "a\n"])
@pytest.mark.parametrize(
    ("tokens", "want"), [([7, 4], "\na"), ([5, 6, 3, 4], "é a"), ([5, 6, 5], "é\ufffd")]
)
def test_bytes_that_follow_bytes(prompt, tokens, want, tmp_path, monkeypatch):
    generator = write(tmp_path, "llama")
    monkeypatch.setattr(generator, "tokens", lambda *_: iter(tokens))
    assert generator.generate(prompt) == want
