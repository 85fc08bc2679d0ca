import json
import shutil

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.data.batching import pad
from minitransformer.data.tokenizer import BOS, EOS, PAD, UNK
from minitransformer.decoding.next_token import NextToken
from tests.corpus import PAIRS

SENTENCES = [source for source, _ in PAIRS[:12]]


@pytest.fixture
def translator(run):
    return mt.Translator.load(run, device="cpu")


def test_training_taught_it_something(translator):
    assert translator.evaluate(*zip(*PAIRS[:50], strict=True)).chrf > 35


def test_the_cache_changes_nothing(translator):
    model, tokenizer = translator.model.astype(np.float64), translator.tokenizer
    source, lengths = pad(tokenizer.encode(SENTENCES))
    sentence = np.arange(len(source))

    def uncached(prefixes, parents):
        nonlocal sentence
        sentence = sentence[parents]
        memory = model.encode(source[sentence], lengths[sentence])
        states = model.decode(np.array([(BOS, *p) for p in prefixes]), memory, lengths[sentence])
        logits = model.logits(states).data[:, -1]
        logits[:, [PAD, UNK, BOS] + [EOS] * (not prefixes[0])] = -np.inf
        for row, prefix in zip(logits, prefixes, strict=True):
            if len(prefix) == 1 and prefix[0] in tokenizer.blank_ids:
                row[tokenizer.blank_ids] = -np.inf
        return logits

    expected = mt.beam_search(uncached, [48] * len(source), EOS, n_best=3)
    for got, want in zip(translator.n_best(SENTENCES, 3), expected, strict=True):
        assert [t.text for t in got] == [tokenizer.decode(h.tokens) for h in want]
        assert [t.score for t in got] == pytest.approx([h.score for h in want], abs=1e-9)


@pytest.mark.parametrize("beam", [1, 4])
def test_a_translation_does_not_depend_on_its_batch_or_kernels(translator, run, beam):
    alone = [translator.translate([sentence], beam)[0] for sentence in SENTENCES]
    assert translator.translate([*SENTENCES, "dog " * 40], beam, batch_size=5)[:-1] == alone
    assert (
        mt.Translator.load(run, device="cpu", kernels="plain").translate(SENTENCES, beam) == alone
    )


def test_only_blank_lines_give_blank_lines(translator, capsys):
    lines = ["Hello.", "", "   ", "\u200b", "猫", "dog " * 3000]
    assert [bool(x) for x in translator.translate(lines)] == [True, False, False, False, True, True]
    assert "Warning: cut from" in capsys.readouterr().err


def test_a_model_that_wants_to_say_nothing_says_something(translator):
    preference = np.zeros(len(translator.tokenizer), np.float32)
    preference[[UNK, *translator.tokenizer.blank_ids]] = 50
    logits = translator.model.logits
    translator.model.logits = lambda states: logits(states) + preference
    assert all(t.text.strip() for found in translator.n_best(SENTENCES, 4) for t in found)


def test_attention_maps_are_distributions_over_the_right_tokens(translator):
    maps = translator.attention(SENTENCES[0])
    assert maps.cross.shape == (1, 2, len(maps.target), len(maps.source))
    assert "".join(maps.target[:-1]).replace("▁", " ").strip() == translator.translate(SENTENCES)[0]
    for weights in (maps.encoder, maps.decoder, maps.cross):
        np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)
    assert not np.triu(maps.decoder, 1).any()


def test_bad_arguments(translator):
    with pytest.raises(TypeError, match="list of sentences"):
        translator.translate("A dog.")
    with pytest.raises(mt.UserError, match="--n-best"):
        translator.n_best(SENTENCES, 5, beam=4)
    with pytest.raises(mt.UserError, match="cannot pair"):
        translator.evaluate(SENTENCES, SENTENCES[:1])


def setting(**changes):
    def change(data):
        record = json.loads(data)
        return json.dumps(record | {"settings": record["settings"] | changes}).encode()

    return change


def other_tokenizer(_):
    return mt.Tokenizer.train([en for en, _ in PAIRS], 200).to_bytes()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", None, "is not a run"),
        ("config.json", lambda d: d[:40], "config.json is damaged"),
        ("config.json", lambda d: b"[]", "config.json is damaged"),
        ("config.json", lambda d: d.replace(b'"format": 2', b'"format": 3'), "Upgrade"),
        ("config.json", setting(layers="many"), "damaged: --layers"),
        ("config.json", setting(layers=2), "does not fit config.json"),
        ("config.json", setting(d_model=2**20), "memory is free"),
        ("model.safetensors", None, "no model.safetensors yet"),
        ("model.safetensors", lambda d: d[:-100], "is damaged"),
        ("model.safetensors", lambda d: d[:-4] + bytes(4), "checksum"),
        ("model.safetensors", lambda d: b"cos\ngetcwd\n(tR.", "not a safetensors file"),
        ("tokenizer.model", None, "Cannot read"),
        ("tokenizer.model", lambda d: d[:50], "damaged"),
        ("tokenizer.model", other_tokenizer, "was not trained with"),
    ],
)
def test_a_damaged_run_gets_a_clear_message(run, tmp_path, name, damage, message):
    path = shutil.copytree(run, tmp_path / "copy") / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(mt.UserError, match=message):
        mt.Translator.load(path.parent)


@pytest.mark.parametrize("name", ["self_attention", "cross_attention"])
def test_a_layer_that_ignores_the_cache_still_translates_rightly(translator, run, name, capsys):
    class Forgetful(mt.nn.MultiHeadAttention):
        def forward(self, x, memory=None, mask=None, cache=None):
            return super().forward(x, memory, mask)

    expected, other = translator.translate(SENTENCES), mt.Translator.load(run, device="cpu")
    assert "KV cache" not in capsys.readouterr().err
    getattr(other.model.decoder[0], name).layer.__class__ = Forgetful
    assert other.translate(SENTENCES) == expected
    assert "ignores the KV cache" in capsys.readouterr().err


def test_after_a_bare_space_each_blank_token_is_banned_once(run):
    translator = mt.Translator.load(run, device="cpu")
    blank = translator.tokenizer.blank_ids
    with mt.no_grad():
        step = NextToken(translator.model, [[5]], blank)
        step([()], [0])
        rows, tokens = step([(5,), (blank[-1],)], [0, 0]).banned
    assert sorted(tokens[rows == 0]) == [0, 1, 2]
    assert sorted(tokens[rows == 1]) == sorted({1, *blank})
