"""Log-softmax and top-k together: only the k winners' log-probabilities are ever written.

Logits are read a token at a time, with the hypotheses side by side in a vector. So they can also
be made a few hundred tokens at a time, and never leave the cache.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from minitransformer_kernels.cpu.jit import dense, helper, kernel
from minitransformer_kernels.cpu.simd import LANES, LOWEST, any_greater, exp, load

__all__ = ["likeliest", "likeliest_projected"]

_PIECE = 2**17  # logits made at once
_STRETCH = 32  # tokens that are ranked, and then summed


def likeliest(logits: np.ndarray, *, k: int) -> tuple[np.ndarray, np.ndarray]:
    return _choose([(0, dense(logits.T))], len(logits), k)


def likeliest_projected(
    states: np.ndarray, table: np.ndarray, *, banned: tuple[np.ndarray, np.ndarray], k: int
) -> tuple[np.ndarray, np.ndarray]:
    (rows, tokens), columns = (dense(index, np.intp) for index in banned), dense(states.T)
    buffer = np.empty((max(_PIECE // len(states), _STRETCH), len(states)), np.float32)
    touched = set((tokens // len(buffer)).tolist())

    def pieces() -> Iterator[tuple[int, np.ndarray]]:
        for number, start in enumerate(range(0, len(table), len(buffer))):
            part = table[start : start + len(buffer)]
            logits = np.matmul(part, columns, out=buffer[: len(part)])
            if number in touched:
                here = tokens // len(buffer) == number
                logits[tokens[here] - start, rows[here]] = -np.inf
            yield start, logits

    return _choose(pieces(), len(states), k)


def _choose(
    pieces: Iterable[tuple[int, np.ndarray]], N: int, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each piece is its first token, and logits (tokens, N)."""
    tokens, best = np.zeros((k, N), np.int32), np.full((k, N), -np.inf, np.float32)
    tops, sums = np.full(N, LOWEST, np.float32), np.zeros(N, np.float32)
    for offset, logits in pieces:
        _select(logits, offset, tokens, best, tops, sums)
    return tokens.T, ((best - tops) - np.log(np.where(sums == 0, np.nan, sums))).T


@kernel
def _select(
    logits: np.ndarray,
    offset: int,
    tokens: np.ndarray,
    best: np.ndarray,
    tops: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`best` (k, N) stays sorted. `tops` and `sums` are the running state of an online softmax."""
    (V, N), to_beat = logits.shape, best[len(best) - 1]
    whole = N - N % LANES
    for start in range(0, V, _STRETCH):
        stop = min(start + _STRETCH, V)
        for token in range(start, stop):
            for first in range(0, whole, LANES):
                if any_greater(load(logits, token * N + first), load(to_beat, first)):
                    _rank(logits[token], offset + token, tokens, best, first, first + LANES)
            _rank(logits[token], offset + token, tokens, best, whole, N)
        for n in range(N):
            top = max(tops[n], best[0, n])
            tops[n], sums[n] = top, sums[n] * exp(tops[n] - top)
        for token in range(start, stop):
            for n in range(N):
                sums[n] += exp(logits[token, n] - tops[n])


@helper
def _rank(
    logits: np.ndarray, token: int, tokens: np.ndarray, best: np.ndarray, first: int, stop: int
) -> None:
    """Insert the token into the list of each hypothesis where it belongs."""
    for n in range(first, stop):
        value, place = logits[n], len(best) - 1
        if value > best[place, n]:
            while place > 0 and value > best[place - 1, n]:
                best[place, n], tokens[place, n] = best[place - 1, n], tokens[place - 1, n]
                place -= 1
            best[place, n], tokens[place, n] = value, token
