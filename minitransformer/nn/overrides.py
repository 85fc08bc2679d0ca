"""Whether a fused op may stand in for a layer. It may not if anyone has changed that layer."""

import inspect
from operator import attrgetter
from typing import Any

import numpy as np

from minitransformer import ops
from minitransformer.nn.module import Module

__all__ = ["forward_differs", "is_stock", "own_logits", "probe_ids"]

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


def own_logits(model: Any, kind: type[Module], inputs: tuple, shape: tuple[int, ...]) -> Any:
    """What a user's `forward` gives, or None if there is none or it has another job by now."""
    if is_stock(model, kind):
        return None
    try:
        inspect.signature(model.forward).bind(*inputs)
    except TypeError:
        return None
    return y if getattr(y := model(*inputs), "shape", None) == shape else None


def probe_ids(config: Any) -> list[int]:
    """A sentence of varied tokens, past the special ids, on which to try a model."""
    V = getattr(config, "vocab_size", 5)
    return (np.random.default_rng(0).integers(4, max(V, 5), 32) % V).tolist()[
        : config.max_length - 1
    ]


def forward_differs(model: Any, kind: Any, probe: Any) -> bool:
    """Whether a user's `forward` gives other logits for `probe` than the one in `kind`.

    Decoding calls a model's stages, and so would skip it. One that is random, or returns more
    than logits, is taken to be for training only.
    """
    if not isinstance(model, kind) or is_stock(model, kind):
        return False
    try:
        first, second = (model(probe).numpy() for _ in range(2))
    except Exception:  # it needs more than decoding can give it
        return False
    stock = kind._as_written["forward"](model, probe).numpy()
    repeats = first.shape == stock.shape and np.allclose(first, second, atol=1e-5)
    return bool(repeats and not np.allclose(first, stock, atol=1e-5))
