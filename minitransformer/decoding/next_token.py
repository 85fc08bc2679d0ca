"""The encoder-decoder as the step function that beam search calls."""

from collections.abc import Collection
from typing import Any

import numpy as np

from minitransformer import backend, nn
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.data.batching import Batch, pad
from minitransformer.data.tokenizer import EOS, UNK, Specials
from minitransformer.decoding.beam import Projected
from minitransformer.models import Transformer
from minitransformer.nn.layers import scores_by_table
from minitransformer.nn.overrides import forward_differs, probe_ids

__all__ = ["NextToken", "banned_after", "cache_is_sound", "output_table"]

_OURS = Specials()


class NextToken:
    """Encodes the sources once. Each call then scores the token that follows each prefix."""

    def __init__(
        self,
        model: Any,
        sources: list[list[int]],
        blank: Collection[int],
        cached: bool = True,
        ids: Specials = _OURS,
    ) -> None:
        self._model, self._blank, self._cache = model, blank, nn.KVCache() if cached else None
        self._ids, self._device = ids, backend.device_of(model.parameters()[0].data)
        self._whole = not cached and _forward_differs(model)
        self._source, self._lengths = (
            backend.to_device(array, self._device) for array in pad(sources, ids.end)
        )
        self._memory = model.encode(self._source, self._lengths)

    def __call__(self, prefixes: list[tuple[int, ...]], parents: list[int]) -> Array:
        rows = backend.to_device(np.array(parents), self._device)
        self._lengths = self._lengths[rows]
        if self._cache:
            self._cache.select(rows)  # it holds the memory's keys and values too
            target = [prefix[-1:] or (self._ids.start,) for prefix in prefixes]
        else:
            self._source, self._memory = self._source[rows], self._memory[rows]
            target = [(self._ids.start, *prefix) for prefix in prefixes]
        ids = np.array(target, np.int32)
        if self._whole:  # these are logits already, and the labels are what we are looking for
            states = self._model(Batch(self._source, self._lengths, ids, ids, ids.size))
        else:
            states = self._model.decode(ids, self._memory, self._lengths, self._cache)
        return self._scores(states[:, -1], prefixes)

    def _scores(self, states: Tensor, prefixes: list[tuple[int, ...]]) -> Array:  # (N, D)
        rows, tokens = (backend.to_device(x, self._device) for x in self._banned(prefixes))
        table = None if self._whole else output_table(self._model)
        if table is not None:  # the lines below, fused with the search
            return Projected(states.data, table, (rows, tokens))
        logits = self._logits(states)
        logits[rows, tokens] = -np.inf
        return logits

    def _logits(self, states: Tensor) -> Array:
        logits = states if self._whole else self._model.logits(states[:, None])[:, 0]
        return logits.data  # (N, V)

    def _banned(self, prefixes: list[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
        """The row and the token of each logit that is not allowed."""
        banned = [banned_after(prefix, self._ids, self._blank) for prefix in prefixes]
        rows = np.repeat(np.arange(len(banned)), [len(tokens) for tokens in banned])
        return rows, np.array([token for tokens in banned for token in tokens])


def banned_after(prefix: tuple[int, ...], ids: Specials, blank: Collection[int]) -> Collection[int]:
    """A sentence must not translate to nothing. It may open with a bare space, but only one."""
    if not prefix:
        return {*ids.never, ids.end}
    if len(prefix) == 1 and prefix[0] in blank:
        return {*ids.never, ids.end, *blank}
    return ids.never


def output_table(model: Any) -> Array | None:
    """The table (V, D) whose product with the states is the logits, unless those are a user's."""
    return model.embedding.table.data if scores_by_table(model, Transformer) else None


def _forward_differs(model: Any) -> bool:
    words = probe_ids(model.config)
    return forward_differs(model, Transformer, Batch.of([words, words[:3]], [words[:5], words]))


class _Logits(NextToken):
    def _scores(self, states: Tensor, prefixes: list[tuple[int, ...]]) -> Array:
        return self._logits(states)


def cache_is_sound(model: Any) -> bool:
    """Whether the cache changes nothing. A user's layer may mix positions without using it."""
    if _forward_differs(model):
        return False
    word, results = EOS + 1, []
    for cached in (True, False):
        step = _Logits(model, [[word]], (), cached)
        step([()], [0])
        try:
            results.append(backend.to_host(step([(word,), (UNK,)], [0, 0])))
        except ValueError:  # it read the memory, whose rows only the cache keeps in step
            return False
    return bool(np.allclose(results[0], results[1], rtol=1e-3, atol=1e-3))
