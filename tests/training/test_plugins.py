"""The user's optimiser, schedule, callbacks and figures."""

import json
import signal
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file

import minitransformer as mt
from minitransformer.config import Config
from minitransformer.training.plugins import take_plugins
from tests.corpus import MICRO, contents, metrics
from tests.training.line import BATCHES, LION, Line, Lion, fit, newest
from tests.training.test_runs import learning


class Mixed(mt.optim.Adam):
    """It keeps every kind of state."""

    def update(self, weight, grad, state, rate):
        state["count"] = state.get("count", 0) + 1
        state["size"] = 0.9 * state.get("size", np.float32(1)) + abs(grad).max()
        state["turned"] = (state.get("turned", weight.T) + grad.T) / 2
        super().update(
            weight, grad + state["turned"].T, state, rate / state["size"] / state["count"]
        )


class Steering:
    """A schedule and a callback in one, which also freezes a parameter for a while."""

    def __init__(self):
        self.state = {"calls": 0, "losses": []}

    def rate(self, step, peak):
        self.state["calls"] += 1
        return peak / self.state["calls"] / (1 + sum(self.state["losses"]))

    def __call__(self, step, model, metrics):
        self.state["losses"].append(metrics["loss"])
        self.state["mean"] = (self.state.get("mean", 0) + model.layer.weight.data) / 2
        model.layer.weight.data = self.state["mean"].copy()
        model.layer.bias.requires_grad = step not in (10, 20)
        metrics["heard"] = len(self.state["losses"])


