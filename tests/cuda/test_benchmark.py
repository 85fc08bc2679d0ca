"""`python -m benchmarks.gpu` runs from end to end on the mock card, and is honest about gaps."""

import os
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from benchmarks import gpu, gpu_suites
from benchmarks.gpu_jobs import Figure
from benchmarks.gpu_report import Report
from benchmarks.gpu_suites import PYTEST, ROOT, Queue, Suite
from minitransformer.hardware import cuda_setup


@pytest.mark.slow
def test_the_dry_run_prints_every_ratio(tmp_path):
    pytest.importorskip("torch")
    if sys.platform != "linux" or not cuda_setup.installed("cupy-cuda13x"):
        pytest.skip("needs what the mock card needs")
    command = [sys.executable, "-m", "benchmarks.gpu", "--dry"]
    env = os.environ | {"LOGS": str(tmp_path)}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    logs = {path.name: path.read_text() for path in tmp_path.glob("*.log")}
    assert result.returncode == 0, result.stderr + "\n".join(logs.values())
    assert logs["report.log"] == result.stdout and "[passed]" in logs["tests.log"]
    assert "slower" not in logs["trials.log"] + result.stdout  # nothing fell back

    live, table = result.stdout.split("\n\n")
    assert "DRY RUN" in live.splitlines()[0] and "tensor-core attention, CUDA graphs" in live
    order = "tiny, PyTorch eager (", "base, ours", "Multi30k score", "translate", "attention, len"
    assert sorted(order, key=live.index) == list(order)
    starts = "gpu tests: ok", "step", "translate", "attention", "layer norm", "Multi30k: BLEU"
    counts = [sum(line.startswith(start) for line in table.splitlines()) for start in starts]
    assert counts == [1, 4, 2, 2, 2, 1]
    assert table.count("not measured") == table.count("compute-sanitizer: not measured") == 1


def test_the_report_gives_ratios_at_once_the_right_way_up_and_names_what_is_missing(tmp_path):
    report = Report(log := tmp_path / "report.log", dry=False)

    def after(*news):
        report.add(Figure(*news)) if news else report.conclude()
        return " ".join(log.read_text().split())

    assert after("ours", "step, tiny", 1).endswith("step, tiny, ours: 1.000 ms")
    assert after("PyTorch eager", "step, tiny", 3).endswith("1.000 3.000 3.00x 2.0x: met")
    after("a copy", "layer norm forward", 10, "GB/s")
    assert after("ours", "layer norm forward", 7).endswith("7.000 10.000 0.70x 0.8x: MISSED")
    for length, verdict in (32, "1.0x: MISSED"), (512, "0.8x: met"):
        after("ours", f"attention, length {length}", 10)
        assert after("PyTorch", f"attention, length {length}", 9).endswith(f"0.90x {verdict}")
    assert "graphs (ms) 1.000 - - not measured" in after() and "Multi30k: not measured" in after()


_SAMPLE_TESTS = """
import time, pytest
def test_good(): pass
def test_bad(): assert 6 * 7 == 43
def test_no_card(): pytest.skip()
def test_hangs(): time.sleep(600)
"""


def _suite(folder, chosen, required):
    (folder / "test_some.py").write_text(_SAMPLE_TESTS)
    return Suite(chosen, [*PYTEST, "-n0", "-k", chosen, str(folder)], required)


def _wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_stopped_suite_has_already_logged_its_traceback(tmp_path):
    suites = [_suite(tmp_path, "good or bad or hangs", False), _suite(tmp_path, "good", False)]
    queue = Queue(suites, log := tmp_path / "tests.log", (said := []).append)
    try:
        _wait_for(lambda: "assert (6 * 7) == 43" in log.read_text())
    finally:
        queue.stop()
    assert "FAILED (1 passed, 1 failed" in said[0] and "test_bad" in said[0]
    assert said[1:] == ["good: not started"] and not queue.passed


def test_tests_that_were_all_skipped_have_not_passed(tmp_path):
    queue = Queue([_suite(tmp_path, "no_card", True)], tmp_path / "log", (said := []).append)
    _wait_for(queue.finished)
    assert said == ["no_card: none ran (1 skipped, see log)"] and not queue.passed


@pytest.mark.skipif(sys.platform == "win32", reason="its compute-sanitizer is a shell script")
def test_the_sanitizer_runs_if_it_is_on_the_path_and_its_errors_count(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpu_suites.sanitizer_suites() == []
    program = tmp_path / "compute-sanitizer"
    program.write_text('#!/bin/sh\necho "[passed] $*"\n[ "$2" = memcheck ]\n')
    program.chmod(0o755)
    queue = Queue(gpu_suites.sanitizer_suites(), tmp_path / "log", (said := []).append)
    _wait_for(queue.finished)
    assert [line.split()[1:3] for line in said] == [["memcheck:", "ok"], ["racecheck:", "FAILED"]]
    assert not queue.passed


def _looks_around():
    yield None
    others = set(psutil.Process().parent().children(recursive=True)) - {psutil.Process()}
    yield f"running beside me: {sum(p.status() not in ('stopped', 'zombie') for p in others)}"


def _crashes():
    yield None
    os._exit(1)


def _hangs(ready):
    yield from [None, "a first figure"] if ready else []
    time.sleep(600)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="reads POSIX process states")
def test_turns_are_taken_alone_and_in_order_and_a_late_or_dead_trial_costs_only_itself(tmp_path):
    """In a process of its own, since a turn pauses every child of the process that gives it."""
    script = f"import {__name__} as t, sys; t._run_an_agenda(t.gpu.Path(sys.argv[1]))"
    command = [sys.executable, "-c", script, tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert result.stdout.splitlines() == [
        "running beside me: 0",
        "Not finished: crashes (its process died)",
        "a first figure",
        "Not finished: hangs (out of time)",
        "busy: stopped (see tests.log)",
        "Not finished: compiles (out of time)",
        "passed: False; left running: 0",
    ], result.stderr


def _run_an_agenda(folder):
    agenda = [
        gpu.Entry("looks", _looks_around),
        gpu.Entry("compiles", partial(_hangs, False), compiles=True),
        gpu.Entry("crashes", _crashes),
        gpu.Entry("hangs", partial(_hangs, True)),
    ]
    busy = Suite("busy", [sys.executable, "-c", "import time; time.sleep(600)"])
    passed = gpu.run(agenda, [Queue([busy], folder / "tests.log", print)], print, folder / "t", 20)
    left = [p for p in psutil.Process().children() if "resource_tracker" not in str(p.cmdline())]
    print(f"passed: {passed}; left running: {len(left)}")
