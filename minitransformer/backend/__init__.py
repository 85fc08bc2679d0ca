"""The seam: NumPy or CuPy, plain or fused. Nothing above it asks which device it is on."""

from minitransformer.backend.arrays import (
    Array,
    array_module,
    device_of,
    erf,
    is_array,
    to_device,
    to_host,
)
from minitransformer.backend.dispatch import choose, fusable, use_kernels
from minitransformer.backend.precision import plain_dtype

__all__ = [
    "Array",
    "array_module",
    "choose",
    "device_of",
    "erf",
    "fusable",
    "is_array",
    "plain_dtype",
    "to_device",
    "to_host",
    "use_kernels",
]
