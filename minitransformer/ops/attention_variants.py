"""Attention with the options that came after the paper."""

from minitransformer.autograd import Tensor
from minitransformer.backend import Array, device_of, to_device
from minitransformer.ops.attention import Attention, Mask
from minitransformer.ops.checks import as_lengths, expect
from minitransformer.ops.relative import BiasedAttention

__all__ = ["attention"]


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Mask | None = None,
    slopes: Array | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Attend from q (B, T, H, d_k) over k (B, S, H, d_k) and v (B, S, H, d_v).

    A score falls by its head's entry in `slopes` (H,) for each position of distance, or else
    rises by `bias` (H, T, S).
    """
    if not q.ndim == k.ndim == v.ndim == 4:
        raise ValueError(f"q, k and v must be (B, time, H, d), not {q.shape, k.shape, v.shape}.")
    (B, _, H, d_k), (_, S, kv_heads, _) = q.shape, k.shape
    expect("k", k, (B, S, kv_heads, d_k))
    expect("v", v, (B, S, kv_heads, v.shape[3]))
    if H % kv_heads:
        raise ValueError(f"{H} query heads cannot share {kv_heads} key heads evenly.")
    if not isinstance(mask, Mask | None):
        raise TypeError(f"mask must be an ops.Mask(k_lengths=..., causal=...), not {type(mask)}.")
    q_lengths, k_lengths, causal, offset = mask or Mask()
    if q_lengths is not None:
        q_lengths = expect("q_lengths", as_lengths("q_lengths", q_lengths, q), (B,))
    if k_lengths is not None:
        k_lengths = expect("k_lengths", as_lengths("k_lengths", k_lengths, k), (B,))
    if slopes is not None:
        slopes = expect("slopes", to_device(slopes, device_of(q.data)).copy(), (H,))
    mask = Mask(q_lengths, k_lengths, causal, offset)
    if bias is None:
        return Attention.apply(q, k, v, mask=mask, slopes=slopes)
    if slopes is not None or kv_heads != H:
        raise ValueError("A bias cannot be combined with slopes, or with shared key heads.")
    return BiasedAttention.apply(q, k, v, expect("bias", bias, (H, q.shape[1], S)), mask=mask)
