"""The few likeliest next tokens of each hypothesis, which are all that beam search needs."""

from typing import Any, NamedTuple

import numpy as np

from minitransformer import backend
from minitransformer.backend import Array
from minitransformer.ops.softmax import LogSoftmax

__all__ = ["Listed", "Projected", "likeliest", "likeliest_projected", "top_k"]


class Projected(NamedTuple):
    """A step may return this in place of the logits `states @ table.T`."""

    states: Array  # (N, D)
    table: Array  # (V, D)
    banned: tuple[Array, Array]  # the rows and tokens that are not allowed


class Listed(NamedTuple):
    """A step may return this if it has scored only some tokens: lists[owners[n]] in row n."""

    logits: np.ndarray  # (N, L)
    lists: np.ndarray  # (B, L)
    owners: np.ndarray  # (N,)


@backend.fusable
def likeliest(logits: Array, *, k: int) -> tuple[Array, Array]:
    """The k likeliest tokens of each row (N, k), best first, and their log-probabilities (N, k).

    Of two equal tokens the lower comes first. Only those k are sorted, as V is far larger.
    """
    xp, log_p = backend.array_module(logits), LogSoftmax().forward(logits)
    cost = xp.where(xp.isnan(log_p), xp.inf, -log_p)  # (N, V)
    kth = xp.partition(cost, k - 1, axis=1)[:, k - 1 : k]
    better, tied = cost < kth, cost == kth
    chosen = better | (tied & (tied.cumsum(1, np.int32) <= k - better.sum(1, keepdims=True)))
    tokens = xp.nonzero(chosen)[1].reshape(-1, k)
    order = xp.argsort(xp.take_along_axis(cost, tokens, 1), axis=1, kind="stable")
    tokens = xp.take_along_axis(tokens, order, 1)
    return tokens, xp.take_along_axis(log_p, tokens, 1)


@backend.fusable
def likeliest_projected(
    states: Array, table: Array, *, banned: tuple[Array, Array], k: int
) -> tuple[Array, Array]:
    """`likeliest` of `Projected` logits. As one function, its kernel never has to hold them all."""
    logits = states @ table.T
    logits[banned] = -np.inf
    return backend.choose(likeliest, logits, k=k)(logits, k=k)


def top_k(scores: Array | Projected | Listed, beam: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `beam` best tokens and their log-probabilities. Only these leave the device."""
    if isinstance(scores, Listed):
        places, log_p = top_k(scores.logits, beam)
        return scores.lists[scores.owners[:, None], places], log_p
    with np.errstate(invalid="ignore"):  # a row that allows nothing gives NaN, and is dropped
        if isinstance(scores, Projected):
            states, table, banned = scores
            how: dict[str, Any] = {"banned": banned, "k": min(beam, len(table))}
            found = backend.choose(likeliest_projected, states, table, **how)(states, table, **how)
        else:
            k = min(beam, scores.shape[1])
            found = backend.choose(likeliest, scores, k=k)(scores, k=k)
    return backend.to_host(found[0]), backend.to_host(found[1])
