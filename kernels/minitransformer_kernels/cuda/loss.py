"""Label-smoothed cross-entropy and its gradient in one launch, with a block for each row.

A row is read twice: once for its top score and its softmax total, which the online softmax finds
together, and once to make the loss and the gradient.
"""

import math

import numpy as np
from numpy import float32

from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cuda.gemm import gemm
from minitransformer_kernels.cuda.language import (
    LOWEST,
    NAN,
    ONE,
    WARP,
    ZERO,
    Array,
    Float,
    Floats,
    Int,
    Ints,
    MaybeReals,
    Reals,
    block_max,
    block_sum,
    cuda,
    given,
)
from minitransformer_kernels.cuda.launch import (
    array_module,
    blocks_for,
    empty,
    indices,
    kernel,
    kernel_variants,
    packed,
)
from minitransformer_kernels.cuda.rows import THREADS, as_rows, from_rows, padded_width
from minitransformer_kernels.cuda.variants import DTYPES, primitive
from minitransformer_kernels.cuda.vectors import VECTOR, clear, load, store

__all__ = [
    "NEVER",
    "ROW_THREADS",
    "CrossEntropy",
    "LinearCrossEntropy",
    "load_logits",
    "log_total",
    "whole_vectors",
]

ROW_THREADS = 128  # a row is as long as the vocabulary: too much for one warp
NEVER = float32(-np.inf)  # the logit of a token that cannot occur
_LOGIT_BYTES = 2**28  # made at a time: still enough rows for an efficient matrix product
_LOG2_E = float32(math.log2(math.e))
# Most of p - q is far below 6e-5, where fp16 starts to lose digits. None of it is above 1, so it
# is stored this many times too large. A power of two changes no rounding in the other dtypes.
_BOOST = float32(2**14)


@primitive("ex2.approx.ftz.f32 $0, $1;", takes="f", gives="f")
def _exp2(x: Float) -> Float:
    return np.exp2(float32(x))


@cuda.jit(device=True)
def _exp(x: Float) -> Float:
    """Two instructions, where `math.exp` takes about ten to get the last bit right."""
    return _exp2(x * _LOG2_E)


@cuda.jit(device=True)
def load_logits(values: Array, logits: Reals, start: int, c: int, V: int) -> None:
    """One vector of the row at `start`. The padding after the vocabulary never occurs."""
    load(values, logits, start + c)
    for j in range(VECTOR):
        values[j] = values[j] if c + j < V else NEVER


@cuda.jit(device=True)
def log_total(logits: Reals, start: int, V: int, values: Array, scratch: Array) -> tuple:
    """The row's top logit, and log sum exp(logit - top). The whole block must call this."""
    top, total = LOWEST, ZERO
    for c in range(cuda.threadIdx.x * VECTOR, V, ROW_THREADS * VECTOR):
        load_logits(values, logits, start, c, V)
        new_top = top
        for j in range(VECTOR):
            new_top = max(new_top, values[j])
        total *= _exp(top - new_top)  # what was summed so far was relative to the old top
        for j in range(VECTOR):
            total += _exp(values[j] - new_top)
        top = new_top
    row_top = block_max(top, scratch)
    total = block_sum(total * _exp(top - row_top), scratch)
    return row_top, NEVER if total == ZERO else math.log(total)


