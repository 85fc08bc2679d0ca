"""The user's batches, which may be objects of any kind, and the loss that is taken on them."""

import inspect
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, cast

import numpy as np

from minitransformer.autograd import Tensor
from minitransformer.data.batching import Batch
from minitransformer.errors import UserError
from minitransformer.interfaces import Model

__all__ = ["OwnBatch", "OwnLoss", "OwnSteps", "is_list"]

_ROWS = 2**16  # stands in for a batch's unknown size, to keep its dropout masks from the next one's


def is_list(batches: object) -> bool:
    """Whether it has a length and takes an index, as a list does."""
    has_both = hasattr(batches, "__len__") and hasattr(batches, "__getitem__")
    return has_both and not isinstance(batches, str | bytes | Mapping)


@dataclass(frozen=True)
class OwnBatch:
    """What the training step asks of a batch. Any but a `Batch` counts as one token."""

    content: Any

    @property
    def tokens(self) -> int:
        return self.content.tokens if isinstance(self.content, Batch) else 1

    def __len__(self) -> int:
        return len(self.content) if isinstance(self.content, Batch) else _ROWS


class OwnSteps:
    """Each step's batches follow from its number, so a resumed run gets the same ones."""

    def __init__(
        self, batches: Sequence[Any] | Callable[[int], Any], accumulate: int, seed: int
    ) -> None:
        self._batches = cast(Any, batches)
        self._accumulate, self._seed = accumulate, seed
        listed = is_list(self._batches)
        self.count = len(self._batches) if listed else 0  # a function has no epochs
        if not (self.count if listed else callable(batches)):
            raise UserError(
                "batches must be a list with at least one batch, or a function from a batch's "
                f"number to that batch, not {reprlib.repr(batches)}. An iterator cannot be resumed."
            )
        self.per_epoch = -(-self.count // accumulate)

    def after(self, steps_done: int) -> Iterator[list[OwnBatch]]:
        size = self._accumulate
        for step in count(steps_done):
            if not self.count:
                yield [OwnBatch(self._batches(step * size + i + 1)) for i in range(size)]
                continue
            epoch, place = divmod(step, self.per_epoch)
            if place == 0 or step == steps_done:
                order = np.random.default_rng([self._seed, epoch]).permutation(self.count)
            chosen = order[place * size : (place + 1) * size].tolist()
            yield [OwnBatch(self._batches[i]) for i in chosen]


class OwnLoss:
    """`function(model, batch)`, or without one `model.loss(batch)`."""

    def __init__(self, model: Model, function: Callable[[Any, Any], Tensor] | None) -> None:
        self._loss: Callable[[Any], Tensor]
        if function is not None:
            if not callable(function):
                raise UserError(f"loss must be a function(model, batch), not {function!r}.")
            self._loss = partial(function, model)
        elif not callable(getattr(model, "loss", None)):
            raise UserError(
                f"{type(model).__name__} has no method loss(self, batch). Write one, or pass "
                "loss=function(model, batch)."
            )
        elif "smoothing" in inspect.signature(model.loss).parameters:
            self._loss = partial(model.loss, smoothing=0.0)
        else:
            self._loss = model.loss

    def __call__(self, batch: OwnBatch, smoothing: float = 0.0) -> Tensor:
        loss = self._loss(batch.content)
        if not isinstance(loss, Tensor) or loss.data.size != 1:
            found = f"shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
            raise UserError(f"The loss must be a Tensor with one number, not of {found}.")
        return loss
