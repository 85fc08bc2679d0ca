"""What can be known, with no card, about running the chapters' kernels on one."""

import ast
import re
from types import SimpleNamespace

import numpy as np
import pytest
from course import gpu
from minitransformer_kernels.emulator import cuda
from render import CHAPTERS

from minitransformer.hardware import cuda_setup
from tests.tutorials.sources import solved

# The number of axes of each kernel's arrays.
KERNELS = {
    "relu": (1, 1),
    "add_relu": (1, 1, 1),
    "softmax_by_thread": (2, 2),
    "softmax_by_block": (2, 2),
    "layer_norm_by_thread": (2, 1, 1, 2),
    "layer_norm_by_block": (2, 1, 1, 2),
    "matmul": (2, 2, 2),
    "flash_attention": (2, 2, 2, 2, 1),
}


@cuda.jit
def double(x, y):
    y[cuda.grid(1)] = 2 * x[cuda.grid(1)]


@cuda.jit
def triple(x, y):
    y[cuda.grid(1)] = 3 * x[cuda.grid(1)]


def test_launch_holds_the_card_to_the_emulator(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "has_gpu", lambda: True)
    monkeypatch.setattr(gpu, "for_numba", lambda source: double)
    assert gpu.launch(double, 2, 2, np.ones(4), np.zeros(4)).writes == 4
    assert "same results on your GPU" in capsys.readouterr().out
    with pytest.raises(AssertionError):
        gpu.launch(triple, 2, 2, np.ones(4), np.zeros(4))


def is_definition(node):
    if isinstance(node, ast.Assign):
        return re.fullmatch("[A-Z_]{2,}", ast.unparse(node.targets[0]))
    return isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)


def kernel_named(name):
    """From its chapter, of which only the imports, constants and functions are run."""
    (text,) = (text for text in map(solved, CHAPTERS) if f"@cuda.jit\ndef {name}(" in text)
    tree, names = ast.parse(text), {}
    tree.body = [node for node in tree.body if is_definition(node)]
    exec(compile(tree, name, "exec"), names)
    return names[name].py_func


@pytest.mark.slow
@pytest.mark.skipif(cuda_setup.installed("numba-cuda") is None, reason="needs numba-cuda")
@pytest.mark.parametrize("name", KERNELS)
def test_numba_compiles_it(name, monkeypatch):
    source = kernel_named(name)
    kernel = gpu.for_numba(source)
    from numba import cuda as numba_cuda
    from numba.cuda import dispatcher, types

    card = SimpleNamespace(compute_capability=(8, 0))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: card)
    arrays = tuple(types.Array(types.float32, axes, "C") for axes in KERNELS[name])
    ptx, _ = numba_cuda.compile_ptx(kernel.py_func, arrays, cc=card.compute_capability)
    assert ".entry" in ptx and "st.global" in ptx
    assert ("bar.sync" in ptx or "barrier.sync" in ptx) == ("shared" in source.__code__.co_names)
