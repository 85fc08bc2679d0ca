"""Runs of format 1, and what the code that wrote them made of them. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

import minitransformer as mt
from tests.corpus import contents, metrics
from tests.stored.squashed import Squashed

STORED = Path(__file__).parent.parent / "stored"
EXPECTED = json.loads((STORED / "format-1-tasks.json").read_bytes())
EXPECTED["translator"] = json.loads((STORED / "format-1.json").read_bytes())


def stored(name):
    return STORED / ("format-1" if name == "translator" else f"format-1-{name}")


@pytest.mark.parametrize(("name", "model"), [("translator", None), ("custom", Squashed)])
def test_it_translates_as_it_did(name, model):
    translator = mt.Translator.load(stored(name), device="cpu", model=model)
    found = [best for (best,) in translator.n_best(EXPECTED[name]["sources"], 1)]
    assert [t.text for t in found] == EXPECTED[name]["translations"]
    assert [t.score for t in found] == pytest.approx(EXPECTED[name]["scores"], abs=1e-3)


def test_a_custom_run_is_not_taken_for_the_stock_model_although_its_weights_fit(tmp_path):
    run, data = shutil.copytree(stored("custom"), tmp_path / "run"), STORED / "format-1.tsv"
    before = contents(run)
    with pytest.raises(mt.UserError, match="Squashed"):
        mt.Translator.load(run, device="cpu")
    with pytest.raises(mt.UserError, match="Squashed"):
        mt.train(out=run, resume=True, train=data, valid=data, max_steps=70)
    assert contents(run) == before


def test_it_parses_as_it_did():
    parser, expected = mt.Parser.load(stored("parser"), device="cpu"), EXPECTED["parser"]
    assert parser.parse(expected["sentences"]) == expected["trees"]


def test_it_generates_as_it_did():
    writer, expected = mt.TextGenerator.load(stored("gpt"), device="cpu"), EXPECTED["gpt"]
    assert writer.generate(expected["prompt"], 10, temperature=0) == expected["continuation"]


def test_it_fills_as_it_did():
    filler, expected = mt.MaskFiller.load(stored("bert"), device="cpu"), EXPECTED["bert"]
    (guesses,) = filler.fill(expected["text"], top=3)
    assert dict(guesses) == pytest.approx(dict(expected["guesses"]), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "trainer", "suffix", "more"),
    [
        ("translator", "train", "tsv", {}),
        ("custom", "train", "tsv", {"model": Squashed}),
        ("parser", "train_parser", "mrg", {}),
        ("gpt", "train_lm", "txt", {}),
        ("bert", "train_lm", "txt", {}),
    ],
)
def test_it_resumes_as_it_did(tmp_path, name, trainer, suffix, more):
    run, data = shutil.copytree(stored(name), tmp_path / "run"), STORED / f"format-1.{suffix}"
    before = metrics(run)
    steps = before[-1]["step"] + 10
    getattr(mt, trainer)(out=run, resume=True, train=data, valid=data, max_steps=steps, **more)
    *old, new = metrics(run)
    assert old == before
    assert new["loss"] == pytest.approx(EXPECTED[name]["next_loss"], abs=1e-3)
    assert new["target_tokens"] == EXPECTED[name]["next_target_tokens"]


def test_an_ablation_that_was_stopped_in_its_second_run_ends_as_it_did(tmp_path, monkeypatch):
    monkeypatch.setattr(mt.plots, "ablation", lambda rows, path: None)
    out, data = shutil.copytree(stored("ablation"), tmp_path / "out"), STORED / "format-1.tsv"
    finished, begun = contents(out / "base-seed-1"), metrics(out / "narrow-seed-1")
    rows = mt.ablate(out=out, resume=True, train=data, valid=data)
    assert rows == [
        row | {"perplexity": pytest.approx(row["perplexity"], abs=1e-3)}
        for row in EXPECTED["ablation"]
    ]
    assert contents(out / "base-seed-1") == finished
    assert metrics(out / "narrow-seed-1")[: len(begun)] == begun
