"""The functions that combine several tensors. Each means what NumPy's function of that name does.

Any operand may be a constant instead: a plain array, a list or a number.
"""

from collections.abc import Iterable
from typing import Any

from minitransformer.autograd.elementwise import Where
from minitransformer.autograd.operands import array_of, as_arrays, as_operands, on_one_device
from minitransformer.autograd.products import Einsum
from minitransformer.autograd.shapes import Concatenate, Stack
from minitransformer.autograd.storage import real_array
from minitransformer.autograd.tensor import Tensor, apply_op
from minitransformer.errors import UserError

__all__ = ["concatenate", "einsum", "stack", "where"]


def concatenate(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they already have."""
    if not (operands := as_arrays(tensors)):
        raise UserError("concatenate needs at least one tensor.")
    return apply_op(Concatenate, *operands, axis=axis)


def stack(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis, which has this place in the result."""
    operands = as_arrays(tensors)
    shapes = list(dict.fromkeys(x.shape for x in operands))
    if len(shapes) != 1:
        given = " and ".join(map(str, shapes[:2])) or "none"
        raise UserError(f"stack needs tensors of one shape, but got {given}.")
    return apply_op(Stack, *operands, axis=axis)


def where(condition: Any, a: Any, b: Any) -> Tensor:
    """`a` where the condition is true and `b` elsewhere. All three broadcast."""
    condition = real_array(array_of(condition)).astype(bool, copy=False)
    return apply_op(Where, *on_one_device(condition, *as_operands(a, b)))


def einsum(subscripts: str, *operands: Any) -> Tensor:
    """A sum of products, written with a letter for each axis: "ik,kj->ij" is a matrix product."""
    if not isinstance(subscripts, str):
        raise UserError('einsum takes its subscripts first, as a string such as "ik,kj->ij".')
    return apply_op(Einsum, *as_arrays(operands), subscripts=subscripts)
