"""An ablation whose base or variations have a model, an optimiser or a schedule of the user's."""

import json
import shlex
import signal
from pathlib import Path

import pytest

import minitransformer as mt
from minitransformer.cli import main
from minitransformer.tasks.ablation import running
from tests.corpus import MICRO, as_flags, contents, model_bytes

TINY = MICRO | {"max_steps": 2, "max_length": 24, "quiet": True}
MINE = """
import numpy as np
import minitransformer as mt

class Scaled(mt.Transformer):
    def __init__(self, config, rng, spare=1, factor=2.0):
        super().__init__(config, rng)
        self.spare, self.factor = mt.nn.parameter(np.ones(spare)), factor

    def logits(self, states):
        return super().logits(states * self.spare.mean() * self.factor)

class Flat(mt.Transformer):
    def logits(self, states):
        return super().logits(states).sum(-1)

class Sign(mt.optim.Optimizer):
    def update(self, weight, grad, state, rate):
        weight -= rate * np.sign(grad)

class Idle(mt.optim.Optimizer):
    def update(self, weight, grad, state, rate):
        pass
"""
VARIATIONS = """
[wide]
set = { spare = 7 }
[stock]
model = "transformer"
[sign]
optimizer = "mine.py:Sign"
[sgd]
optimizer = "sgd"
betas = [0.5, 0.9]
"""


@pytest.fixture(autouse=True)
def _mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mt.plots, "ablation", lambda rows, path: None)
    Path("mine.py").write_text(MINE)


def stored(run):
    record = json.loads(Path(run, "config.json").read_bytes())
    return record["model"], record["settings"]["set"], record["settings"]["optimizer"]


@pytest.mark.slow
def test_each_row_trains_its_own_code_and_counts_its_own_parameters(corpus):
    Path("study").mkdir()
    Path("study/own.toml").write_text(VARIATIONS.replace("mine.py", "../mine.py"))
    own = {"model": "mine.py:Scaled", "set": {"factor": 3.0}, "variations": "study/own.toml"}
    rows = {row["name"]: row for row in mt.ablate(out="out", train=corpus, **own, **TINY)}
    stock = rows["stock"]["parameters"]
    assert {name: (row["change"], row["parameters"] - stock) for name, row in rows.items()} == {
        "base": ("model Scaled, factor=3.0", 1),
        "wide": ("spare=7", 7),
        "stock": ("model transformer", 0),
        "sign": ("optimizer Sign", 1),
        "sgd": ("optimizer sgd, betas 0.5 0.9", 1),
    }
    assert stored("out/wide-seed-1") == ("Scaled", ["factor=3.0", "spare=7"], "adam")
    assert stored("out/stock-seed-1") == ("Transformer", None, "adam")
    alone = {"model": own["model"], "set": own["set"], "optimizer": "mine.py:Sign", "average": 1}
    mt.train(out="alone", train=corpus, **alone, **TINY)
    assert model_bytes(Path("alone")) == model_bytes(Path("out/sign-seed-1"))
    assert list(rows.values()) == mt.ablate(out="out", resume=True)  # which needs no code now
    assert list(rows.values()) == mt.ablate(out="out", resume=True, **own)


@pytest.mark.slow
def test_the_printed_command_resumes_in_the_middle_of_a_run(corpus, monkeypatch, capsys):
    Path("own.toml").write_text('[sign]\noptimizer = "mine.py:Sign"\n')
    settings = MICRO | {"max_steps": 6, "model": "mine.py:Scaled", "variations": "own.toml"}
    first = ["ablate", "--train", *map(str, corpus), *as_flags(settings), "--set", "spare=3"]
    main([*first, "--out", "whole"])
    whole, step = capsys.readouterr().out, mt.optim.Optimizer.step

    def stop_in_the_variation(self, rate):
        step(self, rate)
        if Path("parts/sign-seed-1/config.json").exists() and self.steps == 3:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(mt.optim.Optimizer, "step", stop_in_the_variation)
        main([*first, "--out", "parts"])
    said = capsys.readouterr().err
    assert "Saved at step 3" in said
    main(["ablate", *shlex.split(said.splitlines()[-1].split(" ablate ")[1])])
    out, said = capsys.readouterr()
    assert out == whole and "Resuming at step 3" in said
    assert model_bytes(Path("parts/sign-seed-1")) == model_bytes(Path("whole/sign-seed-1"))


