"""Scaled dot-product attention (paper section 3.2.1)."""

from typing import NamedTuple

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable, to_device
from minitransformer.ops.softmax import Softmax

__all__ = ["Attention", "Mask", "visible_keys"]


class Mask(NamedTuple):
    """Which keys each query may see. A query that sees none gives zeros."""

    q_lengths: Array | None = None  # integers (B,): the queries from here on are padding
    k_lengths: Array | None = None  # integers (B,): likewise the keys
    causal: bool = False  # no query sees a key at a later position
    offset: int = 0  # the position of the first query, when earlier keys come from a cache

    def to(self, device: str) -> "Mask":
        """The same mask, with its lengths on "cpu" or "cuda"."""
        q, k = (n if n is None else to_device(n, device) for n in (self.q_lengths, self.k_lengths))
        return self._replace(q_lengths=q, k_lengths=k)


@fusable
class Attention(Function):
    """y = p @ v, with weights p = softmax(s) and scores s = q @ k^T / sqrt(d_k), for each head.

    q is (B, T, H, d_k), k is (B, S, H, d_k), v is (B, S, H, d_v), and y is (B, T, H, d_v).
    Backward undoes the three steps, last first. Each product follows the matmul rule:
        dv = p^T @ dy                    dp = dy @ v^T
        ds = p * (dp - sum(dp * p))      (softmax; a masked score has p = 0, so ds = 0)
        dq = ds @ k / sqrt(d_k)          dk = ds^T @ q / sqrt(d_k)

    Two options go beyond the paper, and can be skipped on a first reading. k and v may have fewer
    heads than q (`_share`), and `slopes` (H,) makes distant keys score less (`_penalty`).
    """

    def forward(
        self, q: Array, k: Array, v: Array, *, mask: Mask, slopes: Array | None = None
    ) -> Array:
        self.group = q.shape[2] // k.shape[2]  # 1 in the paper
        q, k, v = q.swapaxes(1, 2), _share(k, self.group), _share(v, self.group)  # (B, H, time, d)
        self.saved, self.softmax = (q, k, v), Softmax()

        s = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5  # (B, H, T, S)
        s = s - _penalty(s, slopes, mask.offset)
        self.weights = self.softmax.forward(s, visible=visible_keys(s, mask))
        return (self.weights @ v).swapaxes(1, 2)

    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        q, k, v = self.saved
        dy = dy.swapaxes(1, 2)  # (B, H, T, d_v)

        dv = self.weights.swapaxes(2, 3) @ dy
        ds = self.softmax.backward(dy @ v.swapaxes(2, 3)) * q.shape[-1] ** -0.5
        dq = ds @ k
        dk = ds.swapaxes(2, 3) @ q
        return dq.swapaxes(1, 2), _unshare(dk, self.group), _unshare(dv, self.group)


def visible_keys(s: Array, mask: Mask) -> Array:
    """Whether each query sees each key: (B, 1, T, S)."""
    xp = array_module(s)
    B, _, T, S = s.shape
    query, key = xp.arange(T)[:, None], xp.arange(S)
    visible = xp.ones((B, 1, T, S), bool)
    if mask.q_lengths is not None:
        visible &= query < mask.q_lengths.reshape(B, 1, 1, 1)
    if mask.k_lengths is not None:
        visible &= key < mask.k_lengths.reshape(B, 1, 1, 1)
    if mask.causal:
        visible &= key <= query + mask.offset
    return visible


def _share(x: Array, group: int) -> Array:
    """Put heads before time, with a copy of each head for the `group` query heads that use it."""
    return x.repeat(group, 2).swapaxes(1, 2)


def _unshare(dx: Array, group: int) -> Array:
    """The backward of `_share`: the gradients of a head's copies add."""
    B, H, S, d = dx.shape
    return dx.reshape(B, H // group, group, S, d).sum(2).swapaxes(1, 2)


def _penalty(s: Array, slopes: Array | None, offset: int) -> Array | float:
    """Each head's slope times the distance from query to key. A constant, so backward skips it."""
    if slopes is None:
        return 0.0
    xp, (T, S) = array_module(s), s.shape[2:]
    distance = abs(xp.arange(T)[:, None] + offset - xp.arange(S))
    return (slopes[:, None, None] * distance).astype(s.dtype)  # (H, T, S)
