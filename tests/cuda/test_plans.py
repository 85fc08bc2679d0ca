"""Choosing the precision, and giving up only the part whose first-use check fails."""

from functools import partial

import numpy as np
import pytest
from minitransformer_kernels.cuda import TWINS, gemm, graphs
from minitransformer_kernels.cuda.launch import Kernel
from minitransformer_kernels.cuda.tensor_core import TensorCoreAttention

from minitransformer import backend
from minitransformer.backend import usable
from minitransformer.backend.precision import Plan, mixed_precision
from minitransformer.decoding import gpu_search
from minitransformer.diagnostics import kernel_check
from minitransformer.errors import UserError
from minitransformer.hardware import first_use
from minitransformer.hardware.devices import pick_plan
from minitransformer.ops.attention import Mask
from minitransformer.ops.attention_variants import Attention
from minitransformer.ops.dense import Linear
from minitransformer.ops.norm import LayerNorm
from tests.cuda.cards import SCALAR_KERNELS, require
from tests.cuda.machines import GOOD, GOOD_12, MISMATCH, Machine
from tests.cuda.toys import Bigram


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return partial(Machine, monkeypatch, tmp_path)


def pick(precision="auto", *, device="cuda", kernels="fused", graphs=True, head=64):
    said = []
    plan = pick_plan(device, kernels, precision, graphs, head, said.append)
    return plan, [line for line in said if not line.startswith("Checking")]


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize(
    ("arch", "plan"),
    [
        (120, Plan("bf16", (64,), True)),
        (80, Plan("bf16", (64,), True)),
        (75, Plan("fp16", (64,), True)),
        (70, Plan("fp16", (), True)),
        (61, Plan("float32", (), True)),
    ],
)
def test_auto_suits_the_card(machine, arch, plan, exclusive):
    machine(packages=GOOD_12, arch=arch, exclusive=exclusive)
    assert pick() == (plan, [])


@pytest.mark.parametrize(
    ("packages", "reason"),
    [
        ({"ml_dtypes": None}, "pip install ml_dtypes"),
        ({"numpy": "2.0.0"}, "NumPy 2.1.2 or later, not 2.0.0"),
        ({"numpy": "2.1.1"}, "NumPy 2.1.2 or later, not 2.1.1"),
    ],
)
def test_a_card_that_could_have_bf16_is_told_why_it_has_not(machine, packages, reason):
    machine(packages=GOOD | packages)
    plan, (said,) = pick()
    assert plan == Plan("fp16", (64,), True) and reason in said
    with pytest.raises(UserError, match=reason):
        pick("bf16")
    machine(packages=GOOD | packages, arch=75)
    assert pick() == (plan, [])


def test_what_is_asked_for_is_given(machine):
    machine()
    assert pick("fp16", graphs=False, head=48) == (Plan("fp16"), [])
    assert pick("float32") == (Plan(graphs=True), [])
    assert pick(device="cpu") == pick(kernels="plain") == (Plan(), [])


@pytest.mark.parametrize(
    ("arch", "changes", "complaint"),
    [
        (90, {"device": "cpu"}, "bf16 needs a GPU"),
        (90, {"kernels": "plain"}, "needs the fused kernels"),
        (75, {}, "sm_80 or later, and the Toy is sm_75"),
    ],
)
def test_an_impossible_precision_is_refused(machine, monkeypatch, arch, changes, complaint):
    monkeypatch.setattr("minitransformer_kernels.cpu.bf16.is_native", lambda: False)
    machine(arch=arch)
    with pytest.raises(UserError, match=complaint):
        pick("bf16", **changes)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize(
    ("part", "plan", "message"),
    [
        ("graphs", Plan("fp16", (64,), False), "without CUDA graphs"),
        ("tensor_cores", Plan("fp16", (), True), "float32 attention kernel"),
        ("halves", Plan("float32", (), True), "Using float32"),
        ("gemm", Plan(), "CuPy's matrix products"),
    ],
)
def test_a_failed_part_is_the_only_one_given_up(machine, part, plan, message, exclusive):
    machine(exclusive=exclusive).failures[part] = MISMATCH
    got, (said,) = pick("fp16")
    assert got == plan
    assert message in said and "it went wrong" in said


