"""A step's gradient on several MPI ranks, each of which takes some of its batches."""

from collections.abc import Callable, Sequence

import numpy as np

from minitransformer import backend
from minitransformer.backend import Array
from minitransformer.data.batching import Batch
from minitransformer.hardware.mpi import Ranks
from minitransformer.interfaces import Optimizer
from minitransformer.training.figures import Watched

__all__ = ["rank_gradients"]


def rank_gradients(
    ranks: Ranks,
    model: Watched,
    optimizer: Optimizer,
    gradients_of: Callable[[Sequence[Batch], int, range], float | Array],
    batches: Sequence[Batch],
    step: int,
) -> float | Array:
    """Every rank calls this. Each takes rank 0's weights, and gives it the gradient of a share."""
    on_card = backend.device_of(optimizer.grads) == "cuda"
    with ranks.together():
        ranks.broadcast(optimizer.weights)
        own: Array = gradients_of(batches, step, range(ranks.rank, len(batches), ranks.size))
        loss = own.reshape(1) if on_card else np.array([own], np.float32)
        ranks.add_up(optimizer.grads)
        ranks.add_up(loss)
        figures = [figure.on_host() for figure in model.take_figures()]
        model.figures += [figure for share in ranks.gather(figures) for figure in share]
    return loss.reshape(()) if on_card else float(loss[0])
