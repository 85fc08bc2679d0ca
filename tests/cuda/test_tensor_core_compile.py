"""Every tensor-core kernel assembles for every card that it is meant for, and fits on it."""

import pytest
from minitransformer_kernels.cuda import KERNELS, compiler
from minitransformer_kernels.cuda.variants import Variant

from tests.cuda.cards import needs_compiler

NAMES = [name for name in KERNELS if "_kept" in name]
_SHARED_KB = {"sm_75": 64, "sm_80": 163, "sm_90": 227, "sm_120": 99}  # that a block may ask for


def _builds():
    for name in NAMES:
        for arch in _SHARED_KB:
            if not (arch == "sm_75" and "bf16" in name):
                usual = arch == "sm_90" and "bf16_d64" in name
                yield pytest.param(name, arch, marks=[] if usual else [pytest.mark.slow])


@needs_compiler
@pytest.mark.parametrize(("name", "arch"), list(_builds()))
def test_kernel_assembles_cleanly(shared_cubins, name, arch):
    kernel = KERNELS[name]
    binary = kernel.build(arch)
    assert (binary.float64_instructions, binary.local_bytes, binary.spill_bytes) == (0, 0, 0)
    assert kernel.shared_bytes(Variant(kernel.choices)) <= _SHARED_KB[arch] * 1024
    ptx, is_t4 = binary.ptx.read_text(), arch == "sm_75"
    assert f"mma.sync.aligned.m16n8k{8 if is_t4 else 16}." in ptx
    assert ("cp.async" in ptx) != is_t4
    assert "call.uni" not in ptx


def test_there_is_a_short_and_a_long_kernel_for_each_job_dtype_and_head_size():
    assert len(NAMES) == 2 * 3 * 2 * 3
    assert sum(KERNELS[name].block == (32,) for name in NAMES) == len(NAMES) // 2


def test_older_cards_are_refused():
    assert not any(KERNELS[name].runs_on("sm_70") for name in NAMES)
    with pytest.raises(compiler.CompileError, match="sm_75"):
        KERNELS["attention_forward_bf16_d64_kept16_step16"].build("sm_75")
