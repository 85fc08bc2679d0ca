# %% [markdown]
# # 13. FlashAttention
#
# Attention takes three arrays of T × d numbers, and returns a fourth. On the way, your NumPy
# version makes T × T scores, stores them, reads them back for the softmax, stores the weights, and
# reads those back. With 4,096 tokens and d = 64, that square is 64 times the size of the result.
#
# **FlashAttention** (Dao and others, 2022) is a fused kernel that gets the same result without ever
# storing the square. By the end of this chapter, you will be able to:
#
# - compute a softmax's weighted average in one pass over the scores;
# - write FlashAttention, with the model's masks, and count the memory traffic that it saves;
# - find attention's gradients without the stored weights;
# - translate a sentence with your own attention kernel inside your model.

# %%
import math

import numpy as np
from course import begin, begin_cuda, check, drawings, expect, finish, gpu, heatmap, show, subplots
from course.accesses import read_counts
from course.toy import train_translator
from minitransformer_kernels import emulator
from numpy import float32

my, kernels = begin(13), begin_cuda(13)
rng = np.random.default_rng(0)

# %% [markdown]
# ## The online softmax
#
# For one query with scores $s_j$, the result is a fraction. As in chapter 5, we subtract the
# largest score, `top`, so that no exponential overflows:
#
# $$y = \frac{\text{weighted}}{\text{total}} \qquad
# \text{weighted} = \sum_j e^{s_j - \text{top}} v_j \qquad
# \text{total} = \sum_j e^{s_j - \text{top}}$$
#
# We could add up both sums as the keys go by, except that we do not know `top` until the end. So we
# use the largest score so far, and correct the sums when a larger one turns up.
#
# Take the scores 1 and 3. After the first, `top` is 1 and `total` is $e^{1-1} = 1$. The second
# raises `top` to 3, so the first term should have been $e^{1-3} = 0.135$. We multiply the old total
# by 0.135, and add the new term, $e^{3-3} = 1$, to get 1.135.
#
# One multiplication corrects any number of old terms, because they all need the same factor:
#
# $$e^{s - \text{new top}} = e^{(s - \text{top}) + (\text{top} - \text{new top})}
# = e^{s - \text{top}} \cdot e^{\text{top} - \text{new top}}$$
#
# We call that last factor `shrink`. The method is the **online softmax**, and it takes four lines
# for each key.
#
# **Predict:** for the scores below, on which step is there nothing to correct?

# %%
scores, values = np.array([1.0, 3.0, 2.0, 5.0]), np.array([10.0, 20.0, 30.0, 40.0])
top, total, weighted = -math.inf, 0.0, 0.0
for score, value in zip(scores, values, strict=True):
    new_top = max(top, score)
    shrink, weight = math.exp(top - new_top), math.exp(score - new_top)
    total, weighted = total * shrink + weight, weighted * shrink + weight * value
    top = new_top
    print(f"score {score}: shrink {shrink:.3f}, total {total:.3f}, y so far {weighted / total:.2f}")
expect(np.isclose(weighted / total, my.softmax(scores) @ values), "it agrees with your softmax")

# %% [markdown]
# The score 2 does not raise `top`, so its `shrink` is 1. The first `shrink` is $e^{-\infty} = 0$,
# which does no harm, as both sums are still 0.
#
# However many keys have gone by, the summary `(top, total, weighted)` says all that we need to know
# about them.
#
# ### Exercise: join two summaries
#
# Two groups of keys have been summarised separately. Return the summary of all the keys together.
# The values are vectors here, so `weighted` is an array. Write this exercise in the chapter itself.


# %%
def join(first, second):
    raise NotImplementedError


join = check(join)

# %% [markdown]
# So the keys can be split into groups in any way. When a model decodes, it has a single query and
# perhaps thousands of keys. It can keep a GPU busy by giving each group to a different block, and
# joining their summaries.

# %%
from functools import reduce


