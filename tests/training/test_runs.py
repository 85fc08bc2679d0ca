"""Whole runs: resuming, interruption, damage, and what is kept."""

import errno
import json
import os
import signal
import time

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.runs.folder import RunFolder
from minitransformer.training.parallel import Stepper
from tests.corpus import PAIRS, contents, metrics, model_bytes, write_aligned

LONGER = {"max_steps": 40, "valid_every": 15, "save_every": 4}


class Killed(BaseException):
    """Stands for SIGKILL: unlike after an error, nothing is saved on the way out."""


def crash(_):
    raise Killed


def signalling(function):
    return lambda *arguments: signal.raise_signal(signal.SIGTERM) or function(*arguments)


def learning(run):
    return [{k: v for k, v in row.items() if k not in ("seconds", "clock")} for row in metrics(run)]


def names(run):
    return sorted(path.stem for path in (run / "checkpoints").iterdir())


def weights(run, name):
    return RunFolder(run).read_tensors(run / name)[0]


def test_metrics_have_a_training_row_every_ten_steps_and_each_step_once(train):
    rows = metrics(train(**LONGER))
    assert [row["step"] for row in rows] == [10, 15, 20, 30, 40]
    assert [row["step"] for row in rows if "valid_bleu" in row] == [15, 30, 40]
    first, *_, last = (row for row in rows if "loss" in row)
    assert last["loss"] < first["loss"] and last["seconds"] > first["seconds"]


def test_an_epoch_counts_every_target_token_once(train, corpus):
    run = train(valid=corpus, max_steps=None, epochs=2, accumulate=3)
    targets = mt.Translator.load(run).tokenizer.encode([target for _, target in PAIRS])
    assert metrics(run)[-1]["target_tokens"] == 2 * sum(len(ids) + 1 for ids in targets)


@pytest.mark.parametrize("step", [2, 11, 16, 40])
@pytest.mark.slow
def test_a_crashed_run_resumes_to_the_same_bytes(train, at_step, step):
    straight = train("straight", **LONGER)
    at_step(step, crash)
    with pytest.raises(Killed):
        train(**LONGER)
    mt.train(out=straight.with_name("run"), resume=True)  # the folder knows its own settings
    assert model_bytes(straight.with_name("run")) == model_bytes(straight)
    assert learning(straight.with_name("run")) == learning(straight)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_saves_and_says_how_to_resume(train, at_step, number, tmp_path, capsys):
    straight, handler = train("straight", **LONGER), signal.getsignal(number)
    at_step(7, lambda _: signal.raise_signal(number))
    with pytest.raises(KeyboardInterrupt):
        train(**LONGER)
    assert f"minitransformer train --out {tmp_path / 'run'} --resume" in capsys.readouterr().err
    assert "step-00000007" in names(tmp_path / "run") and signal.getsignal(number) is handler
    assert mt.Translator.load(tmp_path / "run").translate(["A dog."]) != [""]
    assert model_bytes(train(resume=True, **LONGER)) == model_bytes(straight)


def test_a_signal_during_the_ending_is_passed_on_after_it(train, monkeypatch, tmp_path):
    monkeypatch.setattr(RunFolder, "read_model", signalling(RunFolder.read_model))
    with pytest.raises(KeyboardInterrupt):
        train()
    assert json.loads((tmp_path / "run/result.json").read_text())["step"] == 12


def test_seven_steps_and_thirteen_more_equal_twenty(train):
    train(schedule="paper", max_steps=7)
    longer = train(schedule="paper", max_steps=20, resume=True)
    assert model_bytes(longer) == model_bytes(train("straight", schedule="paper", max_steps=20))


def test_resuming_a_finished_run_changes_nothing(train, capsys):
    before = contents(train(resume=True))  # with nothing there, --resume starts afresh
    assert contents(train(resume=True)) == before
    assert "has finished" in capsys.readouterr().err


