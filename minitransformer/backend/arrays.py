"""Where an array lives. CuPy copies NumPy's interface, so one piece of code serves both."""

import importlib
import math
import sys
from typing import Any, TypeAlias

import numpy as np

from minitransformer.backend import usable

__all__ = ["Array", "array_module", "device_of", "erf", "is_array", "to_device", "to_host"]

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray


def device_of(array: object) -> str:
    """Return "cuda" for a CuPy array and "cpu" for anything else."""
    cupy = sys.modules.get("cupy")  # if nobody has imported it, this is not one of its arrays
    return "cuda" if cupy and isinstance(array, cupy.ndarray) else "cpu"


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or device_of(value) == "cuda"


def array_module(array: Array) -> Any:
    """Return `numpy` or `cupy`, whichever owns `array`. By custom the result is called `xp`."""
    return sys.modules["cupy"] if device_of(array) == "cuda" else np


def erf(x: Array) -> Array:
    """The error function of each entry. NumPy has none of its own."""
    if device_of(x) == "cuda":
        return importlib.import_module("cupyx.scipy.special").erf(x)
    return np.vectorize(math.erf, [x.dtype])(x)


def to_host(array: Array) -> np.ndarray:
    return array.get() if device_of(array) == "cuda" else np.asarray(array)


def to_device(array: Array, device: str) -> Array:
    """Return the array on "cpu" or "cuda". It is copied only if it has to move."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}')
    if device == "cpu":
        return to_host(array)
    usable.open_gpu()
    return importlib.import_module("cupy").asarray(array)
