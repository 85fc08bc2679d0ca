"""Keeping what `forward` saved the same until `backward` reads it. Skip it on a first reading.

An op saves arrays by reference, so writing to one would silently change the gradient. Plain arrays
among its arguments are copied. Tensors are too large for that, so their in-place updates are
counted, and `backward` refuses a graph that saved one before it was updated.
"""

import operator
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from minitransformer.autograd.modes import dropout_draw
from minitransformer.backend import Array, array_module, device_of, is_array

__all__ = ["copied", "copied_indices", "step_lengths", "updates"]

_SCALARS = {type(None), bool, int, float}

# A GPU step's source lengths. Every layer reads them, and each copy would cost a launch.
step_lengths: ContextVar[Array | None] = ContextVar("step_lengths", default=None)


def copied(value: Any) -> Any:
    return value.copy() if is_array(value) else value


def copied_indices(value: Any) -> Any:
    """A setting with its own copy of each array of integers or booleans, also inside a tuple."""
    if type(value) in _SCALARS:
        return value
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        items = [x if type(x) in _SCALARS else copied_indices(x) for x in value]
        if all(map(operator.is_, items, value)):
            return value
        return getattr(value, "_make", tuple)(items)  # a NamedTuple, such as a Mask, stays one
    if value is dropout_draw.get() or value is step_lengths.get():  # ours, so they are safe
        return value
    return value.copy() if is_array(value) and value.dtype.kind in "iub" else value


class _Update(NamedTuple):
    array: "weakref.ref[Array]"
    count: int  # type: ignore[assignment]
    cause: str


class _Updates:
    """The latest in-place update of each array that still exists."""

    def __init__(self) -> None:
        self.count = 0  # of all updates so far. Each node notes this when it is made.
        self._latest: dict[int, _Update] = {}

    def note(self, array: Array, cause: str) -> None:
        self.count += 1
        key, latest = id(array), self._latest
        latest[key] = _Update(
            weakref.ref(array, lambda _: latest.pop(key, None)), self.count, cause
        )

    def check(self, nodes: Iterable[Any]) -> None:
        """Raise if a node's op saved an array, or a view of one, that was updated afterwards."""
        for node in nodes:
            if node.updates == self.count:  # as nearly always
                continue
            later = [u for u in self._latest.copy().values() if u.count > node.updates]
            for saved in _arrays_in(node.op, set()):
                for update in later:
                    if _overlap(saved, update.array()):
                        raise RuntimeError(
                            f"{type(node.op).__name__} saved an array of shape {saved.shape} for "
                            f"backward, but {update.cause} has since changed it in place. "
                            "Call backward() before the update, or run the forward pass again."
                        )


updates = _Updates()


def _overlap(a: Array, b: Array | None) -> bool:
    return b is not None and device_of(a) == device_of(b) and array_module(a).may_share_memory(a, b)


def _arrays_in(value: Any, seen: set[int]) -> Iterator[Array]:
    """The arrays that an op holds: alone, in containers, or in the ops that it is made of."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if is_array(value):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _arrays_in(item, seen)
    elif isinstance(value, dict) or (hasattr(value, "backward") and hasattr(value, "__dict__")):
        for item in (value if isinstance(value, dict) else vars(value)).values():
            yield from _arrays_in(item, seen)
