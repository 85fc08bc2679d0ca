import time

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.hardware.stopwatch import Lap, stopwatch
from minitransformer.hardware.threads import Workers
from minitransformer.training.profile import Profile
from tests.corpus import model_bytes


def test_profiling_prints_one_table_and_changes_no_weight(train, capsys):
    plain = train("plain", max_steps=25)
    assert capsys.readouterr().out == ""
    profiled = train("profiled", max_steps=25, profile=True)
    table = capsys.readouterr().out
    assert model_bytes(profiled) == model_bytes(plain)
    assert table.count("the mean of 20") == 1 and "floor" in table
    rows = {line.split()[0]: line.split()[1:] for line in table.splitlines()}
    assert all(float(ms) >= 0 for op in ("Attention", "Linear") for ms in rows[op][:2])
    assert rows["adam_update"][1] == "-"
    shares = [float(row[-1][:-1]) for row in rows.values() if row[-1].endswith("%")]
    assert sum(shares) == pytest.approx(100, abs=1)


@pytest.mark.parametrize(("steps", "text"), [(1, "--max-steps 2"), (4, "the mean of 3")])
def test_a_short_run_reports_what_it_has(train, capsys, steps, text):
    train(max_steps=steps, profile=True, kernels="plain")
    assert text in capsys.readouterr().out


def test_a_users_op_is_timed_and_the_ops_inside_it_are_not_counted_again():
    class Slow(mt.Function):
        def forward(self, x):
            return mt.Tensor(x).exp().data

        def backward(self, dy):
            time.sleep(0.01)
            return dy

    x = mt.Tensor(np.ones(1), requires_grad=True)
    with stopwatch() as laps:
        Slow.apply(x).backward()
    Slow.apply(x)
    assert [(lap.op, lap.backward) for lap in laps] == [("Slow", False), ("Slow", True)]
    assert laps[1].seconds >= 0.009


def test_workers_times_are_averaged_and_their_products_added():
    profile, shapes = Profile(Workers(2)), [(2, 5, 3), (3, 7), (7,)]
    laps = [Lap("Linear", False, 1, 0.002, shapes), Lap("Linear", False, 2, 0.004, shapes)]
    profile.add([*laps, Lap("Linear", True, 1, 0.002, []), Lap("clip", False, 0, 0.001, [])], 0.01)
    linear, clip, rest = (line.split() for line in profile.table().splitlines()[2:5])
    assert linear == ["Linear", "3.0", "1.0", "40.0%"]
    assert (clip, rest[-1]) == (["clip", "1.0", "-", "10.0%"], "50.0%")
    assert profile.flops == 2 * 3 * (2 * 10 * 3 * 7)


def test_quicks_own_ops_are_timed_and_its_output_layer_is_in_the_floor(train, capsys):
    train(preset="quick", max_steps=3, profile=True)
    assert {"SampledCrossEntropy", "orthogonalise"} <= {*capsys.readouterr().out.split()}
    profile = Profile(Workers(1))
    profile.add([Lap("ConsistentCrossEntropy", False, 1, 0.002, [(2, 4, 5, 3), (7, 3)])], 0.01)
    assert profile.flops == 3 * (2 * 40 * 3 * 7)
