"""The extras resolve to packages that can compile a kernel, alone and beside PyTorch's CUDA builds.

uv resolves with PyTorch's real requirements, from its metadata alone. PyTorch itself and the large
libraries are then left out of the install, since the compiler uses none of them.
"""

import os
import platform
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.installing import need_the_index, succeed, uv

_ROOT = Path(__file__).parents[2]
_LEFT_OUT = re.compile(
    r"(torch|triton|sympy|matplotlib|nvidia-(cublas|cudnn|cufft|cufile|curand|cusolver|cusparse"
    r"|nccl|nvshmem|nvtx|cuda-cupti))"
)
# PyPI's PyTorch is built for CUDA 12 up to 2.10, and for CUDA 13 since.
_TORCH_12, _TORCH_13 = "torch==2.10.0", "torch==2.11.0 cuda-bindings==13.0.3"
_COMPILE = """
import sys
from minitransformer.hardware import cuda_setup
from minitransformer_kernels.cuda import KERNELS

extra, arch = sys.argv[1:]
if extra != "test":
    import cupy
print(cuda_setup.compiler_problem(), cuda_setup.bf16_lacks())
binary = KERNELS["column_sums_f32"].build(arch)
print(binary.cubin.read_bytes()[:4], binary.shared_bytes >= 4096)
"""


@pytest.mark.parametrize("extra", ["cuda12", "cuda13"])
def test_the_extras_rule_out_a_numpy_with_which_cupy_has_no_bf16(extra):
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needs = map(Requirement, project["optional-dependencies"][extra])
    (numpy,) = (need.specifier for need in needs if need.name == "numpy")
    assert [version in numpy for version in ("2.0.0", "2.1.1", "2.1.2")] == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "before", "beside", "arch"),
    [
        ("cuda13", "", "", "sm_90"),
        ("cuda13", f"{_TORCH_13} numpy==2.1.1", "", "sm_90"),
        ("cuda13", "", _TORCH_13, "sm_90"),
        ("cuda13", "", "torch==2.13.0", "sm_90"),
        ("test", _TORCH_13, "", "sm_90"),
        ("cuda12", "", "", "sm_70"),
        ("cuda12", f"{_TORCH_12} cuda-core==1.3.1", "", "sm_90"),  # a broken install is repaired
        ("cuda12", "", _TORCH_12, "sm_70"),
    ],
)
def test_an_extra_resolves_to_a_working_compiler(tmp_path, extra, before, beside, arch):
    """`before` was installed by an earlier command, and `beside` is named in the same one.

    pip keeps an installed version if it fits the new requirements, and does not heed those of
    the installed packages. uv treats the versions in its output file in the same way.
    """
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("PyTorch's CUDA pins are those for Linux on x86-64")
    need_the_index()
    pins, python = tmp_path / "pins.txt", tmp_path / "venv/bin/python"
    resolve = "pip", "compile", "--python", sys.executable, "--no-annotate", "-o", pins, "-"
    if before:
        succeed(uv(*resolve, given="\n".join(before.split())))
    ours = _ROOT / "pyproject.toml", "--extra", extra
    succeed(uv(*resolve, *ours, given="\n".join(beside.split())))
    wanted = [line for line in pins.read_text().splitlines() if not _LEFT_OUT.match(line)]
    succeed(uv("venv", "--python", sys.executable, tmp_path / "venv"))
    succeed(uv("pip", "sync", "--python", python, "-", given="\n".join(wanted)))

    variables = {
        "PATH": os.defpath,  # with no CUDA_HOME or library path that could stand in for a wheel
        "PYTHONPATH": os.pathsep.join(map(str, (_ROOT, _ROOT / "kernels"))),
        "MINITRANSFORMER_CACHE": str(tmp_path / "cache"),
    }
    command = [python, "-c", _COMPILE, extra, arch]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert succeed(done).splitlines() == ["None None", r"b'\x7fELF' True"]
    assert done.stderr == ""
