"""Ops that rearrange, select or join entries, and do no arithmetic.

Each class has the two methods of a `Function`, which take and return arrays. `dx` means dL/dx.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any

from minitransformer.autograd.sparse import SparseGradient
from minitransformer.backend import Array, array_module, device_of, to_device
from minitransformer.backend.like_numpy import check_index

__all__ = ["Concatenate", "Index", "Move", "Reshape", "Stack", "Transpose"]


class Reshape:
    """The entries only change places, so their gradients change back."""

    any_precision = True  # it does no arithmetic, so mixed precision need not widen its input

    def forward(self, x: Array, *, shape: tuple[int, ...]) -> Array:
        self.shape = x.shape
        return x.reshape(shape)

    def backward(self, dy: Array) -> Array:
        return dy.reshape(self.shape)


class Transpose:
    """Backward applies the inverse permutation."""

    def forward(self, x: Array, *, axes: Sequence[int]) -> Array:
        self.axes = [axis % x.ndim for axis in axes]
        return x.transpose(tuple(axes))

    def backward(self, dy: Array) -> Array:
        return dy.transpose(tuple(self.axes.index(axis) for axis in range(dy.ndim)))


class Index:
    """y = x[index]. Each gradient goes back to where its value came from; the rest get zero.

    The zeros are not written out, or a loop over x[:, t] would make an array of x's size each time.
    """

    def forward(self, x: Array, *, index: Any) -> Array:
        check_index(x, index)
        self.saved = x.shape, deepcopy(index)  # the caller may go on to change a list
        return x[index]

    def backward(self, dy: Array) -> SparseGradient:
        shape, index = self.saved
        return SparseGradient(shape, index, dy)


class Concatenate:
    """Backward cuts dy at the joins."""

    def forward(self, *xs: Array, axis: int) -> Array:
        self.saved = list(accumulate(x.shape[axis] for x in xs[:-1])), axis
        return array_module(xs[0]).concatenate(xs, axis)

    def backward(self, dy: Array) -> tuple[Array, ...]:
        joins, axis = self.saved
        return tuple(array_module(dy).split(dy, joins, axis))


class Stack:
    """y[k] = xs[k], where k runs along a new axis. So the gradient of xs[k] is dy[k]."""

    def forward(self, *xs: Array, axis: int) -> Array:
        self.axis = axis
        return array_module(xs[0]).stack(xs, axis)

    def backward(self, dy: Array) -> tuple[Array, ...]:
        return tuple(array_module(dy).moveaxis(dy, self.axis, 0))


class Move:
    """The same values on another device, so the gradient just travels back."""

    def forward(self, x: Array, *, device: str) -> Array:
        self.home = device_of(x)
        return to_device(x, device)

    def backward(self, dy: Array) -> Array:
        return to_device(dy, self.home)
