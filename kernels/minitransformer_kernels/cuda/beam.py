"""Beam search's bookkeeping, on the card, in arrays that never change shape.

Each sentence owns `beam` rows from start to end. A row whose hypothesis has ended, or was pruned,
has a log-probability of -inf. Every step writes down what each row chose and which row it came
from, and the host follows those back pointers once, when the search is over.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32

from minitransformer_kernels.cuda.language import (
    LOWEST,
    ONE,
    WARP,
    ZERO,
    Array,
    Floats,
    Int,
    Ints,
    cuda,
    lanes_max,
)
from minitransformer_kernels.cuda.launch import kernel
from minitransformer_kernels.cuda.loss import NEVER
from minitransformer_kernels.cuda.top_k import likeliest

__all__ = ["Beams", "Rules"]

_MOST_BEAM = 1024


class Sizes(NamedTuple):
    rows: Int  # sentences * beam
    room: Int  # the most steps
    beam: Int
    k: Int  # candidates from each row
    n_best: Int
    end: Int  # the token that ends a hypothesis


@kernel(block=(WARP,))
def _ban(
    logits: Floats,  # (rows, V)
    banned: Ints,  # (3, count): for any step, for the first, and for the second after a blank
    blank: Ints,  # (blanks,)
    tokens: Ints,
    position: Ints,
    V: Int,
    count: Int,
    blanks: Int,
) -> None:
    row, t = cuda.blockIdx.x, position[0]
    rule = 1 if t == 0 else 0
    for i in range(blanks if t == 1 else 0):
        rule = 2 if blank[i] == tokens[row] else rule
    for i in range(cuda.threadIdx.x, count, WARP):
        logits[row * V + banned[rule * count + i]] = NEVER


@kernel(block=(WARP,))
def _extend(
    candidates: Ints,  # (rows, k): each row's likeliest tokens, best first
    candidate_log_p: Floats,
    log_p: Floats,  # (rows,)
    past_tokens: Ints,  # out (room, rows), at this position
    past_parents: Ints,  # likewise; counted from the sentence's first row
    past_log_p: Floats,
    stuck: Ints,  # out (1,): set if a live row has no candidate, which means a NaN
    position: Ints,
    n: Sizes,
) -> None:
    """A warp merges its sentence's sorted lists, and keeps the best `beam`. Ties go to low rows."""
    taken = cuda.shared.array(_MOST_BEAM, int32)  # from each row's list; row j is lane j % WARP's
    lane, first = cuda.threadIdx.x, cuda.blockIdx.x * n.beam
    now = position[0] * n.rows + first
    for j in range(lane, n.beam, WARP):
        taken[j] = 0
        if log_p[first + j] > NEVER and not candidate_log_p[(first + j) * n.k] > NEVER:
            stuck[0] = 1
    for place in range(n.beam):
        top, row, token = NEVER, 0, n.end
        for j in range(lane, n.beam, WARP):
            at = (first + j) * n.k + taken[j]
            if taken[j] < n.k and log_p[first + j] + candidate_log_p[at] > top:
                top, row, token = log_p[first + j] + candidate_log_p[at], j, candidates[at]
        wins = top == lanes_max(top, WARP)
        winner = int32(-lanes_max(-float32(row) if wins else LOWEST, WARP))
        if lane == winner % WARP:
            past_tokens[now + place], past_parents[now + place] = token, row
            past_log_p[now + place] = top
            taken[row] += 1


@cuda.jit(device=True)
def _insert(best: Floats, first: int, count: int, score: Any) -> None:
    """Keep the `count` highest scores, best first."""
    for i in range(first, first + count):
        if score > best[i]:
            best[i], score = score, best[i]


