"""The course's kernels: in the model on the emulator, compiled by Numba, and on a card if any."""

import ast
from types import SimpleNamespace

import mockcard
import numpy as np
import one_file
import one_file_cuda
import pytest
from course import gpu
from minitransformer_kernels import emulator
from minitransformer_kernels.emulator import cuda

from tests.cuda.cards import needs_compiler
from tests.tutorials import TUTORIALS, simulated

# Each argument of each kernel: the axes of a float32 array, 0 for a number, or a type and axes.
KERNELS = {
    "add": (1, 1, 1),
    "softmax_by_thread": (2, 2),
    "pass_along": (1, ("boolean", 0)),
    "mean_by_block": (2, 1),
    "relu_by_thread": (1, 1),
    "add_relu": (2, 1, 2),
    "layer_norm_by_thread": (2, 1, 1, 0, 2),
    "layer_norm_by_block": (2, 1, 1, 0, 2),
    "attention_by_thread": (3, 3, 3, ("int32", 2), 3),
    "flash_attention": (3, 3, 3, ("int32", 2), 3),
}
WRAPPERS = {name: getattr(one_file_cuda, name) for name in ("relu", "layer_norm", "attention")}


@cuda.jit
def double(x, y):
    y[cuda.grid(1)] = 2 * x[cuda.grid(1)]


@cuda.jit
def triple(x, y):
    y[cuda.grid(1)] = 3 * x[cuda.grid(1)]


def tripled(x, threads=2):
    y = np.zeros_like(x)
    triple[1, threads](x, y)
    return y


@pytest.fixture
def card_that_doubles(monkeypatch):
    monkeypatch.setattr(gpu, "has_gpu", lambda: True)
    monkeypatch.setattr(gpu, "for_numba", lambda source: double)


@pytest.mark.usefixtures("card_that_doubles")
def test_launch_holds_the_card_to_the_emulator(capsys):
    assert gpu.launch(double, 2, 2, np.ones(4), np.zeros(4)).writes == 4
    assert "same results on your GPU" in capsys.readouterr().out
    with pytest.raises(AssertionError):
        gpu.launch(triple, 2, 2, np.ones(4), np.zeros(4))


@pytest.mark.usefixtures("card_that_doubles")
def test_using_runs_on_the_card_alone():
    module = SimpleNamespace(f=abs)
    with emulator.counting() as traffic, gpu.using(module, f=tripled) as calls:
        assert module.f(np.ones(2)).tolist() == [2, 2]
    assert calls == {"f": 1} and traffic.writes == 2  # one launch, of the card's stand-in


def test_using_puts_the_function_back_after_an_error(monkeypatch):
    monkeypatch.setattr(gpu, "has_gpu", lambda: False)
    module = SimpleNamespace(f=abs)
    with pytest.raises(emulator.OutOfBoundsError), gpu.using(module, f=tripled):
        module.f(np.ones(2), threads=3)
    assert module.f is abs


@pytest.mark.parametrize("mask", [[[False, True], [True, True]], [[True, True], [True, False]]])
def test_attention_refuses_a_mask_that_its_kernel_cannot_follow(mask):
    with pytest.raises(ValueError, match="first few keys"):
        one_file_cuda.attention(*np.ones((3, 2, 4)), np.array(mask))


def test_the_wrappers_refuse_rows_that_do_not_fit():
    with pytest.raises(ValueError, match="MAX_WIDTH"):
        one_file_cuda.layer_norm(*np.ones((3, one_file_cuda.MAX_WIDTH + 1)))
    with pytest.raises(ValueError, match="MAX_HEAD"):
        one_file_cuda.attention(*np.ones((3, 2, one_file_cuda.MAX_HEAD + 1)), True)
    with pytest.raises(ValueError, match="same width"):
        one_file_cuda.attention(*np.ones((2, 2, 4)), np.ones((2, 1)), True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "place",
    [
        "emulator",
        pytest.param("ptxsim", marks=needs_compiler),
        pytest.param("card", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("sources", [1, 2], ids=["one memory for all", "a padded batch"])
def test_the_model_gives_the_same_states_on_the_kernels(sources, place, monkeypatch):
    if place == "card" and (mockcard.is_active() or not gpu.has_gpu()):
        pytest.skip("Numba's launcher needs a real GPU")
    if place == "ptxsim":
        monkeypatch.setattr(gpu, "for_numba", simulated.for_ptxsim)
    monkeypatch.setattr(gpu, "has_gpu", lambda: place != "emulator")
    rng = np.random.default_rng(0)
    model = one_file.new_model(9, rng, D=6, layers=1, heads=2)
    for weight in one_file.parameters(model).values():
        weight.data = rng.normal(size=weight.data.shape)
    source, target = rng.integers(1, 9, (sources, 18)), rng.integers(1, 9, (2, 17))
    source[-1, 5:] = one_file.PAD

    def states():
        return one_file.decode(target, one_file.encode(source, model), source, model).data

    with emulator.counting() as traffic, gpu.using(one_file, **WRAPPERS) as calls:
        from_kernels = states()
    assert calls == {"relu": 2, "layer_norm": 5, "attention": 3}
    assert (traffic.writes > 0) == (place == "emulator")
    np.testing.assert_allclose(from_kernels, states(), atol=1e-3)


def is_definition(node):
    return isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)


def kernel_named(name):
    """From one_file_cuda.py or a chapter, of which only the definitions are run."""
    names = dict(vars(one_file_cuda))
    for chapter in TUTORIALS.glob("1[23]_*.py"):
        if name not in names and f"@cuda.jit\ndef {name}(" in (text := chapter.read_text("utf-8")):
            tree = ast.parse(text)
            tree.body = [node for node in tree.body if is_definition(node)]
            exec(compile(tree, name, "exec"), names)
    return names[name].py_func


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("name", KERNELS)
def test_numba_compiles_it(name):
    source = kernel_named(name)
    kernel = gpu.for_numba(source)
    from numba.cuda import types

    def numba_type(argument):
        kind, axes = argument if isinstance(argument, tuple) else ("float32", argument)
        return types.Array(getattr(types, kind), axes, "C") if axes else getattr(types, kind)

    ptx = simulated.to_ptx(kernel, tuple(map(numba_type, KERNELS[name])))
    assert ".entry" in ptx and "st.global" in ptx
    assert ("bar.sync" in ptx or "barrier.sync" in ptx) == ("shared" in source.__code__.co_names)
