"""The user's optimiser, callbacks and figures on a card, where a graph would skip their Python."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.backend import device_of, to_host
from minitransformer.backend.precision import Plan
from minitransformer.hardware.threads import Workers
from minitransformer.training.figures import add_up, means
from minitransformer.training.objective import Objective
from minitransformer.training.parallel import Stepper
from tests.corpus import metrics
from tests.cuda import toys
from tests.training.line import Lion, fit

pytestmark = pytest.mark.gpu
GRAPHS = Plan(graphs=True)


def test_an_optimiser_runs_at_every_step_beside_the_graphs(card):
    def weights(device):
        model = toys.Bigram().to(device)
        lion = Lion(model.parameters())
        stepper = Stepper(model, lion, Workers(1), 0.1, 3, GRAPHS)
        for step in range(1, 4):
            stepper([toys.batch(step)], step, 0.01 * step, 1.0)
        assert device == "cpu" or len(stepper.card.graphs.captured) == 1
        return to_host(lion.weights)

    np.testing.assert_allclose(weights("cuda"), weights("cpu"), atol=1e-6)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("fp16", 0.02)])
@pytest.mark.parametrize("consistency", [0, 2])
def test_muon_keeps_the_graphs_and_r_drop_goes_on_without(card, precision, tolerance, consistency):
    def run(device, plan):
        model, said = toys.transformer().to(device), []
        muon = mt.optim.Muon(model.parameters(), eps=1e-3, weight_decay=0.1)
        objective = Objective(model, consistency)
        stepper = Stepper(model, muon, Workers(1), 0.1, 3, plan, said.append, objective=objective)
        stepper.loss_scale = 64, 0
        losses = [float(stepper([toys.batch(step)], step, 0.02, 1.0)[0]) for step in range(1, 4)]
        if device == "cuda":
            assert len(stepper.card.graphs.captured) == (not consistency)
            assert ["without CUDA graphs" in note for note in said] == [True] * bool(consistency)
        return np.append(to_host(muon.weights), losses)

    got = run("cuda", GRAPHS._replace(precision=precision))
    np.testing.assert_allclose(got, run("cpu", Plan()), atol=tolerance)


def test_a_figure_turns_the_graphs_off_and_is_right(card):
    def layer(x, gate, batch):
        mt.log_figure("tokens", batch.tokens)
        mt.log_figure("calls", len(calls))
        calls.append(None)
        return x

    calls, said, model = [], [], toys.Bigram(layer).to("cuda")
    stepper = Stepper(
        model, mt.optim.SGD(model.parameters()), Workers(1), 0, 0, GRAPHS, said.append
    )
    batches = [toys.batch(seed) for seed in range(3)]
    stepper(batches, 1, 0.1, 1.0)
    tokens = [batch.tokens for batch in batches]
    want = {
        "tokens": np.average(tokens, None, tokens),
        "calls": np.average([0, 1, 2], None, tokens),
    }
    assert means(add_up(stepper.model.take_figures(), {})) == pytest.approx(want)
    assert len(said) == 1 and "log_figure" in said[0]


def test_callbacks_turn_the_graphs_off(card, tmp_path, monkeypatch):
    steppers = []
    monkeypatch.setattr(Stepper, "__call__", lambda self, *_: steppers.append(self) or (1.0, 1.0))
    monkeypatch.setattr("minitransformer.tasks.common.fitting._plan", lambda *_: GRAPHS)
    toys.skip_validation(monkeypatch)
    for name, callbacks in (("with", [lambda *_: None]), ("without", [])):
        settings = toys.settings(tmp_path) | {"max_steps": 1, "device": "cuda"}
        mt.train(out=tmp_path / name, callbacks=callbacks, **settings)
    assert [bool(stepper.card.graphs) for stepper in steppers] == [False, True]


def test_fit_resumes_on_the_card_with_its_state_there(card, tmp_path):
    def run(name, device, steps):
        def loss(model, batch):
            return model.loss([mt.array_module(model.scale.data).asarray(x) for x in batch])

        own = {"optimizer": Lion, "schedule": "paper", "loss": loss, "resume": True}
        return fit(tmp_path / name, device=device, max_steps=steps, **own)

    run("moved", "cpu", 2)
    run("moved", "cuda", 3)
    moved, stayed = run("moved", "cuda", 4), run("stayed", "cpu", 4)
    assert device_of(moved.scale.data) == "cuda"
    for name, x in stayed.weights().items():
        np.testing.assert_allclose(moved.weights()[name], x, atol=1e-6)
    got, want = (metrics(tmp_path / name)[-1]["error"] for name in ("moved", "stayed"))
    assert got == pytest.approx(want, 1e-5)