@pytest.mark.gpu
def test_without_gemm_the_other_twins_stay(card, monkeypatch):
    monkeypatch.setattr(
        usable, "kernel_problem", lambda part: "It went wrong." if part == "gemm" else None
    )
    x = card.ones((2, 2), np.float32)
    with pytest.warns(UserWarning, match="CuPy's matrix products"):
        assert backend.choose(Linear, x, x, x[0]) is Linear
    assert backend.choose(LayerNorm, x, x[0], x[0]) is TWINS["LayerNorm"]


@pytest.fixture
def on_trial(card):
    """`card`, as the checking process has it."""
    token = first_use.checking.set(True)
    yield card
    first_use.checking.reset(token)


@pytest.mark.gpu
def test_only_a_checked_head_size_reaches_the_tensor_cores(on_trial):
    with mixed_precision(Plan("fp16", (32,))):
        for d, allowed in ((32, True), (64, False)):
            x = on_trial.ones((1, 1, 1, d), np.float16)
            assert backend.choose(Attention, x, x, x, mask=Mask()).tensor_cores is allowed


_PARTS = [
    ("kernels", Plan()),
    ("gemm", Plan()),
    *(("halves", Plan(precision)) for precision in ("bf16", "fp16")),
    *(("tensor_cores", Plan(precision, (32,))) for precision in ("bf16", "fp16")),
    *(("graphs", Plan(precision, graphs=True)) for precision in ("float32", "bf16", "fp16")),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("part", "plan"), _PARTS, ids=str)
def test_sound_parts_pass(on_trial, part, plan):
    require(on_trial, plan.precision)
    assert set(kernel_check.problems(part, plan)) == {None}


@pytest.mark.gpu
def test_the_parts_together_launch_every_kernel(on_trial, monkeypatch):
    require(on_trial, "bf16")
    launched = set()
    monkeypatch.setattr(Kernel, "_launch", lambda kernel, *_: launched.add(kernel.name))
    monkeypatch.setattr(gpu_search, "_best_hypotheses", lambda *_: [])  # there is no history
    with np.errstate(all="ignore"):  # the results are uninitialised
        for part, plan in _PARTS:
            assert any(list(kernel_check.problems(part, plan)))
    assert launched >= set(SCALAR_KERNELS)
    assert len(launched - set(SCALAR_KERNELS)) == 2 * 3 * 2  # dtypes, kernels, short and long


def _stale_inputs(patch):
    run = graphs.Graphs.run
    first = {}
    patch.setattr(graphs.Graphs, "run", lambda g, k, w, x: run(g, k, w, first.setdefault(k, x)))


def _no_capture(patch):
    patch.setattr(graphs.Graphs, "_capture", lambda *_: 1 / 0)


def _swapped_operands(patch):
    forward = TensorCoreAttention.forward
    patch.setattr(TensorCoreAttention, "forward", lambda s, q, k, v, *a: forward(s, q, v, k, *a))


def _swapped_gain(patch):
    forward = TWINS["LayerNorm"].forward
    patch.setattr(TWINS["LayerNorm"], "forward", lambda s, x, g, b, **o: forward(s, x, b, g, **o))


def _no_width(patch):
    """cuBLAS refuses this outright. A wrong layout that it took could spoil the card for all."""
    describe = gemm._describe
    patch.setattr(gemm, "_describe", lambda matrix: (0, (*describe(matrix)[1][:2], 0)))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("part", "plan", "sabotage", "complaint"),
    [
        ("gemm", Plan(), lambda patch: patch.setitem(gemm._TYPES, "f32", 2), "Linear: the output"),
        ("tensor_cores", Plan("fp16", (32,)), _swapped_operands, "Attention: the output"),
        ("halves", Plan("fp16"), _swapped_gain, "LayerNorm: the output"),
        ("graphs", Plan(graphs=True), _stale_inputs, "step 2"),
        ("graphs", Plan(graphs=True), _no_capture, "without CUDA graphs"),
        ("gemm", Plan(), _no_width, "cublasGemmEx failed"),
    ],
)
def test_each_check_can_fail(on_trial, monkeypatch, capsys, part, plan, sabotage, complaint):
    monkeypatch.setattr(kernel_check, "Transformer", lambda config, rng: Bigram(vocab_size=21))
    sabotage(monkeypatch)
    try:
        assert kernel_check.main(0, part, plan) == first_use.MISMATCH
    except (TypeError, RuntimeError) as crash:
        print(crash)
    assert complaint in capsys.readouterr().out
