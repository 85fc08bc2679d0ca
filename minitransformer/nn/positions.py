"""What can take the place of the paper's `SinusoidalPositions`."""

from numpy.random import Generator

from minitransformer.autograd import Tensor
from minitransformer.nn.cursor import span
from minitransformer.nn.module import Module, parameter

__all__ = ["LearnedPositions", "NoPositions"]


class LearnedPositions(Module):
    """A trained vector for each position (row E of the paper's Table 3)."""

    def __init__(self, max_length: int, d_model: int, rng: Generator) -> None:
        self.table = parameter(rng.normal(0, 0.5**0.5, (max_length, d_model)))  # a sine's spread
        self.table.is_table = True

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:  # (B, T, D)
        rows, end = span(offset, x.shape[1])
        if end > self.table.shape[0]:
            raise ValueError(f"{end} positions are needed, but only {self.table.shape[0]} exist.")
        return x + self.table[rows]


class NoPositions(Module):
    """Adds nothing, for a model whose attention layers know the order: see `relative.py`."""

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:
        return x
