"""Each call of attention: its weights, and the queries, keys and values that they came from."""

from typing import Any

import numpy as np

from minitransformer.autograd.operands import array_of
from minitransformer.backend import to_host
from minitransformer.explorer.example import AttentionCall, Example
from minitransformer.ops.attention import visible_keys
from minitransformer.ops.attention_function import Observed
from minitransformer.ops.softmax import Softmax

__all__ = ["attention", "shown_calls"]

_KINDS: dict[tuple[str | None, ...], str] = {  # by the sides of the queries and of the keys
    ("source", "source"): "encoder",
    ("target", "target"): "decoder",
    ("target", "source"): "cross",
}


def shown_calls(example: Example) -> list[tuple[AttentionCall, str, int | None]]:
    """Those with a query and a key for each token, each with its kind and its block."""
    layout, found = example.layout, []
    for call in example.attention:
        B, _, T, S = call.observed.weights.shape
        if B == 1 and (kind := _KINDS.get((layout.sides.get(T), layout.sides.get(S)))):
            found.append((call, kind, layout.block_at(call.layer, call.time)))
    return found


def attention(example: Example) -> dict[str, Any]:
    lengths, calls = example.layout.lengths, []
    sides = {kind: sides for sides, kind in _KINDS.items()}
    for call, kind, block in shown_calls(example):
        T, S = (lengths[str(side)] for side in sides[kind])
        where = {"name": call.layer, "kind": kind, "block": block}
        calls.append(where | _numbers(call.observed, T, S))
    return {"calls": calls, "left_out": len(example.attention) - len(calls)}


def _numbers(call: Observed, T: int, S: int) -> dict[str, Any]:
    """The page works out the dot products and the weighted sum from these, for one query."""
    q, k, v = (x.numpy()[0].swapaxes(0, 1) for x in (call.q, call.k, call.v))  # (H, time, d)
    p = call.weights  # (1, H, T, S)
    visible, bias = visible_keys(p, call.mask.to("cpu")), _bias(call)
    scores = q @ k.repeat(len(q) // len(k), 0).swapaxes(1, 2) * q.shape[-1] ** -0.5
    again = Softmax().forward(scores + (0 if bias is None else bias), visible=visible)
    return {
        "weights": p[0, :, :T, :S],
        "q": q[:, :T],
        "k": k[:, :S],
        "v": v[:, :S],
        "visible": visible[0, :, :T, :S],  # for all heads at once, or for each
        "bias": None if bias is None else bias[0, :, :T, :S],
        "textbook": bool(np.allclose(again, p, atol=1e-3)),  # a learner may have edited the op
    }


def _bias(call: Observed) -> np.ndarray | None:
    """All that is added to the scores (1, H, T, S): a bias, and ALiBi's penalty for distance."""
    if call.bias is None and call.slopes is None:
        return None
    total, (T, S) = np.zeros_like(call.weights), call.weights.shape[2:]
    if call.bias is not None:
        total += to_host(array_of(call.bias))
    if call.slopes is not None:
        distances = abs(np.arange(T)[:, None] + call.mask.offset - np.arange(S))
        total -= to_host(call.slopes)[:, None, None] * distances
    return total
