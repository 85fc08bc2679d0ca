"""RMS normalisation (Zhang and Sennrich, 2019)."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, fusable

__all__ = ["RMSNorm"]


@fusable
class RMSNorm(Function):
    """y = gain * n, where n = x * r and r = 1 / sqrt(mean(x^2) + eps). It came after the paper.

    This is layer norm with no mean taken away, so its derivative lacks the middle term:
        dn_i/dx_j = r * ([i == j] - n_i * n_j / D)
        dx = r * (dn - n * mean(dn * n)), where dn = dy * gain
    """

    def forward(self, x: Array, gain: Array, *, eps: float = 1e-5) -> Array:
        r = ((x * x).mean(-1, keepdims=True) + eps) ** -0.5  # (..., 1)
        n = x * r
        self.saved = n, r, gain
        return gain * n

    def backward(self, dy: Array) -> tuple[Array, Array]:
        n, r, gain = self.saved
        dn = dy * gain
        dx = r * (dn - n * (dn * n).mean(-1, keepdims=True))
        return dx, (dy * n).sum(tuple(range(dy.ndim - 1)))