@pytest.mark.parametrize(
    ("optimizer", "stop"), [("adam", 20), ("adam", 33), ("sgd", 25), (Lion, 3), (Mixed, 25)]
)
def test_a_stopped_run_resumes_to_the_same_bits(tmp_path, at_step, optimizer, stop):
    def run(name):
        steering = Steering()
        own = {"optimizer": optimizer, "schedule": steering.rate, "callbacks": [steering]}
        fit(tmp_path / name, valid=BATCHES[:1], valid_every=25, max_steps=42, resume=True, **own)
        return newest(tmp_path / name), learning(tmp_path / name)

    unbroken = run("unbroken")
    at_step(stop, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        run("stopped")
    assert run("stopped") == unbroken
    assert unbroken[1][0]["lr"] == 0.01 and unbroken[1][-1]["heard"] == 6


@pytest.mark.slow
def test_train_resumes_only_with_the_code_again_and_by_either_spelling(train, at_step, tmp_path):
    unbroken = train("unbroken", optimizer=Lion, max_steps=4)
    at_step(2, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(optimizer=Lion, max_steps=4)
    before = contents(tmp_path / "run")
    with pytest.raises(mt.UserError, match=r"optimizer is Lion.*give it again"):
        mt.train(out=tmp_path / "run", resume=True)
    with pytest.raises(mt.UserError, match="was Lion and is now sgd"):
        mt.train(out=tmp_path / "run", resume=True, optimizer="sgd")
    assert contents(tmp_path / "run") == before
    mt.train(out=tmp_path / "run", resume=True, optimizer=LION)
    assert newest(tmp_path / "run") == newest(unbroken)
    assert "optimizer/embedding.table/m" in newest(unbroken)


@pytest.mark.parametrize("kind", ["optimizer", "schedule"])
def test_code_that_a_run_names_is_never_run(tmp_path, kind):
    fit(tmp_path / "run", max_steps=1)
    (tmp_path / "mine.py").write_text("raise SystemError")
    record = json.loads((tmp_path / "run/config.json").read_text())
    record["settings"][kind] = f"{tmp_path}/mine.py:Mine"
    (tmp_path / "run/config.json").write_text(json.dumps(record))
    with pytest.raises(mt.UserError, match="holds no code"):
        fit(tmp_path / "run", resume=True)


def test_a_namesake_of_ours_is_not_resumed_as_ours(tmp_path):
    def linear(step):
        return 0.1

    fit(tmp_path, schedule=linear, max_steps=1)
    with pytest.raises(mt.UserError, match="schedule is your linear"):
        fit(tmp_path, resume=True)


@pytest.mark.parametrize(
    ("given", "attribute", "value"),
    [
        ("adam", "betas", (0.5, 0.6)),
        ("SGD", "momentum", 0.5),
        (LION, "betas", (0.5, 0.6)),
        (partial(mt.optim.Adam, eps=0.1), "eps", 0.1),
        (lambda parameters: mt.optim.Adam(parameters), "betas", (0.5, 0.6)),
    ],
)
def test_the_settings_reach_the_optimiser(given, attribute, value):
    settings, plugins = take_plugins({"optimizer": given, "betas": (0.5, 0.6)}, {})
    optimizer = plugins.make_optimizer(Line().parameters(), Config(weight_decay=0.3, **settings))
    assert (getattr(optimizer, attribute), optimizer.weight_decay) == (value, 0.3)


def test_a_schedule_gets_what_it_names(tmp_path):
    fit(tmp_path, schedule=lambda n, spent, peak, warmup: peak * spent / (n + warmup), max_steps=19)
    assert metrics(tmp_path)[0]["lr"] == 0.1 * 0.5 / 13


def mine(**methods):
    return type("Mine", (mt.optim.Optimizer,), methods)


def descend(self, weight, grad, state, rate):
    weight -= rate * grad


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"optimizer": mine()}, "Mine needs a method update"),
        ({"optimizer": mine(update=lambda self, weight, grad: None)}, "must take .self, weight"),
        ({"optimizer": mine(update=lambda self, *_: None)}, "changed no weight"),
        ({"optimizer": mine(update=lambda s, w, g, state, r: state.update(a=(1,)))}, "cannot hold"),
        ({"optimizer": mine(update=lambda s, w, g, state, r: state.update(a=g))}, "Keep grad.copy"),
        ({"optimizer": mine(update=descend, __init__=lambda self, _: None)}, "must call super"),
        ({"optimizer": mine(update=descend), "betas": (0.1, 0.2)}, "no attribute called betas"),
        ({"optimizer": lambda parameters: None}, "must be a subclass"),
        ({"optimizer": Lion(Line().parameters())}, "takes the class"),
        ({"optimizer": partial(mt.optim.SGD, weight_decay=0.2)}, "sets weight_decay to 0.2"),
        ({"optimizer": lambda ps: mt.optim.SGD(ps, weight_decay=0.2)}, "sets weight_decay to 0.2"),
        ({"optimizer": "lion"}, "must be adam, muon, sgd"),
        ({"schedule": 0.1}, "must be linear, paper"),
        ({"schedule": lambda step, total: 1}, "missing a required argument: 'total'"),
        ({"schedule": lambda step: None}, "gave None for step 1"),
        ({"schedule": lambda step: -1}, "gave -1"),
        ({"callbacks": [lambda step: None]}, "step, model, metrics"),
        ({"callbacks": ["watch"]}, "list of functions"),
    ],
)
def test_a_missing_piece_is_named_before_the_data_is_read(tmp_path, given, message):
    settings = {"train": tmp_path / "absent.tsv", "weight_decay": 0.0} | given
    with pytest.raises(mt.UserError, match=message):
        mt.train(out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_an_update_that_returns_the_new_weights_is_refused(tmp_path):
    with pytest.raises(TypeError, match="in place"):
        fit(tmp_path, optimizer=mine(update=lambda self, w, g, state, rate: w - rate * g))


def test_callbacks_hear_of_each_row_once_and_add_to_it(tmp_path):
    heard, model = [], Line()

    def add(step, model, metrics):
        model.loss(BATCHES[0])  # which logs "error" again
        mt.log_figure("twice", 2 * step)
        mt.log_figure("odd", np.nan)

    callbacks = [add, lambda *arguments: heard.append(arguments)]
    settings = {"valid": BATCHES[:2], "valid_every": 15, "max_steps": 33}
    fit(tmp_path / "heard", model, callbacks=callbacks, **settings)
    fit(tmp_path / "alone", **settings)
    rows = learning(tmp_path / "alone")
    assert [step for step, *_ in heard] == [row["step"] for row in rows] == [10, 15, 20, 30, 33]
    for (step, seen, figures), row in zip(heard, rows, strict=True):
        assert seen is model and {"loss", "lr"} <= figures.keys()
        assert (row | {"twice": 2 * step}).items() <= figures.items()
    added = [row | {"twice": 2 * row["step"]} for row in rows]
    assert learning(tmp_path / "heard") == added


def test_a_callback_that_fails_loses_no_step_and_one_left_out_is_missed(tmp_path, capsys):
    def fail(step, model, metrics):
        assert step < 20

    with pytest.raises(AssertionError):
        fit(tmp_path / "run", callbacks=[fail])
    fit(tmp_path / "run", resume=True)
    said = capsys.readouterr().err
    assert "Resuming at step 20" in said and "the callback fail, which was not given" in said
    fit(tmp_path / "unbroken")
    assert newest(tmp_path / "run") == newest(tmp_path / "unbroken")


@pytest.mark.parametrize("where", ["validation", "schedule", "loss", "callback"])
def test_an_error_between_updates_loses_no_step(tmp_path, where):
    model = Line()

    def fail_at_20(place, step):
        if (place, step) == (where, 20):
            raise SystemExit if place == "callback" else KeyError
        return 0.1

    def schedule(step):
        model._done = step - 1
        return fail_at_20("schedule", step - 1)

    def loss(model, batch):
        fail_at_20("loss", getattr(model, "_done", 0))
        if batch is BATCHES[0]:
            fail_at_20("validation", getattr(model, "_done", 0) + 1)
        return model.loss(batch)

    own = {"loss": loss, "schedule": schedule, "valid": BATCHES[:1], "valid_every": 10}
    with pytest.raises((KeyError, SystemExit)):
        fit(
            tmp_path, model, BATCHES[1:], callbacks=[lambda s, *_: fail_at_20("callback", s)], **own
        )
    assert max(tmp_path.glob("checkpoints/step-*")).stem == "step-00000020"
    if where != "validation":  # step 20 validated best
        np.testing.assert_equal(load_file(tmp_path / "model.safetensors"), model.weights())


def test_an_optimiser_that_fails_midway_saves_nothing(tmp_path):
    class Failing(mt.optim.SGD):
        def update(self, weight, grad, state, rate):
            assert self.update_count < 15 or weight.ndim
            weight -= rate * grad

    with pytest.raises(AssertionError):
        fit(tmp_path, optimizer=Failing, save_every=10)
    assert max(tmp_path.glob("checkpoints/step-*")).stem == "step-00000010"


def test_an_attribute_that_a_callback_changes_is_warned_of_and_freezing_is_undone(tmp_path, capsys):
    def change(step, model, metrics):
        model.dropout.rate, model.scale.requires_grad = step / 100, False

    model = fit(tmp_path, callbacks=[change], quiet=True)
    assert capsys.readouterr().err.count("a callback changed model.dropout.rate") == 1
    fit(tmp_path, model, callbacks=[change], resume=True, max_steps=40)
    assert max(tmp_path.glob("checkpoints/step-*")).stem == "step-00000040"


def test_what_a_checkpoint_would_miss_is_warned_of(tmp_path, capsys):
    class Forgetful(mt.optim.SGD):
        def step(self, rate):
            self.total = getattr(self, "total", 0) + self.grads
            super().step(rate)

    class Counting:
        def __init__(self):
            self.calls, self.fixed = 0, np.ones(3)

        def __call__(self, step):
            self.calls += 1
            return 0.01

    fit(tmp_path / "kept", optimizer=Mixed, schedule=Steering().rate)
    assert "Warning" not in capsys.readouterr().err
    fit(tmp_path / "lost", optimizer=Forgetful, schedule=Counting(), save_every=10)
    (warning,) = (line for line in capsys.readouterr().err.splitlines() if "Warning" in line)
    assert "not hold the optimiser's total, the schedule's calls, so" in warning


def test_thawing_what_the_optimiser_never_held_is_refused(tmp_path):
    model = Line()
    model.scale.requires_grad = False
    with pytest.raises(mt.UserError, match="thawed scale"):
        fit(tmp_path, model, callbacks=[lambda *_: setattr(model.scale, "requires_grad", True)])


class Logging(mt.Transformer):
    """Its figure must come out as the logged loss does."""

    def loss(self, batch, smoothing=0.0):
        loss = super().loss(batch, smoothing)
        mt.log_figure("again", loss / batch.tokens)
        return loss


def shrink(step, model, metrics):
    model.embedding.table.data = model.embedding.table.data * 0.5


def test_a_figure_is_a_mean_over_tokens_on_threads_and_with_accumulation(train, capsys):
    rows = metrics(train(model=Logging, accumulate=2, threads=3, batch_tokens=600))
    assert [row["again"] for row in rows] == pytest.approx([row["loss"] for row in rows], 1e-6)
    assert f"again {rows[-1]['again']:.4g}" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "value"), [("loss", 1), (3, 1), ("a", [1, 2]), ("a", "1")])
def test_what_is_no_figure_is_refused(name, value):
    with pytest.raises(mt.UserError, match="figure"):
        mt.log_figure(name, value)


@pytest.mark.slow
def test_language_models_and_parsers_take_them_too(corpus, tmp_path):
    (tmp_path / "a.mrg").write_text(
        "".join(f"(S (NP (NN dog{i})) (VP (VB runs)))\n" for i in range(40))
    )
    for function, data in ((mt.train_lm, corpus[0]), (mt.train_parser, tmp_path / "a.mrg")):
        out, heard = tmp_path / function.__name__, []
        callbacks = [lambda step, model, metrics, heard=heard: heard.append(metrics["lr"])]
        own = {"optimizer": Lion, "schedule": lambda step: step / 1e4, "callbacks": callbacks}
        function(out=out, train=data, **MICRO, **own)
        assert heard == [0.001, 0.0012] and "optimizer/embedding.table/m" in newest(out)
