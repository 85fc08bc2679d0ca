"""Attention with the options that came after the paper. Read `attention.py` first."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable
from minitransformer.ops.attention import Mask, visible_keys
from minitransformer.ops.softmax import Softmax

__all__ = ["Attention"]


@fusable
class Attention(Function):
    """`ScaledDotProductAttention`, with any of three additions.

    Grouped queries: k and v have fewer heads than q, and each is copied for a group of query
    heads. The gradients of a head's copies add.
    ALiBi: a score falls by its head's entry in `slopes` (H,) for each position of distance. That
    is a constant, so backward skips it.
    A bias: it is added to the scores (B, H, T, S), so dbias is ds, summed over each axis along
    which the bias was broadcast.
    """

    def forward(
        self,
        q: Array,
        k: Array,
        v: Array,
        bias: Array | None = None,
        *,
        mask: Mask,
        slopes: Array | None = None,
    ) -> Array:
        self.group = q.shape[2] // k.shape[2]
        q, k, v = q.swapaxes(1, 2), _share(k, self.group), _share(v, self.group)  # (B, H, time, d)
        self.softmax, self.bias_shape = Softmax(), None if bias is None else bias.shape

        s = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5  # (B, H, T, S)
        if slopes is not None:
            s -= (slopes[:, None, None] * _distances(s, mask.offset)).astype(s.dtype)
        if bias is not None:
            s += bias
        p = self.softmax.forward(s, visible=visible_keys(s, mask))
        self.saved = q, k, v, p
        return (p @ v).swapaxes(1, 2)

    def backward(self, dy: Array) -> tuple[Array, ...]:
        q, k, v, p = self.saved
        dy = dy.swapaxes(1, 2)  # (B, H, T, d_v)

        dv = p.swapaxes(2, 3) @ dy
        ds = self.softmax.backward(dy @ v.swapaxes(2, 3))
        scaled = ds * q.shape[-1] ** -0.5
        dq, dk = scaled @ k, scaled.swapaxes(2, 3) @ q
        gradients = dq.swapaxes(1, 2), _unshare(dk, self.group), _unshare(dv, self.group)
        if self.bias_shape is None:
            return gradients
        padded = (1,) * (4 - len(self.bias_shape)) + self.bias_shape
        broadcast = tuple(axis for axis in range(4) if padded[axis] == 1)
        return *gradients, ds.sum(broadcast).reshape(self.bias_shape)


def _share(x: Array, group: int) -> Array:
    """Put heads before time, with a copy of each head for the `group` query heads that use it."""
    return x.repeat(group, 2).swapaxes(1, 2)


def _unshare(dx: Array, group: int) -> Array:
    """The backward of `_share`."""
    B, H, S, d = dx.shape
    return dx.reshape(B, H // group, group, S, d).sum(2).swapaxes(1, 2)


def _distances(s: Array, offset: int) -> Array:
    """From each query to each key: (T, S)."""
    xp, (T, S) = array_module(s), s.shape[2:]
    return abs(xp.arange(T)[:, None] + offset - xp.arange(S))
