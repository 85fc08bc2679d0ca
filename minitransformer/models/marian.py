"""Marian (Junczys-Dowmunt et al. 2018), in which the OPUS-MT translators were trained."""

import numpy as np
from numpy.random import Generator

from minitransformer import nn
from minitransformer.autograd import Tensor
from minitransformer.config import ModelConfig
from minitransformer.models.transformer import Transformer
from minitransformer.nn.constants import Constants
from minitransformer.nn.overrides import fusable

__all__ = ["Marian", "sines_then_cosines"]


def sines_then_cosines(length: int, d_model: int) -> np.ndarray:
    """The paper's waves (length, D), which there take turns."""
    waves = nn.sinusoids(length, d_model)
    return np.concatenate([waves[:, 0::2], waves[:, 1::2]], axis=1)


class _Positions(nn.Module):
    def __init__(self) -> None:
        self._constants = Constants()

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:  # (B, T, D)
        _, T, D = x.shape
        return x + self._constants.rows(x, offset, T, sines_then_cosines, D)


class Marian(Transformer):
    """The paper's model, with its sinusoids in another order and a bias for each output token."""

    def __init__(self, config: ModelConfig, rng: Generator) -> None:
        super().__init__(config, rng)
        if config.positions == "sinusoidal":
            self.source_positions, self.target_positions = _Positions(), _Positions()
        self.token_bias = nn.parameter(np.zeros(config.vocab_size))

    @fusable
    def logits(self, states: Tensor) -> Tensor:
        return self.embedding.scores(states) + self.token_bias
