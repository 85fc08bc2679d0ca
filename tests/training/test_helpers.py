"""Helper processes change the time that a step takes, and nothing else."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import minitransformer as mt
from minitransformer.hardware.threads import workers
from minitransformer.training.objective import Objective
from minitransformer.training.parallel import Stepper, helpers, shares
from tests.training.line import Lion
from tests.training.test_objective import CONFIG, sampled

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps to threads")


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(helpers, "_WAIT", 0)


class Run:
    def __init__(self, pool, kind=mt.Transformer):
        self.model, self.said = kind(CONFIG, np.random.default_rng(0)), []
        optimizer, objective = mt.optim.Muon(self.model.parameters()), Objective(self.model, 1)
        self.stepper = Stepper(
            self.model, optimizer, pool, 0.1, 3, say=self.said.append, objective=objective
        )

    def steps(self, count):
        optimizer = self.stepper.optimizer
        for _ in range(count):
            result = self.stepper([sampled(30, optimizer.steps)], optimizer.steps, 0.01, 1.0)
        return *result, optimizer.weights.tobytes()


@contextmanager
def helped():
    """A run whose helper is about to be tried, one that has none, and the helper."""
    with workers(2) as pool, (run := Run(pool)).stepper.with_helpers():
        alone = Run(pool)
        assert run.steps(1) == alone.steps(1)
        (helper,) = run.stepper._threads.helpers.started
        assert helper._pipe.poll(120)
        yield run, alone, helper
    assert helper.process.poll() is not None


def test_a_helper_gives_the_threads_bits_and_if_it_dies_the_thread_goes_on(monkeypatch):
    here, add = [], shares.Share.add_gradients
    with helped() as (run, alone, helper):
        assert run.steps(1) == alone.steps(1) and helper.state == "trusted"
        want = alone.steps(3)
        monkeypatch.setattr(shares.Share, "add_gradients", lambda *x: here.append(1) or add(*x))
        assert run.steps(3) == want and len(here) == 3 and not run.said
        with mt.intervene(run.model, {"encoder.0": lambda y: y}):  # which a helper would not see
            assert run.steps(1) and len(here) == 5
        alone.steps(1)
        helper.process.kill()
        assert run.steps(2) == alone.steps(2)
        assert len(run.said) == 1 and "has stopped" in run.said[0]


def test_a_helper_that_lacks_a_patch_is_dismissed(monkeypatch):
    attention = mt.ops.attention
    monkeypatch.setattr(mt.ops, "attention", lambda q, *rest: attention(2 * q, *rest))
    with helped() as (run, alone, _):
        assert run.steps(3) == alone.steps(3)
        assert len(run.said) == 1 and "another gradient" in run.said[0]


def test_a_users_code_and_plain_kernels_stay_in_this_process(train, at_step):
    class Mine(mt.Transformer):
        def encode(self, source, lengths):
            return super().encode(source, lengths)

    started = []
    owns = {"model": Mine}, {"callbacks": [lambda *_: None]}, {"optimizer": Lion}
    for number, own in enumerate([*owns, {"kernels": "plain"}, {}]):
        at_step(3, lambda s: started.append(len(getattr(s._threads.helpers, "started", ()))))
        train(str(number), max_steps=3, batch_tokens=1500, quiet=True, **own)
    assert started == [0, 0, 0, 0, 1]


def test_without_room_for_the_shared_file_the_threads_go_on(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with workers(2) as pool, (run := Run(pool)).stepper.with_helpers():
        assert run.steps(2) == Run(pool).steps(2)
        assert run.stepper._threads.helpers.started == []


@pytest.mark.slow
def test_a_helper_ends_when_its_trainer_is_killed():
    program = f"""
from {__name__} import *
helpers._WAIT = 0
with helped() as (run, _, helper):
    run.steps(2), print(helper.process.pid, flush=True), time.sleep(600)
"""
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", program], cwd=root, stdout=subprocess.PIPE) as job:
        helper = psutil.Process(int(job.stdout.readline()))
        job.kill()
    for _ in range(300):
        try:
            if helper.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    pytest.fail("the helper is still running")
