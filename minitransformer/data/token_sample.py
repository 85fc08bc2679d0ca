"""Choosing the tokens that a batch is scored against, for sampled softmax."""

from dataclasses import dataclass

import numpy as np

from minitransformer.data.batching import Batch, Pairs

__all__ = ["SampledBatch", "Sampler"]

_MOST_SENTENCES = 100_000  # that are counted


@dataclass(frozen=True)
class SampledBatch(Batch):
    """Its slices keep the whole sample, so the loss does not depend on how it is shared out."""

    sample: np.ndarray  # (C,) ids in rising order, among them every label
    counts: np.ndarray  # (C,) how many tokens of the vocabulary each stands for

    def rows(self, start: int, stop: int) -> "SampledBatch":
        part = super().rows(start, stop)
        return SampledBatch(**vars(part), sample=self.sample, counts=self.counts)


class Sampler:
    """Takes a batch's own labels, and about `extra` other tokens at random."""

    def __init__(self, pairs: Pairs, vocab_size: int, extra: int) -> None:
        targets = pairs.sides(range(0, len(pairs), len(pairs) // _MOST_SENTENCES + 1))[1]
        # Common tokens are the likeliest rivals. The root leaves every token a fair chance.
        self._odds = np.sqrt(np.bincount(np.concatenate(targets), minlength=vocab_size) + 0.5)
        self._extra = extra

    def __call__(self, batch: Batch, rng: np.random.Generator) -> SampledBatch:
        others = np.ones(len(self._odds), bool)
        others[batch.labels.clip(0)] = False  # a padding of -1 is no token
        chance = np.ones(len(others))
        if others.sum() > self._extra:
            odds = self._odds[others]
            chance[others] = np.minimum(self._extra * odds / odds.sum(), 1)
        sample = np.flatnonzero(rng.random(len(chance)) < chance)
        counts = (1 / chance[sample]).astype(np.float32)
        return SampledBatch(**vars(batch), sample=sample, counts=counts)
