"""Logits for each hypothesis's own list of tokens, reading the table's rows where they lie."""

from typing import Any

import numpy as np

from minitransformer_kernels.cpu.jit import dense, kernel
from minitransformer_kernels.cpu.simd import LANES, fma, four_totals, load, splat

__all__ = ["listed_logits"]


def listed_logits(
    states: np.ndarray, table: np.ndarray, *, lists: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    logits = np.empty((len(states), lists.shape[1]), np.float32)
    _score(dense(states), dense(table), dense(lists, np.int32), dense(owners, np.int32), logits)
    return logits


def _accepts(states: Any, table: Any, **options: Any) -> bool:
    return table.shape[1] % LANES == 0


listed_logits.accepts = _accepts  # type: ignore[attr-defined]


@kernel
def _score(
    states: np.ndarray, table: np.ndarray, lists: np.ndarray, owners: np.ndarray, logits: np.ndarray
) -> None:
    """Up to four neighbours that share a list go together, so that they read each row once."""
    (N, D), a = states.shape, 0
    while a < N:
        d = a
        while d + 1 < min(a + 4, N) and owners[d + 1] == owners[a]:
            d += 1
        b, c = min(a + 1, d), min(a + 2, d)  # with fewer than four, the last is repeated
        for place, token in enumerate(lists[owners[a]]):
            if token < 0:
                logits[a, place] = logits[b, place] = logits[c, place] = logits[d, place] = -np.inf
                continue
            w = x = y = z = splat(0)
            for j in range(0, D, LANES):
                row = load(table, token * D + j)
                w, x = fma(row, load(states, a * D + j), w), fma(row, load(states, b * D + j), x)
                y, z = fma(row, load(states, c * D + j), y), fma(row, load(states, d * D + j), z)
            sums = four_totals(w, x, y, z)
            logits[a, place], logits[b, place], logits[c, place], logits[d, place] = sums
        a = d + 1
