"""Stochastic gradient descent, with momentum."""

from collections.abc import Iterable

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.optim.optimizer import Optimizer, elementwise

__all__ = ["SGD"]


class SGD(Optimizer):
    """Steps against a decaying sum of the gradients so far, or with no momentum the last one."""

    def __init__(
        self, parameters: Iterable[Tensor], momentum: float = 0.9, weight_decay: float = 0.0
    ) -> None:
        if not 0 <= momentum < 1:
            raise ValueError(f"SGD needs 0 <= momentum < 1, not {momentum}.")
        super().__init__(parameters, weight_decay)
        self.momentum = momentum

    @elementwise("velocity")
    def update(self, weight: Array, grad: Array, state: dict[str, Array], rate: float) -> None:
        if "velocity" not in state:
            state["velocity"] = backend.array_module(weight).zeros_like(weight)
        state["velocity"] *= self.momentum
        state["velocity"] += grad
        weight -= rate * state["velocity"]
