"""--init-from never ends with weights that validate worse than those it began with."""

import json
import shutil
import signal

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.runs.folder import RunFolder
from tests.corpus import MICRO, PAIRS, metrics, model_bytes, write_aligned
from tests.training.test_runs import Killed, crash, learning

START, NO_GAIN = "step 0 (the starting weights)", "nothing beat the starting weights"


@pytest.fixture
def tune(run, tmp_path):
    data = write_aligned(tmp_path, PAIRS[:60]), write_aligned(tmp_path, PAIRS[60:80], "valid")

    def tune(name="tuned", **changes):
        usual = {"train": data[0], "valid": data[1], "max_steps": 6, "warmup": 1, "threads": 1}
        mt.train(out=tmp_path / name, init_from=run, device="cpu", **usual | changes)
        return tmp_path / name

    return tune


def same_weights(run, other):
    ours, theirs = (RunFolder(path).read_model() for path in (run, other))
    return all(np.array_equal(x, theirs[name]) for name, x in ours.items())


def kept(run):
    return json.loads((run / "result.json").read_text())["weights"]


def test_harm_is_undone_and_reported_with_a_better_rate(tune, run, capsys):
    tuned = tune(lr=0.5, valid_every=2)
    said, rows = capsys.readouterr().err, metrics(tuned)
    assert same_weights(tuned, run) and kept(tuned) == START
    assert NO_GAIN in said and said.count("such as --lr 0.001") == 2  # a tenth of the parent's
    assert "run was trained on" in said
    assert [row["step"] for row in rows] == [0, 2, 4, 6]
    assert rows[0]["valid_loss"] < min(row["valid_loss"] for row in rows[1:])
    line = mt.plots.curves(tuned).axes[1].lines[0]
    assert line.get_xydata()[0].tolist() == [0, rows[0]["valid_bleu"]]


@pytest.mark.parametrize("kind", ["parser", "gpt", "bert"])
def test_every_task_keeps_its_starting_weights(kind, tmp_path, capsys):
    data, train, own = tmp_path / "data", mt.train_lm, {"kind": kind}
    data.write_text("".join(f"{en}\n" for en, _ in PAIRS))
    if kind == "parser":
        data.write_text("".join(f"(S (NP (D the) (N dog{i})) (VP (V ran)))\n" for i in range(40)))
        train, own = mt.train_parser, {}
    train(out=tmp_path / "old", train=data, **own, **MICRO | {"max_steps": 40, "lr": 0.01})
    train(out=tmp_path / "new", train=data, init_from=tmp_path / "old", **MICRO | {"lr": 30.0})
    assert same_weights(tmp_path / "new", tmp_path / "old") and kept(tmp_path / "new") == START
    assert NO_GAIN in capsys.readouterr().err


def test_a_gain_is_kept_and_the_start_is_not_averaged(tune, scores, capsys):
    scores(1, 2, 3, 4, 5)
    tuned = tune(valid_every=2, lr=0.001)
    said = capsys.readouterr().err
    assert kept(tuned) == "the average of the last 3 validations"
    assert NO_GAIN not in said and "such as --lr" not in said


def test_patience_counts_from_the_start(tune, run, scores):
    scores(5, 1, 2, 3)
    tuned = tune(valid_every=1, patience=2)
    assert metrics(tuned)[-1]["step"] == 2 and same_weights(tuned, run)


@pytest.mark.parametrize("step", [1, 4])
def test_it_resumes_to_the_same_ending(tune, run, at_step, step, tmp_path, capsys):
    straight = tune("straight", lr=0.5, save_every=2)
    at_step(step, crash)
    with pytest.raises(Killed):
        tune(lr=0.5, save_every=2)
    assert step == 1 or same_weights(tmp_path / "tuned", run)  # also while it is stopped
    capsys.readouterr()
    mt.train(out=tmp_path / "tuned", resume=True)
    assert model_bytes(tmp_path / "tuned") == model_bytes(straight)
    assert learning(tmp_path / "tuned") == learning(straight)
    assert NO_GAIN in capsys.readouterr().err


def test_a_longer_budget_must_beat_the_start_and_any_earlier_ending(tune, run, monkeypatch, capsys):
    chrf = iter([30, 20, 40, 10])  # while BLEU is noise, the second figure decides

    def judge(*_):
        return [0.0, next(chrf)], "BLEU", 0.0, []

    monkeypatch.setattr("minitransformer.tasks.translation.training.Translation.judge", judge)
    assert same_weights(tune(max_steps=2), run) and NO_GAIN in capsys.readouterr().err
    better = model_bytes(tuned := tune(max_steps=4, resume=True))
    assert kept(tuned) == "step 4"
    assert model_bytes(tune(max_steps=6, resume=True)) == better
    assert NO_GAIN not in capsys.readouterr().err


def test_a_falling_loss_is_mentioned_though_the_score_did_not_rise(
    tune, monkeypatch, capsys, tmp_path
):
    bleu = iter([50.0, 40.0])
    judge = "minitransformer.tasks.translation.training.Translation.judge"
    monkeypatch.setattr(judge, lambda *_: ([next(bleu), 0.0], "BLEU", 0.0, []))
    tune(lr=0.001, valid=(tmp_path / "train.en", tmp_path / "train.de"))
    said = capsys.readouterr().err
    assert NO_GAIN in said and "loss did fall" in said


def test_a_stop_before_any_gain_says_what_the_model_is(tune, at_step, capsys):
    at_step(2, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        tune()
    assert "the model is still those" in capsys.readouterr().err


def test_a_run_with_read_only_files_resumes(tune, scores):
    scores(1, 2, 3, 4)
    before = model_bytes(tuned := tune(max_steps=2))
    for name in ("model.safetensors", "tokenizer.model", "config.json"):
        (tuned / name).chmod(0o444)
    assert model_bytes(tune(max_steps=4, resume=True)) != before


def test_a_time_budget_keeps_the_start_too(tune, run, scores):
    scores(5, 1)
    assert same_weights(tune(max_steps=None, minutes=1e-6), run)


@pytest.mark.parametrize("lost", ["model.safetensors", "checkpoints/weights-00000000.safetensors"])
def test_one_copy_of_the_start_is_enough(corpus, run, tmp_path, lost):
    parent, out = shutil.copytree(run, tmp_path / "parent"), tmp_path / "tuned"
    mt.train(out=out, init_from=parent, train=corpus, max_steps=2, lr=0.5, device="cpu")
    shutil.rmtree(parent)
    (out / lost).unlink()
    mt.train(out=out, resume=True, max_steps=3)
    assert same_weights(out, run) and kept(out) == START