def summarise(query, k, v):
    s = k @ query / math.sqrt(len(query))
    weights = np.exp(s - s.max())
    return s.max(), weights.sum(), weights @ v


q, k, v = rng.normal(size=(3, 32, 4))
groups = [summarise(q[0], k[j : j + 8], v[j : j + 8]) for j in range(0, 32, 8)]
top, total, weighted = reduce(join, groups)  # join(join(join(first, second), third), fourth)
all_at_once = my.attention(q, k, v, np.full((32, 32), True))[0]
print(weighted / total, all_at_once, sep="\n")
expect(np.allclose(weighted / total, all_at_once), "four joined summaries give attention's result")

# %% [markdown]
# ## A thread for each query
#
# Your kernels treat every head of every sentence alike, so we lay them all along one axis of length
# N = B × H. Then `q` is (N, T, d), and `k` and `v` are (N, S, d). We number the blocks along two
# axes: `kernel[(2, N), 16]` launches 2 × N blocks of 16 threads, enough for 32 queries in each
# head. `cuda.blockIdx.y` chooses the head. `cuda.grid(1)` counts along x alone, as before, and
# chooses the query.
#
# The mask is a square too, and we do not want to read one. But both of the model's masks let a
# query see the first few keys and hide the rest, so one number for each query is enough.

# %%
ids = np.array([[7, 8, 9, my.PAD, my.PAD]])
print("padding mask:", kernels.count_visible(my.padding_mask(ids), (1, 1, 5, 5)))
print("causal mask: ", kernels.count_visible(my.causal_mask(5), (1, 1, 5, 5)))

# %% [markdown]
# The kernels get these numbers as `visible`. A hidden key needs no score of $-\infty$, because the
# loop over the keys stops before it.
#
# ### Exercise: attention, with a thread for each query
#
# Write `attention_by_thread` in your file of kernels. A thread needs two vectors of its own.
# `cuda.local.array(MAX_HEAD, float32)` makes a **local array**, which belongs to one thread, and
# which holds rubbish until it is written. Use the first d entries of each.
#
# 1. Copy the query into one local array. Fill the other, `weighted`, with zeros.
# 2. For each visible key, find the score: a loop for the dot product, divided by $\sqrt{d}$. Then
#    do the four lines of the online softmax, with a loop over the d entries of `weighted`.
# 3. Write `weighted / total` into the query's row of `y`, one entry at a time.

# %%
check("attention_by_thread")

# %% [markdown]
# ## Tiles
#
# The square is gone: each score lives for a moment in a register. But every thread fetches every
# key and value from global memory for itself, and its neighbours fetch the very same ones.
#
# So let a block of 16 threads fetch them once, into shared memory. They may not all fit, so the
# block takes 16 keys and values at a time. Such a piece of an array is called a **tile**.

# %%
show(
    drawings.flash_tiles(64, 16, causal=False),
    "A block keeps one tile of queries, and the tiles of keys and values pass through it in turn.",
)

# %% [markdown]
# ### Exercise: load a tile
#
# Write the device function `load_tile`. All 16 threads call it, and each should copy a different
# part. For coalesced reads, go through the tile's rows in turn, and share out each row's columns as
# layer norm did, but in steps of `TILE`, the size of this block. The last tile may be cut short:
# with S = 20, it has only the rows 16 to 19.

# %%
check("load_tile")

# %% [markdown]
# Under a causal mask, some tiles are hidden from all of a block's queries. NumPy computes their
# scores and then discards them. A kernel can stop its loop before it comes to them.

# %%
show(
    drawings.flash_tiles(64, 16, causal=True),
    "Under a causal mask, the tiles above the diagonal are never loaded.",
)

