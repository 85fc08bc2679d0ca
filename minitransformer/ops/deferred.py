"""A residual sum that waits for the layer norm after it, so that one GPU kernel can do both."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from minitransformer.autograd import Tensor
from minitransformer.autograd.modes import recording, switched
from minitransformer.ops.dropout_mask import Noise
from minitransformer.ops.fused import Residual, ResidualPreNorm
from minitransformer.ops.norm import LayerNorm

__all__ = ["DeferredSum", "deferring", "fusing"]

deferring = ContextVar("deferring", default=False)


@contextmanager
def fusing() -> Iterator[None]:
    """In this block, `ops.residual` waits to see whether a layer norm comes next."""
    with switched(deferring, True):
        yield


class DeferredSum(Tensor):
    """x + dropout(update), worked out only when it is first used.

    If that use is a layer norm, one op makes both. So no layer has to know which comes after it,
    and any other code in between just sees an ordinary tensor.
    """

    def __init__(self, x: Tensor, update: Tensor, noise: Noise | None) -> None:
        self._shape = x.data.shape  # which works out x, so that no chain of these builds up
        self._pending: Any = x, update, noise, copy_context(), recording.get()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape if self._waits() else self.data.shape

    def __getattr__(self, name: str) -> Any:
        """Python comes here for an attribute that does not exist yet, such as `data`."""
        if not vars(self).get("_pending"):
            raise AttributeError(name)
        x, update, noise, context, _ = self._pending
        self._become(context.run(Residual.apply, x, update, noise=noise))
        return getattr(self, name)

    def normed(self, gain: Tensor, bias: Tensor, eps: float) -> Tensor:
        if not self._waits() or self._pending[-1] != recording.get():
            return LayerNorm.apply(self, gain, bias, eps=eps)
        x, update, noise, *_ = self._pending
        s, y = ResidualPreNorm.apply(x, update, gain, bias, noise=noise, eps=eps)
        self._become(s)
        return y

    def _waits(self) -> bool:
        return "_data" not in vars(self)

    def _become(self, result: Tensor) -> None:
        self.__dict__ = vars(result) | vars(self) | {"_pending": None}  # what was assigned stays
