# %% [markdown]
# # 13. FlashAttention
#
# Attention takes three arrays of T × d numbers, and returns a fourth. On the way it makes T × T
# scores, writes them to global memory, reads them back for the softmax, writes the weights, reads
# those back, and keeps them for backward. With 4,096 tokens and d = 64, that square is 64 times the
# size of the result.
#
# **FlashAttention** (Dao and others, 2022) gets the same result without ever storing the square. It
# rests on three ideas: a softmax that works piece by piece, tiles, and a backward that would rather
# recompute than remember.
#
# ## A softmax that cannot see the whole row
#
# For one query, the result is a fraction, where `top` is the largest score:
#
# $$y = \frac{\sum_j e^{s_j - \text{top}} v_j}{\sum_j e^{s_j - \text{top}}}$$
#
# We could add up both sums as the keys go by, except that we do not know `top` until the end. So
# use the largest score so far. When a larger one turns up, everything summed until then is too big
# by one common factor, and one multiplication puts it right:
#
# $$e^{s - \text{new top}} = e^{s - \text{top}} \cdot e^{\text{top} - \text{new top}}$$
#
# This is the **online softmax**.
#
# **Predict:** for the scores below, on which step is there nothing to put right?

# %%
import math

import numpy as np
from course import check, heatmap, show, subplots
from course.gpu import launch
from minitransformer_kernels import emulator
from minitransformer_kernels.cuda import TWINS
from minitransformer_kernels.emulator import cuda
from numpy import float32

import minitransformer as mt

rng = np.random.default_rng(0)


def softmax(s):
    return mt.ops.softmax(mt.Tensor(s)).data


scores, values = np.array([1.0, 3.0, 2.0, 5.0]), np.array([10.0, 20.0, 30.0, 40.0])
top, total, weighted = -np.inf, 0.0, 0.0
for s, value in zip(scores, values, strict=True):
    new_top = max(top, s)
    shrink, weight = np.exp(top - new_top), np.exp(s - new_top)
    top, total, weighted = new_top, total * shrink + weight, weighted * shrink + weight * value
    print(f"score {s}: top {top}, shrink {shrink:.2f}, result so far {weighted / total:.2f}")
assert np.isclose(weighted / total, softmax(scores) @ values)

# %% [markdown]
# However many keys have gone by, `top`, `total` and `weighted` say all that we need to know about
# them.
#
# ### Exercise: join two summaries
#
# Two groups of keys have been summarised separately, each as `(top, total, weighted)`. Return the
# summary of all the keys together. The values are vectors now, so `weighted` is an array.


# %%
def join(first, second):
    raise NotImplementedError


check(join)

# %% [markdown]
# ## Tiles
#
# The second idea belongs to every fast matrix product. If each thread fetched its own row and
# column for `c = a @ b`, every entry would be fetched again and again by different threads. So a
# block takes a square **tile** of `c`. Its threads copy a tile of `a` and a tile of `b` into shared
# memory, one entry each, and all of them use the copies.
#
# Blocks and threads can be numbered along two axes, `x` and `y`. To keep the kernels short, every
# size in this chapter is a multiple of `TILE`.
#
# **Predict:** with tiles of 16 × 16, by what factor do the reads fall?

# %%
TILE = 16


@cuda.jit
def matmul(a, b, c):
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    i, j = cuda.threadIdx.y, cuda.threadIdx.x
    row, column = cuda.blockIdx.y * TILE + i, cuda.blockIdx.x * TILE + j
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[i, j], b_tile[i, j] = a[row, start + j], b[start + i, column]
        cuda.syncthreads()  # the tiles are complete
        for n in range(TILE):
            total += a_tile[i, n] * b_tile[n, j]
        cuda.syncthreads()  # everyone has finished with them
    c[row, column] = total


