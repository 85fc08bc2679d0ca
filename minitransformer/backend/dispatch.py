"""Choosing between a plain op and its "twin", the fused kernel in `minitransformer_kernels`."""

import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
from minitransformer_kernels.contracts import meets_contract

from minitransformer.backend import usable
from minitransformer.backend.arrays import device_of
from minitransformer.backend.precision import converting, mixed, plain_dtype

__all__ = [
    "choose",
    "cpu_has_bf16",
    "cpu_kernels",
    "cpu_precision",
    "fusable",
    "fused_kernels",
    "op_wrapper",
    "use_kernels",
]

_Plain = TypeVar("_Plain")
_FLOAT32 = np.dtype(np.float32)
_FUSABLE: dict[Any, str] = {}  # each op, and the name of its fused kernels
fused_kernels = ContextVar("fused", default=True)
_cpu_bf16 = ContextVar("cpu_bf16", default=False)
op_wrapper: ContextVar[Callable | None] = ContextVar("op_wrapper", default=None)  # for profiling


def fusable(plain: _Plain) -> _Plain:
    """Mark an op as one that a fused kernel may replace: its namesake, or the op's `kernel`.

    The mark is not inherited, so a subclass or a namesake always runs as it is written.
    """
    _FUSABLE[plain] = vars(plain).get("kernel") or plain.__name__  # type: ignore[attr-defined]
    return plain


@contextmanager
def use_kernels(kind: str) -> Iterator[None]:
    """Run the block with "fused" kernels (the default) or the "plain" textbook ops."""
    if kind not in ("fused", "plain"):
        raise ValueError(f'kernels must be "fused" or "plain", not {kind!r}')
    token = fused_kernels.set(kind == "fused")
    try:
        yield
    finally:
        fused_kernels.reset(token)


@contextmanager
def cpu_precision(precision: str) -> Iterator[None]:
    """With "bf16", the CPU's twins round the factors of large products. Arrays stay float32."""
    token = _cpu_bf16.set(precision == "bf16")
    try:
        yield
    finally:
        _cpu_bf16.reset(token)


def choose(plain: Any, /, *arrays: Any, **options: Any) -> Any:
    """Return the twin of `plain` that suits these arguments, or `plain` itself.

    Twins stand in for float32 only, so float64 always takes the plain op. So does a call that does
    not meet the op's contract, or that the twin declines through a function `accepts`.
    Under mixed precision, either comes back wrapped so that it gets the dtype it expects.
    """
    twin, setting = _twin(plain, arrays, options), mixed.get()
    if setting is None or not isinstance(plain, type) or vars(plain).get("any_precision"):
        return wrap(twin or plain) if (wrap := op_wrapper.get()) else twin or plain
    if twin is None or device_of(arrays[0]) == "cpu":
        return converting(twin or plain, is_twin=False)
    if _FUSABLE[plain] == "Attention" and arrays[0].shape[-1] not in setting.tensor_cores:
        twin = _kernels("cuda").ScalarAttention
    return converting(twin, is_twin=True)


def _twin(plain: Any, arrays: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = _FUSABLE.get(plain)
    if name is None or not fused_kernels.get() or not arrays:
        return None
    for array in arrays:
        dtype = getattr(array, "dtype", None)
        if dtype is not _FLOAT32 and plain_dtype(dtype) != _FLOAT32:
            return None
    device = device_of(arrays[0])
    on_trial = device == "cuda" and usable.checking.get()  # no verdict yet for `_twins` to keep
    twins = _kernels(device).TWINS if on_trial else _twins(device, _cpu_bf16.get())
    twin = twins.get(name)
    if twin is None or not meets_contract(name, arrays, options):
        return None
    accepts = getattr(twin, "accepts", None)
    return None if accepts and not accepts(*arrays, **options) else twin


def _kernels(device: str) -> Any:
    return importlib.import_module(f"minitransformer_kernels.{device}")


@cache
def cpu_kernels() -> Any:
    """The package, or None if its kernels cannot run here."""
    try:
        _kernels("cpu").try_one()
    except Exception as error:
        if isinstance(error, MemoryError | Warning):
            raise
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        message = f"Using the plain NumPy ops, which are slower. The CPU kernels fail: {reason}"
        warnings.warn(message, stacklevel=2)
        return None
    return _kernels("cpu")


def cpu_has_bf16() -> bool:
    return cpu_kernels() is not None and cpu_kernels().bf16.is_native()


@cache
def _twins(device: str, cpu_bf16: bool = False) -> dict[str, Any]:
    if device == "cpu":
        cpu = cpu_kernels()
        return {} if cpu is None else cpu.BF16_TWINS if cpu_bf16 else cpu.TWINS
    if problem := usable.kernel_problem("kernels"):
        warnings.warn(f"Using the plain CuPy ops, which are slower. {problem}", stacklevel=2)
        return {}
    cuda = _kernels(device)
    if problem := usable.kernel_problem("gemm"):
        warnings.warn(f"Using CuPy's matrix products, which are slower. {problem}", stacklevel=2)
        return {name: twin for name, twin in cuda.TWINS.items() if name not in cuda.NEED_GEMM}
    return cuda.TWINS
