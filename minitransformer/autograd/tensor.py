"""`Tensor`, an array that remembers how it was made, and `Function`, the way to make one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minitransformer import backend
from minitransformer.autograd import general
from minitransformer.autograd.accumulation import accumulate
from minitransformer.autograd.engine import Node, leaf_gradients
from minitransformer.autograd.general import Axes
from minitransformer.autograd.in_place import copied, copied_indices
from minitransformer.autograd.modes import recording
from minitransformer.autograd.storage import Storage, real_array
from minitransformer.backend import Array

__all__ = ["Function", "Tensor", "concatenate", "run_forward"]


class Function:
    """An op with a hand-derived gradient. Subclass it, and call it through `apply`.

    `forward` takes arrays, returns one array, and keeps what `backward` needs on `self`.
    `backward` takes dy = dL/d(output) and returns dL/d(input) for each positional input.
    Keyword arguments are settings and get no gradient. Neither method may change its arguments.
    """

    forward: Callable[..., Array]
    backward: Callable[..., Any]
    saved: Any
    needs_grad: bool = True  # False tells `forward` that `backward` will never be called

    @classmethod
    def apply(cls, *inputs: Any, **options: Any) -> Tensor:
        return _apply(cls, *inputs, **options)


def _apply(plain: type, /, *inputs: Any, **options: Any) -> Tensor:
    """Run an op forward and, if any input wants a gradient, record it in the graph."""
    y, op, sources = run_forward(plain, inputs, options)
    if isinstance(y, tuple):
        raise TypeError(f"{plain.__name__}.forward must return one array, not {len(y)}.")
    output = Tensor(y)
    if op.needs_grad:
        output.requires_grad = True
        output.node = Node(op, sources, output.shape)
    return output


def run_forward(
    plain: type, inputs: Sequence[Any], options: dict[str, Any]
) -> tuple[Any, Any, list[Any]]:
    """The op's result, the op with what it saved, and where each input's gradient should go."""
    needs_grad, sources = recording.get() and any(map(_wants_grad, inputs)), []
    if needs_grad:
        sources = [(x.node or x) if _wants_grad(x) else None for x in inputs]
        # The caller may reuse a plain array before `backward`.
        inputs = [x if isinstance(x, Tensor) else copied(x) for x in inputs]
        options = {name: copied_indices(value) for name, value in options.items()}
    arrays = [x._data if isinstance(x, Tensor) else x for x in inputs]
    op = backend.choose(plain, *arrays, **options)()  # a fresh object, to hold this use's values
    op.needs_grad = needs_grad
    return op.forward(*arrays, **options), op, sources


def _combine(op: type, /, *operands: Any, **options: Any) -> Tensor:
    """`_apply`, for operands that may be on different devices. They then meet on the GPU."""
    if any(backend.device_of(_array(x)) == "cuda" for x in operands):
        operands = tuple(map(_on_gpu, operands))
    return _apply(op, *operands, **options)


def _on_gpu(x: Any) -> Any:
    if isinstance(x, float) or backend.device_of(_array(x)) == "cuda":
        return x
    return (x if isinstance(x, Tensor) else Tensor(x)).moved_to("cuda")


def _array(x: Any) -> Any:
    return x.data if isinstance(x, Tensor) else x


def _wants_grad(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


class Tensor(Storage):
    """A NumPy or CuPy array in `data`. With `requires_grad`, `backward` fills in `grad`."""

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        self._data = real_array(data)
        if requires_grad and self._data.dtype.kind != "f":
            raise TypeError(f"Only floats have gradients, not {self.data.dtype}: write 1.0 for 1.")
        self.requires_grad = self.is_parameter = bool(requires_grad)
        self.grad: Array | None = None
        self.node: Node | None = None  # the op that made it; None for a leaf

    def backward(self, dy: Array | None = None) -> None:
        """Add d(self)/d(leaf) to the `grad` of every leaf. A non-scalar needs its own `dy`."""
        accumulate(self.node or self, self._seed(copied(_array(dy))))  # dy could be a leaf's `grad`

    def gradients(self, dy: Array | None = None) -> Iterator[tuple[Tensor, Array]]:
        """Like `backward`, but yield each leaf with its gradient and leave `grad` alone."""
        found = leaf_gradients(self.node or self, self._seed(dy))
        return ((leaf, copied(dx)) for leaf, dx in found)  # two leaves may share one dx

    def _seed(self, dy: Array | None) -> Array:
        if not self.requires_grad:
            raise RuntimeError(
                "Nothing to differentiate: no input has requires_grad=True, or no_grad() was on."
            )
        xp = backend.array_module(self.data)
        if dy is None and self.data.size != 1:
            raise ValueError(f"backward() needs a scalar, not {self.shape}: sum it or pass dy.")
        dy = xp.ones_like(self.data) if dy is None else xp.asarray(dy, dtype=self.dtype)
        if dy.shape != self.shape:
            raise ValueError(f"dy has shape {dy.shape}, but the tensor has shape {self.shape}.")
        return dy

    def detach(self) -> Tensor:
        """The same values, cut off from the graph."""
        return Tensor(self.data)

    def moved_to(self, device: str) -> Tensor:
        return _apply(general.Move, self, device=device)

    def _operand(self, other: Any) -> Any:
        """Bring a constant to our device and precision, or it could turn float32 into float64."""
        if isinstance(other, Tensor):
            return other
        if isinstance(other, int | float | np.integer | np.floating):
            return float(other)
        other, dtype = real_array(other), backend.plain_dtype(self.dtype)
        xp = backend.array_module(other if backend.device_of(other) == "cuda" else self.data)
        return xp.asarray(other, dtype if dtype.kind == "f" else None)

    def __add__(self, other: Any) -> Tensor:
        return _combine(general.Add, self, self._operand(other))

    def __sub__(self, other: Any) -> Tensor:
        return _combine(general.Subtract, self, self._operand(other))

    def __rsub__(self, other: Any) -> Tensor:
        return _combine(general.Subtract, self._operand(other), self)

    def __mul__(self, other: Any) -> Tensor:
        return _combine(general.Multiply, self, self._operand(other))

    def __truediv__(self, other: Any) -> Tensor:
        return _combine(general.Divide, self, self._operand(other))

    def __rtruediv__(self, other: Any) -> Tensor:
        return _combine(general.Divide, self._operand(other), self)

    def __matmul__(self, other: Any) -> Tensor:
        return _combine(general.MatMul, self, self._operand(other))

    def __rmatmul__(self, other: Any) -> Tensor:
        return _combine(general.MatMul, self._operand(other), self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Tensor:
        return self * -1

    def __pow__(self, exponent: float) -> Tensor:
        if isinstance(exponent, Tensor):
            raise TypeError("The exponent must be a number. For x ** y write (y * x.log()).exp().")
        return _apply(general.Power, self, exponent=float(exponent))

    def __abs__(self) -> Tensor:
        return self * backend.array_module(self.data).sign(self.data)

    def __getitem__(self, index: Any) -> Tensor:
        index = tuple(map(_array, index)) if isinstance(index, tuple) else _array(index)
        return _apply(general.Index, self, index=index)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def exp(self) -> Tensor:
        return _apply(general.Exp, self)

    def log(self) -> Tensor:
        return _apply(general.Log, self)

    def tanh(self) -> Tensor:
        return _apply(general.Tanh, self)

    def sigmoid(self) -> Tensor:
        return _apply(general.Sigmoid, self)

    def sqrt(self) -> Tensor:
        return self**0.5

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return _apply(general.Sum, self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        total = self.sum(axis, keepdims)
        return total / (self.data.size // total.data.size)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return _apply(general.Max, self, axis=axis, keepdims=keepdims)

    def reshape(self, *shape: Any) -> Tensor:
        return _apply(general.Reshape, self, shape=_unpack(shape))

    def transpose(self, *axes: Any) -> Tensor:
        """Put the axes in this order, as NumPy does. With none given, reverse them."""
        if self.ndim == 2 and axes in ((0, 1), (-2, -1)):
            warnings.warn(f"transpose{axes} changes nothing here. Use swapaxes.", stacklevel=2)
        return _apply(general.Transpose, self, axes=_unpack(axes) or range(self.ndim)[::-1])

    def swapaxes(self, a: int, b: int) -> Tensor:
        axes = list(range(self.ndim))
        axes[a], axes[b] = axes[b], axes[a]
        return self.transpose(axes)

    @property
    def T(self) -> Tensor:
        return self.transpose()


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they already have."""
    return _combine(general.Concatenate, *tensors, axis=axis)


def _unpack(numbers: tuple[Any, ...]) -> tuple[int, ...]:
    """Accept both f(2, 3) and f((2, 3))."""
    return tuple(numbers[0]) if numbers and isinstance(numbers[0], Sequence) else numbers
