"""Layer normalisation (paper section 3.1)."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, fusable

__all__ = ["LayerNorm"]


@fusable
class LayerNorm(Function):
    """y = gain * n + bias, where n = (x - mean(x)) * r and r = 1 / sqrt(var(x) + eps).

    The mean and variance are taken over the D features of each position.
    x_j affects n_i in three ways: directly, through the mean, and through r. Each gives one term:
        ∂n_i/∂x_j = r * ([i == j] - 1/D - n_i * n_j / D)
    The chain rule weights these by dn = dy * gain and sums over i:
        dx = r * (dn - mean(dn) - n * mean(dn * n))
    """

    def forward(self, x: Array, gain: Array, bias: Array, *, eps: float = 1e-5) -> Array:
        centred = x - x.mean(-1, keepdims=True)  # (..., D)
        r = ((centred * centred).mean(-1, keepdims=True) + eps) ** -0.5  # (..., 1)
        n = centred * r
        self.saved = n, r, gain
        return gain * n + bias

    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        n, r, gain = self.saved
        dn = dy * gain  # each feature has its own gain, so it must go inside the means
        dx = r * (dn - dn.mean(-1, keepdims=True) - n * (dn * n).mean(-1, keepdims=True))
        rows = tuple(range(dy.ndim - 1))  # every row uses gain and bias, so their gradients add
        return dx, (dy * n).sum(rows), dy.sum(rows)
