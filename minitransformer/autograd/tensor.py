"""`Tensor`, an array that records how it was computed, and `Function`, the base class of an op.

The forward pass builds a computation graph as it goes: each op's output points to a `Node`, which
points to the op's inputs. `engine.py` follows those pointers to compute the gradients.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minitransformer import backend
from minitransformer.autograd import elementwise, products, reductions, shapes
from minitransformer.autograd.accumulation import accumulate
from minitransformer.autograd.engine import Node, leaf_gradients
from minitransformer.autograd.in_place import copied, copied_indices
from minitransformer.autograd.modes import recording
from minitransformer.autograd.operands import array_of, as_operands, as_pair
from minitransformer.autograd.reductions import Axes
from minitransformer.autograd.storage import Storage, real_array
from minitransformer.backend import Array

__all__ = ["Function", "Tensor", "apply_op", "run_forward"]


class Function:
    """An op with a hand-derived gradient. Subclass it, and call it through `apply`.

    `forward` takes arrays, returns one array, and keeps what `backward` needs on `self`.
    `backward` takes dy = dL/d(output) and returns dL/d(input) for each positional input.
    L is the loss. Keyword arguments are settings and get no gradient.
    Neither method may change its arguments.
    """

    forward: Callable[..., Array]
    backward: Callable[..., Any]
    saved: Any
    needs_grad: bool = True  # False tells `forward` that `backward` will never be called

    @classmethod
    def apply(cls, *inputs: Any, **options: Any) -> Tensor:
        return apply_op(cls, *inputs, **options)


def apply_op(kind: type, /, *inputs: Any, **options: Any) -> Tensor:
    """Run an op forward and, if any input wants a gradient, record it in the graph."""
    y, op, sources = run_forward(kind, inputs, options)
    if isinstance(y, tuple):
        raise TypeError(f"{kind.__name__}.forward must return one array, not {len(y)}.")
    output = Tensor(y)
    if op.needs_grad:
        output.requires_grad = True
        output.node = Node(op, sources, output.shape)
    return output


def run_forward(
    kind: type, inputs: Sequence[Any], options: dict[str, Any]
) -> tuple[Any, Any, list[Any]]:
    """The op's result, the op with what it saved, and where each input's gradient should go."""
    needs_grad, sources = recording.get() and any(map(_wants_grad, inputs)), []
    if needs_grad:
        sources = [(x.node or x) if _wants_grad(x) else None for x in inputs]
        # Copy the plain arrays, since the caller may overwrite them before `backward`.
        inputs = [x if isinstance(x, Tensor) else copied(x) for x in inputs]
        options = {name: copied_indices(value) for name, value in options.items()}
    arrays = [x._data if isinstance(x, Tensor) else x for x in inputs]
    # `choose` gives this class or a faster equivalent. Each use has its own object to save to.
    op = backend.choose(kind, *arrays, **options)()
    op.needs_grad = needs_grad
    return op.forward(*arrays, **options), op, sources


def _wants_grad(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


class Tensor(Storage):
    """An array in `data`. With `requires_grad`, `backward` fills in its gradient, `grad`.

    A leaf is a tensor that no op made, such as a parameter. Only leaves keep their gradients.
    `Storage` supplies what has no gradient: `shape`, comparisons, copying and in-place updates.
    """

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        self._data = real_array(data)
        if requires_grad and self._data.dtype.kind != "f":
            raise TypeError(f"Only floats have gradients, not {self.data.dtype}: write 1.0 for 1.")
        self.requires_grad = self.is_parameter = bool(requires_grad)
        self.grad: Array | None = None
        self.node: Node | None = None  # the op that made it; None for a leaf

    def backward(self, dy: Array | None = None) -> None:
        """Add d(self)/d(leaf) to the `grad` of every leaf. A non-scalar needs its own `dy`."""
        dy = copied(array_of(dy))  # it could be a leaf's `grad`, which is about to change
        accumulate(self.node or self, self._output_gradient(dy))

    def gradients(self, dy: Array | None = None) -> Iterator[tuple[Tensor, Array]]:
        """Like `backward`, but yield each leaf with its gradient and leave `grad` alone."""
        found = leaf_gradients(self.node or self, self._output_gradient(dy))
        return ((leaf, copied(dx)) for leaf, dx in found)  # two leaves may share one dx

    def _output_gradient(self, dy: Array | None) -> Array:
        """Where backpropagation starts. For a scalar loss it is dL/dL = 1."""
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
        return apply_op(shapes.Move, self, device=device)

    # Operators and methods mean what they do in NumPy. Each op's class holds its derivation.

    def __add__(self, other: Any) -> Tensor:
        return apply_op(elementwise.Add, *as_pair(self, other))

    def __sub__(self, other: Any) -> Tensor:
        return apply_op(elementwise.Subtract, *as_pair(self, other))

    def __rsub__(self, other: Any) -> Tensor:
        return apply_op(elementwise.Subtract, *as_pair(other, self))

    def __mul__(self, other: Any) -> Tensor:
        return apply_op(elementwise.Multiply, *as_pair(self, other))

    def __truediv__(self, other: Any) -> Tensor:
        return apply_op(elementwise.Divide, *as_pair(self, other))

    def __rtruediv__(self, other: Any) -> Tensor:
        return apply_op(elementwise.Divide, *as_pair(other, self))

    def __matmul__(self, other: Any) -> Tensor:
        return apply_op(products.MatMul, *as_pair(self, other))

    def __rmatmul__(self, other: Any) -> Tensor:
        return apply_op(products.MatMul, *as_pair(other, self))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Tensor:
        return self * -1

    def __pow__(self, exponent: float) -> Tensor:
        if isinstance(exponent, Tensor):
            raise TypeError("The exponent must be a number. For x ** y write (y * x.log()).exp().")
        return apply_op(elementwise.Power, self, exponent=float(exponent))

    def __abs__(self) -> Tensor:
        return self * backend.array_module(self.data).sign(self.data)

    def __getitem__(self, index: Any) -> Tensor:
        index = tuple(map(array_of, index)) if isinstance(index, tuple) else array_of(index)
        return apply_op(shapes.Index, self, index=index)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def exp(self) -> Tensor:
        return apply_op(elementwise.Exp, self)

    def log(self) -> Tensor:
        return apply_op(elementwise.Log, self)

    def tanh(self) -> Tensor:
        return apply_op(elementwise.Tanh, self)

    def sigmoid(self) -> Tensor:
        return apply_op(elementwise.Sigmoid, self)

    def sqrt(self) -> Tensor:
        return self**0.5

    def clip(self, low: Any = None, high: Any = None) -> Tensor:
        return apply_op(elementwise.Clip, *as_operands(self, low, high))

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return apply_op(reductions.Sum, self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        total = self.sum(axis, keepdims)
        return total / (self.data.size // total.data.size)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return apply_op(reductions.Var, self, axis=axis, ddof=float(ddof), keepdims=keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return apply_op(reductions.Max, self, axis=axis, keepdims=keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return apply_op(reductions.Min, self, axis=axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        return apply_op(reductions.CumSum, self, axis=axis)

    def reshape(self, *shape: Any) -> Tensor:
        return apply_op(shapes.Reshape, self, shape=_unpack(shape))

    def transpose(self, *axes: Any) -> Tensor:
        """Put the axes in this order, as NumPy does. With none given, reverse them."""
        if self.ndim == 2 and axes in ((0, 1), (-2, -1)):
            warnings.warn(f"transpose{axes} changes nothing here. Use swapaxes.", stacklevel=2)
        return apply_op(shapes.Transpose, self, axes=_unpack(axes) or range(self.ndim)[::-1])

    def swapaxes(self, a: int, b: int) -> Tensor:
        axes = list(range(self.ndim))
        axes[a], axes[b] = axes[b], axes[a]
        return self.transpose(axes)

    @property
    def T(self) -> Tensor:
        return self.transpose()


def _unpack(numbers: tuple[Any, ...]) -> tuple[int, ...]:
    """Accept both f(2, 3) and f((2, 3))."""
    return tuple(numbers[0]) if numbers and isinstance(numbers[0], Sequence) else numbers
