"""Solutions for chapter 14."""

import numpy as np
from minitransformer_kernels.emulator import cuda


def scaled_step(weights, grads, scale, rate):
    if not np.isfinite(grads).all():
        return weights, scale / 2
    return weights - rate * grads.astype(np.float32) / scale, scale  # widen first, then divide


def row_sum(first, second):
    total = first + second
    total += cuda.shfl_xor_sync(0xFFFFFFFF, total, 1)  # half of the row
    return total + cuda.shfl_xor_sync(0xFFFFFFFF, total, 2)


def replay_on(graph, buffer, batch):
    sentences, tokens = batch.shape
    buffer[:] = 0
    buffer[:sentences, :tokens] = batch
    graph.replay()
