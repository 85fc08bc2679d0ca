"""Dropout (paper section 5.4): during training, set a random share of the activations to zero."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, fusable
from minitransformer.ops.dropout_mask import Noise, keep_mask

__all__ = ["Dropout"]


@fusable
class Dropout(Function):
    """y = x * keep / (1 - rate), where each entry of `keep` is 0 with probability `rate`, else 1.

    Dividing by 1 - rate keeps the expected value of y at x, so nothing needs rescaling when dropout
    is off. This is called inverted dropout. The mask is a constant, so dx = dy * keep / (1 - rate).

    `noise` holds the rate and the mask's random seed. The same seed gives the same mask, so
    backward draws it again and nothing is stored. With `noise=None` nothing is dropped.
    """

    def forward(self, x: Array, *, noise: Noise | None) -> Array:
        self.noise = noise
        return self._drop(x)

    def backward(self, dy: Array) -> Array:
        return self._drop(dy)

    def _drop(self, x: Array) -> Array:
        if self.noise is None:
            return x
        return x * keep_mask(x.shape, self.noise) * (1 / (1 - self.noise.rate))
