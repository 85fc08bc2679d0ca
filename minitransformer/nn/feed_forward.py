"""The feed-forward layers that came after the paper's."""

from numpy.random import Generator

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.nn.layers import FeedForward, Linear

__all__ = ["GEGLUFeedForward", "GELUFeedForward", "SwiGLUFeedForward", "SwishFeedForward"]


class GELUFeedForward(FeedForward):
    """`FeedForward` with GELU for ReLU, as in GPT, BERT and ViT."""

    def __init__(
        self, d_model: int, d_ff: int, rng: Generator, bias: bool = True, tanh: bool = False
    ) -> None:
        super().__init__(d_model, d_ff, rng, bias)
        self.tanh = tanh

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(ops.gelu(self.widen(x), self.tanh))


class SwishFeedForward(FeedForward):
    """`FeedForward` with x * sigmoid(x) for ReLU, as in Marian. That is also called SiLU."""

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.widen(x)
        return self.narrow(hidden * hidden.sigmoid())


class SwiGLUFeedForward(FeedForward):
    """A third matrix opens and closes each hidden feature, as in LLaMA."""

    def __init__(self, d_model: int, d_ff: int, rng: Generator, bias: bool = True) -> None:
        super().__init__(d_model, d_ff, rng, bias)
        self.gate = Linear(d_model, d_ff, rng, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(ops.swiglu(self.gate(x), self.widen(x)))


class GEGLUFeedForward(SwiGLUFeedForward):
    """The same with GELU in the gate, as in Flan-T5."""

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(ops.gelu(self.gate(x), tanh=True) * self.widen(x))
