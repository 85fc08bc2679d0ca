"""Muon (Jordan and others, 2024): momentum, orthogonalised. It came after the paper."""

from collections.abc import Iterable

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.optim.adam import Adam
from minitransformer.optim.flat import checked_parameters
from minitransformer.optim.optimizer import elementwise

__all__ = ["Muon", "orthogonalise"]

# Each round is s -> a s + b s^3 + c s^5. These (a, b, c) are the first three of Polar Express
# (Amsel and others, 2025), each of which lifts the least value as far as one round can.
_ROUNDS = (8.157, -22.483, 15.879), (4.043, -2.809, 0.5), (3.892, -2.772, 0.506)


def orthogonalise(x: Array) -> Array:
    """x (..., I, O) with each of its singular values moved near to 1, by Newton-Schulz iteration.

    Write x = U S V^T. Then (x x^T) x = U S^3 V^T, so an odd polynomial of x changes only S.
    Three rounds take values from 0.001 to 1 to between 0.12 and 1.9, which is near enough.
    """
    if x.shape[-2] > x.shape[-1]:  # x x^T is cheaper on the short side
        return orthogonalise(x.swapaxes(-1, -2)).swapaxes(-1, -2)
    length = (x * x).sum((-1, -2), keepdims=True) ** 0.5  # no singular value is larger than this
    x = x / (1.02 * length + 1e-20)  # past 1 the polynomials soar, so leave room for rounding
    for a, b, c in _ROUNDS:
        square = x @ x.swapaxes(-1, -2)  # (..., I, I)
        x = a * x + (b * square + c * square @ square) @ x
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
        ahead = grad + self.momentum * state["m"]  # Nesterov's momentum looks a step ahead
        direction = backend.choose(orthogonalise, ahead)(ahead)  # `choose` lets a profile time it
        # Its entries have a root mean square of 1 / sqrt(longer side), and Adam's about 0.2.
        weight -= rate * 0.2 * max(weight.shape[-2:]) ** 0.5 * direction

    def _matrix_shape(self, p: Tensor) -> tuple[int, ...]:
        return p.shape if p.ndim >= 2 and not p.is_table else ()
