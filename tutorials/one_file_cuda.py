"""CUDA kernels for one_file.py's ReLU, layer norm and attention, and the functions that start them.

Keep the import of the emulator's `cuda`: the checks and grade.py need it. Chapters 12 and 13 also
run the kernels on a GPU if they find one. Outside the course, write `from numba import cuda`.

A kernel uses its arrays one entry at a time, and writes its result into the last one, `y`.
"""

import math

import numpy as np
from minitransformer_kernels.emulator import cuda
from numpy import float32
from numpy import ndarray as Array

# The size of a shared or local array must be known when its kernel is compiled.
THREADS, MAX_WIDTH = 32, 512  # the threads in a block, and layer norm's largest D
TILE, MAX_HEAD = 16, 64  # the queries or keys in a tile, and attention's largest d

# ---- A thread for each entry (chapter 12) ----


@cuda.jit
def relu_by_thread(x, y):
    """y = max(x, 0), for arrays of one axis. There is a thread for each entry, and maybe more."""
    i = cuda.grid(1)
    if i < x.size:
        y[i] = max(x[i], 0)


@cuda.jit
def add_relu(x, bias, y):
    """y = max(x + bias, 0) for x and y (N, D) and bias (D,), with one write for each entry.

    There is a thread for each of the N * D entries, and maybe more.
    """
    i, D = cuda.grid(1), x.shape[1]
    if i < x.size:
        row, column = i // D, i % D
        y[row, column] = max(x[row, column] + bias[column], 0)


# ---- Layer norm (chapter 12) ----


@cuda.jit
def layer_norm_by_thread(x, gain, bias, eps, y):
    """The layer norm of each row of x (N, D). There is a thread for each row, and maybe more."""
    row, D = cuda.grid(1), x.shape[1]
    if row < x.shape[0]:
        total = squares = float32(0)
        for j in range(D):
            total += x[row, j]
        mean = total / float32(D)
        for j in range(D):
            squares += (x[row, j] - mean) ** 2
        deviation = math.sqrt(squares / float32(D) + eps)
        for j in range(D):
            y[row, j] = gain[j] * (x[row, j] - mean) / deviation + bias[j]


@cuda.jit(device=True)
def block_sum(value, scratch):
    """Each of a block's THREADS threads brings a value, and gets back the sum of them all.

    `scratch` is a shared array of THREADS entries. The next call may use it straight away.
    """
    me, half = cuda.threadIdx.x, THREADS // 2
    scratch[me] = value
    cuda.syncthreads()
    while half > 0:
        if me < half:
            scratch[me] += scratch[me + half]
        cuda.syncthreads()  # outside the `if`, so that every thread comes to it
        half //= 2
    total = scratch[0]
    cuda.syncthreads()  # all must have read it before the next call writes over it
    return total


@cuda.jit
def layer_norm_by_block(x, gain, bias, eps, y):
    """The layer norm of each row of x (N, D), reading each entry of x once.

    There is a block of THREADS threads for each row, and D is at most MAX_WIDTH.
    """
    kept = cuda.shared.array(MAX_WIDTH, float32)
    scratch = cuda.shared.array(THREADS, float32)
    row, me, D = cuda.blockIdx.x, cuda.threadIdx.x, x.shape[1]
    total = squares = float32(0)
    for j in range(me, D, THREADS):
        kept[j] = x[row, j]  # only this thread uses kept[j], so it needs no barrier
        total += kept[j]
    mean = block_sum(total, scratch) / float32(D)
    for j in range(me, D, THREADS):
        squares += (kept[j] - mean) ** 2
    deviation = math.sqrt(block_sum(squares, scratch) / float32(D) + eps)
    for j in range(me, D, THREADS):
        y[row, j] = gain[j] * (kept[j] - mean) / deviation + bias[j]


# ---- Attention (chapter 13) ----
# N counts every head of every sentence. q and y are (N, T, d), and k and v are (N, S, d).
# The mask is `visible` (N, T): query i of head n sees the first visible[n, i] keys.


@cuda.jit
def attention_by_thread(q, k, v, visible, y):
    """Attention by the online softmax. A thread reads its query, and each key and value, once.

    A thread has query cuda.grid(1), which may be T or more, of head cuda.blockIdx.y.
    d is at most MAX_HEAD.
    """
    query, weighted = cuda.local.array(MAX_HEAD, float32), cuda.local.array(MAX_HEAD, float32)
    n, i, d = cuda.blockIdx.y, cuda.grid(1), q.shape[2]
    if i < q.shape[1]:
        for c in range(d):
            query[c], weighted[c] = q[n, i, c] / math.sqrt(float32(d)), 0
        top, total = float32(-math.inf), float32(0)
        for j in range(visible[n, i]):
            score = float32(0)
            for c in range(d):
                score += query[c] * k[n, j, c]
            new_top = max(top, score)
            shrink, weight = math.exp(top - new_top), math.exp(score - new_top)
            top, total = new_top, total * shrink + weight
            for c in range(d):
                weighted[c] = weighted[c] * shrink + weight * v[n, j, c]
        for c in range(d):
            y[n, i, c] = weighted[c] / total


