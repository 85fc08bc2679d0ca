"""Ops that tell attention how far apart two positions are. Both came after the paper."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable
from minitransformer.ops.attention import Mask, visible_keys
from minitransformer.ops.softmax import Softmax

__all__ = ["BiasedAttention", "Rotate"]


@fusable
class Rotate(Function):
    """Turn pairs of features, as points in a plane, by an angle for each position and pair.

    x is (B, T, H, d), and cos and sin are (T, d / 2). Feature i is paired with i + d / 2:
        (a, b) -> (a cos - b sin, a sin + b cos)
    That is a matrix product, so backward multiplies by the transpose. The transpose of a rotation
    is the opposite rotation: dx is dy, turned back.
    """

    def forward(self, x: Array, *, cos: Array, sin: Array) -> Array:
        self.saved = cos, sin
        return _turned(x, cos, sin)

    def backward(self, dy: Array) -> Array:
        cos, sin = self.saved
        return _turned(dy, cos, -sin)


def _turned(x: Array, cos: Array, sin: Array) -> Array:
    half, cos, sin = cos.shape[1], cos[:, None], sin[:, None]  # every head turns alike
    a, b = x[..., :half], x[..., half:]
    return array_module(x).concatenate([a * cos - b * sin, a * sin + b * cos], -1)


class BiasedAttention(Function):
    """`Attention` with scores s = q @ k^T / sqrt(d_k) + bias, for a learned bias (H, T, S).

    dq, dk and dv are as there. The bias is added to every sentence's scores, so dbias is the sum
    of ds over the batch.
    """

    def forward(self, q: Array, k: Array, v: Array, bias: Array, *, mask: Mask) -> Array:
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))  # (B, H, time, d)
        self.saved, self.softmax = (q, k, v), Softmax()
        s = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5 + bias
        self.weights = self.softmax.forward(s, visible=visible_keys(s, mask))
        return (self.weights @ v).swapaxes(1, 2)

    def backward(self, dy: Array) -> tuple[Array, ...]:
        (q, k, v), dy = self.saved, dy.swapaxes(1, 2)
        ds = self.softmax.backward(dy @ v.swapaxes(2, 3))
        scaled = ds * q.shape[-1] ** -0.5
        dq, dk, dv = scaled @ k, scaled.swapaxes(2, 3) @ q, self.weights.swapaxes(2, 3) @ dy
        return dq.swapaxes(1, 2), dk.swapaxes(1, 2), dv.swapaxes(1, 2), ds.sum(0)
