"""The CUDA twins. On CuPy arrays they run on the card, and on NumPy arrays, emulated.

A twin takes float32, bf16 or fp16 arrays, all alike, and computes in float32.

Read `language.py`, `vectors.py` and `rows.py`, then the kernels from simple to hard: `adam.py`,
`noise.py`, `embedding.py`, `dense.py`, `projections.py`, `scaling.py`, `norm.py`, `loss.py`,
`attention.py`. `top_k.py`, `cached.py` and `beam.py` are for decoding. `launch.py` starts them all,
and `compiler.py` turns them into machine code.
`activations.py`, `rotate.py` and `rms_norm.py` serve the models that came after the paper.
"""

from typing import Any

from minitransformer_kernels.cuda.activations import GELU, SwiGLU
from minitransformer_kernels.cuda.adam import adam_update
from minitransformer_kernels.cuda.attention import Attention
from minitransformer_kernels.cuda.beam import Beams
from minitransformer_kernels.cuda.cached import attend_to_slots
from minitransformer_kernels.cuda.dense import Linear, LinearReLU
from minitransformer_kernels.cuda.embedding import Embedding
from minitransformer_kernels.cuda.launch import KERNELS
from minitransformer_kernels.cuda.loss import CrossEntropy, LinearCrossEntropy
from minitransformer_kernels.cuda.noise import Dropout, Residual
from minitransformer_kernels.cuda.norm import LayerNorm, ResidualNorm, ResidualPreNorm
from minitransformer_kernels.cuda.projections import Linears
from minitransformer_kernels.cuda.rms_norm import RMSNorm
from minitransformer_kernels.cuda.rotate import Rotate
from minitransformer_kernels.cuda.scaling import clip_gradient
from minitransformer_kernels.cuda.top_k import likeliest

__all__ = ["KERNELS", "NEED_GEMM", "TWINS", "Beams", "ScalarAttention"]

TWINS: dict[str, Any] = {
    "Attention": Attention,
    "CrossEntropy": CrossEntropy,
    "Dropout": Dropout,
    "Embedding": Embedding,
    "GELU": GELU,
    "LayerNorm": LayerNorm,
    "Linear": Linear,
    "LinearCrossEntropy": LinearCrossEntropy,
    "LinearReLU": LinearReLU,
    "Linears": Linears,
    "RMSNorm": RMSNorm,
    "Residual": Residual,
    "ResidualNorm": ResidualNorm,
    "ResidualPreNorm": ResidualPreNorm,
    "Rotate": Rotate,
    "SwiGLU": SwiGLU,
    "adam_update": adam_update,
    "attend_to_slots": attend_to_slots,
    "clip_gradient": clip_gradient,
    "likeliest": likeliest,
}
NEED_GEMM = ("Linear", "LinearCrossEntropy", "LinearReLU", "Linears")


class ScalarAttention(Attention):
    """Attention by the float32 kernel whatever the dtype, for a card whose tensor cores fail."""

    tensor_cores = False
