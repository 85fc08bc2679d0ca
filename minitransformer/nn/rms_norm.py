"""The norm of later models."""

import numpy as np

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.nn.module import Module, parameter

__all__ = ["RMSNorm"]


class RMSNorm(Module):
    """Layer norm without the mean and the bias, as in T5 and LLaMA."""

    def __init__(self, d_model: int, eps: float = 1e-5) -> None:
        self.gain = parameter(np.ones(d_model))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.gain, self.eps)
