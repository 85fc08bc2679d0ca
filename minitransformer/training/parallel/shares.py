"""One worker's share of a step, and its gradient."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from minitransformer.autograd import dropout_on
from minitransformer.autograd.accumulation import gradients_into
from minitransformer.backend import Array
from minitransformer.data.batching import Batch
from minitransformer.interfaces import Model

__all__ = ["Share", "share_out"]

_LEAST_TOKENS = 128  # with fewer, a worker would spend most of its time in the interpreter


class Share(NamedTuple):
    slices: list[tuple[int, Batch]]  # each with its first sentence's place in the step
    tokens: int  # of the whole step
    step: int
    seed: int
    smoothing: float

    def add_gradients(self, model: Model, totals: Mapping[Any, Array]) -> float:
        """Forward and backward. Adds to the parameters' totals, and returns the share's loss."""
        total = 0.0
        for first_sentence, batch in self.slices:
            with dropout_on(self.step, self.seed, first_sentence=first_sentence):
                loss = model.loss(batch, self.smoothing) / self.tokens
            with gradients_into(totals):
                loss.backward()
            total += loss.item()
        return total


def share_out(batches: Sequence[Batch], chosen: range, count: int) -> list[list[tuple[int, Batch]]]:
    """The slices of each of up to `count` workers. Each takes some rows of every chosen batch."""
    shares: list[list[tuple[int, Batch]]] = [[] for _ in range(count)]
    before = [0, *accumulate(map(len, batches))]
    for batch, sentences in ((batches[i], before[i]) for i in chosen):
        parts = max(min(count, len(batch), batch.tokens // _LEAST_TOKENS), 1)
        for i in range(parts):
            start, stop = i * len(batch) // parts, (i + 1) * len(batch) // parts
            shares[i].append((sentences + start, batch.rows(start, stop)))
    return [share for share in shares if share] or [[]]
