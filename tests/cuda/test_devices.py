"""Choosing the device, and what the user and `doctor` are told about each broken set-up."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.cli.doctor import doctor as doctor_command
from minitransformer.cli.kernels import kernels as kernels_command
from minitransformer.errors import UserError
from minitransformer.hardware.devices import pick_device
from tests.cuda.machines import GOOD, GOOD_12, MISMATCH, Machine

_TO_12 = 'nvidia-nvvm nvidia-nvjitlink`, then run `pip install ".[cuda12]"`'


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return partial(Machine, monkeypatch, tmp_path)


def pick(device="auto", kernels="fused"):
    said = []
    return pick_device(device, kernels, said.append), " ".join(said)


def test_the_cpu_is_chosen_without_heavy_imports():
    code = """
import sys
sys.modules["cupy"] = None
from minitransformer.hardware.devices import pick_device
print(pick_device("cpu", "plain", print), pick_device("auto", "fused", print, training=True))
print({"numba", "minitransformer_kernels.cuda"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["('cpu', 'plain') ('cpu', 'fused')", "set()"]


@pytest.mark.parametrize("arguments", [("gpu", "fused"), ("cpu", "fast")])
def test_unknown_names_are_refused(arguments):
    with pytest.raises(UserError, match="must be"):
        pick(*arguments)


@pytest.mark.parametrize(
    ("driver", "packages", "arch", "fix"),
    [
        (None, {}, 90, 'Then run `pip install ".[cuda13]"`'),
        ((11, 8), GOOD, 90, "only CUDA 11.8. Install driver 525"),
        ((12, 4), {}, 90, 'CuPy is not installed. To fix that, run `pip install ".[cuda12]"`'),
        ((14, 0), {}, 75, 'pip install ".[cuda13]"'),
        ((12, 4), GOOD, 90, f"580 or later, or run `pip uninstall -y cupy-cuda13x {_TO_12}"),
        (
            (13, 0),
            {"cupy-cuda11x": "13"},
            90,
            "old. To fix that, run `pip uninstall -y cupy-cuda11x",
        ),
        ((13, 0), GOOD | {"cupy-cuda12x": "14"}, 90, "pip uninstall -y cupy-cuda12x cupy-cuda13x"),
        # Driver 580 runs CUDA 13, which cannot compile for a V100 or anything older.
        ((13, 0), {}, 70, 'CuPy is not installed. To fix that, run `pip install ".[cuda12]"`'),
        ((13, 0), {}, 61, ".[cuda12]"),
        ((13, 0), GOOD, 70, f"later. To fix that, run `pip uninstall -y cupy-cuda13x {_TO_12}"),
        ((12, 4), GOOD, 70, "the card is sm_70, and CUDA 13 needs sm_75 or later. To fix that"),
        ((13, 0), GOOD | GOOD_12, 70, _TO_12),
    ],
)
def test_a_broken_set_up_gets_its_fix(machine, capsys, driver, packages, arch, fix):
    machine(driver, packages, arch)
    with pytest.raises(UserError) as refusal:
        pick("cuda")
    assert fix in str(refusal.value)
    choice, said = pick("auto")
    assert choice == ("cpu", "fused")
    assert fix in said if packages else said == ""
    doctor_command()
    report = capsys.readouterr().out
    assert fix in report
    assert "uses the CPU" in report


def test_a_v100_works_with_cuda_12_on_driver_580(machine):
    machine((13, 0), GOOD_12, 70)
    assert pick()[0] == ("cuda", "fused")


@pytest.mark.parametrize(
    ("facts", "advice"),
    [({"driver": None}, "install driver 580 or later"), ({"cards": 0}, "CUDA_VISIBLE_DEVICES")],
)
def test_no_card_costs_one_line_and_only_in_training(machine, train, capsys, facts, advice):
    machine(**facts)
    run = train(device="auto", max_steps=1, quiet=False)
    said = capsys.readouterr().err
    assert [line for line in said.splitlines() if "GPU" in line or advice in line] == [
        "No GPU was found, so training on the CPU."
    ]
    translator = mt.Translator.load(run)
    assert capsys.readouterr().err == ""
    translator.translate(["the dog"], beam=1)  # untrained, so it warns of its length limit
    assert "GPU" not in (said := capsys.readouterr().err) and advice not in said
    with pytest.raises(UserError, match=advice):
        mt.Translator.load(run, device="cuda")
    doctor_command()
    assert advice in capsys.readouterr().out


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize(
    ("error", "fix"),
    [
        ("cudaErrorDevicesUnavailable: busy or unavailable", "Another process holds the card"),
        ("cudaErrorMemoryAllocation: out of memory", "memory is full"),
        ("cudaErrorSystemDriverMismatch: unsupported combination", "Restart"),
        ("libcublas.so.13: cannot open shared object file", r"libcublas.*\[cuda13\]"),
    ],
)
def test_a_cupy_that_cannot_compute_gets_its_fix(machine, kernels, exclusive, error, fix):
    here = machine(exclusive=exclusive)
    for _ in ("with nothing remembered", "with every pass remembered"):
        here.error = error
        with pytest.raises(UserError, match=fix):
            pick("cuda", kernels)
        choice, said = pick("auto", kernels)
        assert choice == ("cpu", kernels) and said.startswith("Using the CPU.")
        assert here.checks in ([], ["kernels"])
        here.error = None  # the card is free again, and nothing is held against the kernels
        assert pick("auto", kernels)[0] == ("cuda", kernels)
        here.restart()


@pytest.mark.parametrize(
    ("driver", "packages", "arch", "fix"),
    [
        (
            (13, 0),
            {"cupy-cuda13x": "14"},
            90,
            'installed. To fix that, run `pip install ".[cuda13]',
        ),
        ((13, 0), {"cupy-cuda12x": "14"}, 90, ".[cuda12]"),
        ((13, 0), GOOD | {"numba-cuda": "0.20.1"}, 90, "0.20.1, and 0.30 is needed"),
        ((12, 8), GOOD_12 | {"nvidia-nvvm": "13"}, 90, "pip uninstall -y nvidia-nvvm"),
        ((13, 0), GOOD_12 | {"nvidia-nvvm": "13"}, 70, "pip uninstall -y nvidia-nvvm"),
        (
            (13, 0),
            GOOD | {"cuda-core": "1.3.1"},
            90,
            'with cuda-bindings 13.0.3. To fix that, run `pip install ".[cuda13]"`',
        ),
        (
            (13, 0),
            GOOD_12 | {"cuda-core": "1.3.1"},
            90,
            'with cuda-bindings 12.9.4. To fix that, run `pip install ".[cuda12]"`',
        ),
        (
            (12, 8),
            GOOD_12 | {"nvidia-cuda-nvcc-cu12": "12.9.86"},
            90,
            "nvidia-nvjitlink-cu12 12.8.93 cannot assemble what nvidia-cuda-nvcc-cu12 12.9.86",
        ),
    ],
)
def test_without_a_compiler_the_gpu_runs_plain_ops(machine, driver, packages, arch, fix):
    here = machine(driver, packages, arch)
    choice, said = pick("cuda")
    assert (choice, here.checks) == (("cuda", "plain"), [])
    assert fix in said
    with pytest.raises(UserError, match="Cannot compile"):
        kernels_command()


def test_a_repair_takes_effect_at_once(machine):
    here = machine(packages=GOOD | {"cuda-core": "1.3.1"})
    assert pick()[0] == ("cuda", "plain")
    here.packages["cuda-bindings"] = "13.5.1"
    assert pick()[0] == ("cuda", "fused")


def test_plain_kernels_need_no_check(machine):
    here = machine()
    assert (pick("auto", "plain"), here.checks) == ((("cuda", "plain"), ""), [])


def test_doctor_checks_again_and_so_clears_a_mismatch(machine, capsys):
    here = machine()
    here.failures["kernels"] = MISMATCH
    doctor_command()
    assert "uses the GPU, with the plain CuPy ops" in capsys.readouterr().out
    here.failures.clear()
    here.restart()
    assert pick()[0] == ("cuda", "plain")

    doctor_command()
    report = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert report["GPU"] == "Toy, sm_90, 16 GiB"
    assert report["NumPy"] == np.__version__
    assert report.keys() >= {"Python", "BLAS", "Numba", "Cores", "Driver", "CuPy", "numba-cuda"}
    assert report["Training"] == "bf16, tensor-core attention, CUDA graphs"
    assert report["Result"].endswith("with fused kernels.")
    assert pick() == (("cuda", "fused"), "")