@cuda.jit(device=True)
def load_tile(x, n, start, tile):
    """A block's TILE threads share the work of copying TILE rows of x[n], from row `start` on.

    x is (N, S, d), and `tile` is a shared array (TILE, MAX_HEAD). tile[j, c] gets
    x[n, start + j, c], wherever x has such an entry. The barriers are left to the caller.
    """
    for j in range(min(TILE, x.shape[1] - start)):
        for c in range(cuda.threadIdx.x, x.shape[2], TILE):  # neighbours read neighbours
            tile[j, c] = x[n, start + j, c]


@cuda.jit
def flash_attention(q, k, v, visible, y):
    """attention_by_thread, but a block of TILE threads reads each key and value at most once.

    It skips the tiles that none of its queries sees. No query sees fewer keys than the one before.
    """
    k_tile = cuda.shared.array((TILE, MAX_HEAD), float32)
    v_tile = cuda.shared.array((TILE, MAX_HEAD), float32)
    query, weighted = cuda.local.array(MAX_HEAD, float32), cuda.local.array(MAX_HEAD, float32)
    n, i, T, d = cuda.blockIdx.y, cuda.grid(1), q.shape[1], q.shape[2]
    last = min((cuda.blockIdx.x + 1) * TILE, T) - 1  # the block's last query sees the most keys
    seen = 0  # a thread with no query sees no keys, but it still helps to load the tiles
    if i < T:
        seen = visible[n, i]
        for c in range(d):
            query[c], weighted[c] = q[n, i, c] / math.sqrt(float32(d)), 0
    top, total = float32(-math.inf), float32(0)
    for start in range(0, visible[n, last], TILE):
        load_tile(k, n, start, k_tile)
        load_tile(v, n, start, v_tile)
        cuda.syncthreads()  # the tiles are complete
        for j in range(min(TILE, seen - start)):
            score = float32(0)
            for c in range(d):
                score += query[c] * k_tile[j, c]
            new_top = max(top, score)
            shrink, weight = math.exp(top - new_top), math.exp(score - new_top)
            top, total = new_top, total * shrink + weight
            for c in range(d):
                weighted[c] = weighted[c] * shrink + weight * v_tile[j, c]
        cuda.syncthreads()  # every thread has finished with them
    if i < T:
        for c in range(d):
            y[n, i, c] = weighted[c] / total


# ---- The same functions as in one_file.py, each of which starts a kernel ----


def packed(x: Array, shape: tuple[int, ...], dtype: type = float32) -> Array:
    """A copy of x, broadcast to `shape`, whose entries lie side by side in memory."""
    return np.array(np.broadcast_to(x, shape), dtype, order="C")


def relu(x: Array) -> Array:
    entries, y = packed(x, x.shape).ravel(), np.zeros(x.size, float32)
    relu_by_thread[math.ceil(x.size / THREADS), THREADS](entries, y)
    return y.reshape(x.shape)


def layer_norm(x: Array, gain: Array, bias: Array, eps: float = 1e-5) -> Array:
    D = x.shape[-1]
    if D > MAX_WIDTH:
        raise ValueError(f"rows of {D} entries need a larger MAX_WIDTH than {MAX_WIDTH}")
    rows, gain, bias = packed(x, x.shape).reshape(-1, D), packed(gain, (D,)), packed(bias, (D,))
    y = np.zeros_like(rows)
    layer_norm_by_block[len(rows), THREADS](rows, gain, bias, float32(eps), y)
    return y.reshape(x.shape)


def count_visible(mask: Array, shape: tuple[int, ...]) -> Array:
    """A padding or causal mask, broadcast to (..., T, S), as the number of keys each query sees."""
    mask = np.broadcast_to(mask, shape)
    visible = mask.sum(-1)
    if (mask != (np.arange(shape[-1]) < visible[..., None])).any() or (np.diff(visible) < 0).any():
        raise ValueError("each query must see the first few keys, and no fewer than the one before")
    return packed(visible, visible.shape, np.int32).reshape(-1, shape[-2])


def attention(q: Array, k: Array, v: Array, mask: Array) -> Array:
    (T, d), S = q.shape[-2:], k.shape[-2]
    if d > MAX_HEAD or not d == k.shape[-1] == v.shape[-1]:
        raise ValueError(f"q, k and v must have the same width, of at most MAX_HEAD = {MAX_HEAD}")
    heads = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], np.shape(mask)[:-2])  # (B, H)
    q, k, v = (packed(x, (*heads, x.shape[-2], d)).reshape(-1, x.shape[-2], d) for x in (q, k, v))
    visible, y = count_visible(mask, (*heads, T, S)), np.zeros_like(q)
    flash_attention[(math.ceil(T / TILE), len(q)), TILE](q, k, v, visible, y)
    return y.reshape(*heads, T, d)
