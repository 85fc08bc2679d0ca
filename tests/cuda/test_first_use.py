"""The first-use check: what it remembers, and that it has the card before its parent does."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from minitransformer_kernels.cuda import TWINS, adam, compiler, variants

import minitransformer as mt
from minitransformer import backend, ops
from minitransformer.autograd import Tensor
from minitransformer.backend import dispatch
from minitransformer.backend.precision import Plan
from minitransformer.cli.doctor import doctor as doctor_command
from minitransformer.config import Config
from minitransformer.diagnostics import kernel_check
from minitransformer.files import cache_folder
from minitransformer.hardware import cuda_setup, first_use
from minitransformer.hardware.devices import pick_device, pick_plan
from minitransformer.hardware.mpi import Ranks
from minitransformer.ops.norm import LayerNorm
from minitransformer.tasks.common.building import Maker
from minitransformer.tasks.common.mpi_worker import follow
from tests.corpus import MICRO
from tests.cuda import toys
from tests.cuda.cards import needs_mock
from tests.cuda.machines import CRASH, MISMATCH, Machine, Uploaded

_run_check = first_use._run_check
_EVERY_CHECK = ["kernels", "gemm", "halves", *["tensor_cores"] * 3, "graphs"]
_BUSY = "raise RuntimeError('cudaErrorDevicesUnavailable: busy or unavailable')"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return partial(Machine, monkeypatch, tmp_path)


@pytest.fixture
def child(monkeypatch, tmp_path):
    """Has the check start a real process, which runs the test's code."""

    def set_up(code):
        (tmp_path / "made_up_check.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        monkeypatch.setattr(first_use, "_CHECK", "made_up_check")
        monkeypatch.setattr(first_use, "_run_check", _run_check)

    return set_up


@pytest.fixture
def no_results(monkeypatch, tmp_path):
    """An empty memory of checks, beside the kernels that are already compiled."""
    (cubins := cache_folder() / "cubins").mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # Windows may refuse, which costs only time
        (tmp_path / "cubins").symlink_to(cubins)
    monkeypatch.setenv("MINITRANSFORMER_CACHE", str(tmp_path))


def pick():
    said = []
    return pick_device("auto", "fused", said.append), " ".join(said)


def test_a_pass_is_remembered(machine, child):
    here = machine()
    child("")
    choice, said = pick()
    assert choice == ("cuda", "fused")
    assert "Checking the fused kernels on the Toy" in said
    assert first_use.kernel_problem(pytest.fail, "gemm") is None
    here.restart()
    child("raise SystemExit(1)")
    assert pick() == (("cuda", "fused"), "")
    assert here.events == ["open"]  # and no process was started


@pytest.mark.parametrize(
    ("code", "complaint", "remembered"),
    [
        ("print('Adam is off'); exit(3)", "disagree with the plain ops (Adam is off)", True),
        ("raise ImportError('cuda.core needs more')", "crashed (ImportError: cuda.core", False),
        ("import os; os._exit(139)", "crashed (exit status 139)", False),
        ("import time; time.sleep(60)", "did not finish", False),
    ],
)
def test_only_a_mismatch_outlives_the_process(
    machine, child, monkeypatch, code, complaint, remembered
):
    here = machine()
    child(code)
    with monkeypatch.context() as patch:
        patch.setattr(first_use, "_TIMEOUT", 0.2 if "sleep" in code else 60)
        for first_time in (True, False):
            choice, said = pick()
            assert choice == ("cuda", "plain")
            assert complaint in said
            assert ("Checking" in said) == first_time
    child("")  # the repair
    here.restart()
    assert pick()[0] == ("cuda", "plain" if remembered else "fused")


def test_a_crash_that_an_older_version_stored_is_ignored(machine):
    machine()
    record = first_use._record_path(cuda_setup.current_card())
    record.parent.mkdir(parents=True)
    record.write_text(json.dumps({"card": "Toy", "problem": "the check crashed"}))
    assert pick()[0] == ("cuda", "fused")


def test_any_change_brings_a_new_check(machine, monkeypatch):
    here = machine()
    changes = [
        lambda: None,
        lambda: monkeypatch.setattr(cuda_setup, "driver_version", lambda: (13, 1)),
        *(partial(here.packages.update, {name: "14.3.0"}) for name in ("cupy-cuda13x", "numpy")),
        lambda: setattr(here, "name", b"Other"),
        lambda: monkeypatch.setattr(compiler, "fingerprint", lambda: "edited"),
        lambda: first_use._record_path(cuda_setup.current_card()).write_text("{damaged"),
    ]
    for change in changes:
        change()
        for count in (1, 0):
            here.restart()
            assert pick()[0] == ("cuda", "fused")
            assert here.checks.count("kernels") == count


def test_the_fingerprint_follows_the_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "__file__", str(tmp_path / "compiler.py"))
    seen = set()
    for source in ("TILE = 16", "TILE = 32"):
        (tmp_path / "tiles.py").write_text(source)
        seen.add(compiler.fingerprint.__wrapped__())
    assert len(seen) == 2


