"""A step's gradient on several CPU cores."""

from collections.abc import Sequence

import numpy as np

from minitransformer.backend.pieces import in_pieces
from minitransformer.data.batching import Batch
from minitransformer.hardware.threads import Workers
from minitransformer.interfaces import Model, Optimizer
from minitransformer.training.parallel.helpers import Helpers
from minitransformer.training.parallel.shares import Share, share_out

__all__ = ["ThreadGradients"]


class ThreadGradients:
    """Each worker takes a slice of every batch, and adds its gradients into its own buffer.

    The buffers are summed in a fixed order, so a run repeats exactly for a given number of workers.
    A worker is a thread, which hands its share to one of the `helpers` once that is ready.
    """

    def __init__(
        self, model: Model, optimizer: Optimizer, smoothing: float, seed: int, workers: Workers
    ) -> None:
        self.model, self.optimizer, self.workers = model, optimizer, workers
        self.smoothing, self.seed = smoothing, seed
        self.helpers: Helpers | None = None
        self._buffers = [optimizer.grads]
        self._views = [optimizer.views(optimizer.grads)]  # of each buffer, by parameter

    def __call__(self, batches: Sequence[Batch], step: int, chosen: range) -> float:
        """The chosen batches' part of the step's loss. `optimizer.grads` gets its gradient."""
        tokens = sum(batch.tokens for batch in batches)
        shares = share_out(batches, chosen, self.workers.count)
        while len(self._buffers) < len(shares):
            self._buffers.append(np.empty_like(self.optimizer.grads))
            self._views.append(self.optimizer.views(self._buffers[-1]))
        helpers = self.helpers.for_step(len(shares) - 1) if self.helpers else []

        def here(worker: int, share: Share) -> tuple[float, np.ndarray]:
            self._buffers[worker].fill(0)
            return share.add_gradients(self.model, self._views[worker]), self._buffers[worker]

        def work(worker: int) -> tuple[float, np.ndarray]:
            share = Share(shares[worker], tokens, step, self.seed, self.smoothing)
            if 0 < worker <= len(helpers):
                return helpers[worker - 1].gradients(share, lambda: here(worker, share))
            return here(worker, share)

        losses, buffers = zip(*self.workers.map(work, range(len(shares))), strict=True)
        in_pieces(_add_to_first, *buffers)
        return sum(losses)


def _add_to_first(total: np.ndarray, *others: np.ndarray) -> None:
    for other in others:
        total += other
