"""Saving a translator from one's own loop, and exporting one to CTranslate2."""

import os
import sys

import numpy as np
import pytest

import minitransformer as mt
from benchmarks.exported import agreement
from tests.corpus import MICRO, PAIRS, contents
from tests.installing import need_the_index, succeed, uv

SOURCES, TARGETS = ([pair[side] for pair in PAIRS[:40]] for side in (0, 1))
TOKENIZER = mt.Tokenizer.train(SOURCES + TARGETS, 120)


class Louder(mt.Transformer):
    def __init__(self, config, rng, gain=2):
        super().__init__(config, rng)
        self.gain = gain

    def logits(self, states):
        return super().logits(states) * self.gain


def made(kind=mt.Transformer, keywords=None, **changes):
    """Every weight is random: gains of 1 and biases of 0 would hide a mix-up."""
    shape = {"vocab_size": len(TOKENIZER), "layers": 2, "d_model": 16, "d_ff": 24, "max_length": 40}
    rng = np.random.default_rng(0)
    model = kind(mt.ModelConfig(**shape | changes), rng, **keywords or {})
    for parameter in model.parameters():
        parameter.data += rng.normal(0, 0.2, parameter.shape).astype("f4")
    return mt.Translator(model, TOKENIZER)


def test_a_saved_translator_is_a_run(cli, corpus, tmp_path):
    translator, out = made(norm="post", tie_embeddings=False), tmp_path / "a/run"
    translator.save(out)
    assert mt.Translator.load(out).n_best(SOURCES[:3]) == translator.n_best(SOURCES[:3])
    assert cli("evaluate", out, "--test", *corpus, "--beam", 1)[0] == 0
    assert "does not say what it was" in cli("evaluate", out, "--test", *corpus, "--shortlist")[2]
    assert "name it in --init-from" in cli("train", "--out", out, "--resume")[2]
    mt.train(out=tmp_path / "more", init_from=out, train=corpus, max_steps=2, quiet=True)
    before = contents(out)
    with pytest.raises(mt.UserError, match="already exists"):
        made().save(out)
    assert contents(out) == before


def test_a_model_is_saved_only_if_it_can_be_built_again(tmp_path):
    translator, out = made(Louder, {"gain": 3}), tmp_path / "a/run"
    with pytest.raises(mt.UserError, match=r"Louder\(config, rng\) does not build this model"):
        translator.save(out)
    with pytest.raises(mt.UserError, match=r"vocab_size=len\(tokenizer\)"):
        made(vocab_size=500).save(out)
    (grown := made()).model.extra = mt.nn.parameter([1.0])
    with pytest.raises(mt.UserError, match="does not build this model"):
        grown.save(out)
    grown.model.extra.data[0] = np.nan
    with pytest.raises(mt.UserError, match="extra is not finite"):
        grown.save(out)
    assert list(tmp_path.iterdir()) == []
    translator.save(out, set={"gain": 3})
    mt.Translator.load(out, model=Louder).save(tmp_path / "copy")  # which keeps the keywords
    assert mt.Translator.load(tmp_path / "copy", model=Louder).model.gain == 3
    with pytest.raises(mt.UserError, match="made by Louder"):
        mt.Translator.load(out)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"positions": "alibi"}, "--positions alibi"),
        ({"d_k": 6}, "--d-k 6"),
        ({"d_v": 6}, "--d-v 6"),
        ({"kind": Louder}, "this Louder"),
        ({"kind": mt.T5}, "this T5"),
    ],
)
def test_what_ctranslate2_cannot_express_is_named(options, complaint, tmp_path):
    with pytest.raises(mt.UserError, match=complaint):
        mt.export(made(**options), to="ctranslate2", out=tmp_path / "a/out")
    assert list(tmp_path.iterdir()) == []


def test_other_refusals(cli, run, corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    mt.train_lm(out=tmp_path / "bert", kind="bert", train=corpus[0], quiet=True, **MICRO)
    before = contents(tmp_path)
    for source, to, out, complaint in (
        (run, "ctranslate2", "new", '".[export]"'),
        (run, "transformers", "new", "began with --init-from"),
        (run, "ctranslate2", "bert", "already exists"),
        (run, "ctranslate2", "bert/config.json", "already exists"),
        (run, "ctranslate2", "bert/config.json/new", "Cannot write"),
        (tmp_path / "bert", "transformers", "new", "fills in blanks, which neither"),
    ):
        status, _, err = cli("export", source, "--to", to, "--out", tmp_path / out)
        assert status == 1 and complaint in err
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"norm": "post", "decoder_layers": 1, "activation": "gelu"},
        {"positions": "rope", "rope_base": 50, "norm": "post", "activation": "swish"},
        {"positions": "rope", "activation": "swiglu", "norm_type": "rms", "bias": False},
        {"positions": "learned", "activation": "gelu-tanh", "norm_eps": 0.1, "kv_heads": 2},
        {"activation": "geglu", "tie_embeddings": False, "embedding_scale": 1.0},
        {"embedding_scale": 2.5, "d_k": 4},
    ],
    ids=str,
)
def test_ctranslate2_gives_our_log_probabilities(changes, tmp_path):
    ctranslate2, translator = pytest.importorskip("ctranslate2"), made(**changes)
    mt.export(translator, to="ctranslate2", out=tmp_path)
    sides = [[TOKENIZER.pieces(i) for i in TOKENIZER.encode(s[:4])] for s in (SOURCES, TARGETS)]
    theirs = ctranslate2.Translator(str(tmp_path)).score_batch(*sides)
    want = translator.score(SOURCES[:4], TARGETS[:4])
    assert [sum(result.log_probs) for result in theirs] == pytest.approx(want, abs=1e-3)


@pytest.mark.slow
def test_an_export_that_computes_something_else_is_not_kept(tmp_path, monkeypatch):
    pytest.importorskip("ctranslate2")
    wrong = {"relu": ("GELU", False)}
    monkeypatch.setattr("minitransformer.tasks.export.to_ctranslate2._ACTIVATIONS", wrong)
    with pytest.raises(mt.UserError, match="computes something else"):
        mt.export(made(), to="ctranslate2", out=tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_readme_works_with_nothing_of_ours(run, train, tmp_path):
    pytest.importorskip("ctranslate2")
    need_the_index()
    python = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    succeed(uv("venv", "--python", sys.executable, tmp_path / "venv"))
    succeed(uv("pip", "install", "--python", python, "ctranslate2", "sentencepiece"))
    odd = ["", " ", "The  dog\tsees 猫 <s>.", "Das Ma\u0308dchen", "dog " * 80]
    for folder in (run, train(preset="quick", max_steps=150, lr=0.01, quiet=True)):
        same, distinct = agreement(folder, "ctranslate2", SOURCES + odd, python)
        assert same == len(SOURCES + odd) and distinct > 10
