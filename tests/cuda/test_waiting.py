"""The training loop when the card runs behind the host: its waits, its clock and its failures."""

import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.optim import Adam
from minitransformer.training.parallel.card import CardGradients
from tests.cuda import toys

pytestmark = pytest.mark.gpu


@pytest.fixture
def lagging(card, monkeypatch):
    """A card on a made-up clock. A step takes the host no time, and the card `pace` seconds."""
    world = SimpleNamespace(now=0.0, busy_until=0.0, pace=0.001, waits=[], losses={}, step=0)

    class Loss:
        def __init__(self, value, ready):
            self.value, self.ready = value, ready

        def __float__(self):
            if self.ready > world.now:
                world.now = self.ready
                world.waits.append(world.step)
            return self.value

    def step(self, batches, step, chosen):
        world.step, world.busy_until = step, max(world.busy_until, world.now) + world.pace
        return Loss(world.losses.get(step, float(step)), world.busy_until)

    monkeypatch.setattr(CardGradients, "__call__", step)
    monkeypatch.setattr(Adam, "clip", lambda *_: 1.0)
    monkeypatch.setattr(Adam, "step", lambda *_: None)
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: world.now)
    toys.skip_validation(monkeypatch)
    return world


def _run(folder, **changes):
    mt.train(out=folder / "run", device="cuda", **toys.settings(folder) | changes)
    rows = map(json.loads, (folder / "run" / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if "loss" in row]


def test_the_host_waits_only_to_log_and_seconds_are_the_cards(lagging, tmp_path):
    rows = _run(tmp_path, max_steps=35)
    assert sorted(set(lagging.waits)) == [1, 10, 20, 30, 35]
    assert [(row["step"], row["seconds"]) for row in rows] == [
        (step, pytest.approx(step / 1000)) for step in (10, 20, 30, 35)
    ]
    assert [row["loss"] for row in rows] == [5.5, 15.5, 25.5, 33]
    assert rows[-1]["target_tokens"] * 10 == rows[0]["target_tokens"] * 35


@pytest.mark.parametrize("pace", [0.07, 4])
def test_minutes_hold_however_slow_the_card(lagging, tmp_path, pace):
    lagging.pace = pace
    rows = _run(tmp_path, max_steps=None, minutes=0.75)
    assert 45 * 3 / 4 <= lagging.now <= 45 + max(pace, 0.3)
    assert rows[-1]["seconds"] == pytest.approx(lagging.now)


@pytest.mark.parametrize("saving", [{"save_every": 4}, {"valid_every": 4}])
def test_a_loss_that_is_not_finite_stops_the_run_before_the_next_save(lagging, tmp_path, saving):
    lagging.losses[6] = np.nan
    with pytest.raises(mt.UserError, match="diverged at step 6"):
        _run(tmp_path, max_steps=20, **saving)
    assert {path.stem[-8:] for path in (tmp_path / "run/checkpoints").iterdir()} == {"00000004"}


@pytest.mark.parametrize(("step", "then"), [(1, "Add --resume"), (3, "add --init-from")])
def test_running_out_of_memory_suggests_smaller_batches(lagging, monkeypatch, tmp_path, step, then):
    class Losses:
        def get(self, now, default):
            if now == step:
                raise MemoryError("Out of memory allocating 512 bytes.")
            return default

    lagging.losses = Losses()
    with pytest.raises(mt.UserError, match=f"--batch-tokens 1500 --accumulate 6.*{then}"):
        _run(tmp_path, batch_tokens=3000, accumulate=3, save_every=2)


def test_a_model_too_large_for_the_card_is_not_blamed_on_the_batches(card, monkeypatch, tmp_path):
    def refuse(*arguments):
        raise MemoryError

    monkeypatch.setattr(card, "zeros_like", refuse)
    with pytest.raises(mt.UserError, match="The model itself does not fit"):
        _run(tmp_path)
