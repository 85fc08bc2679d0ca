"""Scaled dot-product attention (paper section 3.2.1), and the mask that limits what it sees.

B is the batch, H the number of heads, T the number of queries and S that of keys.
"""

from typing import Any, NamedTuple

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable, to_device
from minitransformer.ops.softmax import Softmax

__all__ = ["Mask", "ScaledDotProductAttention", "visible_keys"]


@fusable
class ScaledDotProductAttention(Function):
    """y = p @ v, with weights p = softmax(s) and scores s = q @ k^T / sqrt(d_k), for each head.

    q is (B, T, H, d_k), k is (B, S, H, d_k), v is (B, S, H, d_v), and y is (B, T, H, d_v).
    Backward undoes the three steps, last first. Each product follows the matmul rule:
        dv = p^T @ dy                    dp = dy @ v^T
        ds = p * (dp - sum(dp * p))      (softmax; a masked score has p = 0, so ds = 0)
        dq = ds @ k / sqrt(d_k)          dk = ds^T @ q / sqrt(d_k)
    """

    kernel = "Attention"  # the name of its fused kernel

    def forward(self, q: Array, k: Array, v: Array, *, mask: "Mask") -> Array:
        q, k, v = q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)  # (B, H, time, d)
        self.softmax = Softmax()

        s = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5  # (B, H, T, S)
        p = self.softmax.forward(s, visible=visible_keys(s, mask))
        self.saved = q, k, v, p
        return (p @ v).swapaxes(1, 2)

    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        q, k, v, p = self.saved
        dy = dy.swapaxes(1, 2)  # (B, H, T, d_v)

        dv = p.swapaxes(2, 3) @ dy
        dp = dy @ v.swapaxes(2, 3)  # (B, H, T, S)
        ds = self.softmax.backward(dp) * q.shape[-1] ** -0.5
        dq = ds @ k
        dk = ds.swapaxes(2, 3) @ q
        return dq.swapaxes(1, 2), dk.swapaxes(1, 2), dv.swapaxes(1, 2)


class Mask(NamedTuple):
    """Which keys each query may see. Every field must allow a key. To see no key gives zeros."""

    q_lengths: Array | None = None  # integers (B,): the queries from here on are padding
    k_lengths: Array | None = None  # integers (B,): likewise the keys
    causal: bool = False  # no query sees a key at a later position
    offset: int = 0  # the position of the first query; the first key is at 0
    allowed: Array | None = None  # any booleans that broadcast to (B, H, T, S)
    window: int | None = None  # a query sees only keys that are fewer positions away than this

    def replace(self, **changes: Any) -> "Mask":
        """The same mask with these fields changed, as in `mask.replace(window=8)`."""
        return self._replace(**changes)

    def to(self, device: str) -> "Mask":
        """The same mask, with its arrays on `device`."""
        arrays = {name: getattr(self, name) for name in ("q_lengths", "k_lengths", "allowed")}
        return self.replace(**{n: to_device(x, device) for n, x in arrays.items() if x is not None})


def visible_keys(s: Array, mask: Mask) -> Array:
    """Whether each query sees each key, as booleans that broadcast to the scores (B, H, T, S)."""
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
    if mask.window is not None:
        visible &= abs(query + mask.offset - key) < mask.window
    return visible if mask.allowed is None else visible & mask.allowed
