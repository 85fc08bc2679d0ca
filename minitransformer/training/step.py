"""One training step: forward, backward, clip, update."""

from collections.abc import Sequence

from minitransformer.autograd import dropout_on
from minitransformer.data.batching import Batch
from minitransformer.interfaces import Model, Optimizer

__all__ = ["train_step"]


def train_step(
    model: Model,
    optimizer: Optimizer,
    batches: Sequence[Batch],
    step: int,
    rate: float,
    smoothing: float,
    max_norm: float,
    seed: int,
) -> tuple[float, float]:
    """Learn from `batches`. Returns the mean loss per target token, and the gradient's length.

    There is often just one batch. The gradients of several add up to that of one large batch,
    which might not fit in memory. This is called gradient accumulation.
    """
    tokens = sum(batch.tokens for batch in batches)
    total, sentences = 0.0, 0
    optimizer.zero_grad()
    for batch in batches:
        # 1. Forward. The dropout masks follow from the seed, the step and each sentence's place.
        with dropout_on(step, seed, first_sentence=sentences):
            # Divide by the whole step's tokens: a mean of means would favour small batches.
            loss = model.loss(batch, smoothing) / tokens

        # 2. Backward: add d(loss)/d(parameter) to each parameter's `grad`.
        loss.backward()
        total, sentences = total + loss.item(), sentences + len(batch)

    # 3. Clip: shorten a long gradient, so that one odd batch cannot throw the weights far.
    norm = optimizer.clip(max_norm)

    # 4. Update: move each weight against its gradient, at the rate from `optim/schedules.py`.
    optimizer.step(rate)
    return total, norm
