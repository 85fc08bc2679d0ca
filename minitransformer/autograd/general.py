"""The general ops behind Tensor's operators and methods: arrays in, arrays out.

Each class has the two methods of a `Function`. `dx` is short for dL/dx throughout.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any, TypeAlias

from minitransformer.backend import Array, array_module, device_of, to_device
from minitransformer.backend.like_numpy import check_index

__all__ = [
    "Add",
    "Axes",
    "Concatenate",
    "Divide",
    "Exp",
    "Index",
    "Log",
    "MatMul",
    "Max",
    "Move",
    "Multiply",
    "Power",
    "Reshape",
    "Sigmoid",
    "Subtract",
    "Sum",
    "Tanh",
    "Transpose",
    "unbroadcast",
]

Axes: TypeAlias = int | tuple[int, ...] | None


def unbroadcast(dy: Array, shape: tuple[int, ...]) -> Array:
    """Broadcasting uses one value in many places, so its gradient is the sum over those places."""
    if dy.shape == shape:
        return dy
    new = dy.ndim - len(shape)  # broadcasting adds axes in front, and stretches axes of size 1
    stretched = [new + axis for axis, size in enumerate(shape) if size == 1]
    return dy.sum((*range(new), *stretched)).reshape(shape)


def _shape(x: Array | float) -> tuple[int, ...]:
    return getattr(x, "shape", ())


class Add:
    """y = a + b, so da = dy and db = dy."""

    def forward(self, a: Array, b: Array) -> Array:
        self.shapes = _shape(a), _shape(b)
        return a + b

    def backward(self, dy: Array) -> tuple[Array, Array]:
        return unbroadcast(dy, self.shapes[0]), unbroadcast(dy, self.shapes[1])


class Subtract:
    """y = a - b, so da = dy and db = -dy."""

    def forward(self, a: Array, b: Array) -> Array:
        self.shapes = _shape(a), _shape(b)
        return a - b

    def backward(self, dy: Array) -> tuple[Array, Array]:
        return unbroadcast(dy, self.shapes[0]), unbroadcast(-dy, self.shapes[1])


class Multiply:
    """y = a * b, so da = dy * b and db = dy * a."""

    def forward(self, a: Array, b: Array) -> Array:
        self.saved = a, b
        return a * b

    def backward(self, dy: Array) -> tuple[Array, Array]:
        a, b = self.saved
        return unbroadcast(dy * b, _shape(a)), unbroadcast(dy * a, _shape(b))


class Divide:
    """y = a / b, so da = dy / b and db = -dy * a / b^2 = -da * y."""

    def forward(self, a: Array, b: Array) -> Array:
        y = a / b
        self.saved = _shape(a), b, y
        return y

    def backward(self, dy: Array) -> tuple[Array, Array]:
        a_shape, b, y = self.saved
        da = dy / b
        return unbroadcast(da, a_shape), unbroadcast(-da * y, _shape(b))


class Power:
    """y = x^n, so dx = dy * n * x^(n - 1)."""

    def forward(self, x: Array, *, exponent: float) -> Array:
        self.saved = x, exponent
        return x**exponent

    def backward(self, dy: Array) -> Array:
        x, n = self.saved
        return dy * n * x ** (n - 1) if n else dy * 0  # x^0 is flat, even at x = 0


class Exp:
    """y = e^x is its own derivative, so dx = dy * y."""

    def forward(self, x: Array) -> Array:
        self.y = array_module(x).exp(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * self.y


class Log:
    """y = ln x, so dx = dy / x."""

    def forward(self, x: Array) -> Array:
        self.x = x
        return array_module(x).log(x)

    def backward(self, dy: Array) -> Array:
        return dy / self.x


class Tanh:
    """y = tanh x, so dx = dy * (1 - y^2)."""

    def forward(self, x: Array) -> Array:
        self.y = array_module(x).tanh(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * (1 - self.y * self.y)


class Sigmoid:
    """y = 1 / (1 + e^-x). Its slope is e^-x / (1 + e^-x)^2, so dx = dy * y * (1 - y).

    With e = e^-|x|, which cannot overflow, y is 1 / (1 + e) for x >= 0 and e / (1 + e) below.
    """

    def forward(self, x: Array) -> Array:
        xp = array_module(x)
        e = xp.exp(-abs(x))
        self.slope = e / (1 + e) ** 2  # y * (1 - y), even where y rounds to 1
        return xp.where(x >= 0, 1, e) / (1 + e)

    def backward(self, dy: Array) -> Array:
        return dy * self.slope


class MatMul:
    """y_ij = sum_k a_ik b_kj.

    a_ik reaches every y_ij of row i, with weight b_kj:  da = dy @ b^T.
    b_kj reaches every y_ij of column j, with weight a_ik:  db = a^T @ dy.
    """

    def forward(self, a: Array, b: Array) -> Array:
        self.saved = a, b
        return a @ b

    def backward(self, dy: Array) -> tuple[Array, Array]:
        a, b = self.saved
        a_shape, b_shape = a.shape, b.shape
        if b.ndim == 1:  # a vector on the right is a column
            b, dy = b[:, None], dy[..., None]
        if a.ndim == 1:  # a vector on the left is a row
            a, dy = a[None, :], dy[..., None, :]
        da = unbroadcast(dy @ b.swapaxes(-1, -2), a.shape)
        db = unbroadcast(a.swapaxes(-1, -2) @ dy, b.shape)
        return da.reshape(a_shape), db.reshape(b_shape)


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
    """Only the largest entry moves the result, so it takes all of dy. Ties share it."""

    def forward(self, x: Array, *, axis: Axes, keepdims: bool) -> Array:
        y = x.max(axis, keepdims=True)
        self.saved = x, y, axis
        return y if keepdims else y.squeeze(axis)

    def backward(self, dy: Array) -> Array:
        x, y, axis = self.saved
        winners = (x == y).astype(dy.dtype)
        return dy.reshape(y.shape) * winners / winners.sum(axis, keepdims=True)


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
    """y = x[index]. Each gradient goes back to where its value came from; the rest get zero."""

    def forward(self, x: Array, *, index: Any) -> Array:
        check_index(x, index)
        self.saved = x.shape, deepcopy(index)  # the caller may go on to change a list
        return x[index]

    def backward(self, dy: Array) -> Array:
        shape, index = self.saved
        xp = array_module(dy)
        dx = xp.zeros(shape, dy.dtype)
        xp.add.at(dx, index, dy)  # dx[index] += dy would count an entry picked twice only once
        return dx


class Move:
    """The same values on another device, so the gradient just travels back."""

    def forward(self, x: Array, *, device: str) -> Array:
        self.home = device_of(x)
        return to_device(x, device)

    def backward(self, dy: Array) -> Array:
        return to_device(dy, self.home)


class Concatenate:
    """Backward cuts dy at the joins."""

    def forward(self, *xs: Array, axis: int) -> Array:
        self.saved = list(accumulate(x.shape[axis] for x in xs[:-1])), axis
        return array_module(xs[0]).concatenate(xs, axis)

    def backward(self, dy: Array) -> tuple[Array, ...]:
        joins, axis = self.saved
        return tuple(array_module(dy).split(dy, joins, axis))
