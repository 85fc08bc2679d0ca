"""An output layer with weights of its own, as in Flan-T5 and the larger LLaMAs."""

from numpy.random import Generator

from minitransformer.autograd import Tensor
from minitransformer.nn.layers import Embedding
from minitransformer.nn.module import parameter

__all__ = ["UntiedEmbedding"]


class UntiedEmbedding(Embedding):
    """The paper's one table both reads and scores tokens. Here a second table does the scoring."""

    def __init__(
        self, vocab_size: int, d_model: int, rng: Generator, scale: float | None = None
    ) -> None:
        super().__init__(vocab_size, d_model, rng, scale)
        self.output = parameter(rng.normal(0, d_model**-0.5, (vocab_size, d_model)))
        self.output.is_table = True

    def scores(self, states: Tensor) -> Tensor:  # (..., D) -> (..., V)
        rows = states.reshape(-1, states.shape[-1])
        return (rows @ self.output.T).reshape(*states.shape[:-1], -1)