@kernel(block=(WARP,))
def _settle(
    past_tokens: Ints,
    past_parents: Ints,
    past_log_p: Floats,
    limits: Ints,  # (sentences,)
    penalties: Floats,  # (room + 1,): the length penalty for each length
    best: Floats,  # (sentences, n_best): the scores of the best hypotheses that have ended
    tokens: Ints,  # out (rows,)
    log_p: Floats,  # out (rows,)
    slots: Ints,  # out (rows, room): where each row's keys and values lie in the cache
    done: Ints,  # out (sentences,): whether none of its rows is alive
    position: Ints,
    n: Sizes,
) -> None:
    """End or prune what `_extend` chose, and make the rest ready for the next step."""
    lane, sentence, t = cuda.threadIdx.x, cuda.blockIdx.x, position[0]
    first, limit = sentence * n.beam, limits[sentence]
    now, last_step = t * n.rows + first, t + 1 >= limit
    if lane == 0:
        for j in range(n.beam):
            if last_step or past_tokens[now + j] == n.end:
                _insert(best, sentence * n.n_best, n.n_best, past_log_p[now + j] / penalties[t + 1])
    cuda.syncthreads()

    # log P only falls, so a prefix can at best keep its own, under the mildest penalty.
    needed, any_alive = best[(sentence + 1) * n.n_best - 1] * penalties[limit], ZERO
    for j in range(lane, n.beam, WARP):
        row, token, total = first + j, past_tokens[now + j], past_log_p[now + j]
        tokens[row], log_p[row] = token, NEVER
        if token != n.end and not last_step and total > needed:
            log_p[row], any_alive, ancestor = total, ONE, row
            slots[row * n.room + t + 1] = (t + 1) * n.rows + row
            for s in range(t, -1, -1):
                ancestor = first + past_parents[s * n.rows + ancestor]
                slots[row * n.room + s] = s * n.rows + ancestor
    any_alive = lanes_max(any_alive, WARP)
    if lane == 0:
        done[sentence] = 0 if any_alive > ZERO else 1


class Rules(NamedTuple):
    """What a search may write, and how it ranks. These are on the host."""

    start: int
    end: int
    banned: Sequence[Sequence[int]]  # at any step; at the first; at the second, after a blank
    blank: Sequence[int]
    penalties: np.ndarray  # the length penalty for each length, from 0 to the longest
    beam: int
    n_best: int


class Beams:
    """Call `reset`, then `advance` with the logits that follow `tokens`, until all are `done`.

    The cache must keep the key of row r at step t in slot t * rows + r.
    """

    def __init__(self, xp: Any, sentences: int, rules: Rules) -> None:
        if not 1 <= rules.n_best <= rules.beam <= _MOST_BEAM:
            raise ValueError(f"Need 1 <= n_best <= beam <= {_MOST_BEAM}.")
        rows, room = sentences * rules.beam, len(rules.penalties) - 1
        self._sizes = Sizes(rows, room, rules.beam, rules.beam, rules.n_best, rules.end)
        self._start, self._penalties = rules.start, xp.asarray(rules.penalties.astype(float32))
        count = max(map(len, rules.banned))  # shorter lists repeat themselves
        self._banned = xp.asarray(np.array([np.resize(ids, count) for ids in rules.banned], int32))
        self._blank = xp.asarray(np.array([*rules.blank, -1], int32))  # never empty
        self._last_banned = max(map(max, rules.banned))
        self._rows = xp.arange(rows, dtype=int32)
        self._limits, self._best = (
            xp.empty(sentences, int32),
            xp.empty((sentences, rules.n_best), float32),
        )
        self._log_p = xp.empty((sentences, rules.beam), float32)
        self.position, self.stuck = xp.empty(1, int32), xp.empty(1, int32)
        self.tokens, self.done = xp.empty((rows, 1), int32), xp.empty(sentences, int32)
        self.slots = xp.zeros((rows, room), int32)  # so that a dead row too reads real slots
        # For each step and row: its token, its parent and its log-probability.
        self.history = [xp.empty((room, rows), dtype) for dtype in (int32, int32, float32)]

    def reset(self, limits: Array) -> None:
        """Sentence i may get limits[i] tokens. It starts with one live row, the empty prefix."""
        self._limits[...], self.slots[:, 0] = limits, self._rows
        for array, value in ((self.position, 0), (self.stuck, 0), (self.tokens, self._start)):
            array.fill(value)
        self._best.fill(NEVER)
        self._log_p.fill(NEVER)
        self._log_p[:, 0] = 0

    def advance(self, logits: Array) -> None:
        """One step, from contiguous float32 logits (rows, V), which are overwritten."""
        position, sentences, V = self.position, len(self.done), logits.shape[1]
        n, counts = (
            self._sizes._replace(k=min(self._sizes.beam, V)),
            self._banned.shape[1:] + self._blank.shape,
        )
        if len(logits) != n.rows or self._last_banned >= V:
            raise ValueError(f"Logits of shape {logits.shape} do not fit this search.")
        _ban[n.rows](logits, self._banned, self._blank, self.tokens, position, V, *counts)
        candidates = likeliest(logits, k=n.k)
        _extend[sentences](*candidates, self._log_p, *self.history, self.stuck, position, n)
        results = self._best, self.tokens, self._log_p, self.slots, self.done
        _settle[sentences](*self.history, self._limits, self._penalties, *results, position, n)
        position += 1
