"""Where CuPy is laxer or stricter than NumPy, these make a Tensor behave the same on both."""

from typing import Any

import numpy as np

from minitransformer.backend.arrays import Array, array_module, device_of, to_device, to_host

__all__ = ["beside", "check_index", "is_capturing"]


def beside(value: Any, array: Any) -> Any:
    """`value`, moved to the GPU if `array` is there. CuPy takes only scalars from the host."""
    moves = device_of(array) == "cuda" and isinstance(value, np.ndarray | list | tuple)
    return to_device(value, "cuda") if moves else value


def is_capturing(array: Array) -> bool:
    """While a CUDA graph is captured nothing is computed. Its first run, uncaptured, is checked."""
    return bool(array_module(array).cuda.get_current_stream().is_capturing())


def check_index(array: Array, index: Any) -> None:
    """Raise NumPy's IndexError where CuPy would wrap an integer array round the axis."""
    if device_of(array) == "cpu":
        return
    parts = index if isinstance(index, tuple) else (index,)
    if all(part is None or part is ... or isinstance(part, int | slice) for part in parts):
        return
    if is_capturing(array):
        return
    on_host = tuple(to_host(part) if device_of(part) == "cuda" else part for part in parts)
    np.empty(array.shape, dtype=[])[on_host]  # entries of no bytes, so this only checks
