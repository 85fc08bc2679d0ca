"""Whether a fused op may stand in for a layer. It may not if anyone has changed that layer."""

from operator import attrgetter
from typing import Any

from minitransformer import ops
from minitransformer.nn.module import Module

__all__ = ["is_stock"]

_every_op = attrgetter(*ops.__all__)
_OPS = _every_op(ops)


def is_stock(layer: Any, kind: type[Module], method: str = "forward") -> bool:
    """Whether `layer.method` is the one written in `kind`, and calling the layer only runs it.

    It is not if a subclass overrides it, or if it was replaced on the object or on the class.
    Replacing a function of `ops` counts as well, since the layer may use it.
    """
    bound = getattr(layer, method, None)
    return (
        getattr(bound, "__func__", None) is kind._as_written[method]
        and getattr(bound, "__self__", None) is layer
        and type(layer).__call__ is Module._as_written["__call__"]
        and _every_op(ops) == _OPS
    )
