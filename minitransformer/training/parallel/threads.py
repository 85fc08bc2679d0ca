"""A step's gradient on several CPU threads."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from minitransformer.autograd import dropout_on
from minitransformer.autograd.accumulation import gradients_into
from minitransformer.data.batching import Batch
from minitransformer.hardware.threads import Workers
from minitransformer.interfaces import Model, Optimizer

__all__ = ["ThreadGradients"]

_LEAST_TOKENS = 128  # a thread with fewer would spend its time waiting for the interpreter


class ThreadGradients:
    """Each worker takes a slice of every batch, and adds its gradients into its own buffer.

    The buffers are summed in a fixed order, so a run repeats exactly for a given number of workers.
    """

    def __init__(
        self, model: Model, optimizer: Optimizer, smoothing: float, seed: int, workers: Workers
    ) -> None:
        self.model, self.optimizer, self.workers = model, optimizer, workers
        self.smoothing, self.seed = smoothing, seed
        self._buffers = [optimizer.grads]
        self._views = [optimizer.views(optimizer.grads)]  # of each buffer, by parameter

    def __call__(self, batches: Sequence[Batch], step: int, chosen: range) -> float:
        """The chosen batches' part of the step's loss. `optimizer.grads` gets its gradient."""
        tokens = sum(batch.tokens for batch in batches)
        shares = self._share_out(batches, chosen) or [[]]
        while len(self._buffers) < len(shares):
            self._buffers.append(np.empty_like(self.optimizer.grads))
            self._views.append(self.optimizer.views(self._buffers[-1]))

        def work(worker: int) -> float:
            self._buffers[worker].fill(0)
            total = 0.0
            for first_sentence, batch in shares[worker]:
                with dropout_on(step, self.seed, first_sentence=first_sentence):
                    loss = self.model.loss(batch, self.smoothing) / tokens
                with gradients_into(self._views[worker]):
                    loss.backward()
                total += loss.item()
            return total

        losses = self.workers.map(work, range(len(shares)))
        for buffer in self._buffers[1 : len(shares)]:
            self.optimizer.grads += buffer
        return sum(losses)

    def _share_out(self, batches: Sequence[Batch], chosen: range) -> list[list[tuple[int, Batch]]]:
        """For each worker, its slices, each with its first sentence's place in the step."""
        shares: list[list[tuple[int, Batch]]] = [[] for _ in range(self.workers.count)]
        before = [0, *accumulate(map(len, batches))]
        for batch, sentences in ((batches[i], before[i]) for i in chosen):
            parts = max(min(self.workers.count, len(batch), batch.tokens // _LEAST_TOKENS), 1)
            for i in range(parts):
                start, stop = i * len(batch) // parts, (i + 1) * len(batch) // parts
                shares[i].append((sentences + start, batch.rows(start, stop)))
        return [share for share in shares if share]
