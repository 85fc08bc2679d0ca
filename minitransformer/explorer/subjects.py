"""The three kinds of model, made alike: each reads a sentence, and gives an answer to it."""

import unicodedata
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from minitransformer import nn, ops
from minitransformer.autograd import Tensor, no_grad
from minitransformer.backend import use_kernels
from minitransformer.data.batching import Batch, pad
from minitransformer.data.labels import piece_label, spelled_in_bytes
from minitransformer.data.running_text import MASK
from minitransformer.decoding.beam import Step, beam_search
from minitransformer.decoding.next_token import NextToken
from minitransformer.decoding.sampling import Sampler
from minitransformer.errors import UserError
from minitransformer.nn.attention_weights import calling_layer
from minitransformer.progress import printable
from minitransformer.tasks.common.logits import Logits
from minitransformer.tasks.common.overlap import training_pairs
from minitransformer.tasks.common.own_tokenizer import completed, target_ids
from minitransformer.tasks.translation.lengths import length_limits

__all__ = ["ALPHA", "BEAM", "Filling", "Generation", "Pair", "Subject", "Translation"]

BEAM, ALPHA = 4, 0.6  # the paper's, and the defaults of `translate`
_CONTINUATION = 12  # tokens
_NOT_FINITE = "The model's outputs are not finite: its training diverged."


class Pair(NamedTuple):
    """A sentence and an answer, as one forward pass takes them (teacher forcing)."""

    source: list[int]  # what the encoder of a translator reads; empty for the other kinds
    inputs: list[int]  # what the stack that makes predictions reads
    labels: list[int]  # the token that each of its positions should predict
    scored: list[int]  # the positions that belong to the answer


