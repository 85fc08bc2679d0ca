"""Every CPU kernel, compiled for other processors than this one.

Numba picks its target at import, so each target gets a process, which runs this file as a program.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding as llvm
from numba.core.dispatcher import Dispatcher

_COMPARISONS = [
    "tests/cpu/test_twins.py",
    "tests/cpu/test_bf16.py",
    "tests/cpu/test_odd_arguments.py::test_an_ordinary_call_takes_the_twin_whatever_dy_is",
    "tests/nn/test_cache.py",
]
_TARGETS = {
    "generic": {"NUMBA_CPU_NAME": "generic"},  # on x86-64 that is SSE2, with no FMA
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "host": {},
}


@pytest.mark.slow
@pytest.mark.parametrize("target", _TARGETS)
def test_every_kernel_agrees_with_its_plain_op(target, tmp_path):
    if target == "avx2" and not {"+avx2", "+fma"} <= _host_features():
        pytest.skip("this processor cannot run AVX2")
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CPU")}
    env |= _TARGETS[target] | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", __name__, target]
    subprocess.run(command, env=env, cwd=Path(__file__).parents[2], check=True)


def _host_features():
    try:
        return set(llvm.get_host_cpu_features().flatten().split(","))
    except RuntimeError:  # LLVM cannot list them everywhere
        return set()


def _compiled_functions():
    """Kernels and their helpers."""
    modules = [m for name, m in sys.modules.items() if "minitransformer_kernels.cpu." in name]
    return {x for module in modules for x in vars(module).values() if isinstance(x, Dispatcher)}


def _assemble_for_apple_silicon(ir):
    """A kernel's source sees no x86 features there, so its IR is that of the generic target."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("arm64-apple-darwin").create_target_machine("apple-m1")
    assert "llvm.x86" not in ir
    module = llvm.parse_assembly(ir)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return machine.emit_object(module)


def _check(target):
    from minitransformer_kernels.cpu import jit, packed, tiles, top_k

    if target == "avx2":  # AVX-512's wider loop is portable code, which few hosts would run
        tiles.has_avx512 = jit.helper(lambda: True)
        packed.WIDTH = top_k.WIDTH = 64
    options = ["-q", "-n0", "-p", "no:cacheprovider", "-k", "not training"]
    assert pytest.main([*options, *_COMPARISONS]) == 0
    functions = _compiled_functions()
    assert len(functions) > 40
    assert [f.py_func.__name__ for f in functions if not f.signatures] == [], "never compared"
    kernels = [f for f in functions if not f.targetoptions.get("no_cpython_wrapper")]
    for ir in (ir for kernel in kernels for ir in kernel.inspect_llvm().values()):
        liberties = re.findall(r".* (?:fast|arcp|afn|reassoc) .*", ir)
        assert [line for line in liberties if not re.search("fadd|phi|select", line)] == []
        if target == "generic":
            assert _assemble_for_apple_silicon(ir).startswith(b"\xcf\xfa\xed\xfe\x0c\0\0\1")


if __name__ == "__main__":
    _check(sys.argv[1])
