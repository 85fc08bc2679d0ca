"""Finding the card, real or from tools/mockcard, and skipping what it cannot run."""

import importlib

import mockcard
import numpy as np
import pytest
from minitransformer_kernels.cuda import KERNELS

from minitransformer.hardware import cuda_setup

needs_compiler = pytest.mark.skipif(
    cuda_setup.installed("numba-cuda") is None, reason="needs numba-cuda"
)
needs_mock = pytest.mark.skipif(not mockcard.is_active(), reason="needs tools/mockcard")
# Every kernel but those of the tensor cores, which have their own tests.
SCALAR_KERNELS = {
    name: k for name, k in KERNELS.items() if ".tensor_core." not in k.source.__module__
}


def open_card():
    """The real `cupy`. With no card the test is skipped, unless there ought to be a mock one."""
    if problem := cuda_setup.card_problem():
        (pytest.fail if mockcard.is_active() else pytest.skip)(problem)
    return importlib.import_module("cupy")


def device_for(xp):
    return "cpu" if xp is np else "cuda"


def require(xp, precision):
    """Skip the test unless the card, or for NumPy the emulator, has this precision."""
    if precision == "bf16":
        pytest.importorskip("ml_dtypes")
        if xp is not np and int(xp.cuda.Device().compute_capability) < 80:
            pytest.skip("bf16 needs sm_80")
