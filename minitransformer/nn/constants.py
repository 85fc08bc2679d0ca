"""Tables that a layer works out once, and keeps on the device where they are used."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.nn.cursor import Start, span

__all__ = ["Constants", "round_up"]


def round_up(length: int) -> int:
    """A power of two above `length`, so that few tables serve every length."""
    return 1 << length.bit_length()


class Constants:
    def __init__(self) -> None:
        self._tables: dict[tuple, Array] = {}

    def beside(self, x: Tensor, make: Callable[..., np.ndarray], *arguments: Any) -> Array:
        """`make(*arguments)`, on the device of `x` and, unless it is integers, in its precision."""
        dtype, device = backend.plain_dtype(x.dtype), backend.device_of(x.data)
        key = make, arguments, dtype, device
        if key not in self._tables:
            table = make(*arguments)
            table = table.astype(dtype) if table.dtype.kind == "f" else table
            self._tables[key] = backend.to_device(table, device)
        return self._tables[key]

    def rows(
        self, x: Tensor, start: Start, count: int, make: Callable[..., np.ndarray], *arguments: Any
    ) -> Array:
        """`count` rows from `start` of the table `make(length, *arguments)`, beside `x`."""
        rows, end = span(start, count)
        return self.beside(x, make, round_up(end), *arguments)[..., rows, :]
