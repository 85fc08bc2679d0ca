"""Every kernel becomes machine code, with no GPU, and stays within registers and float32."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest
from minitransformer_kernels.cuda import KERNELS, compiler
from minitransformer_kernels.cuda.language import Floats, Int, cuda

from minitransformer.cli.kernels import kernels as kernels_command
from minitransformer.errors import UserError
from tests.cuda.cards import SCALAR_KERNELS, needs_compiler

pytestmark = [needs_compiler, pytest.mark.usefixtures("shared_cubins")]
# Plain `pytest` builds the float32 kernels for sm_90, and `-m slow` all the rest.
_BUILDS = [
    pytest.param(
        arch, name, marks=() if (arch, kernel.dtype) == ("sm_90", "f32") else pytest.mark.slow
    )
    for arch in ("sm_75", "sm_80", "sm_90", "sm_120")
    for name, kernel in SCALAR_KERNELS.items()
    if kernel.runs_on(arch)
]


@pytest.mark.parametrize(("arch", "name"), _BUILDS)
def test_kernel_assembles_cleanly(arch, name):
    binary = KERNELS[name].build(arch)
    assert (binary.float64_instructions, binary.local_bytes, binary.spill_bytes) == (0, 0, 0)
    assert 0 < binary.registers * np.prod(KERNELS[name].block) <= 65536
    ptx = binary.ptx.read_text()
    assert f".target {arch}" in ptx
    assert f".entry {name}(" in ptx
    assert "call.uni" not in ptx
    assert name.encode() + b"\0" in binary.cubin.read_bytes()


@pytest.fixture
def few_kernels(monkeypatch):
    few = {name: KERNELS[name] for name in ("scatter_f32", "scatter_bf16")}
    monkeypatch.setattr("minitransformer.diagnostics.doctor.KERNELS", few)


def _wasteful(x: Floats, i: Int) -> None:
    scratch = cuda.local.array(512, np.float32)
    for j in range(i):
        scratch[j] = x[j]
    x[0] = scratch[i // 2] * 0.1


def test_float64_and_local_memory_are_noticed():
    binary = compiler.build(_wasteful, "wasteful", (32,), "sm_90")
    assert binary.float64_instructions > 0
    assert binary.local_bytes >= 512 * 4


def test_a_cached_kernel_does_not_even_import_numba():
    built = KERNELS["adam"].build("sm_90")
    code = (
        "import sys; from minitransformer_kernels.cuda import KERNELS;"
        "print(KERNELS['adam'].build('sm_90').cubin, 'numba' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert output.stdout.strip() == f"{built.cubin} False"


def test_an_unwritable_cache_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MINITRANSFORMER_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.warns(UserWarning, match="MINITRANSFORMER_CACHE"):
        assert KERNELS["adam"].build("sm_90").cubin.stat().st_size > 0


def test_a_full_disk_is_no_obstacle(tmp_path, monkeypatch):
    def replace(source, target, real=os.replace):
        if tmp_path in target.parents:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    monkeypatch.setenv("MINITRANSFORMER_CACHE", str(tmp_path))
    monkeypatch.setattr(os, "replace", replace)
    with pytest.warns(UserWarning, match="No space left"):
        assert KERNELS["add_scaled"].build("sm_90").cubin.stat().st_size > 0
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_damaged_cache_is_repaired_with_one_notice(tmp_path, monkeypatch):
    monkeypatch.setenv("MINITRANSFORMER_CACHE", str(tmp_path))
    built = KERNELS["add_scaled"].build("sm_90")
    with pytest.warns(UserWarning, match="damaged") as notices:
        for path in built.cubin, built.ptx, built.cubin.with_suffix(".log"):
            damaged = path.read_bytes()[:-20] + b"\xff" * 20
            path.write_bytes(damaged)
            assert KERNELS["add_scaled"].build("sm_90") == built and path.read_bytes() != damaged
    assert len(notices) == 1


@pytest.mark.parametrize(("arch", "dtypes"), [("sm_90", "bf16 f32"), ("sm_75", "f32")])
def test_kernels_command_lists_and_writes_each_variant(tmp_path, capsys, few_kernels, arch, dtypes):
    kernels_command(arch=arch, ptx=tmp_path / "new")
    header, *rows = capsys.readouterr().out.splitlines()
    names = [f"scatter_{dtype}" for dtype in dtypes.split()]
    assert "registers" in header
    assert [row.split()[0] for row in rows] == names
    assert {path.name for path in (tmp_path / "new").iterdir()} == {f"{k}.ptx" for k in names}


def test_bf16_is_refused_before_sm_80():
    with pytest.raises(compiler.CompileError, match="needs sm_80 or later"):
        KERNELS["scatter_bf16"].build("sm_75")


@pytest.mark.parametrize(
    ("arch", "complaint"),
    [("h100", "looks like sm_90"), ("sm_20", "It knows .*sm_80"), ("sm_99", "not know sm_99")],
)
def test_kernels_command_refuses_an_unknown_architecture(arch, complaint):
    with pytest.raises(UserError, match=complaint):
        kernels_command(arch=arch)


def test_kernels_command_refuses_a_file_as_folder(tmp_path, few_kernels):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot make the folder"):
        kernels_command(arch="sm_90", ptx=tmp_path / "file")
