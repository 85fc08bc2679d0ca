"""The one function that turns a step's micro-batches into gradients."""

import warnings
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from minitransformer import backend
from minitransformer.autograd import dropout_on
from minitransformer.autograd.accumulation import gradients_into
from minitransformer.backend import Array
from minitransformer.backend.dispatch import cpu_precision
from minitransformer.backend.precision import FLOAT32, Plan
from minitransformer.data.batching import Batch
from minitransformer.hardware.mpi import Ranks
from minitransformer.hardware.threads import Workers
from minitransformer.optim import Adam

__all__ = ["Gradients"]

_LEAST_TOKENS = 128  # a thread with fewer would spend its time waiting for the interpreter


class Gradients:
    """Call it with a step's batches, and `optimizer.grads` holds the mean gradient per token.

    Each worker takes a slice of every batch and adds into its own buffer. The buffers are summed
    in a fixed order, so a run repeats exactly for a given number of workers. A GPU has no
    workers: it follows `plan`, in `card_gradients.py`, and tells `say` if it has to depart from it.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Adam,
        workers: Workers,
        smoothing: float,
        seed: int,
        plan: Plan = FLOAT32,
        say: Callable[[str], None] = warnings.warn,
        ranks: Ranks | None = None,
    ) -> None:
        self.model, self.optimizer, self.workers = model, optimizer, workers
        self.smoothing, self.seed, self.plan, self.ranks = smoothing, seed, plan, ranks
        self._buffers = [optimizer.grads]
        self._views = [optimizer.views(optimizer.grads)]  # of each buffer, by parameter
        self.card = None
        if backend.device_of(optimizer.grads) == "cuda":
            from minitransformer.training.card_gradients import CardGradients

            self.card = CardGradients(model, optimizer, smoothing, seed, plan, say)

    @property
    def loss_scale(self) -> list[float] | None:
        """What a checkpoint keeps of fp16's loss scaling. Other precisions have none."""
        return None if self.card is None or self.card.scale is None else self.card.scale.tolist()

    @loss_scale.setter
    def loss_scale(self, saved: list[float] | None) -> None:
        if saved and self.card and self.card.scale is not None:
            self.card.scale[...] = backend.to_device(np.array(saved, np.float32), "cuda")

    def __call__(self, batches: Sequence[Batch], step: int) -> float | Array:
        """Returns the mean loss per target token: on a GPU, as an array that it has yet to fill."""
        if self.ranks is None:
            return self._of(batches, step, range(len(batches)))
        self.ranks.tell("step", batches, step)
        return self.with_ranks(batches, step)

    def with_ranks(self, batches: Sequence[Batch], step: int) -> float | Array:
        """Every MPI rank's step: take rank 0's weights, and give it the gradient of a share."""
        ranks: Any = self.ranks
        with ranks.together():
            ranks.broadcast(self.optimizer.weights)
            own = self._of(batches, step, range(ranks.rank, len(batches), ranks.size))
            loss = own.reshape(1) if self.card else np.array([own], np.float32)
            ranks.add_up(self.optimizer.grads)
            ranks.add_up(loss)
        return loss.reshape(()) if self.card else float(loss[0])

    def _of(self, batches: Sequence[Batch], step: int, chosen: range) -> Any:
        """The chosen batches' part of the whole step's loss and gradient."""
        if self.card:
            return self.card(batches, step, chosen)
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
                    # Divide by the whole step's tokens: a mean of means would favour small batches.
                    loss = self.model.loss(batch, self.smoothing) / tokens
                with gradients_into(self._views[worker]):
                    loss.backward()
                total += loss.item()
            return total

        with cpu_precision(self.plan.precision):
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
