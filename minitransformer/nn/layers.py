"""The paper's small layers. Each is a `Module`: it owns its parameters, and calls ops on them.

A function such as `ops.linear` checks shapes, and then applies the op `Linear` that you have read.
`@fusable` marks a method for which a faster form with the same result may run, unless you edit it.
"""

import numpy as np
from numpy.random import Generator

from minitransformer import backend, ops
from minitransformer.autograd import Tensor
from minitransformer.autograd.modes import dropout_draw
from minitransformer.backend import Array
from minitransformer.nn.constants import Constants
from minitransformer.nn.module import Module, parameter
from minitransformer.nn.overrides import fusable

__all__ = [
    "Dropout",
    "Embedding",
    "FeedForward",
    "LayerNorm",
    "Linear",
    "SinusoidalPositions",
    "sinusoids",
]


class Linear(Module):
    """x @ weight + bias."""

    def __init__(self, d_in: int, d_out: int, rng: Generator, bias: bool = True) -> None:
        # The paper names no initialisation. This is Glorot's, shrunk so that each sub-layer
        # starts as a small change to the residual stream.
        bound = 0.7 * (6 / (d_in + d_out)) ** 0.5
        self.weight = parameter(rng.uniform(-bound, bound, (d_in, d_out)))
        self.bias = parameter(np.zeros(d_out))
        self.bias.requires_grad = bias  # to have none is to keep it at zero

    def forward(self, x: Tensor) -> Tensor:  # (..., d_in) -> (..., d_out)
        return ops.linear(x, self.weight, self.bias)


class Embedding(Module):
    """A vector for each token, times sqrt(d_model) (paper section 3.4).

    The table is drawn small, as suits its second job of scoring the output. The factor brings
    the vectors up to the size of the positions that are added to them.
    """

    def __init__(
        self, vocab_size: int, d_model: int, rng: Generator, scale: float | None = None
    ) -> None:
        self.table = parameter(rng.normal(0, d_model**-0.5, (vocab_size, d_model)))
        self.table.is_table = True  # not a linear map, which matters to some optimisers
        self.scale = d_model**0.5 if scale is None else scale

    def forward(self, ids: Array) -> Tensor:  # (...) -> (..., D)
        return ops.embedding(self.table, ids, self.scale)

    def scores(self, states: Tensor) -> Tensor:  # (..., D) -> (..., V)
        """The table's second job: each state's dot product with every token's vector."""
        rows = states.reshape(-1, states.shape[-1])
        return (self.table @ rows.T).T.reshape(*states.shape[:-1], -1)


def sinusoids(length: int, d_model: int) -> np.ndarray:
    """Row t holds sin(t w_0), cos(t w_0), sin(t w_1), ... with w_i = 10000^(-2i / d_model)."""
    feature = np.arange(d_model)
    angles = np.arange(length)[:, None] * 10000.0 ** (-(feature - feature % 2) / d_model)
    return np.where(feature % 2 == 0, np.sin(angles), np.cos(angles))  # (length, D)


class SinusoidalPositions(Module):
    """Attention ignores word order, so fixed waves add it to the embeddings (section 3.5)."""

    def __init__(self) -> None:
        self._constants = Constants()  # so that the waves are worked out only once

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:  # (B, T, D)
        _, T, D = x.shape
        return x + self._constants.rows(x, offset, T, sinusoids, D)  # rows offset to offset + T


class FeedForward(Module):
    """max(0, x W1 + b1) W2 + b2, at each position by itself (paper section 3.3)."""

    def __init__(self, d_model: int, d_ff: int, rng: Generator, bias: bool = True) -> None:
        self.widen = Linear(d_model, d_ff, rng, bias)
        self.narrow = Linear(d_ff, d_model, rng, bias)

    @fusable
    def forward(self, x: Tensor) -> Tensor:  # (B, T, D)
        hidden = ops.relu(self.widen(x))  # (B, T, d_ff)
        return self.narrow(hidden)  # (B, T, D)


class LayerNorm(Module):
    """Normalise each position's features, then apply a learned gain and bias."""

    def __init__(self, d_model: int, eps: float = 1e-5) -> None:
        self.gain = parameter(np.ones(d_model))
        self.bias = parameter(np.zeros(d_model))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.gain, self.bias, self.eps)


class Dropout(Module):
    """Zero a share `rate` of the entries, but only inside `with dropout_on(...)`.

    Within a step one layer drops the same entries each time it is called, so make one for each
    place. For a second forward pass with new masks, use `with fresh_dropout():`.
    """

    def __init__(self, rate: float, rng: Generator) -> None:
        if not 0 <= rate < 1:
            raise ValueError(f"The dropout rate must be at least 0 and under 1, not {rate}.")
        self.rate = rate
        self.site = int(rng.integers(2**32))  # so that no two layers drop the same entries

    def noise(self, x: Tensor) -> ops.Noise | None:
        """What decides this layer's mask for `x` now, or None while dropout is off."""
        draw = dropout_draw.get()
        if draw is None or self.rate == 0:
            return None
        return ops.Noise(self.rate, self.site, backend.to_device(draw, backend.device_of(x.data)))

    def forward(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self.noise(x))
