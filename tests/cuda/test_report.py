"""`doctor --report`: a block that says what works and how fast, whatever else has failed."""

import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from minitransformer import cli
from minitransformer.backend.precision import Plan
from minitransformer.diagnostics import report, speed
from minitransformer.hardware import first_use
from tests.cuda.machines import GOOD, MISMATCH, Machine


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return partial(Machine, monkeypatch, tmp_path)


@pytest.fixture
def block(monkeypatch, capsys):
    """Prints the report, and returns its lines by subject. A speed is what was to be timed."""

    def block():
        monkeypatch.setattr(report, "_speed", lambda *what: " ".join(map(str, what)))
        cli.main(["doctor", "--report"])
        first, *lines, last = capsys.readouterr().out.splitlines()
        assert (first, last) == ("```text", "```")
        found = {}
        for subject, finding in (line.split(maxsplit=1) for line in lines):
            found.setdefault(subject, []).append(finding)
        return found

    return block


def test_every_check_is_listed_and_the_speed_is_of_what_passed(machine, block):
    here = machine(exclusive=True)
    here.failures["graphs"] = MISMATCH
    found = block()
    assert found.keys() >= {"Version", "Python", "NumPy", "Driver", "CuPy", "Packages"}
    assert found["GPU"] == ["Toy, sm_90, 16 GiB, exclusive-process mode"]
    assert ["passed" in line for line in found["Check"]] == [True] * 6 + [False]
    assert "CUDA graphs: FAILED" in found["Check"][-1] and "it went wrong" in found["Check"][-1]
    assert found["Training"] == ["training cuda fused bf16, tensor-core attention"]
    assert "open" not in here.events and len(here.checks) == 7


def test_broken_kernels_still_give_a_report_and_no_folders(machine, block):
    reason = f"{Path.home()}/my work/a.py, /home/ada/.cache/x.ptx or C:\\Users\\ada\\b.dll"
    machine().failures["kernels"] = first_use._Failure(reason)
    found = block()
    assert "ada" not in str(found) and f"{Path.home()}/" not in str(found)
    assert "a.py, .../x.ptx or .../b.dll" in found["Check"][0]
    assert "passed" in found["Check"][1]
    assert ["not run" in line for line in found["Check"][2:]] == [True] * 5
    assert found["Translation"] == ["translation cuda plain float32"]


def test_a_broken_compiler_is_named(machine, block):
    machine(packages=GOOD | {"cuda-core": "1.3.1", "numpy": "2.0.0"})
    found = block()
    assert "cuda-core 1.3.1 does not work" in found["Checks"][0]
    assert "NumPy 2.1.2" in found["bf16"][0]


def test_with_no_card_to_use_the_cpu_is_timed(machine, block):
    machine().error = "cudaErrorMemoryAllocation"
    found = block()
    assert found["GPU"][0].startswith("Toy, sm_90, 16 GiB, not usable. The card's memory is full")
    assert found["Training"] == ["training cpu fused float32"]
    machine(driver=None)
    assert "https://www.nvidia.com/drivers" in block()["GPU"][0]


def test_a_timing_that_crashes_or_hangs_is_a_finding(monkeypatch):
    def hang(*arguments, timeout):
        raise subprocess.TimeoutExpired(arguments, timeout, b"9 tokens/s\n")

    monkeypatch.setattr(report.gpu, "run_python", hang)
    assert report._speed("training", "cuda", "fused", Plan()).startswith("9 tokens/s; stopped")
    crash = SimpleNamespace(returncode=1, stdout="9 tokens/s\n", stderr="Traceback\nMemoryError\n")
    monkeypatch.setattr(report.gpu, "run_python", lambda *_, **__: crash)
    assert report._speed("training", "cuda", "fused", Plan()) == "9 tokens/s; FAILED (MemoryError)"


@pytest.mark.parametrize("what", ["training", "translation"])
def test_the_rate_is_tokens_over_seconds_and_a_slow_device_stops_early(monkeypatch, capsys, what):
    """Each step or search takes one second of a made-up clock."""
    now, make = [0], getattr(speed, f"_{what}")
    counts = []

    def timed(*arguments):
        work = make(*arguments)

        def tick():
            now[0] += 1
            counts.append(work())
            return counts[-1]

        return tick

    monkeypatch.setattr(speed, f"_{what}", timed)
    monkeypatch.setattr(speed, "_is_too_slow", lambda device: True)
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    speed.main(what, "cpu", "plain", Plan())
    (line,) = capsys.readouterr().out.splitlines()
    assert counts[-1] == 8 if what == "training" else 2 <= counts[-1] <= 8
    assert line.startswith(f"{counts[-1]} tokens/s on cpu: a toy model")


@pytest.mark.gpu
@pytest.mark.parametrize("what", ["training", "translation"])
def test_a_card_is_timed(card, what):
    finding = report._speed(what, "cuda", "fused", Plan(graphs=True))
    rate, rest = finding.split(maxsplit=1)
    assert rest.startswith("tokens/s on cuda") and ";" not in rest, finding
    assert float(rate.replace(",", "")) > 0
