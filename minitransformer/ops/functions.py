"""The ops as functions. They check shapes and ids here, for plain and fused ops alike."""

from minitransformer.autograd import Tensor
from minitransformer.backend import Array, device_of, plain_dtype, to_device
from minitransformer.ops.activations import GELU, SwiGLU
from minitransformer.ops.checks import as_fraction, as_ids, as_number, expect
from minitransformer.ops.deferred import DeferredSum, deferring
from minitransformer.ops.dense import Embedding, Linear, ReLU
from minitransformer.ops.dropout import Dropout
from minitransformer.ops.dropout_mask import Noise
from minitransformer.ops.fused import (
    LinearCrossEntropy,
    LinearReLU,
    Linears,
    Residual,
    ResidualNorm,
)
from minitransformer.ops.loss import CrossEntropy, TokenCrossEntropy
from minitransformer.ops.norm import LayerNorm
from minitransformer.ops.rms_norm import RMSNorm
from minitransformer.ops.rotary import Rotate
from minitransformer.ops.softmax import LogSoftmax, Softmax

__all__ = [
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
    "sigmoid",
    "softmax",
    "swiglu",
]


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x (..., I) @ weight (I, O) + bias (O,)."""
    expect("weight", weight, (*x.shape[-1:], *bias.shape))
    return Linear.apply(x, weight, bias)


def linear_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """relu(linear(x, weight, bias))."""
    expect("weight", weight, (*x.shape[-1:], *bias.shape))
    return LinearReLU.apply(x, weight, bias)


def linears(x: Tensor, *pairs: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
    """linear(x, weight, bias) for each of two or three pairs."""
    for weight, bias in pairs:
        expect("weight", weight, (*x.shape[-1:], *bias.shape))
    return Linears.apply(x, *(parameter for pair in pairs for parameter in pair))


def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return ReLU.apply(x)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return x.sigmoid()


def gelu(x: Tensor, tanh: bool = False) -> Tensor:
    """A smooth ReLU. `tanh` picks the approximation that GPT-2 uses."""
    return GELU.apply(x, tanh=bool(tanh))


def swiglu(gate: Tensor, value: Tensor) -> Tensor:
    """gate * sigmoid(gate) * value."""
    expect("value", value, gate.shape)
    return SwiGLU.apply(gate, value)


def embedding(table: Tensor, ids: Array, scale: float = 1.0) -> Tensor:
    """Rows `ids` of table (V, D), times `scale`."""
    V, _ = table.shape
    return Embedding.apply(table, ids=as_ids("ids", ids, table, V), scale=as_number("scale", scale))


def dropout(x: Tensor, noise: Noise | None) -> Tensor:
    """Zero the entries that `noise` picks, and scale up the rest."""
    return x if noise is None else Dropout.apply(x, noise=noise)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Probabilities along `axis`."""
    return Softmax.apply(x, axis=axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Log-probabilities along `axis`."""
    return LogSoftmax.apply(x, axis=axis)


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Bring the last axis to mean 0 and variance 1, then apply gain (D,) and bias (D,)."""
    expect("gain", gain, x.shape[-1:])
    expect("bias", bias, x.shape[-1:])
    if isinstance(x, DeferredSum):
        return x.normed(gain, bias, eps)
    return LayerNorm.apply(x, gain, bias, eps=eps)


def rms_norm(x: Tensor, gain: Tensor, eps: float = 1e-5) -> Tensor:
    """Bring the last axis to a mean square of 1, then apply gain (D,)."""
    expect("gain", gain, x.shape[-1:])
    return RMSNorm.apply(x, gain, eps=eps)


def residual(x: Tensor, update: Tensor, noise: Noise | None = None) -> Tensor:
    """x + dropout(update)."""
    expect("the sub-layer's output", update, x.shape)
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
    expect("the sub-layer's output", update, x.shape)
    expect("gain", gain, x.shape[-1:])
    expect("bias", bias, x.shape[-1:])
    return ResidualNorm.apply(x, update, gain, bias, noise=noise, eps=eps)


def rotate(x: Tensor, cos: Array, sin: Array) -> Tensor:
    """Turn features i and i + d/2 of x (B, T, H, d) by angles with this cos and sin (T, d/2)."""
    if x.ndim != 4 or x.shape[3] % 2:
        raise ValueError(f"x must be (B, T, H, d) with an even d, not {x.shape}.")
    shape, dtype = (x.shape[1], x.shape[3] // 2), plain_dtype(x.dtype)
    cos, sin = (to_device(t, device_of(x.data)).astype(dtype) for t in (cos, sin))
    return Rotate.apply(x, cos=expect("cos", cos, shape), sin=expect("sin", sin, shape))


def cross_entropy(
    logits: Tensor,
    targets: Array,
    smoothing: float = 0.0,
    ignore: int = -1,
    *,
    per_token: bool = False,
) -> Tensor:
    """The loss of logits (..., V), summed over the targets (...) that are not `ignore`.

    With `per_token`, it is not summed: it has the targets' shape, and is 0 where they are ignored.
    """
    targets = as_ids("targets", targets, logits, logits.shape[-1], ignore)
    expect("targets", targets, logits.shape[:-1])
    smoothing = as_fraction("smoothing", smoothing)
    op = TokenCrossEntropy if per_token else CrossEntropy
    return op.apply(logits, targets=targets, smoothing=smoothing, ignore=ignore)


def linear_cross_entropy(
    x: Tensor, table: Tensor, targets: Array, smoothing: float = 0.0, ignore: int = -1
) -> Tensor:
    """cross_entropy(x @ table.T, ...), for x (..., D) and table (V, D)."""
    expect("table", table, (table.shape[0], x.shape[-1]))
    targets = expect("targets", as_ids("targets", targets, x, table.shape[0], ignore), x.shape[:-1])
    smoothing = as_fraction("smoothing", smoothing)
    return LinearCrossEntropy.apply(x, table, targets=targets, smoothing=smoothing, ignore=ignore)
