"""Choosing how to take a training step: as `train_step` is written, or shared out."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from minitransformer import backend
from minitransformer.autograd.accumulation import gradients_into
from minitransformer.autograd.modes import switched
from minitransformer.backend import Array
from minitransformer.backend.dispatch import cpu_precision
from minitransformer.backend.pieces import sharing
from minitransformer.backend.precision import FLOAT32, Plan
from minitransformer.data.batching import Batch
from minitransformer.hardware.mpi import Ranks
from minitransformer.hardware.threads import Workers
from minitransformer.interfaces import Model, Optimizer
from minitransformer.nn.overrides import is_all_stock
from minitransformer.training.figures import Loss, Watched
from minitransformer.training.parallel.helpers import Helpers
from minitransformer.training.parallel.ranks import rank_gradients
from minitransformer.training.parallel.threads import ThreadGradients
from minitransformer.training.step import train_step

__all__ = ["Stepper"]


class Stepper:
    """Takes steps on what the run has. One CPU thread runs `train_step` itself.

    A GPU has no workers: it follows `plan`, and tells `say` if it has to depart from it. A `loss`
    in place of the model's takes batches that cannot be sliced or padded, so nothing is shared.
    An `objective` takes the same batches as the model's loss does.
    """

    def __init__(
        self,
        model: Model,
        optimizer: Optimizer,
        workers: Workers,
        smoothing: float,
        seed: int,
        plan: Plan = FLOAT32,
        say: Callable[[str], None] = warnings.warn,
        ranks: Ranks | None = None,
        loss: Loss | None = None,
        objective: Loss | None = None,
    ) -> None:
        self.model, self.optimizer = Watched(model, loss or objective), optimizer
        self.smoothing, self.seed, self.plan, self.ranks = smoothing, seed, plan, ranks
        self._grads, self._workers = optimizer.views(optimizer.grads), workers
        self._bare, self._say = model, say
        self._threads = ThreadGradients(self.model, optimizer, smoothing, seed, workers)
        self.card = None
        if loss is None and backend.device_of(optimizer.grads) == "cuda":
            from minitransformer.training.parallel.card import CardGradients

            self.card = CardGradients(self.model, optimizer, smoothing, seed, plan, say)
        self._shared = loss is None and bool(self.card or ranks or workers.count > 1)

    @contextmanager
    def with_helpers(self) -> Iterator[None]:
        """In this block, processes may stand in for threads. Only the weights may change in it."""
        if self.ranks is None and is_all_stock(self._bare):
            helpers = Helpers(self.model, self.optimizer, self.plan.precision, self._say)
            self._threads.helpers = helpers
        try:
            yield
        finally:
            if self._threads.helpers:
                self._threads.helpers.close()
            self._threads.helpers = None

    def __call__(
        self, batches: Sequence[Batch], step: int, rate: float, max_norm: float
    ) -> tuple[float | Array, float | Array]:
        """The loss and the gradient's length: on a GPU, as arrays that it has yet to fill."""
        with switched(sharing, self._workers):
            return self._step(batches, step, rate, max_norm)

    def _step(
        self, batches: Sequence[Batch], step: int, rate: float, max_norm: float
    ) -> tuple[float | Array, float | Array]:
        model, optimizer = self.model, self.optimizer
        if not self._shared:
            # Naming the gradients' arrays lets fused kernels add to them directly.
            with cpu_precision(self.plan.precision), gradients_into(self._grads):
                return train_step(
                    model, optimizer, batches, step, rate, self.smoothing, max_norm, self.seed
                )
        loss = self.gradients(batches, step)
        norm = optimizer.clip(max_norm)
        optimizer.step(rate)
        return loss, norm

    def gradients(self, batches: Sequence[Batch], step: int) -> float | Array:
        """Forward and backward, shared out. Fills `optimizer.grads`, and returns the loss."""
        if self.ranks is None:
            return self._of(batches, step, range(len(batches)))
        if self.ranks.rank == 0:
            self.ranks.tell("step", batches, step)
        return rank_gradients(self.ranks, self.model, self.optimizer, self._of, batches, step)

    def _of(self, batches: Sequence[Batch], step: int, chosen: range) -> float | Array:
        if self.card:
            return self.card(batches, step, chosen)
        with cpu_precision(self.plan.precision):
            return self._threads(batches, step, chosen)

    @property
    def loss_scale(self) -> list[float] | None:
        """What a checkpoint keeps of fp16's loss scaling. Other precisions have none."""
        return None if self.card is None or self.card.scale is None else self.card.scale.tolist()

    @loss_scale.setter
    def loss_scale(self, saved: list[float] | None) -> None:
        if saved and self.card and self.card.scale is not None:
            self.card.scale[...] = backend.to_device(np.array(saved, np.float32), "cuda")
