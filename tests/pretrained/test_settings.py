"""A model's own settings are obeyed, refused by name, or at the least warned about."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import minitransformer as mt
from minitransformer.pretrained.generation import Rules
from minitransformer.pretrained.terms import Settings
from tests.pretrained.tiny import KINDS, STORED, TRANSLATORS, WORDS, our_logits

GENERATION = "generation_config.json"
GREEDY = json.loads((STORED / "llama/expected.json").read_text())["greedy"]
FIRST, LAST = WORDS.index(GREEDY[0]), WORDS.index(GREEDY[-1])
OPENERS = {"bert": mt.MaskFiller, "vit": mt.ImageClassifier} | dict.fromkeys(
    TRANSLATORS, mt.Translator
)


def load(kind, folder):
    return OPENERS.get(kind, mt.TextGenerator).load(folder)


def greedy(folder):
    return load("llama", folder).generate("a dog", 20, temperature=0).split()


@pytest.mark.parametrize("kind", KINDS)
def test_only_an_unknown_field_gets_a_warning(kind, altered, capsys):
    load(kind, STORED / kind)
    assert "Warning" not in capsys.readouterr().err
    others = ["preprocessor_config.json"] if kind == "vit" else ["tokenizer_config.json"]
    files = ["config.json", *others, *([] if kind in ("vit", "bert") else [GENERATION])]
    for file in files:
        folder = altered(kind, file=file, logit_cap=30, unset=None)
    load(kind, folder)
    said = capsys.readouterr().err
    assert all(f"'logit_cap' = 30 in {file}" in said for file in files) and "unset" not in said


def test_the_end_marks_of_generation_config_replace_those_of_config(altered):
    assert greedy(altered("llama", eos_token_id=FIRST)) == []
    assert greedy(altered("llama", file=GENERATION, do_sample=True)) == []
    folder = altered("llama", file=GENERATION, eos_token_id=[1, LAST])
    assert greedy(folder) == GREEDY[: GREEDY.index(GREEDY[-1])] != []


def test_the_caller_decides_how_to_draw(altered, capsys):
    theirs = {"do_sample": True, "temperature": 9, "num_beams": 3, "max_new_tokens": 2}
    assert greedy(altered("llama", file=GENERATION, **theirs)) == GREEDY
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("file", ["config.json", GENERATION])
def test_rules_reach_generate(file, altered):
    words = greedy(altered("llama", file=file, no_repeat_ngram_size=1, suppress_tokens=[1]))
    assert sorted(["a", "dog", "</s>", *words]) == sorted(WORDS)  # and then nothing is left


@pytest.mark.parametrize(
    ("rule", "want"),
    [
        ({}, [4, -4, 4, 4]),
        ({"repetition_penalty": 2}, [2, -8, 2, 4]),
        ({"no_repeat_ngram_size": 2}, [4, -4, -np.inf, 4]),
        ({"bad_words_ids": [[0], [3], [2, 1, 2], [0, 1]]}, [-np.inf, -4, -np.inf, 4]),
    ],
)
def test_rules(rule, want):
    logits = np.array([4.0, -4, 4, 4])
    Rules(Settings(rule), 4, stops=[3]).apply(logits, [0, 1, 2, 1])
    assert logits.tolist() == want


@pytest.mark.parametrize("file", ["config.json", GENERATION])
@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("gpt2", "min_new_tokens", 5),
        ("gpt2", "stop_strings", ["dog"]),
        ("gpt2", "sequence_bias", [[[6], -1.0]]),
        ("gpt2", "eos_token_id", 99),
        ("gpt2", "bad_words_ids", [[99]]),
        ("gpt2", "bad_words_ids", [6]),
        ("gpt2", "repetition_penalty", "high"),
        ("t5", "no_repeat_ngram_size", 3),
        ("t5", "forced_bos_token_id", 6),
        ("t5", "eos_token_id", [1, 5]),
        ("t5", "eos_token_id", 5),
        ("t5", "pad_token_id", 1),
    ],
)
def test_a_rule_is_refused_by_name(kind, key, value, file, altered):
    with pytest.raises(mt.UserError, match=f": {file} has {key} = "):
        load(kind, altered(kind, file=file, **{key: value}))


def test_t5s_marks(altered):
    folder = altered("t5", file=GENERATION, decoder_start_token_id=4, pad_token_id=2)
    assert load("t5", folder).tokenizer.specials == (4, 1, (2,))


def test_t5s_tasks_with_one_target(altered):
    def tasks(**prefixes):
        named = {f"translation_{pair}": {"prefix": f"{p} "} for pair, p in prefixes.items()}
        return altered("t5", task_specific_params=named)

    def prefix(folder, to=None):
        tokenizer = mt.Translator.load(folder, to=to).tokenizer
        return tokenizer.pieces(tokenizer.encode(["a"])[0])[0]

    folder = tasks(es_to_de="cat", en_to_de="dog", fr_to_de="Hund", fr_to_ro="the")
    found = [prefix(folder, to) for to in (None, "de", "fr_to_de", "ro")]
    assert found == ["dog", "dog", "Hund", "the"]
    with pytest.raises(mt.UserError, match="--to must be one of es_to_de, fr_to_de"):
        prefix(tasks(es_to_de="cat", fr_to_de="Hund"))
    altered("t5", task_specific_params={"translation_en_to_de": {"min_length": 9}})
    with pytest.raises(mt.UserError, match="translation_en_to_de has min_length = 9"):
        prefix(folder)


@pytest.mark.parametrize(("kind", "key"), [("gpt2", "n_head"), ("t5", "num_heads")])
def test_a_fields_other_name_wins(kind, key, altered):
    model = mt.load_pretrained(altered(kind, **{key: 1}, num_attention_heads=2))
    assert (our_logits(model).data == our_logits(mt.load_pretrained(STORED / kind)).data).all()


@pytest.mark.parametrize("alone", [False, True])
def test_an_adapter_is_refused(alone, altered):
    folder = altered("gpt2", file="adapter_config.json", peft_type="LORA")
    if alone:
        (folder / "config.json").unlink()
    with pytest.raises(mt.UserError, match=r"adapter_config\.json.*merged"):
        load("gpt2", folder)


def test_shards_that_disagree(altered):
    where = {"one": "a.safetensors", "another": "b.safetensors"}
    folder = altered("gpt2", file="model.safetensors.index.json", weight_map=where)
    whole = (folder / "model.safetensors").rename(folder / "a.safetensors")
    name, tensor = load_file(whole).popitem()
    save_file({name: tensor + 1}, folder / "b.safetensors")
    with pytest.raises(mt.UserError, match=f"disagree about {name}"):
        mt.load_pretrained(folder)