class Subject(ABC):
    def __init__(self, trained: Any, title: str) -> None:
        self.trained, self.model, self.title = trained, trained.model, title
        self.task, self.vocabulary = trained.task_name, completed(trained.tokenizer)
        self.modules = self.model.named_modules() if isinstance(self.model, nn.Module) else {}
        self.names = {id(layer): name for name, layer in self.modules.items()}
        with no_grad(), use_kernels("plain"):
            self._logits = Logits(self.model, self.task)

    @abstractmethod
    def read(self, sentence: str) -> list[int]: ...

    @abstractmethod
    def answer(self, ids: list[int]) -> list[int]:
        """The model's own translation, continuation, or words for the blanks."""

    @abstractmethod
    def given(self, sentence: str, target: str) -> list[int]:
        """The user's answer."""

    @abstractmethod
    def pair(self, ids: list[int], answer: list[int]) -> Pair: ...

    @abstractmethod
    def text(self, ids: list[int], answer: list[int]) -> str: ...

    def batch(self, pair: Pair) -> Batch:
        inputs, labels = np.array([pair.inputs], np.int32), np.array([pair.labels], np.int32)
        return Batch(*pad([pair.source], None), inputs, labels, labels.size)

    def logits(self, pair: Pair) -> Tensor:  # (1, T, V)
        return self._logits(self.batch(pair))

    def log_probabilities(self, pair: Pair) -> np.ndarray:  # (T, V)
        with no_grad():
            return ops.log_softmax(self.logits(pair)).numpy()[0]

    def running_layer(self) -> str:
        return self.names.get(id(calling_layer()), "")

    def spell(self, ids: list[int]) -> list[str]:
        """A label for each token of a sequence."""
        labels = map(piece_label if self._marks_words else printable, self._pieces(ids))
        return ["(space)" if label.isspace() else label for label in labels]

    def _pieces(self, ids: list[int]) -> list[str]:
        return self.vocabulary.pieces(ids)

    @cached_property
    def _marks_words(self) -> bool:
        """WordPiece marks continuations itself, and a vocabulary of words has none."""
        sample = range(0, len(self.vocabulary), len(self.vocabulary) // 200 + 1)
        return any(self._pieces([token])[0].startswith("▁") for token in sample)

    def suggestion(self) -> str:
        """A sentence to start with."""
        return ""


class Translation(Subject):
    def __init__(self, trained: Any, title: str) -> None:
        super().__init__(trained, title)
        self.start, self.end, _ = self.vocabulary.specials
        # Hooks normally turn the cache off. Ours treat each position by itself, so it can stay.
        self._cached = trained.can_use_cache()

    def read(self, sentence: str) -> list[int]:
        return self.vocabulary.encode([sentence])[0]

    def answer(self, ids: list[int]) -> list[int]:
        with no_grad():
            return self.search(ids, self.step(ids))

    def step(self, ids: list[int]) -> Step:
        words = self.vocabulary
        return NextToken(self.model, [ids], words.blank_ids, self._cached, words.specials)

    def search(self, ids: list[int], step: Step) -> list[int]:
        if not (found := beam_search(step, [self.limit(ids)], self.end, BEAM, ALPHA)[0]):
            raise UserError(_NOT_FINITE)
        return list(found[0].tokens)

    def limit(self, ids: list[int]) -> int:
        return length_limits([ids], self.model.config.max_length)[0]

    def given(self, sentence: str, target: str) -> list[int]:
        return [*target_ids(self.vocabulary, [target])[0], self.end]

    def pair(self, ids: list[int], answer: list[int]) -> Pair:
        return Pair([*ids, self.end], [self.start, *answer[:-1]], answer, [*range(len(answer))])

    def text(self, ids: list[int], answer: list[int]) -> str:
        return self.vocabulary.decode([token for token in answer if token != self.end])

    def suggestion(self) -> str:
        if self.trained.run_folder and not hasattr(self.vocabulary, "prefix"):
            with suppress(UserError):  # the run no longer holds its training data
                pairs = next(training_pairs(self.trained.run_folder))
                sources, _ = pairs.sides(range(min(len(pairs), 100)))
                chosen = min(sources, key=lambda ids: abs(len(ids) - 9))  # of a handy length
                return self.vocabulary.decode(chosen.tolist())
        return ""


class Generation(Subject):
    def __init__(self, trained: Any, title: str) -> None:
        super().__init__(trained, title)
        self._running, self._cached = trained.running_text, trained.can_use_cache()

    def read(self, sentence: str) -> list[int]:
        return self._running.prompt(sentence)

    def answer(self, ids: list[int]) -> list[int]:
        greedy, rng = Sampler(temperature=0), np.random.default_rng(0)
        count = min(_CONTINUATION, self.model.config.max_length - len(ids))
        return list(islice(self.trained.tokens(ids, greedy, rng, self._cached), count))

    def given(self, sentence: str, target: str) -> list[int]:
        """A word gets a space before it. A mark does not, nor does Chinese or Japanese."""
        is_word = target[0].isalnum() and unicodedata.east_asian_width(target[0]) != "W"
        ids, whole = self.read(sentence), self.read(sentence + " " * is_word + target)
        if whole[: len(ids)] != ids:
            raise UserError("A subword spans the text and its continuation. Split them elsewhere.")
        return whole[len(ids) :]

    def pair(self, ids: list[int], answer: list[int]) -> Pair:
        if len(whole := ids + answer) < 2:
            raise UserError("The model ends the text at once. Give it more, or a continuation.")
        first = len(ids) - 1 if answer else 0
        return Pair([], whole[:-1], whole[1:], [*range(first, len(whole) - 1)])

    def text(self, ids: list[int], answer: list[int]) -> str:
        before, whole = self._running.text(ids), self._running.text(ids + answer)
        return whole[len(before) :] if whole.startswith(before) else self._running.text(answer)

    def _pieces(self, ids: list[int]) -> list[str]:
        pieces = super()._pieces(ids)
        ours = self._running is not self.vocabulary
        return pieces if ours else spelled_in_bytes(ids, pieces, self._running.text)


class Filling(Subject):
    def __init__(self, trained: Any, title: str) -> None:
        super().__init__(trained, title)
        self._running = trained.running_text

    def read(self, sentence: str) -> list[int]:
        return self._running.with_blanks(sentence)

    def answer(self, ids: list[int]) -> list[int]:
        with no_grad():
            logits = self.logits(Pair([], ids, ids, [])).numpy()[0, self._blanks(ids)]
        if not np.isfinite(logits).all():
            raise UserError(_NOT_FINITE)
        logits[:, self._running.never] = -np.inf
        return logits.argmax(-1).tolist()

    def given(self, sentence: str, target: str) -> list[int]:
        ids, words, parts = self.read(sentence), target.split(), sentence.split(MASK)
        if len(words) != len(parts) - 1:
            raise UserError(f"Give one word for each {MASK}: {len(parts) - 1}, not {len(words)}.")
        filled = self.read("".join(map(str.__add__, parts, [*words, ""])))
        answer = [filled[i] for i in self._blanks(ids)] if len(filled) == len(ids) else []
        if self.pair(ids, answer).labels != filled:
            raise UserError(f"In the place of its {MASK}, each word must be exactly one subword.")
        return answer

    def pair(self, ids: list[int], answer: list[int]) -> Pair:
        """A position that is no blank should predict the token that it sees."""
        filled = dict(zip(self._blanks(ids), answer, strict=False))
        labels = [filled.get(i, token) for i, token in enumerate(ids)]
        return Pair([], ids, labels, [*filled] or [*range(len(ids))])

    def text(self, ids: list[int], answer: list[int]) -> str:
        return " ".join(map(self._running.word, answer))

    def batch(self, pair: Pair) -> Batch:
        return Batch.blanks([pair.inputs], [range(len(pair.inputs))], [pair.labels])

    def _blanks(self, ids: list[int]) -> list[int]:
        return [i for i, token in enumerate(ids) if token == self._running.mask]
