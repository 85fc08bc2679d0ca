"""Adam in one pass over memory, with a thread for every four weights."""

import math

from numpy import float32

from minitransformer_kernels.cuda.flat import flat_blocks, is_flat, load_flat, store_flat
from minitransformer_kernels.cuda.language import ONE, Array, Floats, Int, cuda
from minitransformer_kernels.cuda.launch import kernel, packed
from minitransformer_kernels.cuda.rows import THREADS
from minitransformer_kernels.cuda.vectors import VECTOR

__all__ = ["adam_update"]


@kernel(block=(THREADS,))
def _adam(weights: Floats, grads: Floats, m: Floats, v: Floats, settings: Floats, N: Int) -> None:
    w, grad = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    mean, square = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    i = cuda.grid(1) * VECTOR
    if i >= N:  # the last block overhangs the end
        return
    rate, beta1, beta2 = settings[0], settings[1], settings[2]
    eps, m_debias, v_debias = settings[3], settings[4], settings[5]
    load_flat(w, weights, i, N)
    load_flat(grad, grads, i, N)
    load_flat(mean, m, i, N)
    load_flat(square, v, i, N)
    for j in range(VECTOR):
        mean[j] = beta1 * mean[j] + (ONE - beta1) * grad[j]
        square[j] = beta2 * square[j] + (ONE - beta2) * grad[j] * grad[j]
        w[j] -= rate * (mean[j] * m_debias) / (math.sqrt(square[j] * v_debias) + eps)
    store_flat(weights, i, N, w)
    store_flat(m, i, N, mean)
    store_flat(v, i, N, square)


def adam_update(weights: Array, grads: Array, m: Array, v: Array, settings: Array) -> None:
    """One step of Adam, in place, on flat arrays."""
    _adam[flat_blocks(weights)](weights, packed(grads), m, v, packed(settings), weights.size)


def _accepts(weights: Array, grads: Array, m: Array, v: Array, settings: Array) -> bool:
    """A packed copy would not do for the three arrays that are updated in place."""
    return all(map(is_flat, (weights, m, v)))


adam_update.accepts = _accepts  # type: ignore[attr-defined]
