"""A step's gradient on a GPU, where the host only queues work: nothing here waits for a result.

All that changes from one micro-batch to the next travels in a single array. So one CUDA graph
serves every batch of a shape, and batches are padded to few shapes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from minitransformer_kernels.cuda.graphs import Graphs
from minitransformer_kernels.cuda.scaling import FIRST_SCALE, unscale
from minitransformer_kernels.cuda.variants import numpy_dtype

from minitransformer import backend
from minitransformer.autograd.accumulation import gradients_into
from minitransformer.autograd.in_place import step_lengths
from minitransformer.autograd.modes import draw_for, dropout_draw, switched
from minitransformer.backend import Array
from minitransformer.backend.precision import Plan, mixed_precision
from minitransformer.data.batching import Batch
from minitransformer.data.tokenizer import PAD
from minitransformer.interfaces import Optimizer
from minitransformer.ops.deferred import fusing
from minitransformer.training.figures import Watched

__all__ = ["CardGradients", "bucket"]

_Shape = tuple[int, int, int]  # B, S, T


def bucket(size: int) -> int:
    """Round up to four significant bits: exact up to 16, and never over an eighth too large."""
    unit = 1 << max(size.bit_length() - 4, 0)
    return -(-size // unit) * unit


class CardGradients:
    def __init__(
        self,
        model: Watched,
        optimizer: Optimizer,
        smoothing: float,
        seed: int,
        plan: Plan,
        say: Callable[[str], None],
    ) -> None:
        self.model, self.optimizer, self.plan = model, optimizer, plan
        self.smoothing, self.seed = smoothing, seed
        self._xp = xp = backend.array_module(optimizer.grads)
        self._grads = optimizer.views(optimizer.grads)
        self._loss = xp.zeros((), optimizer.grads.dtype)
        self._longest = getattr(getattr(model, "config", None), "max_length", math.inf)
        self._halves, self._copies = None, []
        if plan.precision != "float32":
            self._halves = xp.empty(optimizer.weights.shape, numpy_dtype(plan.precision))
            self._copies = [(p.data, copy) for p, copy in optimizer.views(self._halves).items()]
        # Small gradients vanish in fp16, so backward starts from a large number instead of 1.
        scale = np.array([FIRST_SCALE, 0], np.float32)  # and the steps since it changed
        self.scale = xp.asarray(scale) if plan.precision == "fp16" else None
        self.graphs = Graphs(say) if plan.graphs else None
        self._replays, self._say = plan.graphs, say

    def __call__(self, batches: Sequence[Batch], step: int, chosen: range) -> Array:
        self.optimizer.grads.fill(0)
        self._loss.fill(0)
        if self._halves is not None:
            self._halves[...] = self.optimizer.weights
        tokens, before = sum(batch.tokens for batch in batches), [0, *accumulate(map(len, batches))]
        for batch, sentences in ((batches[i], before[i]) for i in chosen):
            shape, draw = self._shape_for(batch), draw_for(step, self.seed, sentences)
            work = partial(self._add_gradients, shape, batch.padding)
            inputs = _pack(batch, shape, draw, tokens)
            if self.graphs and self._replays:
                self.graphs.run(shape, work, inputs)  # a shape's first call always runs in Python
                if self.model.figures:
                    self._replays = False
                    self._say(
                        "Going on without CUDA graphs, which is slower: they would skip log_figure."
                    )
            else:
                work(self._xp.asarray(inputs))
        if self.scale is not None:
            unscale(self.optimizer.grads, self.scale)
        return self._loss.copy()

    def _shape_for(self, batch: Batch) -> _Shape:
        (B, S), T = batch.source.shape, batch.target.shape[1]
        if self.graphs and self.graphs.working and self._replays:
            S, T = (max(min(bucket(n), self._longest), n) for n in (S, T))  # learned positions end
            B = bucket(B)
        return B, S, T

    def _add_gradients(self, shape: _Shape, padding: int, inputs: Array) -> None:
        """What a graph holds: one micro-batch, forward and backward."""
        header, lengths, source, target, labels = _parts(inputs, shape)
        # Even `tokens` is an array, or a loss that used it would be frozen at the first value.
        batch = Batch(source, lengths, target, labels, tokens=header[2], padding=padding)
        share = 1 / header[3].astype(self._loss.dtype)
        with (
            mixed_precision(self.plan, self._copies),
            switched(dropout_draw, header[:2].view(np.uint32)),
            switched(step_lengths, lengths),
            fusing(),
            gradients_into(self._grads),
        ):
            loss = self.model.loss(batch, self.smoothing)
            dloss = share if self.scale is None else share * self.scale[0]
            loss.backward(dloss.reshape(loss.shape))
        self._loss += share * loss.data.reshape(())


def _shapes(shape: _Shape) -> list[tuple[int, ...]]:
    """The header (dropout's two words, the batch's tokens, the step's), then a `Batch`'s arrays."""
    B, S, T = shape
    return [(4,), (B,), (B, S), (B, T), (B, T)]


def _room(shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) // 4) * 4  # so that the next part starts at a multiple of 16 bytes


def _parts(inputs: Array, shape: _Shape) -> list[Array]:
    parts, start = [], 0
    for part in _shapes(shape):
        parts.append(inputs[start : start + math.prod(part)].reshape(part))
        start += _room(part)
    return parts


def _pack(batch: Batch, shape: _Shape, draw: np.ndarray, step_tokens: int) -> np.ndarray:
    """A sentence that only fills the shape is all padding, so it has no loss and no gradient."""
    inputs = np.full(sum(map(_room, _shapes(shape))), PAD, np.int32)
    header, lengths, *parts = _parts(inputs, shape)
    header[:] = *draw.view(np.int32), batch.tokens, step_tokens
    lengths[:], lengths[: len(batch)] = 1, batch.source_lengths
    parts[-1][:] = batch.padding
    for part, ids in zip(parts, (batch.source, batch.target, batch.labels), strict=True):
        part[: len(batch), : ids.shape[1]] = ids
    return inputs
