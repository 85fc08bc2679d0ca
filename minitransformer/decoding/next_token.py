"""The encoder-decoder as the step function that beam search calls."""

from collections.abc import Callable, Collection

import numpy as np

from minitransformer import backend, nn
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.config import ModelConfig
from minitransformer.data.batching import Batch, pad
from minitransformer.data.tokenizer import EOS, UNK, Specials
from minitransformer.decoding.top_k import Projected
from minitransformer.interfaces import TranslationModel
from minitransformer.nn.hooks import is_hooked
from minitransformer.nn.overrides import forward_differs, is_all_stock, logit_table, probe_ids

__all__ = [
    "NextLogits",
    "NextToken",
    "banned_after",
    "banned_logits",
    "cache_is_sound",
    "output_table",
    "same_when_long",
]

_OURS = Specials()
_LONG = 512  # tokens


class NextToken:
    """Encodes the sources once. Each call then scores the token that follows each prefix."""

    def __init__(
        self,
        model: TranslationModel,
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
            last = [prefix[-1] if prefix else self._ids.start for prefix in prefixes]
            ids = np.array(last, np.int32)[:, None]
        else:
            self._source, self._memory = self._source[rows], self._memory[rows]
            ids = np.array([(self._ids.start, *prefix) for prefix in prefixes], np.int32)
        if self._whole:  # these are logits already, and the labels are what we are looking for
            states = self._model(Batch(self._source, self._lengths, ids, ids, ids.size))
        else:
            states = self._model.decode(ids, self._memory, self._lengths, self._cache)
        return self._scores(states[:, -1], prefixes)

    def _scores(self, states: Tensor, prefixes: list[tuple[int, ...]]) -> Array:  # (N, D)
        banned = banned_logits(prefixes, self._ids, self._blank)
        rows, tokens = (backend.to_device(x, self._device) for x in banned)
        table = None if self._whole else output_table(self._model)
        if table is not None:  # the lines below, fused with the search
            return Projected(states.data, table, (rows, tokens))
        logits = self._logits(states)
        logits[rows, tokens] = -np.inf
        return logits

    def _logits(self, states: Tensor) -> Array:
        logits = states if self._whole else self._model.logits(states[:, None])[:, 0]
        return logits.data  # (N, V)


class NextLogits(NextToken):
    """The logits themselves, with no token ruled out."""

    def _scores(self, states: Tensor, prefixes: list[tuple[int, ...]]) -> Array:
        table = None if self._whole else output_table(self._model)
        return self._logits(states) if table is None else states.data @ table.T


def banned_logits(
    prefixes: list[tuple[int, ...]], ids: Specials, blank: Collection[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The row and the token of each logit that is not allowed."""
    if len(prefixes[0]) > 1:  # by now the same for every row, since all have one length
        rows = np.arange(len(prefixes))
        return rows.repeat(len(ids.never)), np.tile(np.array(ids.never, int), len(rows))
    banned = [banned_after(prefix, ids, blank) for prefix in prefixes]
    rows = np.repeat(np.arange(len(banned)), [len(tokens) for tokens in banned])
    return rows, np.array([token for tokens in banned for token in tokens])


def banned_after(prefix: tuple[int, ...], ids: Specials, blank: Collection[int]) -> Collection[int]:
    """A sentence must not translate to nothing. It may open with a bare space, but only one."""
    if not prefix:
        return {*ids.never, ids.end}
    if len(prefix) == 1 and prefix[0] in blank:
        return {*ids.never, ids.end, *blank}
    return ids.never


def output_table(model: TranslationModel) -> Array | None:
    """The table (V, D) whose product with the states is the logits, unless those are a user's."""
    table = logit_table(model)
    return None if table is None else table.data


def _forward_differs(model: TranslationModel) -> bool:
    def stages(batch: Batch) -> Tensor:
        memory = model.encode(batch.source, batch.source_lengths)
        return model.logits(model.decode(batch.target, memory, batch.source_lengths, None))

    words = probe_ids(model.config)
    return forward_differs(model, Batch.of([words, words[:3]], [words[:5], words]), stages)


def cache_is_sound(model: TranslationModel) -> bool:
    """Whether the cache changes nothing. A user's layer may mix positions without using it."""
    if is_hooked(model) or _forward_differs(model):  # a hook is shown whole sequences
        return False
    word, results = EOS + 1, []
    for cached in (True, False):
        step = NextLogits(model, [[word]], (), cached)
        try:
            step([()], [0])
            results.append(backend.to_host(step([(word,), (UNK,)], [0, 0])))
        except (ValueError, IndexError):  # such as from the memory, whose rows stay as they were
            return False
    if not np.allclose(results[0], results[1], rtol=1e-3, atol=1e-3):
        return False
    if is_all_stock(model):
        return True
    source, lengths = pad([probe_ids(model.config)], EOS)
    memory = model.encode(source, lengths)
    return same_when_long(model.config, lambda ids, c: model.decode(ids, memory, lengths, c))


def same_when_long(
    config: ModelConfig, decode: Callable[[np.ndarray, nn.KVCache | None], Tensor]
) -> bool:
    """Whether a cache changes nothing for a late token, where a home-made window would show."""
    ids, cache = np.array([probe_ids(config, _LONG)], np.int32), nn.KVCache()
    if ids.shape[1] < 2:
        return True
    try:
        decode(ids[:, :-1], cache)
        cached, whole = decode(ids[:, -1:], cache), decode(ids, None)
    except (ValueError, IndexError):
        return False
    return bool(np.allclose(cached.numpy()[:, -1], whole.numpy()[:, -1], rtol=1e-3, atol=1e-3))
