"""The fused forms of layers: each does with one op what its textbook method does with several.

A form steps aside, by returning None, if it would skip a layer that is overridden or hooked.
"""

from typing import Any

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.nn.attention import MultiHeadAttention, merge_heads, split_heads
from minitransformer.nn.blocks import PostNorm, PreNorm
from minitransformer.nn.inference import whole_sublayer
from minitransformer.nn.layers import FeedForward
from minitransformer.nn.overrides import fused_form_of, is_stock
from minitransformer.ops.attention_function import as_mask
from minitransformer.ops.functions import linears

__all__ = ["as_heads", "project_heads"]


@fused_form_of(FeedForward.forward)
def _feed_forward(self: FeedForward, x: Tensor) -> Tensor | None:
    if not is_stock(self.widen, "Linear"):
        return None
    return self.narrow(ops.linear_relu(x, self.widen.weight, self.widen.bias))


@fused_form_of(PostNorm.forward)
def _post_norm(self: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
    if (y := whole_sublayer(self, False, x, args, kwargs)) is not None:
        return y
    norm, dropout = self.norm, self.dropout
    if not (is_stock(norm, "LayerNorm") and is_stock(dropout, "Dropout")):
        return None
    update = self.layer(x, *args, **kwargs)
    return ops.residual_norm(x, update, norm.gain, norm.bias, dropout.noise(update), norm.eps)


@fused_form_of(PreNorm.forward)
def _pre_norm(self: PreNorm, x: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
    if (y := whole_sublayer(self, True, x, args, kwargs)) is not None:
        return y
    if not is_stock(self.dropout, "Dropout"):
        return None
    update = self.layer(self.norm(x), *args, **kwargs)
    return ops.residual(x, update, self.dropout.noise(update))


@fused_form_of(MultiHeadAttention.forward)
def _attention(
    self: MultiHeadAttention,
    x: Tensor,
    memory: Tensor | None = None,
    mask: ops.Mask | None = None,
    cache: Any = None,
) -> Tensor:
    if cache is not None:
        return cache.attend(self, x, memory, as_mask(mask))
    q, k, v = project_heads(self, x, memory)
    y = self.attend_heads(q, k, v, as_mask(mask))
    if y.shape[:2] != q.shape[:2]:
        raise ValueError(
            f"attend_heads must return (B, T, H, d_v), like q {q.shape}, not {y.shape}."
        )
    return self.output(merge_heads(y))


def project_heads(
    layer: MultiHeadAttention, x: Tensor, memory: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The layer's queries, keys and values, from as few products as its parts allow."""
    if memory is None:
        q, k, v = _project(x, layer.query, layer.key, layer.value)
    else:
        q, k, v = layer.query(x), *_project(memory, layer.key, layer.value)
    heads, kv_heads = layer.heads, layer.kv_heads
    return as_heads(q, heads), as_heads(k, kv_heads), as_heads(v, kv_heads)


def as_heads(x: Tensor, heads: int) -> Tensor:
    """`split_heads`. With no gradient to pass back it needs no op, which saves a token's time."""
    if x.requires_grad or len(shape := x.shape) != 3:
        return split_heads(x, heads)
    return Tensor(x.data.reshape(shape[0], shape[1], heads, -1))


def _project(x: Tensor, *layers: Any) -> tuple[Tensor, ...]:
    if all(is_stock(layer, "Linear") for layer in layers):
        return linears(x, *((layer.weight, layer.bias) for layer in layers))
    return tuple(layer(x) for layer in layers)
