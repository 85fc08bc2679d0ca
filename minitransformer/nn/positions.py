"""Attention ignores word order, so the order is added to the embeddings (paper section 3.5)."""

import numpy as np
from numpy.random import Generator

from minitransformer.autograd import Tensor
from minitransformer.nn.constants import Constants, round_up
from minitransformer.nn.cursor import span
from minitransformer.nn.module import Module, parameter

__all__ = ["LearnedPositions", "NoPositions", "SinusoidalPositions", "sinusoids"]


def sinusoids(length: int, d_model: int) -> np.ndarray:
    """Row t holds sin(t w_0), cos(t w_0), sin(t w_1), ... with w_i = 10000^(-2i / d_model)."""
    feature = np.arange(d_model)
    angles = np.arange(length)[:, None] * 10000.0 ** (-(feature - feature % 2) / d_model)
    return np.where(feature % 2 == 0, np.sin(angles), np.cos(angles))  # (length, D)


class SinusoidalPositions(Module):
    """The paper's fixed waves. They have no parameters and no longest sentence."""

    def __init__(self) -> None:
        self._constants = Constants()

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:  # (B, T, D)
        _, T, D = x.shape
        rows, end = span(offset, T)  # offset : offset + T
        return x + self._constants.beside(x, sinusoids, round_up(end), D)[rows]


class LearnedPositions(Module):
    """A trained vector for each position (row E of the paper's Table 3)."""

    def __init__(self, max_length: int, d_model: int, rng: Generator) -> None:
        self.table = parameter(rng.normal(0, 0.5**0.5, (max_length, d_model)))  # a sine's spread

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:  # (B, T, D)
        rows, end = span(offset, x.shape[1])
        if end > self.table.shape[0]:
            raise ValueError(f"{end} positions are needed, but only {self.table.shape[0]} exist.")
        return x + self.table[rows]


class NoPositions(Module):
    """Adds nothing, for a model whose attention layers know the order: see `relative.py`."""

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:
        return x
