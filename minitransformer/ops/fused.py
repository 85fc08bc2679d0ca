"""Two combinations of simple ops that a GPU runs in fewer, larger kernels. They add no new maths.

Neither is public. The layers reach them through `linears`, and through `DeferredSum`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from minitransformer.autograd import Tensor
from minitransformer.autograd.modes import recording, switched
from minitransformer.autograd.multi_output import MultiOutput
from minitransformer.backend import Array, fusable
from minitransformer.ops.dense import Linear
from minitransformer.ops.noise import Noise
from minitransformer.ops.norm import LayerNorm, Residual

__all__ = ["DeferredSum", "Linears", "ResidualPreNorm", "deferring", "fusing"]

deferring = ContextVar("deferring", default=False)


@fusable
class Linears(MultiOutput):
    """Two or three linear maps of one x. The arguments are x, weight, bias, weight, bias, ...

    With the weights side by side they are one product. x is used by each, so its gradients add.
    """

    def forward(self, x: Array, *parameters: Array) -> tuple[Array, ...]:
        pairs = list(zip(parameters[::2], parameters[1::2], strict=True))
        self.maps = [Linear() for _ in pairs]
        return tuple(op.forward(x, *pair) for op, pair in zip(self.maps, pairs, strict=True))

    def backward(self, dys: tuple[Array | None, ...]) -> tuple[Array | None, ...]:
        dx, dparameters = 0, []
        for op, dy in zip(self.maps, dys, strict=True):
            share, dweight, dbias = (0, None, None) if dy is None else op.backward(dy)
            dx = dx + share
            dparameters += [dweight, dbias]
        return dx, *dparameters


@fusable
class ResidualPreNorm(MultiOutput):
    """s = x + dropout(update), and layer_norm(s): where two pre-norm sub-layers meet.

    s goes on along the residual stream and also into the norm, so its two gradients add.
    """

    def forward(
        self,
        x: Array,
        update: Array,
        gain: Array,
        bias: Array,
        *,
        noise: Noise | None,
        eps: float = 1e-5,
    ) -> tuple[Array, Array]:
        self.residual, self.norm = Residual(), LayerNorm()
        s = self.residual.forward(x, update, noise=noise)
        return s, self.norm.forward(s, gain, bias, eps=eps)

    def backward(self, dys: tuple[Array | None, ...]) -> tuple[Array | None, ...]:
        ds, dnormed = dys
        share, dgain, dbias = (0, None, None) if dnormed is None else self.norm.backward(dnormed)
        return *self.residual.backward(share if ds is None else ds + share), dgain, dbias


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
