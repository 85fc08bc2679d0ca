"""Softmax, which turns scores into probabilities, and its logarithm."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module

__all__ = ["LogSoftmax", "Softmax"]


class Softmax(Function):
    """p_i = exp(s_i) / sum_j exp(s_j), along one axis (by default the last).

    Raising the score s_j raises p_j and lowers all the others. The Jacobian is
        ∂p_i/∂s_j = p_i * ([i == j] - p_j)
    where [i == j] is 1 or 0. The chain rule multiplies by the gradient dp_i and sums over i:
        ds = p * (dp - sum(dp * p))
    Entries where `visible` is False get p = 0. A row with nothing visible is all zeros.
    """

    def forward(self, s: Array, *, visible: Array | None = None, axis: int = -1) -> Array:
        xp = array_module(s)
        if visible is not None:
            s = xp.where(visible, s, -xp.inf)
        top = s.max(axis, keepdims=True)  # subtracting it changes nothing, but exp cannot overflow
        e = xp.exp(s - xp.where(top == -xp.inf, 0, top))
        p = e / xp.maximum(e.sum(axis, keepdims=True), 1)  # only a masked row sums to under 1
        self.saved, self.axis = p, axis
        return p

    def backward(self, dp: Array) -> Array:
        p = self.saved
        return p * (dp - (dp * p).sum(self.axis, keepdims=True))


class LogSoftmax(Function):
    """y_i = s_i - log sum_j exp(s_j), along one axis. It stays finite where p rounds to 0.

    ∂y_i/∂s_j = [i == j] - p_j, so ds = dy - p * sum(dy).
    """

    def forward(self, s: Array, *, axis: int = -1) -> Array:
        xp = array_module(s)
        s = s - s.max(axis, keepdims=True)
        y = s - xp.log(xp.exp(s).sum(axis, keepdims=True))
        self.saved, self.axis = y, axis
        return y

    def backward(self, dy: Array) -> Array:
        return dy - array_module(dy).exp(self.saved) * dy.sum(self.axis, keepdims=True)
