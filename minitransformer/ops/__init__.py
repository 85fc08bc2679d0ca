"""The Transformer's ops, as functions on tensors.

Each forward, backward and derivation is in `dense.py` (linear, ReLU, embedding), `probability.py`
(softmax, cross-entropy), `dot_product.py` (attention), `norm.py` or `noise.py` (dropout).
Later models' ops are in `activations.py` and `rotary.py`, and RMS norm in `norm.py`. `fused.py`
only combines others.
"""

import minitransformer.hardware  # noqa: F401 (it says which GPU kernels are sound)
from minitransformer.ops.attention import Mask
from minitransformer.ops.attention_function import attention
from minitransformer.ops.dropout import Noise
from minitransformer.ops.functions import (
    cross_entropy,
    dropout,
    embedding,
    gelu,
    layer_norm,
    linear,
    linear_cross_entropy,
    linear_relu,
    log_softmax,
    relu,
    residual,
    residual_norm,
    rms_norm,
    rotate,
    sigmoid,
    softmax,
    swiglu,
)

__all__ = [
    "Mask",
    "Noise",
    "attention",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "linear_relu",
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
