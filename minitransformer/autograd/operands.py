"""Bringing an op's operands to one precision and one device. It can be skipped on a first reading.

A constant (a number, a list or a plain array) takes the precision of the tensors beside it, or
NumPy's float64 would spread through a float32 model. If any operand is on the GPU, all go there.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minitransformer.autograd.storage import Storage, real_array
from minitransformer.backend import Array, device_of, plain_dtype, to_device

__all__ = ["array_of", "as_arrays", "as_operands", "as_pair", "on_one_device"]

_NUMBER = (int, float, np.integer, np.floating)


def array_of(x: Any) -> Array:
    """A tensor's array. Anything else is returned as it is."""
    return x.data if isinstance(x, Storage) else x


def as_pair(a: Any, b: Any) -> tuple[Any, ...]:
    """The two sides of an arithmetic operator, of which one is a tensor."""
    return on_one_device(_beside(a, b), _beside(b, a))


def as_operands(*values: Any) -> tuple[Any, ...]:
    """Tensors and constants. A number stays a number, which needs no upload, and None stays."""
    floats = [x for x in values if isinstance(x, Storage) and plain_dtype(x.dtype).kind == "f"]
    if not floats:  # so integers stay integers
        return on_one_device(*(x if _is_bare(x) else _tensor_or_array(x) for x in values))
    widest = max(floats, key=lambda x: x.dtype.itemsize)
    return on_one_device(*(x if x is None else _beside(x, widest) for x in values))


def as_arrays(values: Iterable[Any]) -> tuple[Any, ...]:
    """Like `as_operands`, but a number becomes an array with no axes."""
    return as_operands(*map(_tensor_or_array, values))


def on_one_device(*operands: Any) -> tuple[Any, ...]:
    for x in operands:
        if device_of(array_of(x)) == "cuda":
            return tuple(map(_on_gpu, operands))
    return operands


def _beside(value: Any, tensor: Any) -> Any:
    if isinstance(value, Storage):
        return value
    if isinstance(value, _NUMBER):
        return float(value)
    array, dtype = real_array(value), plain_dtype(tensor.dtype)
    return array.astype(dtype, copy=False) if dtype.kind == "f" else array


def _is_bare(x: Any) -> bool:
    return x is None or isinstance(x, int | float)


def _tensor_or_array(x: Any) -> Any:
    return x if isinstance(x, Storage) else real_array(x)


def _on_gpu(x: Any) -> Any:
    if _is_bare(x) or device_of(array_of(x)) == "cuda":
        return x
    return x.moved_to("cuda") if hasattr(x, "moved_to") else to_device(x, "cuda")