# %% [markdown]
# ### Exercise: FlashAttention
#
# Write `flash_attention`, starting from a copy of your `attention_by_thread`. It needs two shared
# arrays of shape `(TILE, MAX_HEAD)`, for the keys and the values. The loop over keys becomes two:
#
# ```text
# for each start = 0, TILE, 2 * TILE, ... below the number of keys that the block needs:
#     load the tile of keys and the tile of values
#     wait until the tiles are complete
#     for each row j of the tile, if this query sees key start + j:
#         do the online softmax as before, but read from the tiles
#     wait until every thread has finished with the tiles
# ```
#
# Barriers make two things harder, because every thread of the block must come to each of them.
#
# - The outer loop must be the same for all the threads. The block's last query sees the most keys,
#   so use its entry of `visible`. With T = 20, the last queries of blocks 0 and 1 are 15 and 19.
# - A thread with no query must still load tiles and wait. So the bounds guard cannot enclose the
#   whole kernel. Guard the reading of `q` and `visible` and the writing of `y`, and let such a
#   thread see 0 keys.

# %%
check("flash_attention")

# %% [markdown]
# ## Count the traffic
#
# ### Exercise: count the tiles
#
# With T queries, T keys and a causal mask, how many pairs of a query tile and a key tile hold at
# least one visible score? T need not be a multiple of `tile`. Write this one in the chapter.


# %%
def causal_tiles(T, tile):
    raise NotImplementedError


causal_tiles = check(causal_tiles)

# %% [markdown]
# Each such pair loads one tile of keys, so your formula predicts your kernel's reads.
#
# **Predict:** with 64 tokens and a causal mask, how often does each kernel read the first key? How
# often does it read the last?

# %%
TILE, T, d = kernels.TILE, 64, 4
q, k, v = rng.normal(size=(3, 1, T, d)).astype(float32)
visible = kernels.count_visible(my.causal_mask(T), (1, T, T))
plans = {"a thread for each query": kernels.attention_by_thread, "tiled": kernels.flash_attention}

