"""Twins that add a parameter's gradient straight to its running total."""

from collections.abc import Sequence
from typing import Any

__all__ = ["Accumulating"]


class Accumulating:
    """Before `backward`, a trainer may set `totals`: a float32 array, or None, for each input.

    `backward` then adds to that array and returns None for the input, which saves a temporary
    array and a pass over it.
    """

    totals: Sequence[Any] = ()

    def total(self, i: int) -> Any:
        return self.totals[i] if self.totals else None

    def total_or_zeros(self, i: int, xp: Any, shape: tuple[int, ...]) -> Any:
        """An array to which the gradient of input i can be added."""
        total = self.total(i)
        fits = total is not None and (total.shape, total.dtype) == (shape, "float32")
        return total if fits else xp.zeros(shape, "float32")

    def not_yet_added(self, *gradients: Any) -> tuple[Any, ...]:
        """What `backward` returns."""
        return tuple(None if dx is self.total(i) else dx for i, dx in enumerate(gradients))
