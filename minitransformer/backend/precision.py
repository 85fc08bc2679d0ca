"""Mixed precision: the fused twins work on 16-bit arrays, and everything else stays float32.

Inside `mixed_precision`, `choose` converts each op's arguments on the way in. A twin gets them in
16 bits. A plain op, which includes any that a user wrote, gets them in float32, so it needs to know
nothing of this. The weights themselves, their gradients and Adam's moments are always float32.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from minitransformer.backend.arrays import Array, array_module

__all__ = ["FLOAT32", "Mixed", "Plan", "converting", "mixed", "mixed_precision", "plain_dtype"]


class Plan(NamedTuple):
    """How training steps are taken. `pick_plan` makes one that the device has been checked for."""

    precision: str = "float32"  # or "bf16" or "fp16"
    tensor_cores: tuple[int, ...] = ()  # the head sizes at which attention may use them
    graphs: bool = False

    def __str__(self) -> str:
        attention = ", tensor-core attention" if self.tensor_cores else ""
        return f"{self.precision}{attention}{', CUDA graphs' if self.graphs else ''}"


FLOAT32 = Plan()


class Mixed(NamedTuple):
    dtype: np.dtype
    tensor_cores: tuple[int, ...]
    copies: dict[int, tuple[Array, Array]]  # by id: a weight, and its copy in 16 bits


mixed: ContextVar[Mixed | None] = ContextVar("mixed", default=None)


@contextmanager
def mixed_precision(plan: Plan, copies: Iterable[tuple[Array, Array]] = ()) -> Iterator[None]:
    """Run the block, backward pass included, in the plan's precision.

    `copies` pairs weights with their 16-bit values, which saves converting each at every use.
    """
    from minitransformer_kernels.cuda.variants import numpy_dtype

    setting = None
    if plan.precision != "float32":
        pairs = {id(weight): (weight, copy) for weight, copy in copies}
        setting = Mixed(numpy_dtype(plan.precision), plan.tensor_cores, pairs)
    token = mixed.set(setting)
    try:
        yield
    finally:
        mixed.reset(token)


def plain_dtype(dtype: Any) -> Any:
    """The dtype in which a plain op will see an array of this one."""
    setting = mixed.get()
    return np.dtype(np.float32) if setting and dtype == setting.dtype else dtype


@cache
def converting(op: type, is_twin: bool) -> type:
    """`op`, under its own name, with its arguments converted."""

    class Converting(op):
        def forward(self, *inputs: Any, **options: Any) -> Array:
            y = super().forward(*map(_narrowed if is_twin else _widened, inputs), **options)
            self._output_dtype = (y[0] if isinstance(y, tuple) else y).dtype if is_twin else None
            return y

        def backward(self, dy: Any) -> Any:
            several = isinstance(dy, tuple)
            return super().backward(tuple(map(self._ready, dy)) if several else self._ready(dy))

        def _ready(self, dy: Array | None) -> Array | None:
            return _cast(dy, self._output_dtype) if is_twin and dy is not None else _widened(dy)

    Converting.__name__ = op.__name__
    return Converting


def _narrowed(array: Array) -> Array:
    setting: Any = mixed.get()
    known = setting.copies.get(id(array))
    return known[1] if known else _cast(array, setting.dtype)


def _widened(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    return value if dtype is None or plain_dtype(dtype) == dtype else _cast(value, np.float32)


def _cast(array: Array, dtype: Any) -> Array:
    return array_module(array).asarray(array, dtype, order="C")
