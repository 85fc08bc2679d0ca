"""Checks of an op's arguments, which the plain op and its fused kernel both rely on."""

from typing import Any

import numpy as np

from minitransformer.autograd import Tensor
from minitransformer.backend import Array, device_of, is_array, to_device, to_host
from minitransformer.backend.like_numpy import is_capturing
from minitransformer.ops.deferred import deferring

__all__ = ["as_fraction", "as_ids", "as_lengths", "as_number", "expect"]


def as_number(name: str, value: Any) -> float:
    if isinstance(value, Tensor) and value.requires_grad:
        raise TypeError(
            f"{name} is a setting, and gets no gradient. Multiply by the tensor instead."
        )
    return float(value)


def as_fraction(name: str, value: Any) -> float:
    if not 0 <= as_number(name, value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}.")
    return float(value)


def expect(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if value.shape != shape:
        raise ValueError(f"Expected {name} to have shape {shape}, but it has {value.shape}.")
    return value


def as_ids(name: str, ids: Array, beside: Tensor, limit: int, ignore: int | None = None) -> Array:
    """Integers below `limit`, on the device of `beside`.

    Looking at values on a GPU makes the host wait, so our own training step and search do not.
    """
    ids = ids.data if isinstance(ids, Tensor) else ids
    ids = ids if is_array(ids) else np.asarray(ids)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {ids.dtype}.")
    if device_of(ids) == "cpu" or not (deferring.get() or is_capturing(ids)):
        used = to_host(ids)
        used = used if ignore is None else used[used != ignore]
        if used.size and not 0 <= used.min() <= used.max() < limit:
            raise IndexError(f"{name} must be 0 to {limit - 1}, not {used.min()} to {used.max()}.")
    return to_device(ids, device_of(beside.data))


def as_lengths(name: str, lengths: Array, x: Tensor) -> Array:
    """Every layer reads these, so a GPU's are not looked at. One past the end hides nothing."""
    if device_of(lengths) == device_of(x.data) == "cuda" and lengths.dtype.kind in "iu":
        return lengths
    return as_ids(name, lengths, x, x.shape[1] + 1)
