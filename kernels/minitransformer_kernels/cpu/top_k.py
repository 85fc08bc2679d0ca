"""Log-softmax and top-k together: only the k winners' log-probabilities are ever written.

The softmax is online, so logits can be made a few hundred tokens at a time, and never leave the
cache.
"""

from typing import Any

import numpy as np

from minitransformer_kernels.cpu.jit import dense, helper, kernel
from minitransformer_kernels.cpu.packed import HEIGHT, WIDTH, can_pack, panels_of, row_blocks
from minitransformer_kernels.cpu.simd import (
    LANES,
    LOWEST,
    add,
    any_greater,
    exp,
    largest,
    load,
    splat,
    total,
)
from minitransformer_kernels.fixed_weights import fixed

__all__ = ["likeliest", "likeliest_projected"]

_PIECE = 2**18  # logits that BLAS makes at once
_SPAN = 512  # tokens that are scored at once from a packed table
_MOST_PACKED = 2**22  # entries of a table; copying a larger one would delay a single sentence


def likeliest(logits: np.ndarray, *, k: int) -> tuple[np.ndarray, np.ndarray]:
    found = _nothing_yet(len(logits), k)
    _select(dense(logits), 0, *found)
    return _results(*found)


def likeliest_projected(
    states: np.ndarray, table: np.ndarray, *, banned: tuple[np.ndarray, np.ndarray], k: int
) -> tuple[np.ndarray, np.ndarray]:
    rows, tokens = (dense(index, np.intp) for index in banned)
    states, N, found = dense(states), len(states), _nothing_yet(len(states), k)
    if (made := fixed.get()) is not None and can_pack(table.T, _MOST_PACKED):
        if id(table) not in made:
            made[id(table)] = table, panels_of(table.T)  # keeping it keeps its id its own
        order, tile = rows.argsort(kind="stable"), np.zeros((HEIGHT + 1, _SPAN), np.float32)
        bans = rows[order].searchsorted(np.arange(N + 1)), tokens[order]
        _project(states, made[id(table)][1], len(table), *bans, tile, *found)
        return _results(*found)
    width = max(_PIECE // N // LANES, 2) * LANES
    buffer, touched = np.empty(N * width, np.float32), set((tokens // width).tolist())
    for number, start in enumerate(range(0, len(table), width)):
        part = table[start : start + width]
        logits = np.matmul(states, part.T, out=buffer[: N * len(part)].reshape(N, -1))
        if number in touched:
            here = tokens // width == number
            logits[rows[here], tokens[here] - start] = -np.inf
        _select(logits, start, *found)
    return _results(*found)


def _nothing_yet(N: int, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's best tokens; their logits, in order; and its softmax's top and sum so far."""
    softmax = np.zeros((N, 2), np.float32)
    softmax[:, 0] = LOWEST
    return np.zeros((N, k), np.int32), np.full((N, k), -np.inf, np.float32), softmax


def _results(tokens: np.ndarray, best: np.ndarray, softmax: np.ndarray) -> tuple[Any, Any]:
    tops, sums = softmax[:, :1], softmax[:, 1:]
    return tokens, (best - tops) - np.log(np.where(sums == 0, np.nan, sums))


@kernel
def _project(
    states: np.ndarray, panels: np.ndarray, V: int, first_ban: np.ndarray, bans: np.ndarray,
    tile: np.ndarray, tokens: np.ndarray, best: np.ndarray, softmax: np.ndarray,
) -> None:  # fmt: skip
    """Row n may not take bans[first_ban[n] : first_ban[n + 1]]. The tile's last row is zeros."""
    for start in range(0, V, _SPAN):
        count, part = min(_SPAN, V - start), panels[start // WIDTH : (start + _SPAN) // WIDTH]
        for top in range(0, len(states), HEIGHT):
            row_blocks(tile, states[top:], part, tile[HEIGHT], tile[:0], np.float32(-np.inf))
            for n in range(top, min(top + HEIGHT, len(states))):
                row = tile[n - top, :count]
                for i in range(first_ban[n], first_ban[n + 1]):
                    if start <= bans[i] < start + count:
                        row[bans[i] - start] = -np.inf
                _take_in(row, start, tokens[n], best[n], softmax[n])


@kernel
def _select(
    logits: np.ndarray, offset: int, tokens: np.ndarray, best: np.ndarray, softmax: np.ndarray
) -> None:
    for n in range(len(logits)):
        _take_in(logits[n], offset, tokens[n], best[n], softmax[n])


@helper
def _take_in(
    row: np.ndarray, offset: int, tokens: np.ndarray, best: np.ndarray, softmax: np.ndarray
) -> None:
    """One hypothesis's logits for the tokens from `offset` on."""
    whole, last = row.size - row.size % LANES, best.size - 1
    if largest(row) > best[last]:  # seldom, after the first few hundred tokens
        for first in range(0, whole, LANES):
            if any_greater(load(row, first), splat(best[last])):
                _rank(row, first, first + LANES, offset, tokens, best)
        _rank(row, whole, row.size, offset, tokens, best)
    top, added = max(softmax[0], best[0]), splat(0)
    for first in range(0, whole, LANES):
        added = add(added, exp(add(load(row, first), splat(-top))))
    softmax[0], softmax[1] = top, softmax[1] * exp(softmax[0] - top) + total(added)
    for token in range(whole, row.size):
        softmax[1] += exp(row[token] - top)


@helper
def _rank(
    row: np.ndarray, first: int, stop: int, offset: int, tokens: np.ndarray, best: np.ndarray
) -> None:
    """Insert each of these tokens into the list, if it belongs there."""
    for token in range(first, stop):
        value, place = row[token], len(best) - 1
        if value > best[place]:
            while place > 0 and value > best[place - 1]:
                best[place], tokens[place] = best[place - 1], tokens[place - 1]
                place -= 1
            best[place], tokens[place] = value, offset + token