def test_an_unwritable_cache_is_no_obstacle(machine, tmp_path):
    here = machine()
    (tmp_path / "cache").touch()
    assert pick()[0] == pick()[0] == ("cuda", "fused")
    assert here.checks == ["kernels", "gemm"]


@pytest.mark.parametrize("exclusive", [False, True])
def test_training_checks_before_it_opens_the_card(machine, train, exclusive):
    here = machine(exclusive=exclusive)
    with pytest.raises(Uploaded):
        train(device="cuda", d_k=32)
    # On an exclusive card every head size, since a later run of an ablation may need another.
    expected = _EVERY_CHECK if exclusive else list(dict.fromkeys(_EVERY_CHECK))
    assert here.events == [*expected, "open"]
    assert pick_plan("cuda", "fused", "auto", True, 32, pytest.fail) == Plan("bf16", (32,), True)


def test_an_ablation_checks_for_all_its_runs_before_the_first(machine, corpus, tmp_path):
    here = machine(exclusive=True)
    with pytest.raises(Uploaded):
        mt.ablate(out=tmp_path / "a", rows="A", train=corpus, **MICRO | {"device": "cuda"})
    assert here.events == [*_EVERY_CHECK, "open"]
    for head in (16, 32, 64, 128):
        pick_device("cuda", "fused", pytest.fail)
        pick_plan("cuda", "fused", "auto", True, head, pytest.fail)
    assert here.checks == _EVERY_CHECK


def test_resuming_in_another_precision_checks_it_first(machine, train):
    here = machine(exclusive=True)
    train(device="cpu", max_steps=1)
    pick()
    here.restart()
    with pytest.raises(Uploaded):
        train(device="cuda", precision="fp16", max_steps=2, resume=True)
    assert here.events == ["trial apart", *_EVERY_CHECK[2:], "open"]


def test_a_rank_checks_its_own_card_before_it_opens_it(machine, run):
    here = machine(exclusive=True, cards=2)
    ranks, tokenizer = Ranks.__new__(Ranks), mt.Translator.load(run, device="cpu").tokenizer
    ranks._seat, ranks._seats = 1, 2
    ranks.listen = lambda: ("begin", (Config(layers=1), tokenizer.to_bytes(), {}))
    with pytest.raises(Uploaded):
        follow(ranks, mt.Translator, Maker.of(None))
    assert here.events == [*_EVERY_CHECK, "open", "open"]
    assert {number for number, _, _ in here.plans} == {here.current} == {1}


def test_doctor_never_opens_the_card(machine):
    here = machine(exclusive=True)
    doctor_command()
    assert here.events == ["trial apart", *_EVERY_CHECK]


@pytest.mark.parametrize(
    "move", [mt.Translator.load, lambda _: toys.transformer().to("cuda")], ids=["load", "to"]
)
def test_a_model_is_moved_only_after_the_checks(machine, run, move):
    here = machine(exclusive=True)
    with pytest.raises(Uploaded):
        move(run)
    assert here.events[:2] == ["kernels", "gemm"]
    assert here.events == [*here.checks, "open"]


@pytest.mark.parametrize(
    ("found", "complaint"),
    [(None, None), ("Adam is off", "plain ops (Adam is off)"), (KeyError(7), "(KeyError: 7)")],
)
def test_the_holder_of_an_exclusive_card_runs_the_check_itself(
    machine, child, monkeypatch, found, complaint
):
    def problems(part, plan):
        assert dispatch.fused_kernels.get()  # whatever mode the caller is in
        assert first_use.kernel_problem(pytest.fail, "gemm") is None  # and no check in a check
        if isinstance(found, Exception):
            raise found
        yield from (None, found)

    machine(exclusive=True)
    child(_BUSY)
    monkeypatch.setitem(sys.modules, "made_up_check", SimpleNamespace(problems=problems))
    with mt.use_kernels("plain"):
        problem = first_use.kernel_problem(print, "graphs", Plan(graphs=True))
    assert complaint in problem if complaint else problem is None
    assert not first_use.checking.get()
    assert any(cache_folder().glob("checks/*")) != isinstance(found, Exception)


