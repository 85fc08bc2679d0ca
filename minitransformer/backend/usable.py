"""What may be used on the GPU. The seam looks at no hardware: `hardware/` replaces these."""

import os
from collections.abc import Callable
from contextvars import ContextVar

__all__ = ["checking", "kernel_problem", "open_gpu"]

# Called before an array is moved to the GPU.
open_gpu: Callable[[], None] = lambda: None  # noqa: E731
# Why a part, "kernels" or "gemm", must not be used, or None if it is sound.
kernel_problem: Callable[[str], str | None] = lambda part: None  # noqa: E731
# True inside a check of the kernels, which must run them as they are and start no other check.
checking = ContextVar("checking", default="MINITRANSFORMER_CHECKING" in os.environ)