def product(a, b):
    c = np.zeros((len(a), b.shape[1]), float32)
    launch(matmul, (c.shape[1] // TILE, len(c) // TILE), (TILE, TILE), a, b.copy(), c)
    return c


a, b = rng.normal(size=(2, 32, 32)).astype(float32)
with emulator.counting() as traffic:
    assert np.allclose(product(a, b), a @ b, atol=1e-4)
print(f"{traffic.reads:,} reads; with no tiles it would be {2 * 32**3:,}")
assert traffic.reads == 2 * 32**3 // TILE

# %% [markdown]
# ## The fused kernel
#
# Now put the two ideas together. A block takes a tile of queries, with a thread for each. The keys
# and values go by a tile at a time, through shared memory. Each thread runs the online softmax, so
# a score lives for a moment in a register and is gone. A `local` array belongs to one thread.
#
# For backward we save one number for each query, $\log \sum_j e^{s_j}$. You will see why shortly.

# %%
D_K = 16
SCALE = float32(D_K**-0.5)


@cuda.jit
def flash_attention(q, k, v, y, log_totals):
    k_tile = cuda.shared.array((TILE, D_K), float32)
    v_tile = cuda.shared.array((TILE, D_K), float32)
    query, weighted = cuda.local.array(D_K, float32), cuda.local.array(D_K, float32)
    me, row = cuda.threadIdx.x, cuda.grid(1)
    for c in range(D_K):
        query[c], weighted[c] = q[row, c] * SCALE, 0
    top, total = float32(-math.inf), float32(0)

    for start in range(0, k.shape[0], TILE):
        for j in range(TILE):
            for c in range(me, D_K, TILE):  # neighbouring threads fetch neighbouring entries
                k_tile[j, c], v_tile[j, c] = k[start + j, c], v[start + j, c]
        cuda.syncthreads()
        for j in range(TILE):
            s = float32(0)
            for c in range(D_K):
                s += query[c] * k_tile[j, c]
            new_top = max(top, s)
            shrink, weight = math.exp(top - new_top), math.exp(s - new_top)
            top, total = new_top, total * shrink + weight
            for c in range(D_K):
                weighted[c] = weighted[c] * shrink + weight * v_tile[j, c]
        cuda.syncthreads()

    for c in range(D_K):
        y[row, c] = weighted[c] / total
    log_totals[row] = top + math.log(total)


# %% [markdown]
# ## Count the traffic
#
# For a fair race, the unfused side gets our tiled product, and the best possible softmax: chapter
# 12's one read and one write for each score.

# %%
lengths, unfused, fused = [16, 32, 64, 128], [], []
for T in lengths:
    q, k, v = rng.normal(size=(3, T, D_K)).astype(float32)
    with emulator.counting() as traffic:
        p = softmax(product(q * SCALE, k.T))
        expected = product(p, v)
    unfused.append(traffic.reads + traffic.writes + 2 * p.size)

    y, log_totals = np.zeros_like(v), np.zeros(T, float32)
    traffic = launch(flash_attention, T // TILE, TILE, q, k, v, y, log_totals)
    fused.append(traffic.reads + traffic.writes)
    print(f"T = {T:3}: unfused {unfused[-1]:7,}  fused {fused[-1]:6,}")
    assert np.allclose(y, expected, atol=1e-5)
    assert unfused[-1] == 7 * T * T + T * D_K and fused[-1] == 2 * T * T + 2 * T * D_K + T

figure, axes = subplots(2)
axes[0].plot(lengths, unfused, "o-", label="three kernels")
axes[0].plot(lengths, fused, "o-", label="fused")
axes[0].set(xlabel="tokens T", ylabel="reads and writes in forward")
axes[0].legend()
axes[1].semilogy(lengths, np.square(lengths), "o-", label="the weights")
axes[1].semilogy(lengths, lengths, "o-", label="log_totals")
axes[1].set(xlabel="tokens T", ylabel="extra numbers kept for backward")
axes[1].legend()
show(figure, "Memory traffic and storage with and without fusing")

# %% [markdown]
# The traffic falls from about $7 T^2$ to about $2 T^2$. It is still a square, because every tile of
# queries reads all the keys and values: $2 T^2 d / \text{TILE}$ reads. Here $d$ and `TILE` are both
# 16, and fast kernels use the largest tiles that fit. And the arithmetic has not shrunk at all.
# What has stopped being a square is the storage.
#
# ## Backward, without the weights
#
# Chapter 6's backward needs the weights `p`, and we have thrown them away:
#
#     dv = p.T @ dy
#     dp = dy @ v.T
#     ds = p * (dp - sum(dp * p))
#
# But arithmetic is cheap. From a tile of queries and a tile of keys we can make their scores again,
# and `p = exp(s - log_total)` turns those into weights with no need for the rest of the row.
#
# That leaves `sum(dp * p)`, which runs along a whole row. Write out `dp`, and the sum turns into
# something that we already have:
#
# $$\sum_j p_j (dy \cdot v_j) = dy \cdot \sum_j p_j v_j = dy \cdot y$$

# %%
dy = rng.normal(size=y.shape).astype(float32)
assert np.allclose(((dy @ v.T) * p).sum(-1), (dy * y).sum(-1), atol=1e-4)

tiles = [slice(start, start + TILE) for start in range(0, T, TILE)]
dv = np.zeros_like(v)
for keys in tiles:
    for queries in tiles:
        p_tile = np.exp(q[queries] @ k[keys].T * SCALE - log_totals[queries, None])
        dv[keys] += p_tile.T @ dy[queries]  # every query uses these values, so gradients add
assert np.allclose(dv, p.T @ dy, atol=1e-4)
print(f"dv is right, from {p_tile.size} weights at a time in place of {p.size:,}")

# %% [markdown]
# ### Exercise: one tile's share of dq and dk
#
# `q`, `y`, `dy` and `log_totals` are the rows of one tile of queries, and `k` and `v` those of one
# tile of keys. Return what this pair of tiles adds to `dq` and to `dk`. Take $d_k$ from the shape
# of `q`.


# %%
def tile_backward(q, k, v, y, dy, log_totals):
    raise NotImplementedError


check(tile_backward)

# %% [markdown]
# ## Tiles that need no work
#
# Under a causal mask, many tiles are hidden altogether. The unfused product computes their scores
# and then discards them. A fused kernel can stop its loop early.

# %%
seen = np.tri(64).reshape(4, TILE, 4, TILE).mean((1, 3))
figure, axes = subplots(width=4.4)
heatmap(axes, seen, "share of each tile that is visible", "query tile", "key tile", digits=2)
show(figure, "A causal mask hides whole tiles")

# %% [markdown]
# ### Exercise: count the tiles
#
# With T queries, T keys and a causal mask, how many pairs of tiles hold at least one visible score?
# Here T need not be a multiple of `tile`.


# %%
def causal_tiles(T, tile):
    raise NotImplementedError


check(causal_tiles)

# %% [markdown]
# ## The library does the same
#
# The library's kernel adds batches, heads, masks and sizes that do not fit the tiles. For backward
# it saves `top` and `1 / total`, where we saved one logarithm. A separate kernel serves 16-bit
# numbers. We run the float32 one forward and backward on the emulator, and compare it with ours and
# with the plain op.

# %%
T = 64
q, k, v, dy = rng.normal(size=(4, 1, T, 1, D_K)).astype(float32)  # each is (B, T, H, d)
ours = np.zeros((T, D_K), float32)
heads = [x[0, :, 0] for x in (q, k, v)]
launch(flash_attention, T // TILE, TILE, *heads, ours, np.zeros(T, float32))

key_reads = {}
for causal in (False, True):
    mask, twin = mt.ops.Mask(causal=causal), TWINS["Attention"]()
    with emulator.counting() as forward:
        y = twin.forward(q, k, v, mask=mask)
    with emulator.counting() as backward:
        gradients = twin.backward(dy)
    print(f"causal {causal}:\n    forward  {forward}\n    backward {backward}")
    key_reads[causal] = forward.reads_of["k"]

    tensors = [mt.Tensor(x.astype(np.float64), requires_grad=True) for x in (q, k, v)]
    mt.ops.attention(*tensors, mask).backward(dy)  # float64 always takes the plain op
    for gradient, tensor in zip(gradients, tensors, strict=True):
        assert np.allclose(gradient, tensor.grad, atol=1e-4)
    assert causal or np.allclose(y[0, :, 0], ours, atol=1e-5)
    assert max([*forward.writes_of.values(), *backward.writes_of.values()]) == T * D_K
print(f"forward's reads of the keys: {key_reads[False]:,}, or {key_reads[True]:,} if causal")
assert key_reads[True] == key_reads[False] * 10 // 16

# %% [markdown]
# Nothing larger than T × d is ever written, forward or backward. And with the causal mask, forward
# reads the keys for only 10 pairs of tiles out of 16.
#
# **Read next:** [`cuda/tiles.py`](../kernels/minitransformer_kernels/cuda/tiles.py), then
# [`cuda/attention.py`](../kernels/minitransformer_kernels/cuda/attention.py). There a block has a
# thread for each pair of a query and a key in its tile.
