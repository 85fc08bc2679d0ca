"""The parser's step function: only tokens that lead to a tree over the sentence are allowed."""

from typing import NamedTuple

import numpy as np

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.data.tokenizer import EOS, UNK
from minitransformer.decoding.next_token import NextToken
from minitransformer.interfaces import TranslationModel

__all__ = ["NextBracket"]

_MOST_OPEN = 100


class _Place(NamedTuple):
    """How far one hypothesis has got."""

    sentence: int
    copied: int = 0  # subwords of the sentence
    owed: tuple[int, ...] = ()  # the closing bracket of each open phrase, innermost last
    empty: bool = False  # whether the innermost has no word yet


class NextBracket(NextToken):
    """The words are copied in order, so the model only ever chooses where the brackets go."""

    def __init__(
        self,
        model: TranslationModel,
        sentences: list[list[list[int]]],  # the subwords of each word
        closer: dict[int, int],  # for each opening bracket's id, the closing one's
        limits: list[int],
        cached: bool = True,
    ) -> None:
        self._pieces = [[piece for word in words for piece in word] for words in sentences]
        super().__init__(model, self._pieces, (), cached)
        self._breaks = [set(np.cumsum([0, *map(len, words)]).tolist()) for words in sentences]
        self._closer, self._limits = closer, limits
        self._first_word = max(closer.values()) + 1  # the brackets' ids come first
        self._places = [_Place(i) for i in range(len(sentences))]

    def __call__(self, prefixes: list[tuple[int, ...]], parents: list[int]) -> Array:
        self._places = [
            self._after(self._places[parent], prefix[-1]) if prefix else self._places[parent]
            for prefix, parent in zip(prefixes, parents, strict=True)
        ]
        return super().__call__(prefixes, parents)

    def _after(self, place: _Place, token: int) -> _Place:
        sentence, copied, owed, _ = place
        if token in self._closer:
            return _Place(sentence, copied, (*owed, self._closer[token]), empty=True)
        if owed and token == owed[-1]:
            return _Place(sentence, copied, owed[:-1])
        return _Place(sentence, copied + 1, owed)

    def _pool_words(self, logits: Array) -> None:
        """Any subword is a vote for going on to the next one, so give each the sum of them all."""
        xp, words = backend.array_module(logits), logits[:, self._first_word :]
        top = words.max(1, keepdims=True)
        words[...] = top + xp.log(xp.exp(words - top).sum(1, keepdims=True))
        logits[:, UNK] = words[:, 0]

    def _scores(self, states: Tensor, prefixes: list[tuple[int, ...]]) -> Array:
        logits = self._logits(states)
        penalty, may_open = np.full(logits.shape, -np.inf, np.float32, order="F"), []
        for row, (sentence, copied, owed, empty) in enumerate(self._places):
            pieces = self._pieces[sentence]
            left, between_words = len(pieces) - copied, copied in self._breaks[sentence]
            if left:
                penalty[row, pieces[copied]] = 0
            if owed and between_words and not empty:
                penalty[row, owed[-1]] = 0
            if not left and not owed:
                penalty[row, EOS] = 0
            # A phrase may open only if it, the words, the other phrases and EOS all still fit.
            room = self._limits[sentence] - len(prefixes[row]) - left - len(owed) - 1
            if left and between_words and room >= 2 and len(owed) < _MOST_OPEN:
                may_open.append(row)
        penalty[np.ix_(may_open, list(self._closer))] = 0
        self._pool_words(logits)
        return logits + backend.to_device(penalty, self._device)
