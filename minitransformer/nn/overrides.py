"""When a fused form may replace a layer's method: only while nobody has changed or hooked it.

A method marked `@fusable` says what is computed. `fusion.py` gives it a faster form, which joins
several layers into one op. That form skips the calls of those layers, so it first asks `is_stock`.
"""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.backend.dispatch import fused_kernels
from minitransformer.config import ModelConfig
from minitransformer.interfaces import Model
from minitransformer.nn.edits import is_edited
from minitransformer.nn.hooks import is_changed, unrecorded
from minitransformer.nn.module import AS_WRITTEN, Module, output_hooks

__all__ = [
    "forward_differs",
    "fusable",
    "fused_form_of",
    "is_all_stock",
    "is_stock",
    "logit_table",
    "own_logits",
    "probe_ids",
]

_Method = TypeVar("_Method", bound=Callable[..., Any])
_skipped_ops = attrgetter("attention", "cross_entropy", "dropout", "layer_norm", "linear", "relu")
_OPS, _CALL = _skipped_ops(ops), Module.__call__
_FORMS: dict[Callable[..., Any], Callable[..., Any]] = {}


def fusable(method: _Method) -> _Method:
    """Mark a method that a fused form may replace, except under `use_kernels("plain")`."""

    @wraps(method)
    def either(*arguments: Any, **options: Any) -> Any:
        fuse = fused_kernels.get() and not is_edited(method)
        y = _FORMS[either](*arguments, **options) if fuse else None
        return method(*arguments, **options) if y is None else y

    return either  # type: ignore[return-value]


def fused_form_of(method: Callable[..., Any]) -> Callable[[_Method], _Method]:
    """The form takes the method's arguments. To step aside it returns None, having run nothing."""

    def register(form: _Method) -> _Method:
        _FORMS[method] = form
        return form

    return register


def is_stock(layer: object, kind: str, method: str = "forward") -> bool:
    """Whether `layer.method` is as we wrote it in the class called `kind`, and nothing else runs.

    It is not if it was overridden, edited, or replaced on the object or on the class, or if the
    layer is hooked. Replacing a function of `ops` that a fused form skips counts as well.
    """
    bound = getattr(layer, method, None)
    return (
        getattr(bound, "__self__", None) is layer
        and kind in AS_WRITTEN
        and bound.__func__ is (ours := AS_WRITTEN[kind][method])  # type: ignore[union-attr]
        and not is_edited(ours)
        and type(layer).__call__ is _CALL
        and (method != "forward" or id(layer) not in output_hooks.get())
        and _skipped_ops(ops) == _OPS
    )


def is_all_stock(value: Any, seen: set[int] | None = None, but: Collection[str] = ()) -> bool:
    """Whether all the code that a model holds is this package's, `but` for these methods of it."""
    seen = set() if seen is None else seen
    if id(value) in seen:
        return True
    seen.add(id(value))
    if isinstance(value, Module):
        classes = type(value).__mro__
        members = (x for kind in classes for name, x in vars(kind).items() if name not in but)
        methods = list(filter(inspect.isfunction, members))
        homes = (x.__globals__.get("__name__", "") for x in methods)  # `exec` may give none
        ours = all(home.startswith("minitransformer.") for home in homes)
        return ours and not any(map(is_edited, methods)) and is_all_stock(vars(value), seen)
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return all(is_all_stock(x, seen) for x in items)
    return not callable(value)


def logit_table(model: object) -> Tensor | None:
    """The table (V, D), if the model's logits are just states @ table.T."""
    if is_stock(model, "Transformer", "logits") or is_stock(model, "GPT", "logits"):
        embedding: Any = getattr(model, "embedding", None)
        if is_stock(embedding, "UntiedEmbedding", "scores"):
            return embedding.output
        return embedding.table if is_stock(embedding, "Embedding", "scores") else None
    return None


def own_logits(model: Model, kind: str, inputs: tuple, shape: tuple[int, ...]) -> Any:
    """What a user's `forward` gives, or None if there is none or it has another job by now."""
    if is_stock(model, kind):
        return None
    try:
        inspect.signature(getattr(model, "forward", model)).bind(*inputs)
    except TypeError:
        return None
    return y if getattr(y := model(*inputs), "shape", None) == shape else None


def probe_ids(config: ModelConfig, count: int = 32) -> list[int]:
    """A sentence of varied tokens, past the special ids, on which to try a model."""
    V = getattr(config, "vocab_size", 5)
    ids = np.random.default_rng(0).integers(4, max(V, 5), count) % V
    return ids.tolist()[: config.max_length - 1]


def forward_differs(model: Model, probe: object, stages: Callable[[Any], Tensor]) -> bool:
    """Whether `model(probe)` gives other logits than `stages(probe)`, as a user's `forward` may.

    Decoding calls a model's stages, and so would skip it. One that is random, or returns more
    than logits, is taken to be for training only.
    """
    if is_changed(model):
        return True
    with unrecorded():
        if any(is_stock(model, kind) for kind in ("Transformer", "GPT", "BERT")):
            return False
        try:
            first, second = (model(probe).numpy() for _ in range(2))
        except Exception:  # it needs more than decoding can give it
            return False
        staged = stages(probe).numpy()
    repeats = first.shape == staged.shape and np.allclose(first, second, atol=1e-5)
    return bool(repeats and not np.allclose(first, staged, atol=1e-5))
