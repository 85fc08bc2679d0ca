"""Scoring only the tokens that a sentence's translation is likely to need.

The output layer is the largest part of decoding a token. But a translation is made of common words
and of words that, in the training data, came with those of its source: about a thousand.
"""

from collections.abc import Collection, Sequence

import numpy as np

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.data.batching import Pairs
from minitransformer.data.tokenizer import EOS, Specials
from minitransformer.decoding.next_token import NextToken, banned_after, output_table
from minitransformer.decoding.top_k import Listed
from minitransformer.interfaces import TranslationModel

__all__ = ["MARGIN", "NextListedToken", "Shortlist", "listed_logits"]

MARGIN = 3.0  # in log P; a prefix this far behind the best seldom wins, so the search drops it
_COMMON = 400  # tokens that are on every list
_PARTNERS = 60  # that each source token adds
_EXAMPLES = 200  # pairs that are looked at for each source token
_MOST_PAIRS = 500_000  # of a corpus, among which to find those


class Shortlist:
    """Which target tokens go with each source token, counted in some corpora."""

    def __init__(self, corpora: Sequence[Pairs], vocab_size: int) -> None:
        V = vocab_size
        sides = [c.sides(range(0, len(c), len(c) // _MOST_PAIRS + 1)) for c in corpora]
        sources, targets = ([ids for own in sides for ids in own[side]] for side in (0, 1))
        frequency = np.bincount(np.concatenate(targets), minlength=V)
        self._common = np.append(np.argsort(-frequency, kind="stable")[:_COMMON], EOS)
        source, target, count = _meetings(sources, targets, V)
        rare = ~np.isin(target, self._common)
        source, target, count = source[rare], target[rare], count[rare]
        # A frequent token meets every other by chance, so its count is worth less.
        order = np.lexsort((-count / frequency[target] ** 0.25, source))
        place = _places(source)
        kept = place < _PARTNERS
        self._partners = np.full((V, _PARTNERS), EOS, np.int32)
        self._partners[source[kept], place[kept]] = target[order][kept]

    def of(self, sources: list[list[int]]) -> np.ndarray:
        """A row of ids for each sentence, padded with -1. A name may be copied, so has its own."""
        found = [np.union1d(self._common, np.append(self._partners[ids], ids)) for ids in sources]
        lists = np.full((len(found), max(map(len, found))), -1, np.int32)
        for row, ids in zip(lists, found, strict=True):
            row[: len(ids)] = ids
        return lists


def _meetings(sources: list, targets: list, V: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each source token and target token that share a pair, in rising order, and how often."""
    tokens, sizes = np.concatenate(sources), np.array([len(ids) for ids in targets])
    pair = np.arange(len(sources)).repeat([len(ids) for ids in sources])
    shuffled = np.random.default_rng(0).permutation(len(tokens))  # a corpus may be sorted
    order = shuffled[np.argsort(tokens[shuffled], kind="stable")]
    order = order[_places(tokens[order]) < _EXAMPLES]
    tokens, pair = tokens[order], pair[order]
    # Each of these occurrences meets every token of its pair's target.
    occurrence = np.arange(len(pair)).repeat(sizes[pair])
    met = np.concatenate(targets)[(sizes.cumsum() - sizes)[pair][occurrence] + _places(occurrence)]
    keys, count = np.unique(tokens[occurrence].astype(np.int64) * V + met, return_counts=True)
    return *np.divmod(keys, V), count


def _places(ordered: np.ndarray) -> np.ndarray:
    """Each entry's place among its equals: 0, 1, 0, 0, 1, 2 for 4, 4, 5, 7, 7, 7."""
    counts = np.bincount(ordered)
    return np.arange(len(ordered)) - (counts.cumsum() - counts)[ordered]


@backend.fusable
def listed_logits(states: Array, table: Array, *, lists: Array, owners: Array) -> Array:
    """Logits (N, L). Row n scores the tokens lists[owners[n]], and has -inf where that is -1."""
    logits = [table[lists[owner]] @ state for state, owner in zip(states, owners, strict=True)]
    return np.where(lists[owners] < 0, -np.inf, np.array(logits, states.dtype))


class NextListedToken(NextToken):
    """`NextToken`, with the softmax over each sentence's own list. It is for the CPU."""

    def __init__(
        self,
        model: TranslationModel,
        sources: list[list[int]],
        blank: Collection[int],
        ids: Specials,
        shortlist: Shortlist,
    ) -> None:
        super().__init__(model, sources, blank, ids=ids)
        self._lists, self._owners = shortlist.of(sources), np.arange(len(sources))
        self._lists[np.isin(self._lists, ids.never)] = -1

    def __call__(self, prefixes: list[tuple[int, ...]], parents: list[int]) -> Array:
        self._owners = self._owners[parents]
        return super().__call__(prefixes, parents)

    def _scores(self, states: Tensor, prefixes: list[tuple[int, ...]]) -> Array:
        arrays = states.data, output_table(self._model)
        where = {"lists": self._lists, "owners": self._owners}
        logits = backend.choose(listed_logits, *arrays, **where)(*arrays, **where)
        for row, prefix in enumerate(prefixes if len(prefixes[0]) < 2 else ()):
            for token in {*banned_after(prefix, self._ids, self._blank)} - {*self._ids.never}:
                logits[row, self._lists[self._owners[row]] == token] = -np.inf
        return Listed(logits, **where)
