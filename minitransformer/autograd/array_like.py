"""The part of `Tensor` that only looks at its values, and so has no gradient."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minitransformer.backend import Array, to_host
from minitransformer.backend.like_numpy import beside

__all__ = ["ArrayLike"]


class ArrayLike:
    _data: Array
    data: Array
    requires_grad: bool

    __array_ufunc__ = None  # so that `array * tensor` comes to the tensor's __rmul__
    __array_priority__ = 1000  # the same request, in the form that CuPy also honours
    __hash__ = object.__hash__  # the engine keys its dictionaries by identity

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    def item(self) -> float:
        return self.data.item()

    def numpy(self) -> np.ndarray:
        """The values as a NumPy array, wherever they live."""
        return to_host(self.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.requires_grad:
            raise TypeError("NumPy would lose this Tensor's gradient. Use its methods, or `.data`.")
        return np.array(self.numpy(), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Tensor({self.data}{', requires_grad=True' if self.requires_grad else ''})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __len__(self) -> int:
        return len(self.data)

    def __float__(self) -> float:
        return float(self.item())

    def __bool__(self) -> bool:
        return bool(self.data)

    # A comparison gives a plain array of booleans, ready to be a mask.

    def __eq__(self, other: Any) -> Array:
        return _compare(operator.eq, self.data, other)

    def __ne__(self, other: Any) -> Array:
        return _compare(operator.ne, self.data, other)

    def __lt__(self, other: Any) -> Array:
        return _compare(operator.lt, self.data, other)

    def __le__(self, other: Any) -> Array:
        return _compare(operator.le, self.data, other)

    def __gt__(self, other: Any) -> Array:
        return _compare(operator.gt, self.data, other)

    def __ge__(self, other: Any) -> Array:
        return _compare(operator.ge, self.data, other)


def _compare(relation: Callable[[Any, Any], Array], a: Array, b: Any) -> Array:
    b = b.data if isinstance(b, ArrayLike) else b
    return relation(beside(a, b), beside(b, a))