def test_changed_settings_or_data_are_refused_by_name(train, tmp_path):
    run = train()
    before, other = contents(run), write_aligned(tmp_path, [*PAIRS[1:], ("A.", "B.")])
    for changes, message in [
        ({"d_model": 32}, "--d-model was 16 and is now 32"),
        ({"seed": 2, "lr": 0.1}, "--lr was 0.004 and is now 0.1; --seed was 1"),
        ({"preset": "base"}, "--norm was pre and is now post"),
        ({"train": other}, "training data has changed"),
    ]:
        with pytest.raises(mt.UserError, match=message):
            train(resume=True, max_steps=20, **changes)
    assert contents(run) == before


def test_a_run_and_its_data_can_be_moved(train, tmp_path):
    train().rename(tmp_path / "moved")
    run = train("moved", resume=True, max_steps=20, train=write_aligned(tmp_path, PAIRS))
    assert metrics(run)[-1]["step"] == 20


def test_a_used_folder_is_left_alone(train, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "mine.partial").write_text("mine")
    run = train()
    for path in (run / "checkpoints").iterdir():
        path.unlink()
    before = contents(tmp_path)
    for name, resume, message in [
        ("run", False, "already holds a run"),
        ("run", True, "no checkpoint to resume from"),
        ("notes", True, "not empty"),
        ("notes/mine.partial", False, "is a file"),
        ("new/deeper", False, "missing.tsv"),
    ]:
        with pytest.raises(mt.UserError, match=message):
            train(name, resume=resume, train="missing.tsv")
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()


def test_two_trainers_cannot_share_a_folder(train, at_step):
    refusals = []

    def intrude(_):
        with pytest.raises(mt.UserError, match="Another process") as refusal:
            train(resume=True)
        refusals.append(refusal)

    at_step(3, intrude)
    assert metrics(train())[-1]["step"] == 12 and refusals


