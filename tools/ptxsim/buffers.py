"""Which host memory a kernel may treat as global memory."""

from __future__ import annotations

import types
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

Region = tuple[int, int, int, bool]  # first byte, end, start of the allocation, writable

_registered: dict[int, Region] = {}


def as_array(value: object) -> NDArray[Any] | None:
    """A view of an array, or of an object whose `__cuda_array_interface__` is in host memory."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if 0 in interface["shape"]:
        return np.empty(interface["shape"], interface["typestr"])
    fields = {
        key: interface[key]
        for key in ("shape", "typestr", "descr", "data", "strides")
        if key in interface
    }
    return np.asarray(
        types.SimpleNamespace(__array_interface__={**fields, "version": 3}, owner=value)
    )


def region(array: NDArray[Any]) -> Region:
    """The span from the array's lowest to its highest element."""
    begin = end = array.ctypes.data
    if array.size:
        reaches = [
            (length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)
        ]
        begin += sum(reach for reach in reaches if reach < 0)
        end += sum(reach for reach in reaches if reach > 0) + array.itemsize
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    # NumPy aligns allocations to 16 bytes and a GPU to 256, so sectors are counted from the
    # allocation's start, unless the caller has evidently aligned the array within it.
    origin = 0 if root.dtype != array.dtype and begin % 256 == 0 else root.ctypes.data
    return begin, end, origin - origin % 16, array.flags.writeable


def require_array(buffer: object) -> NDArray[Any]:
    array = as_array(buffer)
    if array is None:
        raise TypeError(
            f"expected a NumPy array or __cuda_array_interface__, got {type(buffer).__name__}"
        )
    return array


def register_buffer(buffer: object) -> int:
    """Let kernels reach `buffer` by address for as long as it lives, and return that address."""
    array = require_array(buffer)
    if id(buffer) not in _registered:
        weakref.finalize(buffer, _registered.pop, id(buffer), None)
    _registered[id(buffer)] = region(array)
    return int(array.ctypes.data)


def registered_regions() -> list[Region]:
    return list(_registered.values())
