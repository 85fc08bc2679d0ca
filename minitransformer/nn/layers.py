"""The smallest layers: one op each, with its parameters."""

from typing import Any

import numpy as np
from numpy.random import Generator

from minitransformer import backend, ops
from minitransformer.autograd import Tensor
from minitransformer.autograd.modes import dropout_draw
from minitransformer.backend import Array
from minitransformer.nn.module import Module, parameter
from minitransformer.nn.overrides import is_stock
from minitransformer.ops.functions import linears

__all__ = ["Dropout", "Embedding", "LayerNorm", "Linear", "RMSNorm", "project", "scores_by_table"]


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


def project(x: Tensor, *layers: Linear) -> tuple[Tensor, ...]:
    """Each layer's output for the same x."""
    if all(is_stock(layer, Linear) for layer in layers):  # the line below, as one product
        return linears(x, *((layer.weight, layer.bias) for layer in layers))
    return tuple(layer(x) for layer in layers)


class Embedding(Module):
    """A vector for each token, times sqrt(d_model) (paper section 3.4).

    The table is drawn small, as suits its second job of scoring the output. The factor brings
    the vectors up to the size of the positions that are added to them.
    """

    def __init__(
        self, vocab_size: int, d_model: int, rng: Generator, scale: float | None = None
    ) -> None:
        self.table = parameter(rng.normal(0, d_model**-0.5, (vocab_size, d_model)))
        self.scale = d_model**0.5 if scale is None else scale

    def forward(self, ids: Array) -> Tensor:  # (...) -> (..., D)
        return ops.embedding(self.table, ids, self.scale)

    def scores(self, states: Tensor) -> Tensor:  # (..., D) -> (..., V)
        """The table's second job: each state's dot product with every token's vector."""
        rows = states.reshape(-1, states.shape[-1])
        return (self.table @ rows.T).T.reshape(*states.shape[:-1], -1)


def scores_by_table(model: Any, kind: type[Module]) -> bool:
    """Whether the model's logits are just states @ table.T, as they are in its class `kind`."""
    return is_stock(model, kind, "logits") and is_stock(model.embedding, Embedding, "scores")


class LayerNorm(Module):
    """Normalise each position's features, then apply a learned gain and bias."""

    def __init__(self, d_model: int, eps: float = 1e-5) -> None:
        self.gain = parameter(np.ones(d_model))
        self.bias = parameter(np.zeros(d_model))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.gain, self.bias, self.eps)


class RMSNorm(Module):
    """Layer norm without the mean and the bias, as in T5 and LLaMA."""

    def __init__(self, d_model: int, eps: float = 1e-5) -> None:
        self.gain = parameter(np.ones(d_model))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.gain, self.eps)


class Dropout(Module):
    """Zero a share `rate` of the entries, but only inside `with dropout_on(...)`.

    Within a step one layer always drops the same entries, so make one for each place.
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
