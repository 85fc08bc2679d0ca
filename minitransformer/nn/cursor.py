"""A position that is kept on a GPU, so that one CUDA graph can decode every token."""

from typing import Any, NoReturn, TypeAlias

from minitransformer.backend import Array

__all__ = ["Cursor", "Start", "span"]


class Cursor:
    """Stands for `KVCache.length`. The host does not know its value, so it is not a number.

    Code that needs a number gets a TypeError, and translation then takes the ordinary way.
    """

    def __init__(self, index: Array, end: int) -> None:
        self.index, self.end = index, end  # integers (1,), and a bound that it stays below

    def __add__(self, steps: int) -> "Cursor":
        if not isinstance(steps, int):
            self._refuse()
        return Cursor(self.index + steps, self.end + steps)

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("a layer uses the KV cache's length as a number")

    __bool__ = __eq__ = __index__ = __hash__ = _refuse


Start: TypeAlias = Any  # the position of a first token: an int, or a Cursor


def span(start: Start, count: int) -> tuple[Any, int]:
    """The index that picks `count` rows of a table from `start`, and the rows that it needs."""
    if isinstance(start, Cursor) and count == 1:
        return start.index, start.end
    return slice(start, start + count), int(start + count)
