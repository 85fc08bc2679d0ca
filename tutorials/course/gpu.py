"""Running the course's kernels on a GPU if there is one, and otherwise on the emulator."""

import warnings
from collections import Counter
from contextlib import contextmanager
from functools import cache
from types import FunctionType

import numpy as np
from minitransformer_kernels import emulator

from minitransformer.hardware import cuda_setup


@cache
def has_gpu():
    return cuda_setup.card_problem() is None and cuda_setup.compiler_problem() is None


def device():
    """Where `using` runs kernels, in words."""
    return f"your GPU ({cuda_setup.current_card().name})" if has_gpu() else "the emulator"


def launch(kernel, blocks, threads, *arguments):
    """`kernel[blocks, threads](*arguments)`, emulated and counted. A GPU must then agree."""
    copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    traffic = kernel[blocks, threads](*arguments)
    if has_gpu():
        with _quietly():
            for_numba(kernel.py_func)[blocks, threads](*copies)
        for emulated, real in zip(arguments, copies, strict=True):
            np.testing.assert_allclose(real, emulated, rtol=1e-4, atol=1e-4)
        print(f"({kernel.py_func.__name__} gives the same results on your GPU)")
    return traffic


@contextmanager
def using(module, **functions):
    """Inside the `with` block, `module` calls these functions in place of its own of those names.

    Their kernels run on the GPU alone if there is one. The result counts the calls of each.
    """
    calls = Counter()

    def counted(name, function):
        def call(*arguments, **options):
            calls[name] += 1
            return function(*arguments, **options)

        return call

    before = {name: getattr(module, name) for name in functions}
    try:
        for name, function in functions.items():
            setattr(module, name, counted(name, on_gpu(function) if has_gpu() else function))
        with _quietly():
            yield calls
    finally:
        for name, function in before.items():
            setattr(module, name, function)


def on_gpu(function):
    """A copy of an ordinary function, in which every kernel that it names is compiled by Numba."""
    names = dict(function.__globals__)
    for name in names.keys() & set(function.__code__.co_names):
        if hasattr(names[name], "py_func"):
            names[name] = for_numba(names[name].py_func)
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)


def for_numba(function, device=False):
    """The same source, with Numba's `cuda` in place of the emulator's, in its helpers too."""
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda looks it up; NumPy 2.5 dropped it
    from numba import cuda

    names = dict(function.__globals__)
    for name in names.keys() & set(function.__code__.co_names):
        if names[name] is emulator.cuda:
            names[name] = cuda
        elif isinstance(names[name], FunctionType):
            names[name] = for_numba(names[name], device=True)
    copy = FunctionType(function.__code__, names, argdefs=function.__defaults__)
    return cuda.jit(copy, device=device)


@contextmanager
def _quietly():
    """Numba warns that our launches are small, and that it has to copy NumPy arrays to the GPU."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*(Grid size|Host array used)")
        yield