def test_more_runs_need_the_same_code_and_the_record_cannot_supply_it(corpus):
    variations = {"sign": {"optimizer": "mine.py:Sign"}}
    code = {"model": "mine.py:Scaled", "variations": variations}
    mt.ablate(out="out", train=corpus, **code, **TINY)
    before = contents(Path("out"))
    for given, message in (
        ({}, r"\[base\].*Scaled.*Give --model again"),
        ({"model": code["model"]}, r"\[sign\].*Sign.*Give --variations again"),
        (code | {"model": "transformer"}, "--model was Scaled and is now transformer"),
        (code | {"set": {"spare": 2}}, "--set was empty and is now spare=2"),
        (code | {"variations": {"sign": {"optimizer": "sgd"}}}, "Give it a new name"),
    ):
        with pytest.raises(mt.UserError, match=message):
            mt.ablate(out="out", resume=True, seeds=2, **given)
    Path("mine.py").write_text(MINE.replace("* self.factor", "/ self.factor"))
    with pytest.raises(mt.UserError, match=r"\[base\].*no longer computes"):
        mt.ablate(out="out", resume=True, seeds=2, **code)
    assert contents(Path("out")) == before

    Path("mine.py").write_text("open('ran', 'w').close()\n" + MINE)
    record = json.loads(Path("out/ablation.json").read_bytes()) | {"model": "transformer"}
    edits = [{"model": "mine.py:Scaled"}]
    for key in ("model", "optimizer", "schedule"):
        edits.append({"variations": {"sign": {key: "mine.py:Sign"}}})
    for edit in edits:
        Path("out/ablation.json").write_text(json.dumps(record | edit))
        with pytest.raises(mt.UserError, match="holds no code"):
            mt.ablate(out="out", resume=True, seeds=2)
    assert not Path("ran").exists()


@pytest.mark.slow
def test_classes_with_one_name_are_kept_apart(corpus, capsys):
    def scaled(factor):
        class transformer(mt.Transformer):
            def logits(self, states):
                return super().logits(states * factor)

        return transformer

    base = scaled(1)
    variations = {"same": {"model": base}, "other": {"model": scaled(3)}}
    settings = TINY | {"quiet": False}
    rows = mt.ablate(out="out", train=corpus, model=base, variations=variations, **settings)
    assert rows[0]["perplexity"] == rows[1]["perplexity"] != rows[2]["perplexity"]
    said = capsys.readouterr().err
    assert "[same] has the same settings" in said and "[other] has the same" not in said
    with pytest.raises(mt.UserError, match="holds no code"):  # it is not taken for ours
        mt.ablate(out="out", resume=True, base_seeds=2)


def test_each_run_starts_the_schedule_afresh(corpus):
    def halving(step, peak):
        halving.state["share"] /= 2
        shares.append(halving.state["share"])
        return peak * halving.state["share"]

    halving.state, shares = {"share": 1.0}, []
    mt.ablate(out="out", train=corpus, rows=["E"], schedule=halving, **TINY)
    assert shares[-2:] == [0.5, 0.25] and shares.count(0.25) == 2 and min(shares) == 0.25


@pytest.mark.parametrize(
    ("variation", "message"),
    [
        ({"model": "missing.py:Scaled"}, "cannot read missing.py"),
        ({"model": "mine.py:Scald"}, "Did you mean Scaled"),
        ({"model": "mine.py:Scaled", "set": {"spar": 1}}, "Did you mean 'spare'"),
        ({"set": {"spare": 1}}, "Transformer has no keyword 'spare'"),
        ({"set": 3}, "KEY=VALUE"),
        ({"model": 3}, "takes a class"),
        ({"model": None}, "cannot be None"),
        ({"model": "mine.py:Flat"}, "logits"),
        ({"optimizer": "lion"}, "adam, muon, sgd"),
        ({"optimizer": "mine.py:Idle"}, "changed no weight"),
        ({"betas": [0.9]}, "two numbers"),
    ],
)
def test_a_bad_variation_is_refused_before_any_training(corpus, monkeypatch, variation, message):
    monkeypatch.setattr(running, "fit_into", lambda *_: pytest.fail("it trained"))
    variations = {"good": {"d_ff": 8}, "bad": variation}
    with pytest.raises(mt.UserError, match=rf"\[bad\]: .*{message}"):
        mt.ablate(out="out", train=corpus, variations=variations, **TINY)
    assert not Path("out").exists()
