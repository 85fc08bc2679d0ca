"""Running a chapter's kernel on the emulator and, when there is one, on a GPU as well."""

import warnings
from functools import cache
from types import FunctionType

import numpy as np
from minitransformer_kernels import emulator

from minitransformer.hardware import cuda_setup


@cache
def has_gpu():
    return cuda_setup.card_problem() is None and cuda_setup.compiler_problem() is None


def launch(kernel, blocks, threads, *arguments):
    """`kernel[blocks, threads](*arguments)`, emulated. A GPU must then give the same results."""
    copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    traffic = kernel[blocks, threads](*arguments)
    if has_gpu():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Numba finds our examples too small to be efficient
            for_numba(kernel.py_func)[blocks, threads](*copies)
        for emulated, real in zip(arguments, copies, strict=True):
            np.testing.assert_allclose(real, emulated, rtol=1e-4, atol=1e-5)
        print(f"({kernel.py_func.__name__} gives the same results on your GPU)")
    return traffic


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
    return cuda.jit(FunctionType(function.__code__, names), device=device)
