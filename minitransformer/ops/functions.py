"""The ops as functions. They check shapes and ids here, for plain and fused ops alike."""

from typing import Any

import numpy as np

from minitransformer.autograd import Tensor
from minitransformer.backend import Array, device_of, is_array, plain_dtype, to_device, to_host
from minitransformer.backend.like_numpy import is_capturing
from minitransformer.ops.activations import GELU, SwiGLU
from minitransformer.ops.dense import Embedding, Linear, LinearReLU, ReLU
from minitransformer.ops.dot_product import Attention, Mask
from minitransformer.ops.fused import DeferredSum, Linears, deferring
from minitransformer.ops.noise import Dropout, Noise
from minitransformer.ops.norm import LayerNorm, Residual, ResidualNorm, RMSNorm
from minitransformer.ops.probability import CrossEntropy, LinearCrossEntropy, LogSoftmax, Softmax
from minitransformer.ops.relative import BiasedAttention, Rotate

__all__ = [
    "attention",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "linear_relu",
    "linears",
    "log_softmax",
    "relu",
    "residual",
    "residual_norm",
    "rms_norm",
    "rotate",
    "softmax",
    "swiglu",
]


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x (..., I) @ weight (I, O) + bias (O,)."""
    _expect("weight", weight, (*x.shape[-1:], *bias.shape))
    return Linear.apply(x, weight, bias)


def linear_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """relu(linear(x, weight, bias))."""
    _expect("weight", weight, (*x.shape[-1:], *bias.shape))
    return LinearReLU.apply(x, weight, bias)


def linears(x: Tensor, *pairs: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
    """linear(x, weight, bias) for each of two or three pairs."""
    for weight, bias in pairs:
        _expect("weight", weight, (*x.shape[-1:], *bias.shape))
    return Linears.apply(x, *(parameter for pair in pairs for parameter in pair))


def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return ReLU.apply(x)


def gelu(x: Tensor, tanh: bool = False) -> Tensor:
    """A smooth ReLU. `tanh` picks the approximation that GPT-2 uses."""
    return GELU.apply(x, tanh=bool(tanh))


def swiglu(gate: Tensor, value: Tensor) -> Tensor:
    """gate * sigmoid(gate) * value."""
    _expect("value", value, gate.shape)
    return SwiGLU.apply(gate, value)


def embedding(table: Tensor, ids: Array, scale: float = 1.0) -> Tensor:
    """Rows `ids` of table (V, D), times `scale`."""
    V, _ = table.shape
    return Embedding.apply(table, ids=_ids("ids", ids, table, V), scale=_number("scale", scale))


def dropout(x: Tensor, noise: Noise | None) -> Tensor:
    """Zero the entries that `noise` picks, and scale up the rest."""
    return x if noise is None else Dropout.apply(x, noise=noise)


def softmax(x: Tensor) -> Tensor:
    """Probabilities along the last axis."""
    return Softmax.apply(x)


def log_softmax(x: Tensor) -> Tensor:
    """Log-probabilities along the last axis."""
    return LogSoftmax.apply(x)


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Bring the last axis to mean 0 and variance 1, then apply gain (D,) and bias (D,)."""
    _expect("gain", gain, x.shape[-1:])
    _expect("bias", bias, x.shape[-1:])
    if isinstance(x, DeferredSum):
        return x.normed(gain, bias, eps)
    return LayerNorm.apply(x, gain, bias, eps=eps)


def rms_norm(x: Tensor, gain: Tensor, eps: float = 1e-5) -> Tensor:
    """Bring the last axis to a mean square of 1, then apply gain (D,)."""
    _expect("gain", gain, x.shape[-1:])
    return RMSNorm.apply(x, gain, eps=eps)


def residual(x: Tensor, update: Tensor, noise: Noise | None = None) -> Tensor:
    """x + dropout(update)."""
    _expect("the sub-layer's output", update, x.shape)
    if deferring.get():
        return DeferredSum(x, update, noise)
    return Residual.apply(x, update, noise=noise)


