"""`beam_search` over a Transformer, with nothing left for the host to do at each token.

The position, the tokens and the beam's bookkeeping are arrays on the GPU, so one CUDA graph is a
whole step. The host replays it, and now and then asks whether any hypothesis is still alive.
"""

from collections.abc import Callable, Collection
from typing import Any, cast

import numpy as np
from minitransformer_kernels.cuda.beam import Beams, Rules
from minitransformer_kernels.cuda.gemm import gemm
from minitransformer_kernels.cuda.graphs import Graphs
from minitransformer_kernels.cuda.launch import packed
from minitransformer_kernels.cuda.loss import whole_vectors
from minitransformer_kernels.cuda.variants import numpy_dtype

from minitransformer import backend, nn
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.backend.precision import Plan, mixed_precision
from minitransformer.data.batching import pad
from minitransformer.data.tokenizer import PAD, Specials
from minitransformer.decoding.beam import Hypothesis, length_penalty
from minitransformer.decoding.gpu_cache import CardCache
from minitransformer.decoding.next_token import banned_after, output_table
from minitransformer.interfaces import TranslationModel
from minitransformer.nn.overrides import is_all_stock
from minitransformer.ops.deferred import fusing

__all__ = ["CardSearch"]

_STEPS_BETWEEN_LOOKS = 4  # a look leaves the card idle; a step too many changes nothing
_SHORT = 32  # source tokens. Padding up to here costs less than capturing graphs again.


class CardSearch:
    """Searches batches, longest first. Make a new one whenever the model may have changed.

    `plan` loses any part that turns out not to suit the model, and `say` is told why.
    """

    def __init__(
        self,
        model: TranslationModel,
        plan: Plan,
        ids: Specials,
        blank: Collection[int],
        how: tuple[int, float, int],  # beam, alpha, n_best
        say: Callable[[str], None],
    ) -> None:
        self.model, self._ids, self._blank = model, ids, list(blank)
        # A replay runs no Python, so it would skip what a user's code counts, keeps or prints.
        self.plan = plan._replace(graphs=plan.graphs and is_all_stock(model))
        self._how, self._say = how, say
        self._weights: _Weights | None = None
        self._space: _Workspace | None = None

    def __call__(self, sources: list[list[int]], limits: list[int]) -> list[list[Hypothesis]]:
        source, lengths = pad(sources, self._ids.end)
        space = self._space_for(len(source), source.shape[1], max(limits))
        found = space.search(source, lengths, limits)
        if space.graphs and not space.graphs.working:
            self.plan = self.plan._replace(graphs=False)
        if self.plan.precision != "float32" and backend.to_host(space.beams.stuck)[0]:
            self._say(f"Translating in float32, because the model overflows {self.plan.precision}.")
            self.plan, self._weights, self._space = Plan(graphs=self.plan.graphs), None, None
            return self(sources, limits)
        return found

    def _space_for(self, B: int, S: int, room: int) -> "_Workspace":
        """The last batch's arrays and graphs serve again, unless they are far too large."""
        old = self._space.shape if self._space and self.plan.graphs else (0, 0, 0)
        if not (old[0] >= B and S <= old[1] <= max(2 * S, _SHORT) and room <= old[2]):
            self._space = None  # first, to free its memory
            self._weights = self._weights or _Weights(self.model, self.plan)
            rules = self._rules(room, self._weights.filler)
            graphs = Graphs(self._say) if self.plan.graphs else None
            self._space = _Workspace(self.model, self._weights, (B, S, room), rules, graphs)
        return self._space  # type: ignore[return-value]

    def _rules(self, room: int, filler: range) -> Rules:
        (beam, alpha, n_best), ids = self._how, self._ids
        prefixes = (ids.end, ids.end), (), tuple(self._blank[:1])
        banned = [[*banned_after(prefix, ids, self._blank), *filler] for prefix in prefixes]
        penalties = np.array([length_penalty(length, alpha) for length in range(room + 1)])
        return Rules(ids.start, ids.end, banned, self._blank, penalties, beam, n_best)


class _Weights:
    """The model's weights, in the plan's precision."""

    def __init__(self, model: TranslationModel, plan: Plan) -> None:
        self.plan, self.dtype = plan, numpy_dtype(plan.precision.replace("float", "f"))
        tensors = cast(nn.Module, model).named_tensors().values()  # frozen ones too
        arrays = [tensor.data for tensor in tensors if tensor.dtype.kind == "f"]
        self.copies = [(x, x.astype(self.dtype, copy=False)) for x in arrays]
        self.table, self.filler = None, range(0)  # the tokens that only fill a vector
        if (table := output_table(model)) is not None:
            self.table = whole_vectors(next(copy for x, copy in self.copies if x is table))
            self.filler = range(len(table), len(self.table))


