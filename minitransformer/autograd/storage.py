"""The part of `Tensor` that holds its array: assigning to it, updating it in place, copying it."""

import operator
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from minitransformer import backend
from minitransformer.autograd.array_like import ArrayLike
from minitransformer.autograd.engine import Node
from minitransformer.autograd.in_place import updates
from minitransformer.autograd.modes import recording
from minitransformer.backend import Array
from minitransformer.backend.like_numpy import beside

__all__ = ["Storage", "real_array"]


def real_array(data: Any) -> Array:
    """`data` as an array of real numbers, without a copy if it is one."""
    if type(data) is np.ndarray and data.dtype.kind == "f":  # as nearly always
        return data
    if isinstance(data, ArrayLike):
        raise TypeError("Expected an array, got a Tensor. Its array is in `.data`.")
    is_plain = backend.is_array(data) and not isinstance(data, np.matrix)  # whose * means @
    array = data if is_plain else np.asarray(data)
    if backend.plain_dtype(array.dtype).kind not in "fiub":
        raise TypeError(f"A Tensor holds real numbers, not {type(data).__name__} of this kind.")
    return array


class Storage(ArrayLike):
    node: Node | None
    is_parameter: bool  # made with requires_grad, though it may be frozen now
    is_table = False  # True if its rows are looked up, which `optim.Muon` needs to know
    _was_rebound = False

    @property
    def data(self) -> Array:
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        if data is vars(self).get("_data"):  # how Python ends `x.data -= ...`
            updates.note(data, "an update of a tensor's .data")
        self._data = real_array(data)

    def __iadd__(self, other: Any) -> Any:
        return self._update("+=", operator.iadd, operator.add, other)

    def __isub__(self, other: Any) -> Any:
        return self._update("-=", operator.isub, operator.sub, other)

    def __imul__(self, other: Any) -> Any:
        return self._update("*=", operator.imul, operator.mul, other)

    def __itruediv__(self, other: Any) -> Any:
        return self._update("/=", operator.itruediv, operator.truediv, other)

    def __ipow__(self, other: Any) -> Any:
        return self._update("**=", operator.ipow, operator.pow, other)

    def __imatmul__(self, other: Any) -> Any:
        return self._update("@=", operator.imatmul, operator.matmul, other)

    def _update(self, symbol: str, in_place: Callable, anew: Callable, other: Any) -> Any:
        """A parameter changes in place, or its model would lose it. Others give a new tensor."""
        needs_grad = self.requires_grad or getattr(other, "requires_grad", False)
        if self.node or not (self.requires_grad or self.is_parameter):
            if self._was_rebound and not needs_grad:  # as in `for x in averages: x *= 0.9`
                warnings.warn(
                    f"`x {symbol} y` makes a new tensor, as x is not a parameter, and the old x "
                    f"is still in use. To change it in place, write `x.data {symbol} ...`.",
                    stacklevel=3,
                )
            self._was_rebound = True
            return anew(self, other)
        if needs_grad and recording.get():
            raise RuntimeError(
                f"To update a parameter, write `p.data {symbol} ...` or use no_grad(). "
                f"For a new tensor, write `y = x {symbol[:-1]} ...`."
            )
        in_place(self.data, beside(other.data if isinstance(other, Storage) else other, self.data))
        updates.note(self.data, f"`{symbol}` on a parameter")
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("Assigning to entries has no gradient. Write to `.data`, or use a mask.")

    def __copy__(self) -> Self:
        """It shares the values and the graph, but gathers its own gradient."""
        twin = object.__new__(type(self))
        twin.__dict__ = {"_data": self.data} | vars(self) | {"grad": None}
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """A deep copy or a pickle leaves the graph behind, which would lead to other leaves."""
        node = self.node and Node(None, [], self.shape)
        return vars(self) | {"node": node}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "data" in state:  # pickled by version 0.1.0
            state = state | {"_data": state["data"], "is_parameter": state["requires_grad"]}
            state["node"] = state.pop("_node", None)
        vars(self).update(state)
