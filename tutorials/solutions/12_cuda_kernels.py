"""Solutions for chapter 12."""

import math

from minitransformer_kernels.emulator import cuda
from numpy import float32

THREADS, LONGEST = 32, 256


@cuda.jit(device=True)
def block_reduce(value, scratch, take_max):  # as in the chapter
    me, half = cuda.threadIdx.x, THREADS // 2
    scratch[me] = value
    cuda.syncthreads()
    while half > 0:
        if me < half:
            mine, partner = scratch[me], scratch[me + half]
            scratch[me] = max(mine, partner) if take_max else mine + partner
        cuda.syncthreads()
        half //= 2
    result = scratch[0]
    cuda.syncthreads()
    return result


@cuda.jit
def add_relu(x, bias, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = max(x[i] + bias[i], 0)


@cuda.jit
def layer_norm_by_thread(x, gain, bias, y):
    row, D = cuda.grid(1), x.shape[1]
    if row < x.shape[0]:
        total = squares = float32(0)
        for j in range(D):
            total += x[row, j]
        mean = total / float32(D)
        for j in range(D):
            squares += (x[row, j] - mean) ** 2
        deviation = math.sqrt(squares / float32(D) + float32(1e-5))
        for j in range(D):
            y[row, j] = gain[j] * (x[row, j] - mean) / deviation + bias[j]


@cuda.jit
def layer_norm_by_block(x, gain, bias, y):
    kept = cuda.shared.array(LONGEST, float32)
    scratch = cuda.shared.array(THREADS, float32)
    row, me, D = cuda.blockIdx.x, cuda.threadIdx.x, x.shape[1]

    total = squares = float32(0)
    for j in range(me, D, THREADS):
        kept[j] = x[row, j]
        total += kept[j]
    mean = block_reduce(total, scratch, False) / float32(D)

    for j in range(me, D, THREADS):
        squares += (kept[j] - mean) ** 2
    variance = block_reduce(squares, scratch, False) / float32(D)
    deviation = math.sqrt(variance + float32(1e-5))

    for j in range(me, D, THREADS):
        y[row, j] = gain[j] * (kept[j] - mean) / deviation + bias[j]
