"""The gradient of a slice, without its zeros. It can be skipped on a first reading.

A recurrent net takes x[:, t] for each of T steps. Their T gradients are added into one array of
x's size, so the backward pass costs O(size of x) and not T times that.
"""

from typing import Any, Self

import numpy as np

from minitransformer.backend import Array, array_module

__all__ = ["SparseGradient"]


class SparseGradient:
    """A gradient of this `shape` that is `values` at `index`, and zero elsewhere.

    Adding to it makes the full array, once. Nothing else holds that array, so each later gradient
    is added in place, and a sparse one touches only its own entries.
    """

    __array_ufunc__ = None  # so that `array + gradient` comes to our __radd__
    __array_priority__ = 1000  # the same request, in the form that CuPy also honours

    def __init__(self, shape: tuple[int, ...], index: Any, values: Array) -> None:
        self.shape, self.dtype = shape, values.dtype
        self._index, self._values = index, values
        self._total: Array = None

    def dense(self) -> Array:
        """The full array, with all that has been added."""
        if self._total is None:
            self._total = array_module(self._values).zeros(self.shape, self.dtype)
            self._add_to(self._total)
        return self._total

    def __add__(self, other: Any) -> Self:
        """Add a gradient that is new: an array, or a sparse one to which nothing has been added."""
        self.dtype = np.promote_types(self.dtype, getattr(other, "dtype", self.dtype))
        self._total = self.dense().astype(self.dtype, copy=False)
        if isinstance(other, SparseGradient):
            other._add_to(self._total)
        else:
            self._total += other
        return self

    __radd__ = __add__

    def _add_to(self, total: Array) -> None:
        parts = self._index if isinstance(self._index, tuple) else (self._index,)
        if all(p is None or p is ... or isinstance(p, int | np.integer | slice) for p in parts):
            total[self._index] += self._values
        else:  # an array of indices can pick an entry twice, which += would count only once
            array_module(total).add.at(total, self._index, self._values)
        self._index = self._values = None
