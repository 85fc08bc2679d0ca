"""Beam search over any model that can say what comes next (paper section 6.1)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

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


def beam_search(
    step: Step,
    limits: Sequence[int],
    eos: int,
    beam: int = 4,
    alpha: float = 0.6,
    n_best: int = 1,
    *,
    _margin: float = np.inf,  # give up on a prefix whose log P is this far behind the best
) -> list[list[Hypothesis]]:
    """The `n_best` outputs of each sentence, best first. Sentence i gets at most limits[i] tokens.

    With `beam=1` this is greedy search. A finished sentence takes no more rows of the batch.
    """
    if not 1 <= n_best <= beam or alpha < 0:
        raise ValueError(f"Need 1 <= n_best <= beam and alpha >= 0, not {n_best, beam, alpha}.")
    B, longest = len(limits), np.array(limits)
    finished: list[list[Hypothesis]] = [[] for _ in range(B)]
    needed = np.full(B, -np.inf)  # the log P with which a prefix could still be among the n best

    # Each of these has an entry for each of the N live prefixes, in the order of the sentences.
    prefixes: list[tuple[int, ...]] = [()] * B
    sentence, parent, log_p = np.arange(B), np.arange(B), np.zeros(B)
    while prefixes:
        # 1. Extend each prefix by its likeliest tokens. No other token can be among the best.
        tokens, more = top_k(step(prefixes, parent.tolist()), beam)  # both (N, beam)
        totals = log_p[:, None] + more

        # 2. Keep each sentence's `beam` best extensions.
        parent, choice = _best_of_each(sentence, totals, beam)
        sentence, token, log_p = sentence[parent], tokens[parent, choice], totals[parent, choice]
        prefixes = [(*prefixes[i], t) for i, t in zip(parent.tolist(), token.tolist(), strict=True)]

        # 3. Set aside those that have ended.
        ended = (token == eos) | (np.array([len(p) for p in prefixes]) >= longest[sentence])
        for row in np.flatnonzero(ended):
            s, output, total = sentence[row], prefixes[row], float(log_p[row])
            new = Hypothesis(output, total, total / length_penalty(len(output), alpha))
            finished[s] = sorted([*finished[s], new], key=lambda h: -h.score)[:n_best]
            if len(finished[s]) == n_best:
                # log P only falls, so a prefix can at best keep its own, under the mildest penalty.
                needed[s] = finished[s][-1].score * length_penalty(limits[s], alpha)

        # 4. Go on with the others, if they still have a chance.
        behind = log_p[sentence.searchsorted(sentence)] - log_p  # a sentence's first is its best
        alive = np.flatnonzero(~ended & (log_p > needed[sentence]) & ~(behind > _margin))
        sentence, parent, log_p = sentence[alive], parent[alive], log_p[alive]
        prefixes = [prefixes[row] for row in alive.tolist()]
    return finished


def _best_of_each(sentence: np.ndarray, totals: np.ndarray, beam: int) -> tuple[np.ndarray, ...]:
    """The rows and columns of each sentence's `beam` highest totals, best first."""
    owner, flat = sentence.repeat(totals.shape[1]), totals.ravel()
    order = np.lexsort((-flat, owner))  # by sentence, then by falling total; ties keep their order
    place = np.arange(len(order)) - owner.searchsorted(owner)  # within the sentence, from 0
    return np.unravel_index(order[(place < beam) & (flat[order] > -np.inf)], totals.shape)
