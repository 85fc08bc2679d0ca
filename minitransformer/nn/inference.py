"""The fused form of a whole sub-layer on a CPU, while no weight changes and no gradient is kept.

Decoding runs every layer once for each token, so the Python around each op would take a fifth of
its time. Here a sub-layer is checked once, and from then on goes straight to the kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from minitransformer_kernels.fixed_weights import fixed

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.autograd.modes import dropout_draw, recording, switched
from minitransformer.backend.dispatch import cpu_kernels
from minitransformer.nn.overrides import is_stock
from minitransformer.ops.attention_function import as_mask

if TYPE_CHECKING:
    from minitransformer.nn.cache import KVCache

__all__ = ["fixed_weights", "whole_sublayer"]

_LINEARS = {
    "FeedForward": ("widen", "narrow"),
    "MultiHeadAttention": ("query", "key", "value", "output"),
}


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Promise that in this block no weight changes, and no layer is replaced or hooked."""
    with switched(fixed, {}):
        yield


def whole_sublayer(wrapper: Any, pre: bool, x: Tensor, args: tuple, kwargs: dict) -> Tensor | None:
    """What a `PreNorm` or a `PostNorm` gives, or None where this form does not apply."""
    if (made := fixed.get()) is None or recording.get() or dropout_draw.get() is not None:
        return None
    if (key := id(wrapper)) not in made:
        made[key] = wrapper, _form_of(wrapper, pre)  # keeping it keeps its id its own
    form = made[key][1]
    return form(x, *args, **kwargs) if form and _suits(x) else None


def _suits(x: Any) -> bool:
    data = getattr(x, "data", None)
    return (
        type(data) is np.ndarray and data.dtype == np.float32 and data.ndim == 3 and data.size > 0
    )


def _form_of(wrapper: Any, pre: bool) -> "_SubLayer | None":
    layer, norm = wrapper.layer, wrapper.norm
    kind = next((kind for kind in _LINEARS if is_stock(layer, kind)), None)
    if not (kind and is_stock(norm, "LayerNorm") and is_stock(wrapper.dropout, "Dropout")):
        return None
    linears = [getattr(layer, name) for name in _LINEARS[kind]]
    if not all(is_stock(linear, "Linear") and _is_affine(linear) for linear in linears):
        return None
    D = linears[0].weight.shape[0]
    if not (_is_dense(norm.gain, D) and _is_dense(norm.bias, D) and cpu_kernels()):
        return None
    return (_FeedForward if kind == "FeedForward" else _Attention)(layer, linears, norm, pre)


def _is_affine(linear: Any) -> bool:
    shape = linear.weight.shape
    return len(shape) == 2 and _is_dense(linear.weight, *shape) and _is_dense(linear.bias, shape[1])


def _is_dense(x: Tensor, *shape: int) -> bool:
    return type(x.data) is np.ndarray and x.dtype == np.float32 and x.shape == shape


class _SubLayer:
    """It works on rows (B * T, D)."""

    def __init__(self, layer: Any, linears: list[Any], norm: Any, pre: bool) -> None:
        self._layer, self._norm, self._pre, self._kernels = layer, norm, pre, cpu_kernels()
        self._linears, self._firsts = linears, dict[int, list[Any]]()
        self._last = self._packed(linears[-1:], normed=False)

    def __call__(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
        if (shape := x.shape)[2] != len(self._norm.gain):
            return None
        rows = x.data.reshape(-1, shape[2])
        inner = self._inner(rows, shape[:2], *args, **kwargs)
        if inner is None:
            return None
        y = self._last(inner, onto=rows)[0]
        return Tensor((y if self._pre else self._normed(y)).reshape(shape))

    def _inner(self, rows: np.ndarray, lead: tuple[int, ...], /, *args: Any, **kwargs: Any) -> Any:
        """The layer up to its last linear map."""
        raise NotImplementedError

    def _first(self, count: int, rows: np.ndarray, **options: Any) -> list[np.ndarray]:
        """The first `count` linear maps of the rows, after a pre-norm's norm."""
        if count not in self._firsts:
            alike = groupby(self._linears[:count], lambda linear: linear.weight.shape)
            self._firsts[count] = [self._packed([*linears], self._pre) for _, linears in alike]
        return [y for packed in self._firsts[count] for y in packed(rows, **options)]

    def _packed(self, linears: list[Any], normed: bool) -> Any:
        weights, biases = [x.weight.data for x in linears], [x.bias.data for x in linears]
        norm = self._norm.gain.data, self._norm.bias.data, self._norm.eps
        return self._kernels.Packed(weights, biases, norm if normed else ())

    def _normed(self, rows: np.ndarray) -> np.ndarray:
        norm = self._norm
        return self._kernels.LayerNorm().forward(rows, norm.gain.data, norm.bias.data, eps=norm.eps)


class _FeedForward(_SubLayer):
    def _inner(self, rows: np.ndarray, lead: tuple[int, ...], /) -> np.ndarray:
        return self._first(1, rows, floor=0)[0]


class _Attention(_SubLayer):
    def _inner(
        self,
        rows: np.ndarray,
        lead: tuple[int, ...],
        /,
        memory: Tensor | None = None,
        mask: ops.Mask | None = None,
        cache: "KVCache | None" = None,
    ) -> np.ndarray | None:
        layer = self._layer
        past = cache.past_of(layer, grows=memory is None) if cache else None
        if memory is not None and not (past and past.length):
            return None  # the memory's keys and values are made once, in the ordinary way
        query, *others = self._first(3 if memory is None else 1, rows)
        q = Tensor(query.reshape(*lead, layer.heads, -1))
        new = [Tensor(x.reshape(*lead, layer.kv_heads, -1)) for x in others]
        if cache:
            y = cache.attend_projected(layer, q, new, as_mask(mask), grows=memory is None)
        else:
            y = layer.attend_heads(q, *new, as_mask(mask))
        if y.shape[:2] != lead:
            raise ValueError(
                f"attend_heads must return (B, T, H, d_v), like q {q.shape}, not {y.shape}."
            )
        return y.data.reshape(len(rows), -1)
