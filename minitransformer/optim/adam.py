"""Adam (Kingma and Ba, 2015), the paper's optimiser."""

from collections.abc import Iterable

import numpy as np

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.optim.flat import flattened
from minitransformer.optim.optimizer import Optimizer, elementwise

__all__ = ["Adam", "adam_update"]


@backend.fusable
def adam_update(weights: Array, grads: Array, m: Array, v: Array, settings: Array) -> None:
    """One step of Adam, in place.

    m is a running mean of the gradient (momentum), and v one of its square. Dividing m by the
    root of v moves each weight by about `rate` at most, however large or small its gradients are.
    """
    rate, beta1, beta2, eps, m_debias, v_debias = (settings[i] for i in range(6))
    m[...] = beta1 * m + (1 - beta1) * grads
    v[...] = beta2 * v + (1 - beta2) * grads * grads
    weights -= rate * (m * m_debias) / ((v * v_debias) ** 0.5 + eps)


class Adam(Optimizer):
    """Adam, with the paper's settings as defaults (section 5.3). With `weight_decay`, AdamW."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-9,
        weight_decay: float = 0.0,
    ) -> None:
        if not (all(0 <= beta < 1 for beta in betas) and eps >= 0):
            raise ValueError(f"Adam needs 0 <= betas < 1 and eps >= 0, not {betas} and {eps}.")
        super().__init__(parameters, weight_decay)
        self.betas, self.eps = betas, eps

    @elementwise("m", "v")
    def update(self, weight: Array, grad: Array, state: dict[str, Array], rate: float) -> None:
        xp = backend.array_module(weight)
        if "m" not in state:
            state["m"], state["v"] = xp.zeros_like(weight), xp.zeros_like(weight)
        # The means start at zero. After one step with beta = 0.9, m holds only 10% of the
        # gradient, and after t steps 1 - beta^t of it. Dividing by that is called bias correction.
        debias = [1 / (1 - beta**self.update_count) for beta in self.betas]
        settings = xp.asarray(np.array([rate, *self.betas, self.eps, *debias], weight.dtype))
        arrays = *flattened(weight, grad, state["m"], state["v"]), settings
        backend.choose(adam_update, *arrays)(*arrays)  # that function, or its fused kernel