class _Workspace:
    """The arrays and graphs for batches of up to B sentences, S source tokens and `room` steps."""

    def __init__(
        self,
        model: TranslationModel,
        weights: _Weights,
        shape: tuple[int, int, int],
        rules: Rules,
        graphs: Graphs | None,
    ) -> None:
        self.model, self.weights, self.shape = model, weights, shape
        self.rules, self.graphs = rules, graphs
        # The encoder runs once a batch, so it matters little if, like T5's, it cannot be captured.
        self._starts = Graphs(lambda _: None) if graphs else None
        self._xp = xp = backend.array_module(weights.copies[0][0])
        self.beams = Beams(xp, shape[0], rules)
        self._cache = CardCache(self.beams, weights.dtype)
        self._lengths = xp.empty((shape[0], rules.beam), np.int32)  # of each row's source
        self._memory: Any = None

    def search(
        self, source: np.ndarray, lengths: np.ndarray, limits: list[int]
    ) -> list[list[Hypothesis]]:
        # A row for each sentence: its length, its limit and its ids. A filler ends at once.
        inputs, (B, S) = np.full((self.shape[0], 2 + self.shape[1]), PAD, np.int32), source.shape
        inputs[:, :2] = 1
        inputs[:B, 0], inputs[:B, 1], inputs[:B, 2 : 2 + S] = lengths, limits, source
        with mixed_precision(self.weights.plan, self.weights.copies), fusing():
            self._start(inputs)
            steps = 1
            while steps < max(limits) and (steps % _STEPS_BETWEEN_LOOKS or self._any_alive()):
                self._go_on()
                steps += 1
        shape = steps, -1, self.rules.beam
        history = [backend.to_host(x[:steps]).reshape(shape)[:, :B] for x in self.beams.history]
        return _best_hypotheses(history, np.array(limits), self.rules)

    def _any_alive(self) -> bool:
        return not backend.to_host(self.beams.done).all()

    def _start(self, inputs: np.ndarray) -> None:
        if self._starts:
            self._starts.run("first", self._first_step, inputs)
        else:
            self._first_step(self._xp.asarray(inputs))

    def _go_on(self) -> None:
        if self.graphs:
            self.graphs.run("next", lambda _: self._step(), None, warm=True)
        else:
            self._step()

    def _first_step(self, inputs: Array) -> None:
        lengths, limits, source = inputs[:, 0].copy(), inputs[:, 1], inputs[:, 2:].copy()
        memory = self.model.encode(source, lengths).data
        if self._memory is None:  # what a graph makes would not outlast its replay
            self._memory = self._xp.empty_like(memory)
        self._memory[...], self._lengths[...] = memory, lengths[:, None]
        self.beams.reset(limits)
        self._step(first=True)

    def _step(self, first: bool = False) -> None:
        self._cache.begin_step(first)
        memory, lengths = Tensor(self._memory), self._lengths.reshape(-1)
        states = self.model.decode(self.beams.tokens, memory, lengths, self._cache)  # (rows, 1, D)
        if (table := self.weights.table) is None:
            logits = packed(self.model.logits(states).data[:, 0])
        else:
            rows = packed(states.data[:, 0], table.dtype)
            logits = gemm(rows, table.T, self._xp.empty((len(rows), len(table)), np.float32))
        self.beams.advance(logits)
        self._cache.length = 0  # `decode` left a temporary there, which would pin the graphs' pool


def _best_hypotheses(
    history: list[np.ndarray], limits: np.ndarray, rules: Rules
) -> list[list[Hypothesis]]:
    """Rank all that ended, and follow their back pointers. The history is (steps, B, beam)."""
    tokens, parents, log_p = history
    (steps, B, beam), sentences = tokens.shape, np.arange(len(limits))[:, None]
    lengths = np.arange(1, steps + 1)[:, None, None]
    ended = (tokens == rules.end) | (lengths >= limits[:, None])
    scores = np.where(ended, log_p / rules.penalties[lengths], -np.inf)
    ranked = np.argsort(-scores.swapaxes(0, 1).reshape(B, -1), kind="stable")[:, : rules.n_best]
    last, rows = np.divmod(ranked, beam)  # (B, n_best)
    log_p, scores = log_p[last, sentences, rows], scores[last, sentences, rows]

    paths = np.empty((*rows.shape, steps), np.int32)
    for t in reversed(range(steps)):
        paths[:, :, t] = tokens[t, sentences, rows]
        rows = np.where(t <= last, parents[t, sentences, rows], rows)
    return [
        [
            Hypothesis(tuple(path[: t + 1]), total, score)
            for path, t, total, score in zip(*own, strict=True)
            if score > -np.inf
        ]
        for own in zip(*(x.tolist() for x in (paths, last, log_p, scores)), strict=True)
    ]
