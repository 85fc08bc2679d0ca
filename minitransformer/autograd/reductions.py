"""Reductions, which combine the entries along some axes, and the cumulative sum.

Each class has the two methods of a `Function`, which take and return arrays. `dx` means dL/dx.
"""

import math
from typing import TypeAlias

from minitransformer.backend import Array, array_module
from minitransformer.errors import UserError

__all__ = ["Axes", "CumSum", "Max", "Min", "Sum", "Var"]

Axes: TypeAlias = int | tuple[int, ...] | None


class Sum:
    """Every term counts once, so each gets the sum's gradient: the reverse of broadcasting."""

    def forward(self, x: Array, *, axis: Axes, keepdims: bool) -> Array:
        y = x.sum(axis, keepdims=True)
        self.saved = x.shape, y.shape
        return y if keepdims else y.squeeze(axis)

    def backward(self, dy: Array) -> Array:
        x_shape, y_shape = self.saved
        return array_module(dy).broadcast_to(dy.reshape(y_shape), x_shape)


class Max:
    """Only the largest entry moves the result, so it takes all of dy. Ties share it equally."""

    def forward(self, x: Array, *, axis: Axes, keepdims: bool) -> Array:
        y = x.max(axis, keepdims=True)
        self.saved = x, y, axis
        return y if keepdims else y.squeeze(axis)

    def backward(self, dy: Array) -> Array:
        x, y, axis = self.saved
        winners = (x == y).astype(dy.dtype)
        return dy.reshape(y.shape) * winners / winners.sum(axis, keepdims=True)


class Min(Max):
    """Only the smallest entry moves the result, so it takes all of dy. Ties share it equally."""

    def forward(self, x: Array, *, axis: Axes, keepdims: bool) -> Array:
        y = x.min(axis, keepdims=True)
        self.saved = x, y, axis
        return y if keepdims else y.squeeze(axis)

    def backward(self, dy: Array) -> Array:
        return super().backward(dy)  # which looks for the entries that equal y


class Var:
    """The variance of N entries: y = sum_i c_i^2 / (N - ddof), where c = x - mean(x).

    x_j moves c_j directly, and every c_i through the mean: dc_i/dx_j = [i == j] - 1/N. So
        dy/dx_j = 2 * (c_j - sum_i c_i / N) / (N - ddof)
    The c_i add up to zero, which leaves dx = dy * 2 * c / (N - ddof).
    """

    def forward(self, x: Array, *, axis: Axes, ddof: float, keepdims: bool) -> Array:
        total = x.sum(axis, keepdims=True)
        N = math.prod(n for n, kept in zip(x.shape, total.shape, strict=True) if n != kept)
        if not ddof < N or N == 0:
            raise UserError(f"var needs more than {max(ddof, 0):g} entries here, but has {N}.")
        centred = x - total / N
        y = (centred * centred).sum(axis, keepdims=True) / (N - ddof)
        self.saved = centred, y.shape, N - ddof
        return y if keepdims else y.squeeze(axis)

    def backward(self, dy: Array) -> Array:
        centred, y_shape, divisor = self.saved
        return dy.reshape(y_shape) * (2 / divisor) * centred


class CumSum:
    """y_i = x_0 + ... + x_i along one axis. With no axis, x is flattened first.

    x_j is a term of every y_i with i >= j, so dx_j = dy_j + ... + dy_last: the same sum, backwards.
    """

    def forward(self, x: Array, *, axis: int | None) -> Array:
        self.saved = x.shape, axis or 0
        return x.cumsum(axis)

    def backward(self, dy: Array) -> Array:
        shape, axis = self.saved
        flip = array_module(dy).flip
        return flip(flip(dy, axis).cumsum(axis), axis).reshape(shape)
