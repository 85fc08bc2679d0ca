"""Muon (Jordan and others, 2024): momentum, orthogonalised. It came after the paper."""

from collections.abc import Iterable

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.optim.adam import Adam
from minitransformer.optim.flat import checked_parameters
from minitransformer.optim.optimizer import elementwise

__all__ = ["Muon", "orthogonalise"]


def orthogonalise(x: Array) -> Array:
    """x (..., I, O) with each of its singular values moved near to 1, by Newton-Schulz iteration.

    Write x = U S V^T. Then (x x^T) x = U S^3 V^T, so an odd polynomial of x changes only S. This
    one is steep at 0, and five rounds take any value from 0.002 to 1 to between 0.68 and 1.21.
    """
    if x.shape[-2] > x.shape[-1]:  # x x^T is cheaper on the short side
        return orthogonalise(x.swapaxes(-1, -2)).swapaxes(-1, -2)
    length = (x * x).sum((-1, -2), keepdims=True) ** 0.5  # no singular value is larger than this
    x = x / (length + 1e-20)
    for _ in range(5):
        square = x @ x.swapaxes(-1, -2)  # (..., I, I)
        x = 3.4445 * x + (-4.775 * square + 2.0315 * square @ square) @ x
    return x


class Muon(Adam):
    """Muon for each weight matrix, and Adam at the same rate for vectors and lookup tables.

    A matrix's gradient is nearly of low rank: a few directions take most of every step. Muon moves
    as far along each direction. A table's rows are separate vectors, so Adam suits it better.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-9,
        weight_decay: float = 0.0,
        momentum: float = 0.95,
    ) -> None:
        if not 0 <= momentum < 1:
            raise ValueError(f"Muon needs 0 <= momentum < 1, not {momentum}.")
        # With matrices of one shape side by side, one call of `update` can take them as a stack.
        by_shape = sorted(checked_parameters(parameters, "Muon"), key=self._matrix_shape)
        super().__init__(by_shape, betas, eps, weight_decay)
        self.momentum, self._tables = momentum, [p for p in by_shape if p.is_table]

    @elementwise("m", "v")  # except for the matrices, which `_matrix_shape` keeps whole
    def update(self, weight: Array, grad: Array, state: dict[str, Array], rate: float) -> None:
        if weight.ndim < 2 or any(weight is table.data for table in self._tables):
            return super().update(weight, grad, state, rate)
        if "m" not in state:
            state["m"] = backend.array_module(weight).zeros_like(weight)
        state["m"] *= self.momentum
        state["m"] += grad
        direction = orthogonalise(grad + self.momentum * state["m"])  # Nesterov's look ahead
        # Its entries have a root mean square of 1 / sqrt(longer side), and Adam's about 0.2.
        weight -= rate * 0.2 * max(weight.shape[-2:]) ** 0.5 * direction

    def _matrix_shape(self, p: Tensor) -> tuple[int, ...]:
        return p.shape if p.ndim >= 2 and not p.is_table else ()
