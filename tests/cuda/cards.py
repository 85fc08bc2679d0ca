"""Three things that can play the card: the emulator, the PTX simulator, and a real one."""

import importlib.util
import sys

import mockcard
import numpy as np
import pytest
from minitransformer_kernels.cuda import KERNELS, gemm
from minitransformer_kernels.cuda.launch import Kernel

from minitransformer.backend import cuda_setup, first_use
from tests import strict_cublas, strict_cuda, strict_cupy

needs_compiler = pytest.mark.skipif(
    cuda_setup.installed("numba-cuda") is None, reason="needs numba-cuda"
)
needs_ptxsim = pytest.mark.skipif(
    importlib.util.find_spec("ptxsim") is None, reason="needs ptxsim on PYTHONPATH"
)
needs_mock = pytest.mark.skipif(not mockcard.is_active(), reason="needs tools/mockcard")
PTX = pytest.param("ptx", marks=[pytest.mark.ptx, needs_compiler, needs_ptxsim])
GPU = pytest.param("gpu", marks=pytest.mark.gpu)
SLOW_needs_mock = pytest.mark.skipif(not mockcard.is_active(), reason="needs tools/mockcard")
PTX = pytest.param("ptx", marks=[*PTX.marks, pytest.mark.slow])
CARDS = ["emulator", PTX, GPU]
# Every kernel but those of the tensor cores, which have their own tests.
SCALAR_KERNELS = {
    name: k for name, k in KERNELS.items() if ".tensor_core." not in k.source.__module__
}

_launch = Kernel._launch


def open_card():
    """The real `cupy`. With no card the test is skipped, unless there ought to be a mock one."""
    if problem := cuda_setup.card_problem():
        (pytest.fail if mockcard.is_active() else pytest.skip)(problem)
    return importlib.import_module("cupy")


def plug_in(patch, kind):
    """Make `import cupy` give the stand-in, with kernels run by "emulator" or "ptx"."""
    cupy = strict_cupy.make_module()
    patch.setitem(sys.modules, "cupy", cupy)
    patch.setitem(sys.modules, "cupyx.scipy.special", strict_cupy.SPECIAL)
    patch.setattr(cuda_setup, "driver_version", lambda: (13, 0))
    patch.setattr(cuda_setup, "installed_cupys", lambda: ["cupy-cuda13x"])
    patch.setattr(gemm, "_open", strict_cublas.Library)
    if kind == "emulator":
        patch.setattr(Kernel, "_launch", _launch_emulated)
        patch.setattr(cuda_setup, "compiler_problem", lambda: None)
    return cupy


def skip_checks(patch):
    """Let every first-use check pass unrun. They have tests of their own."""
    patch.setattr(first_use, "_run_check", lambda card, part, plan: None)


def device_for(xp):
    return "cpu" if xp is np else "cuda"


def require(xp, precision):
    """Skip the test unless the card, or for NumPy the emulator, has this precision."""
    if precision == "bf16":
        pytest.importorskip("ml_dtypes")
        if xp is not np and int(xp.cuda.Device().compute_capability) < 80:
            pytest.skip("bf16 needs sm_80")


def _launch_emulated(kernel, grid, args):
    assert not any(isinstance(a, np.ndarray) for a in args), "a host array reached a kernel"
    values = [a._memory if isinstance(a, strict_cupy.ndarray) else a for a in args]
    strict_cuda.enqueue(lambda: _launch(kernel, grid, values))