@kernel_variants(block=(ROW_THREADS,), dtype=DTYPES)
def _cross_entropy(
    logits: Reals,  # (N, pitch)
    targets: Ints,  # (N,)
    losses: Floats,  # out (N,)
    dlogits: MaybeReals,  # out (N, pitch): (p - q) * _BOOST. It may be `logits` itself.
    V: Int,
    pitch: Int,
    smoothing: Float,
    ignore: Int,
) -> None:
    scratch, values = cuda.shared.array(WARP, float32), cuda.local.array(VECTOR, float32)
    row, thread = cuda.blockIdx.x, cuda.threadIdx.x
    start, target = row * pitch, targets[row]
    if target == ignore:  # the whole block leaves together, so no barrier is left waiting
        if given(dlogits):
            clear(values)
            for c in range(thread * VECTOR, V, ROW_THREADS * VECTOR):
                store(dlogits, start + c, values)
        if thread == 0:
            losses[row] = ZERO
        return

    top, shift = log_total(logits, start, V, values, scratch)
    loss, spread = ZERO, smoothing / float32(V)
    if not 0 <= target < V:
        loss = shift = NAN
    for c in range(thread * VECTOR, V, ROW_THREADS * VECTOR):
        load_logits(values, logits, start, c, V)
        for j in range(VECTOR):
            log_p = values[j] - top - shift
            q = spread if c + j < V else ZERO
            if c + j == target:
                q += ONE - smoothing
            if q > ZERO:  # 0 log 0 counts as 0
                loss -= q * log_p
            values[j] = (_exp(log_p) - q) * _BOOST
        if given(dlogits):
            store(dlogits, start + c, values)
    loss = block_sum(loss, scratch)
    if thread == 0:
        losses[row] = loss


class CrossEntropy:
    """The gradient is made in `forward`, while the row is at hand. `backward` only scales it."""

    needs_grad = True

    def forward(
        self, logits: Array, *, targets: Array, smoothing: float = 0.0, ignore: int = -1
    ) -> Array:
        rows, targets, V = as_rows(logits), indices(targets), logits.shape[-1]
        losses = empty(rows, (len(rows),))
        dlogits = empty(rows, dtype=rows.dtype) if self.needs_grad else None
        launch = _cross_entropy(rows.dtype)[len(rows)]
        launch(rows, targets, losses, dlogits, V, rows.shape[1], smoothing, ignore)
        self.saved = dlogits, logits.shape
        return losses.sum()

    def backward(self, dloss: Array) -> Array:
        return dloss / _BOOST * packed(from_rows(*self.saved))


class LinearCrossEntropy(Accumulating):
    """cross_entropy(x @ table^T), a band of rows at a time, so the logits never all exist.

    Both gradients are float32: they are made before `dloss`, with its loss scale, is known.
    """

    needs_grad = True

    def forward(
        self, x: Array, table: Array, *, targets: Array, smoothing: float = 0.0, ignore: int = -1
    ) -> Array:
        N, (V, D) = targets.size, table.shape
        rows, targets = packed(x, x.dtype).reshape(N, D), indices(targets).reshape(N)
        table, losses = whole_vectors(table), empty(x, (N,))
        dx, dtable = (empty(rows), empty(table)) if self.needs_grad else (None, None)
        step = max(_LOGIT_BYTES // (len(table) * x.dtype.itemsize), 1)
        for first in range(0, N, step):
            band = slice(first, first + step)
            logits = gemm(rows[band], table.T)  # (step, V and its padding)
            dlogits = logits if self.needs_grad else None  # the gradient overwrites them
            launch = _cross_entropy(x.dtype)[len(logits)]
            launch(logits, targets[band], losses[band], dlogits, V, len(table), smoothing, ignore)
            if dx is not None:
                gemm(logits, table, dx[band])
                gemm(logits.T, rows[band], dtable, add=first > 0)
        if dx is not None and dtable is not None:
            self.saved = dx.reshape(x.shape), dtable[:V]
        return losses.sum()

    def backward(self, dloss: Array) -> tuple[Array | None, ...]:
        (dx, dtable), factor = self.saved, dloss / _BOOST
        total = self.total_or_zeros(1, array_module(dx), dtable.shape)
        _add_scaled[blocks_for(total.size, THREADS)](total, dtable, packed(factor), total.size)
        return self.not_yet_added(factor * dx, total)


@kernel(block=(THREADS,))
def _add_scaled(total: Floats, x: Floats, factor: Floats, size: Int) -> None:
    i = cuda.grid(1)
    if i < size:
        total[i] += factor[0] * x[i]


def whole_vectors(table: Array) -> Array:
    """Add tokens of zeros until a row of logits is whole vectors, as cuBLAS too prefers."""
    V, D = table.shape
    if padded_width(V, table) == V:
        return packed(table, table.dtype)
    padded = array_module(table).zeros((padded_width(V, table), D), table.dtype)
    padded[:V] = table
    return padded