def flip_a_bit(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


@pytest.mark.parametrize("damage", [lambda d: d[: len(d) // 2], lambda d: b"", flip_a_bit])
@pytest.mark.slow
def test_a_damaged_newest_checkpoint_falls_back(train, at_step, damage, tmp_path, capsys):
    straight = train("straight", **LONGER)
    at_step(22, crash)
    with pytest.raises(Killed):
        train(**LONGER)
    newest = tmp_path / "run/checkpoints/step-00000020.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    with open(tmp_path / "run/metrics.jsonl", "a") as file:
        file.write('{"step": 3')
    run = train(resume=True, **LONGER)
    assert "step-00000020.safetensors is damaged" in capsys.readouterr().err
    assert (model_bytes(run), learning(run)) == (model_bytes(straight), learning(straight))


def test_with_every_checkpoint_damaged_nothing_is_touched(train):
    run = train(**LONGER)
    for path in (run / "checkpoints").iterdir():
        path.write_bytes(b"rubbish")
    before = contents(run)
    with pytest.raises(mt.UserError, match="No checkpoint"):
        train(resume=True, max_steps=50)
    assert contents(run) == before


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_checkpoint(train, at_step, monkeypatch, tmp_path):
    straight, fsync = train("straight", **LONGER), os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    at_step(10, lambda _: monkeypatch.setattr(os, "fsync", full))
    with pytest.raises(mt.UserError, match=r"step-00000012.*No space left"):
        train(**LONGER)
    assert names(tmp_path / "run") == ["step-00000004", "step-00000008"]
    monkeypatch.setattr(os, "fsync", fsync)
    assert model_bytes(train(resume=True, **LONGER)) == model_bytes(straight)


@pytest.mark.parametrize("part", ["weights", "v"])
@pytest.mark.slow
def test_a_nan_never_reaches_a_checkpoint(train, at_step, part, tmp_path):
    straight = train("straight", **LONGER)
    at_step(12, lambda stepper: getattr(stepper.optimizer, part).fill(np.nan))
    with pytest.raises(mt.UserError, match="diverged"):
        train(**LONGER)
    assert names(tmp_path / "run") == ["step-00000004", "step-00000008"]
    assert model_bytes(train(resume=True, **LONGER)) == model_bytes(straight)


def test_early_stopping_keeps_the_best_and_survives_a_restart(train, at_step, scores, capsys):
    scores(1, 5, 4, 5, 3, 0)  # the last is for the average
    at_step(8, crash)
    settings = {"max_steps": 100, "valid_every": 2, "patience": 3, "average": 2}
    with pytest.raises(Killed):
        train(**settings)
    run = train(resume=True, **settings)
    result = json.loads((run / "result.json").read_text())
    assert (result["step"], result["weights"], result["stopped_early"]) == (10, "step 4", True)
    best = weights(run, "checkpoints/weights-00000004.safetensors")
    assert all(
        np.array_equal(x, best[name]) for name, x in weights(run, "model.safetensors").items()
    )
    before = contents(run)
    assert contents(train(resume=True, **settings | {"max_steps": 200})) == before
    assert "give a higher --patience" in capsys.readouterr().err


def test_extending_a_run_never_costs_its_better_model(train, scores):
    scores(20, 10, 15, 12, 25, 0)
    first = model_bytes(train())
    assert model_bytes(train(resume=True, max_steps=20, valid_every=15)) == first
    assert model_bytes(train(resume=True, max_steps=22, valid_every=15)) != first


def test_a_stopped_run_can_be_fine_tuned_but_not_given_a_spent_budget(train, at_step, tmp_path):
    at_step(10, crash)
    with pytest.raises(Killed):
        train(**LONGER)
    with pytest.raises(mt.UserError, match="at step 8, past a budget of 5 steps"):
        train(resume=True, max_steps=5)
    assert metrics(train("tuned", init_from=tmp_path / "run"))[-1]["step"] == 12


def test_the_average_wins_when_it_scores_best_and_few_files_are_kept(train, scores):
    scores(*range(7))
    run = train(valid_every=2, average=3, keep=2)
    assert names(run) == [
        *(f"step-{step:08d}" for step in (10, 12)),
        *(f"weights-{step:08d}" for step in (6, 8, 10, 12)),
    ]
    parts = [weights(run, f"checkpoints/weights-{step:08d}.safetensors") for step in (8, 10, 12)]
    for name, mean in weights(run, "model.safetensors").items():
        np.testing.assert_allclose(mean, np.mean([part[name] for part in parts], 0), atol=1e-6)


@pytest.mark.slow
def test_minutes_follow_the_clock_across_a_restart(train, at_step, monkeypatch, tmp_path, capsys):
    """On a made-up clock where each step takes a second, a minute holds about 60 steps."""
    now, original = [0.0], Stepper.__call__

    def slow(self, *arguments):
        now[0] += 1
        return original(self, *arguments)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Stepper, "__call__", slow)
    at_step(25, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(max_steps=None, minutes=1)
    now[0] += 1000  # time away does not count
    mt.train(out=tmp_path / "run", resume=True)
    rows = metrics(tmp_path / "run")
    assert 55 <= rows[-1]["step"] <= 60
    assert rows[2]["lr"] == pytest.approx(0.004 * 30 / 55, rel=0.1)
    assert "outlasts" not in capsys.readouterr().err
    train("short", max_steps=None, minutes=1, warmup=100)
    assert "--warmup 100 outlasts" in capsys.readouterr().err


def test_fine_tuning_starts_from_the_parents_weights_and_vocabulary(run, tmp_path):
    data, out = write_aligned(tmp_path, PAIRS[:60]), tmp_path / "tuned"
    mt.train(out=out, init_from=run, train=data, max_steps=1, lr=1e-9, dropout=0.3)
    assert (out / "tokenizer.model").read_bytes() == (run / "tokenizer.model").read_bytes()
    for name, x in weights(out, "model.safetensors").items():
        np.testing.assert_allclose(x, weights(run, "model.safetensors")[name], atol=1e-6)
    mt.train(out=out, resume=True, max_steps=2)
    with pytest.raises(mt.UserError, match="--layers was 1 and is now 2"):
        mt.train(out=tmp_path / "other", init_from=run, train=data, layers=2)
