"""The paper's feed-forward layer, and two that came after it. Positions never mix here."""

from numpy.random import Generator

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.nn.layers import Linear
from minitransformer.nn.module import Module
from minitransformer.nn.overrides import is_stock

__all__ = ["FeedForward", "GELUFeedForward", "SwiGLUFeedForward"]


class FeedForward(Module):
    """max(0, x W1 + b1) W2 + b2, at each position by itself (paper section 3.3)."""

    def __init__(self, d_model: int, d_ff: int, rng: Generator, bias: bool = True) -> None:
        self.widen = Linear(d_model, d_ff, rng, bias)
        self.narrow = Linear(d_ff, d_model, rng, bias)

    def forward(self, x: Tensor) -> Tensor:  # (B, T, D)
        if is_stock(self.widen, Linear):  # the line below, with its first two steps as one op
            return self.narrow(ops.linear_relu(x, self.widen.weight, self.widen.bias))
        return self.narrow(ops.relu(self.widen(x)))  # (B, T, D) -> (B, T, d_ff) -> (B, T, D)


class GELUFeedForward(FeedForward):
    """The same with GELU for ReLU, as in GPT, BERT and ViT."""

    def __init__(
        self, d_model: int, d_ff: int, rng: Generator, bias: bool = True, tanh: bool = False
    ) -> None:
        super().__init__(d_model, d_ff, rng, bias)
        self.tanh = tanh

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(ops.gelu(self.widen(x), self.tanh))


class SwiGLUFeedForward(FeedForward):
    """A third matrix opens and closes each hidden feature, as in LLaMA."""

    def __init__(self, d_model: int, d_ff: int, rng: Generator, bias: bool = True) -> None:
        super().__init__(d_model, d_ff, rng, bias)
        self.gate = Linear(d_model, d_ff, rng, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(ops.swiglu(self.gate(x), self.widen(x)))