def residual_norm(
    x: Tensor,
    update: Tensor,
    gain: Tensor,
    bias: Tensor,
    noise: Noise | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """layer_norm(x + dropout(update))."""
    _expect("the sub-layer's output", update, x.shape)
    _expect("gain", gain, x.shape[-1:])
    _expect("bias", bias, x.shape[-1:])
    return ResidualNorm.apply(x, update, gain, bias, noise=noise, eps=eps)


def rotate(x: Tensor, cos: Array, sin: Array) -> Tensor:
    """Turn features i and i + d/2 of x (B, T, H, d) by angles with this cos and sin (T, d/2)."""
    if x.ndim != 4 or x.shape[3] % 2:
        raise ValueError(f"x must be (B, T, H, d) with an even d, not {x.shape}.")
    shape, dtype = (x.shape[1], x.shape[3] // 2), plain_dtype(x.dtype)
    cos, sin = (to_device(t, device_of(x.data)).astype(dtype) for t in (cos, sin))
    return Rotate.apply(x, cos=_expect("cos", cos, shape), sin=_expect("sin", sin, shape))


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
    _expect("k", k, (B, S, kv_heads, d_k))
    _expect("v", v, (B, S, kv_heads, v.shape[3]))
    if H % kv_heads:
        raise ValueError(f"{H} query heads cannot share {kv_heads} key heads evenly.")
    if not isinstance(mask, Mask | None):
        raise TypeError(f"mask must be an ops.Mask(k_lengths=..., causal=...), not {type(mask)}.")
    q_lengths, k_lengths, causal, offset = mask or Mask()
    if q_lengths is not None:
        q_lengths = _expect("q_lengths", _lengths("q_lengths", q_lengths, q), (B,))
    if k_lengths is not None:
        k_lengths = _expect("k_lengths", _lengths("k_lengths", k_lengths, k), (B,))
    if slopes is not None:
        slopes = _expect("slopes", to_device(slopes, device_of(q.data)).copy(), (H,))
    mask = Mask(q_lengths, k_lengths, causal, offset)
    if bias is None:
        return Attention.apply(q, k, v, mask=mask, slopes=slopes)
    if slopes is not None or kv_heads != H:
        raise ValueError("A bias cannot be combined with slopes, or with shared key heads.")
    return BiasedAttention.apply(q, k, v, _expect("bias", bias, (H, q.shape[1], S)), mask=mask)


def cross_entropy(
    logits: Tensor, targets: Array, smoothing: float = 0.0, ignore: int = -1
) -> Tensor:
    """The loss of logits (..., V), summed over the targets (...) that are not `ignore`."""
    targets = _ids("targets", targets, logits, logits.shape[-1], ignore)
    _expect("targets", targets, logits.shape[:-1])
    smoothing = _share("smoothing", smoothing)
    return CrossEntropy.apply(logits, targets=targets, smoothing=smoothing, ignore=ignore)


def linear_cross_entropy(
    x: Tensor, table: Tensor, targets: Array, smoothing: float = 0.0, ignore: int = -1
) -> Tensor:
    """cross_entropy(x @ table.T, ...), for x (..., D) and table (V, D)."""
    _expect("table", table, (table.shape[0], x.shape[-1]))
    targets = _expect("targets", _ids("targets", targets, x, table.shape[0], ignore), x.shape[:-1])
    smoothing = _share("smoothing", smoothing)
    return LinearCrossEntropy.apply(x, table, targets=targets, smoothing=smoothing, ignore=ignore)


def _number(name: str, value: Any) -> float:
    if isinstance(value, Tensor) and value.requires_grad:
        raise TypeError(
            f"{name} is a setting, and gets no gradient. Multiply by the tensor instead."
        )
    return float(value)


def _share(name: str, value: Any) -> float:
    if not 0 <= _number(name, value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}.")
    return float(value)


def _expect(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if value.shape != shape:
        raise ValueError(f"Expected {name} to have shape {shape}, but it has {value.shape}.")
    return value


def _ids(name: str, ids: Array, beside: Tensor, limit: int, ignore: int | None = None) -> Array:
    """Integers below `limit`, on the device of `beside`.

    Looking at values on a GPU makes the host wait, so our own training step and search do not.
    """
    ids = ids.data if isinstance(ids, Tensor) else ids
    ids = ids if is_array(ids) else np.asarray(ids)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {ids.dtype}.")
    if device_of(ids) == "cpu" or not (deferring.get() or is_capturing(ids)):
        used = to_host(ids)
        used = used if ignore is None else used[used != ignore]
        if used.size and not 0 <= used.min() <= used.max() < limit:
            raise IndexError(f"{name} must be 0 to {limit - 1}, not {used.min()} to {used.max()}.")
    return to_device(ids, device_of(beside.data))


def _lengths(name: str, lengths: Array, x: Tensor) -> Array:
    """Every layer reads these, so a GPU's are not looked at. One past the end hides nothing."""
    if device_of(lengths) == device_of(x.data) == "cuda" and lengths.dtype.kind in "iu":
        return lengths
    return _ids(name, lengths, x, x.shape[1] + 1)
