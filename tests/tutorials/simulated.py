"""A stand-in for Numba's launcher, which needs a real driver. The PTX runs in ptxsim."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import ptxsim
from course.gpu import for_numba


def to_ptx(kernel, signature):
    from numba import cuda
    from numba.cuda import dispatcher

    card = SimpleNamespace(compute_capability=(8, 0))
    with patch.object(dispatcher, "get_current_device", lambda: card):
        return cuda.compile_ptx(kernel.py_func, signature, cc=card.compute_capability)[0]


def parameters(value):
    """Numba passes an array as two pointers that a kernel ignores, and then its description."""
    if not isinstance(value, np.ndarray):
        return [value]
    return [0, 0, value.size, value.itemsize, value, *value.shape, *value.strides]


class Kernel:
    def __init__(self, source):
        self.kernel, self.compiled = for_numba(source), {}

    def __getitem__(self, shape):
        def launch(*arguments):
            signature = tuple(map(self.kernel.typeof_pyval, arguments))
            if signature not in self.compiled:
                self.compiled[signature] = to_ptx(self.kernel, signature)
            values = [value for argument in arguments for value in parameters(argument)]
            ptxsim.launch(self.compiled[signature], None, *shape, values)

        return launch


def for_ptxsim(function, device=False):
    """In place of `course.gpu.for_numba`."""
    return for_numba(function, device) if device else Kernel(function)
