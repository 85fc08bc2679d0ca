"""How the CPU kernels are compiled, and the form in which they take arrays."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from minitransformer_kernels.cpu.disk_cache import keep_on_disk

__all__ = ["dense", "helper", "kernel", "rows"]

# Numba puts a fast-math flag on every instruction, even in hand-built IR, and what LLVM then
# rewrites depends on the processor. So the only one is `contract`, which lets a * b + c be rounded
# once. Where the order of a sum does not matter, a kernel says so with `accumulate`.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "nogil": True,
    "_nrt": False,  # kernels allocate nothing, so array views need no reference counting
    "no_cfunc_wrapper": True,
}
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise ImportError("NUMBA_DISABLE_JIT is set")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the machine code on disk for the next process."""
    # Numba's cache watches only the kernel's own file, so put the others in the cache's name.
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    keep_on_disk(compiled)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return numba.njit(**options)(function)


def dense(x: Any, dtype: Any = np.float32) -> np.ndarray:
    """Contiguous, aligned and writable, copied only if need be: other forms would compile again."""
    x = np.asarray(x, dtype, order="C")
    return x if x.flags.carray else x.copy()


def rows(x: np.ndarray) -> np.ndarray:
    """(..., D) as a dense (N, D)."""
    return dense(x).reshape(-1, x.shape[-1])
