"""`mt.fit`: the loop on the user's own model and batches."""

import runpy
import signal
import sys

import numpy as np
import pytest

import minitransformer as mt
from tests.corpus import contents, metrics
from tests.manual import ROOT, blocks
from tests.training.line import BATCHES, Line, fit, newest
from tests.training.test_runs import learning


def test_it_takes_the_steps_of_a_loop_written_by_hand(tmp_path):
    model = Line()
    adam = mt.optim.Adam(model.parameters())
    for step in range(1, 31):
        adam.zero_grad()
        with mt.dropout_on(step, seed=1):
            model.loss(BATCHES[step % 7]).backward()
        adam.clip(1.0)
        adam.step(mt.optim.linear_rate(step, 0.1, 3, step / 31))
    fitted = fit(tmp_path, batches=lambda number: BATCHES[number % 7])
    np.testing.assert_equal(fitted.weights(), model.weights())
    np.testing.assert_equal(
        fit(tmp_path, batches=lambda _: BATCHES[0], resume=True).weights(), model.weights()
    )


def test_an_epoch_takes_each_batch_once_in_a_new_order(tmp_path):
    seen = []

    def loss(model, i):
        seen.append(i)
        return model.loss(BATCHES[i])

    fit(tmp_path, batches=range(7), loss=loss, max_steps=None, epochs=2, accumulate=3)
    first, second = seen[1:8], seen[8:]  # after the trial
    assert sorted(first) == sorted(second) == list(range(7)) and first != second
    assert metrics(tmp_path)[-1]["step"] == 6


def test_accumulated_batches_get_their_own_dropout_masks(tmp_path):
    masks = set()

    def loss(model, batch):
        masks.add(model.dropout(mt.Tensor(np.ones((2, 50), np.float32))).data.tobytes())
        return model.loss(batch)

    fit(tmp_path, Line(dropout=0.5), loss=loss, max_steps=1, accumulate=3)
    assert len(masks) == 4  # with the trial's


@pytest.mark.parametrize("batches", [BATCHES, lambda number: BATCHES[number % 5]])
def test_a_run_with_no_validation_resumes_exactly(tmp_path, batches):
    def stop(step, model, metrics):
        if step == 10:
            signal.raise_signal(signal.SIGTERM)

    fit(tmp_path / "unbroken", batches=batches, accumulate=2)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "run", batches=batches, accumulate=2, callbacks=[stop])
    mt.fit(Line(), batches, out=tmp_path / "run", resume=True)  # the folder knows its settings
    assert newest(tmp_path / "run") == newest(tmp_path / "unbroken")
    assert learning(tmp_path / "run") == learning(tmp_path / "unbroken")


def test_it_ends_with_the_weights_that_validated_best(tmp_path):
    valid = [(x, -y) for x, y in BATCHES[:2]]  # which training makes worse
    model = fit(tmp_path, valid=valid, valid_every=5, patience=2, average=1, lr=0.02)
    rows = [row for row in metrics(tmp_path) if "valid_loss" in row]
    assert [row["step"] for row in rows] == [5, 10, 15] and "valid_error" in rows[0]
    assert np.mean([model.loss(batch).item() for batch in valid]) == rows[0]["valid_loss"]
    assert [len(axes.lines) for axes in mt.plots.curves(tmp_path).axes] == [2, 1]


def test_the_loss_of_one_of_our_batches_is_per_token(tmp_path):
    config = mt.ModelConfig(vocab_size=9, layers=1, d_model=8, d_ff=8, heads=1, dropout=0)
    model = mt.GPT(config, np.random.default_rng(0))
    batches = [mt.Batch.continuing([[4, 5, 6, 7]]), mt.Batch.continuing([[8]])]
    want = sum(model.loss(batch).item() for batch in batches) / 5
    fit(tmp_path, model, batches, max_steps=1, accumulate=2)
    assert metrics(tmp_path)[0]["loss"] == pytest.approx(want)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": Line}, "an object of a subclass"),
        ({"model": Line().layer}, "Linear has no method loss"),
        ({"batches": iter(BATCHES)}, "iterator cannot be resumed"),
        ({"batches": []}, "at least one batch"),
        ({"valid": []}, "at least one batch"),
        ({"max_steps": None}, "how long"),
        ({"batches": BATCHES.__getitem__, "max_steps": None, "epochs": 1}, "needs a list"),
        ({"d_model": 8}, "no setting 'd_model'"),
        ({"patience": 2}, "give valid="),
        ({"loss": lambda model, batch: model.layer.weight}, r"shape \(2, 1\)"),
        ({"loss": lambda model, batch: model.loss(batch).detach()}, "no gradient"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, changes, message):
    with pytest.raises(mt.UserError, match=message):
        fit(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resume": False}, "already holds a run"),
        ({"model": type("Other", (Line,), {})()}, "model was Line"),
        ({"batches": BATCHES[1:]}, "6 batches"),
        ({"lr": 0.5}, "lr was 0.1"),
    ],
)
def test_another_training_does_not_touch_a_run(tmp_path, changes, message):
    fit(tmp_path, max_steps=2)
    before = contents(tmp_path)
    with pytest.raises(mt.UserError, match=message):
        fit(tmp_path, **{"resume": True} | changes)
    with pytest.raises(mt.UserError, match=r"use mt\.fit"):
        mt.Translator.load(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_the_vit_example_learns_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for steps in ("200", "300"):
        monkeypatch.setattr(sys, "argv", ["vit.py", steps])
        runpy.run_path(str(ROOT / "examples/vit.py"))
    printed, said = capsys.readouterr()
    assert "Resuming at step 200" in said and int(printed.split()[-1].rstrip("%")) >= 95


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_manuals_loop_fine_tunes_published_weights(tmp_path, family):
    pytest.importorskip("tokenizers")
    names = {"mt": mt, "np": np}
    exec(blocks("docs/howto-training.md", "python")[-1], names)
    stored, text = ROOT / "tests/pretrained/stored" / family, "the dog sees " * 40

    def continuation(writer):
        return writer.generate("the dog sees", 12, temperature=0)

    assert not continuation(mt.TextGenerator.load(stored)).startswith(" the dog sees" * 3)
    for _ in range(2):  # the second call only loads
        writer = names["fine_tune"](stored, text, tmp_path, max_steps=80, lr=0.02, warmup=10)
        assert continuation(writer).startswith(" the dog sees" * 3)


@pytest.mark.parametrize("mean", [True, False])
def test_a_mean_over_a_batchs_tokens_is_warned_of(tmp_path, capsys, mean):
    config = mt.ModelConfig(vocab_size=9, layers=1, d_model=8, d_ff=8)
    model, batch = mt.GPT(config, np.random.default_rng(0)), mt.Batch.continuing([[4, 5, 6]])
    fit(tmp_path, model, [batch], loss=lambda m, b: m.loss(b) / b.tokens**mean, max_steps=1)
    assert ("looks like a mean" in capsys.readouterr().err) == mean
