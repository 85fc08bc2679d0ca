"""The rotation behind rotary position embeddings (RoPE), which came after the paper."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable

__all__ = ["Rotate"]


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