@pytest.mark.gpu
@needs_mock
def test_an_exclusive_card_keeps_its_kernels(card, no_results):
    code = """
import mockcard
from minitransformer.hardware import cuda_setup, first_use

def check():
    first_use.forget()
    before = mockcard.COUNT["cuLaunchKernel"]
    print(first_use.kernel_problem(str, "gemm"), mockcard.COUNT["cuLaunchKernel"] > before)

print(cuda_setup.setup_problem(), cuda_setup.trial_problem(apart=True))
check()
print(mockcard.COUNT["cudaMalloc"], cuda_setup.trial_problem())
check()
"""
    variables = os.environ | {"MOCKCARD_EXCLUSIVE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=variables, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["None None", "None False", "0 None", "None True"], (
        done.stderr
    )


@pytest.mark.gpu
@pytest.mark.slow
@needs_mock
def test_training_and_translating_check_before_they_open_an_exclusive_card(
    card, no_results, tmp_path
):
    code = """
import sys, pathlib, minitransformer as mt
from minitransformer.hardware import first_use
from tests.cuda import toys

first_use._check_here = lambda *_: sys.exit("a check found the card taken")
run = pathlib.Path(sys.argv[2]) / "run"
if sys.argv[1] == "train":
    settings = toys.settings(run.parent) | {"precision": "float32", "quiet": False}
    mt.train(out=run, device="cuda", **settings)
else:  # which needs checks that training did not
    mt.Translator.load(run, device="cuda", precision="fp16").translate(["a dog"])
"""
    for job in ("train", "translate"):
        command = [sys.executable, "-c", code, job, tmp_path]
        variables = os.environ | {"MOCKCARD_EXCLUSIVE": "1"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "Checking" in done.stderr and "slower" not in done.stderr


@pytest.mark.gpu
def test_the_check_passes_on_a_sound_card(card):
    assert first_use.kernel_problem(print) is None


@pytest.mark.gpu
def test_a_wrong_kernel_is_caught_by_the_real_check(card, no_results, child, tmp_path):
    child(
        "import runpy\n"
        "from minitransformer_kernels.cuda import TWINS\n"
        "TWINS['adam_update'] = lambda weights, *rest: None\n"
        f"runpy.run_module({kernel_check.__name__!r}, run_name='__main__')"
    )
    choice, said = pick()
    assert choice == ("cuda", "plain")
    assert "disagree with the plain ops (adam_update: argument 0 has a relative" in said
    assert any(tmp_path.glob("checks/*"))


@pytest.mark.parametrize(
    ("one", "complaint"), [(1.01, "argument 0 has a relative"), (np.nan, "relative error of nan")]
)
def test_a_slightly_wrong_kernel_disagrees(monkeypatch, one, complaint):
    case = next(case for case in kernel_check.cases() if case.op.__name__ == "adam_update")
    assert kernel_check.disagreement(case, "cpu") is None
    monkeypatch.setattr(adam, "ONE", one)
    variants.emulated.cache_clear()
    try:
        assert complaint in kernel_check.disagreement(case, "cpu")
    finally:
        variants.emulated.cache_clear()


@pytest.mark.gpu
@pytest.mark.parametrize("failure", [CRASH, MISMATCH], ids=["crash", "mismatch"])
def test_arrays_moved_by_hand_get_the_same_protection(card, no_results, monkeypatch, failure):
    monkeypatch.setattr(first_use, "_run_check", lambda *_: failure)
    x, gain, bias = (card.asarray(row) for row in np.float32([[1, 3], [1, 1], [0, 0]]))
    with pytest.warns(UserWarning, match=f"plain CuPy ops.*{failure.reason}"):
        y = ops.layer_norm(Tensor(x), Tensor(gain), Tensor(bias), eps=0)
    assert y.numpy().tolist() == [-1, 1]
    assert backend.choose(LayerNorm, x, gain, bias) is LayerNorm

    monkeypatch.setattr(first_use, "_run_check", lambda *_: None)
    first_use.forget()
    dispatch._twins.cache_clear()
    assert backend.choose(LayerNorm, x, gain, bias) is TWINS["LayerNorm"]