figure, axes = subplots(2, width=10, height=2.4)
for panel, (title, kernel) in zip(axes, plans.items(), strict=True):
    y = np.zeros_like(q)
    with emulator.tracing() as accesses:
        gpu.launch(kernel, (T // TILE, 1), TILE, q, k, v, visible, y)
    counts = read_counts(accesses, "k", k.shape)[0]
    heatmap(panel, counts.T, f"{title}: {counts.sum():,} reads", "feature", "key")
    expect(np.allclose(y, my.attention(q, k, v, my.causal_mask(T)), atol=1e-4), f"{title} is right")
show(
    figure, "The colours count the reads of each entry of k. The two panels have different scales."
)

predicted = causal_tiles(T, TILE) * TILE * d
print(f"predicted {predicted} reads of k, and counted {counts.sum()}")
expect(counts.sum() == predicted, "each visible pair of tiles loads one tile of keys")

# %% [markdown]
# Without tiles, a key is read once by each query that sees it. With tiles, it is read once by each
# block that needs it.
#
# How does that compare with three separate kernels, for the scores, the softmax and the weighted
# average? Suppose that they read `q`, `k` and `v` no more than your tiled kernel does. They still
# have to write the scores, read them, write the weights and read those, which is $4 T^2$ more
# accesses. We count both of your kernels with no mask, and add $4 T^2$ to the tiled one's count to
# get the third line.

# %%
lengths, d, traffic = np.array([16, 32, 48, 64]), 16, {title: [] for title in plans}
for T in lengths.tolist():
    q, k, v = rng.normal(size=(3, 1, T, d)).astype(float32)
    visible, y = np.full((1, T), T, np.int32), np.zeros_like(q)
    for title, kernel in plans.items():
        counted = kernel[(T // TILE, 1), TILE](q, k, v, visible, y)
        traffic[title].append(sum(counted.reads_of[name] for name in "qkv") + counted.writes)
traffic["three kernels (calculated)"] = traffic["tiled"] + 4 * lengths**2

figure, axes = subplots(width=6)
for title, counts in traffic.items():
    axes.semilogy(lengths, counts, "o-", label=title)
    print(f"T = {T}, {title}: {counts[-1]:,}")
axes.set(xlabel="tokens T", ylabel="reads and writes", xticks=lengths)
axes.legend()
show(figure, "Fusion without tiles makes the most traffic, and fusion with tiles the least.")
expect(traffic["tiled"][-1] == 2 * T * T * d // TILE + 2 * T * d, "tiles divide the reads by 16")

# %% [markdown]
# Each of the T / TILE blocks reads all the keys and values, which makes $2 T^2 d / \text{TILE}$
# reads. Reading `q` and writing `y` adds $2 T d$. So the traffic still grows as $T^2$, and fast
# kernels use the largest tiles that fit. The arithmetic has not shrunk either. What has stopped
# being a square is the storage.
#
# ## Backward, without the weights
#
# To train, we need the gradients. Chapter 6's backward uses the weights `p`, which the kernel has
# thrown away:
#
#     dv = p.T @ dy
#     dp = dy @ v.T
#     ds = p * (dp - sum(dp * p))
#
# But arithmetic is cheap, so FlashAttention uses **recomputation**: it makes each tile of weights
# again when it is needed. For that, the forward pass saves one number for each query,
# $\text{log total} = \text{top} + \log(\text{total})$. A weight then needs only its own score:
#
# $$p_j = \frac{e^{s_j - \text{top}}}{\text{total}} = e^{s_j - \text{top} - \log(\text{total})}
# = e^{s_j - \text{log total}}$$
#
# That leaves `sum(dp * p)`, which runs along a whole row. Write out $dp_j = dy \cdot v_j$, and the
# sum turns into something that we already have:
#
# $$\sum_j p_j (dy \cdot v_j) = dy \cdot \sum_j p_j v_j = dy \cdot y$$
#
# ### Exercise: one tile's share of dq and dk
#
# `q`, `y`, `dy` and `log_totals` are the rows of one tile of queries, and `k` and `v` those of one
# tile of keys. There is no mask. Return what this pair of tiles adds to `dq` and to `dk`. Write it
# here with NumPy: find the scores, `p`, `dp` and `ds`, and go from `ds` to `dq` and `dk` as in
# chapter 6. The scores are divided by $\sqrt{d}$ as usual, so take d from the shape of `q`.


# %%
def tile_backward(q, k, v, y, dy, log_totals):
    raise NotImplementedError


tile_backward = check(tile_backward)

# %%
T, d = 64, 16
q, k, v, dy = rng.normal(size=(4, T, d))
summaries = (summarise(query, k, v) for query in q)  # the forward pass
tops, totals, weighted = map(np.array, zip(*summaries, strict=True))
y, log_totals = weighted / totals[:, None], tops + np.log(totals)

dq, dk = np.zeros_like(q), np.zeros_like(k)
tiles = [slice(start, start + TILE) for start in range(0, T, TILE)]
for i in tiles:
    for j in tiles:
        dq_share, dk_share = tile_backward(q[i], k[j], v[j], y[i], dy[i], log_totals[i])
        dq[i] += dq_share  # a query meets every tile of keys, so its gradients add up
        dk[j] += dk_share

whole = my.attention_backward(q, k, v, dy, np.full((T, T), True))
error = max(abs(dq - whole[0]).max(), abs(dk - whole[1]).max())
print(f"{TILE * TILE} weights at a time in place of {T * T:,}; largest difference {error:.0e}")
expect(error < 1e-6, "the tiles' shares add up to the gradients of chapter 6")

# %% [markdown]
# ## The library does the same
#
# The library has FlashAttention kernels for both directions. For backward it saves `top` and
# `1 / total`, where we saved one logarithm. We run both on the emulator, with a causal mask.

# %%
from minitransformer_kernels.cuda import TWINS

import minitransformer as mt

T = 32
q, k, v, dy = rng.normal(size=(4, T, d)).astype(float32)
as_batch, op = [x.reshape(1, T, 1, d) for x in (q, k, v, dy)], TWINS["Attention"]()  # (B, T, H, d)
with emulator.counting() as counted:
    y = op.forward(*as_batch[:3], mask=mt.ops.Mask(causal=True)).reshape(T, d)
    gradients = np.reshape(op.backward(as_batch[3]), (3, T, d))
print("writes:", dict(counted.writes_of))
assert max(counted.writes_of.values()) == T * d

mask = my.causal_mask(T)
expect(np.allclose(y, kernels.attention(q, k, v, mask), atol=1e-4), "it agrees with your kernel")
expect(
    np.allclose(gradients, my.attention_backward(q, k, v, dy, mask), atol=1e-4),
    "its gradients agree with your attention_backward",
)

# %% [markdown]
# Nothing larger than T × d = 512 entries is ever written, forward or backward.
#
# ## Your kernels in your model
#
# The function `attention` at the end of your file of kernels takes the same arguments as your NumPy
# one. It lays the heads along one axis, turns the mask into `visible`, and launches your
# `flash_attention`. We put it into your translator, together with chapter 12's kernels. If you have
# a GPU, they run there, and on more sentences.

# %%
trained = train_translator(my, steps=300)
vocabulary, model = trained.vocabulary, trained.model
held_out = sorted(trained.held_out, key=lambda pair: len(pair[0]))  # the shortest first
mine = {"relu": kernels.relu, "layer_norm": kernels.layer_norm, "attention": kernels.attention}
sentences = [source for source, _ in held_out[: 20 if gpu.has_gpu() else 1]]
with_numpy = [my.translate(words, vocabulary, model) for words in sentences]
with gpu.using(my, **mine) as calls:
    with_kernels = [my.translate(words, vocabulary, model) for words in sentences]

print("source: ", *sentences[0])
print("NumPy:  ", *with_numpy[0])
print("kernels:", *with_kernels[0])
print(f"These ran on {gpu.device()}: {dict(calls)}")
expect(calls["attention"] > 0, "the model calls attention")
expect(with_kernels == with_numpy, "the kernels translate as NumPy does")

# %% [markdown]
# Every attention, layer norm and ReLU in that translation was a kernel from your file. Only the
# linear layers, the embeddings, the residual additions and the search were left to NumPy.
#
# A single sentence has no padding. To try the padding mask as well, we find the loss of a batch
# whose two sentences differ in length.

# %%
batch = [held_out[0], held_out[-1]]
source, labels = (my.to_ids(list(side), vocabulary) for side in zip(*batch, strict=True))
with gpu.using(my, **mine):
    loss = my.batch_loss(source, labels, model, None).data
numpy_loss = my.batch_loss(source, labels, model, None).data
print(f"{(source == my.PAD).sum()} PADs: loss {loss:.5f}, and with NumPy {numpy_loss:.5f}")
expect(abs(loss - numpy_loss) < 1e-4, "the kernels give NumPy's loss on a padded batch")

# %% [markdown]
# ## Recap
#
# - The online softmax keeps `top`, `total` and `weighted`, and shrinks both sums whenever `top`
#   rises. It needs one pass over the keys, and stores no score.
# - A block loads each tile of keys and values into shared memory once, for all its queries. It
#   skips the tiles that the mask hides.
# - The backward pass recomputes the weights, a tile at a time, from one saved number per query.
# - The result is exact attention. The storage grows as T, while the arithmetic still grows as T².
#
# ## Questions
#
# 1. Run the online softmax by hand on the scores 2, 0 and 4. What are `top` and `total` after each?
# 2. `flash_attention` has two barriers for each tile. What can go wrong without each of them?
# 3. Doubling `TILE` halves the reads of the keys and values. Why not make it as large as T?
# 4. Recomputing the weights is extra arithmetic. Why can it still make training faster?
#
# **Read next:** [`cuda/tiles.py`](../kernels/minitransformer_kernels/cuda/tiles.py), then
# [`cuda/attention.py`](../kernels/minitransformer_kernels/cuda/attention.py). There a block has a
# thread for each pair of a query and a key in its tile.

# %%
finish()
