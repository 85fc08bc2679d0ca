"""Beam search over any model that can say what comes next (paper section 6.1)."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from minitransformer.backend import Array
from minitransformer.decoding.top_k import top_k

__all__ = ["Hypothesis", "Step", "beam_search", "length_penalty"]

# step(prefixes, parents) scores the next token: logits or log-probabilities (N, V), one row for
# each prefix, with -inf for a token that is not allowed.
# Prefix i extends row parents[i] of the call before, which is all that a cache needs to know.
# In the first call the prefixes are empty, and `parents` numbers the sentences.
# `next_token.py` makes such a step out of a Transformer.
Step = Callable[[list[tuple[int, ...]], list[int]], Array]


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...]  # ending in EOS, unless the length limit cut it short
    log_p: float
    score: float  # log_p / length_penalty


def length_penalty(length: int, alpha: float) -> float:
    """Every token lowers log P, so short outputs would always win without this (Wu et al. 2016)."""
    return ((5 + length) / 6) ** alpha


class _Alive(NamedTuple):
    """A prefix that is still in the beam."""

    log_p: float
    tokens: tuple[int, ...]
    parent: int  # the row of the last step that this prefix extends


class _Search:
    """The search for one sentence. It knows nothing of the others in its batch."""

    def __init__(
        self, row: int, limit: int, beam: int, alpha: float, n_best: int, eos: int
    ) -> None:
        self.limit, self.beam, self.alpha, self.n_best, self.eos = limit, beam, alpha, n_best, eos
        self.alive = [_Alive(0.0, (), row)]
        self.finished: list[Hypothesis] = []

    def advance(self, tokens: list[Any], log_ps: list[Any], first_row: int) -> None:
        """Extend each live prefix by its row's likeliest tokens, and keep the best `beam`."""
        old, self.alive = self.alive, []
        rows = [_extensions(p.log_p, i, tokens[i], log_ps[i]) for i, p in enumerate(old, first_row)]
        for cost, row, token in islice(heapq.merge(*rows), self.beam):  # each row is in order
            longer = (*old[row - first_row].tokens, token)
            if token == self.eos or len(longer) >= self.limit:
                score = -cost / length_penalty(len(longer), self.alpha)
                self.finished.append(Hypothesis(longer, -cost, score))
            else:
                self.alive.append(_Alive(-cost, longer, row))
        self.finished = sorted(self.finished, key=lambda h: -h.score)[: self.n_best]
        if len(self.finished) == self.n_best:
            # log P only falls, so a prefix can at best keep its own, under the mildest penalty.
            needed = self.finished[-1].score * length_penalty(self.limit, self.alpha)
            self.alive = [prefix for prefix in self.alive if prefix.log_p > needed]


def _extensions(
    log_p: float, row: int, tokens: Sequence[int], log_ps: Sequence[float]
) -> Iterator[tuple[float, int, int]]:
    """The cost, -log P, of a prefix with each token that it allows: the best sorts first."""
    for token, more in zip(tokens, log_ps, strict=True):
        if more > -math.inf:
            yield -(log_p + more), row, token


def beam_search(
    step: Step, limits: Sequence[int], eos: int, beam: int = 4, alpha: float = 0.6, n_best: int = 1
) -> list[list[Hypothesis]]:
    """The `n_best` outputs of each sentence, best first. Sentence i gets at most limits[i] tokens.

    With `beam=1` this is greedy search. A finished sentence takes no more rows of the batch.
    """
    if not 1 <= n_best <= beam or alpha < 0:
        raise ValueError(f"Need 1 <= n_best <= beam and alpha >= 0, not {n_best, beam, alpha}.")
    searches = [_Search(i, limit, beam, alpha, n_best, eos) for i, limit in enumerate(limits)]
    while alive := [prefix for search in searches for prefix in search.alive]:
        logits = step([a.tokens for a in alive], [a.parent for a in alive])
        tokens, log_ps = top_k(logits, beam)  # (N, beam): no other token can be among the best
        row = 0
        for search in searches:
            if rows := len(search.alive):
                search.advance(tokens, log_ps, row)
                row += rows
    return [search.finished for search in searches]
