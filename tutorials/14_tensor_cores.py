# %% [markdown]
# # 14. Tensor cores, mixed precision and graphs
#
# Chapter 13 spared attention its trips to memory. Three costs remain in a training step: the bytes
# in each number, the **instructions** (a processor's basic steps) that multiply them, and the time
# Python takes to start each kernel. This chapter takes them in that order. By its end, you will be
# able to:
#
# - say which numbers of a training step can have 16 bits, and keep small gradients from vanishing;
# - follow a matrix product, and a softmax, that the 32 threads of a warp carry out together;
# - record a step's launches once, and replay them on another batch.
#
# It all runs on the emulator, so we count things and do not time them. You write its exercises in
# the chapter itself.
#
# ## Numbers of 16 bits
#
# A float spends some bits on its exponent, which sets its **range**, and the rest on its digits,
# which set its **precision**. There are two ways to get from 32 bits down to 16:
#
# | | sign | exponent | digits | largest |
# |---|---|---|---|---|
# | float32 | 1 | 8 | 23 | $3 \times 10^{38}$ |
# | **fp16** | 1 | 5 | 10 | 65,504 |
# | **bf16** | 1 | 8 | 7 | $3 \times 10^{38}$ |
#
# NumPy has fp16. A bf16 is the top half of a float32, so we can make one by rounding off the rest.
#
# **Predict:** which of the two stores 0.1 better? And 0.000000001?

# %%
import numpy as np
from course import begin, check, expect, finish, show, subplots

my = begin(14)
rng = np.random.default_rng(0)


def fp16(x):
    with np.errstate(over="ignore"):
        return np.float16(x).astype(np.float32)


def bf16(x):
    bits = np.float32(x).view(np.uint32)
    return ((bits + 0x8000) & 0xFFFF0000).view(np.float32)  # add a half, then cut


sizes = 10.0 ** np.arange(-10, 7, 0.25)
samples = sizes[:, None] * rng.uniform(1, 1.7, (len(sizes), 500))
figure, axes = subplots(width=6.5)
for rounded in (fp16, bf16):
    error = np.minimum(abs(rounded(samples) / samples - 1), 1).mean(1)
    axes.loglog(sizes, error, label=rounded.__name__)
    print(f"{rounded.__name__}: 0.1 becomes {rounded(0.1):.6f}, 1e-9 becomes {rounded(1e-9):.3g}")
axes.set(xlabel="size of the number", ylabel="relative error (1: all is lost)")
axes.legend()
show(figure, "fp16 is the more precise, but only in a narrow range.")

# %% [markdown]
# Two or three decimal digits are enough for an activation (a layer's output), which dropout
# disturbs far more. They are not enough for adding small numbers to a large one. Here is a weight
# of 1 that receives a thousand updates of 0.0001:

# %%
for rounded in (np.float32, fp16, bf16):
    weight = np.float32(1)
    for _ in range(1000):
        weight = rounded(weight + np.float32(0.0001))
    print(f"{rounded.__name__:8} {weight:.4f}")
    assert (weight == 1) == (rounded is not np.float32)

# %% [markdown]
# In 16 bits every update is rounded away. Hence **mixed precision**: activations and their
# gradients are stored in 16 bits, and every sum is made in float32. The optimiser updates float32
# **master weights**, and the forward pass uses a rounded copy of them.
#
# ## Loss scaling
#
# Recent GPUs have bf16, whose range is wide enough. Older ones, such as the T4, have only fp16, in
# which small gradients round to zero: the left of our picture. But if we multiply the loss by
# 65,536, then every gradient is multiplied by 65,536. We can divide again once they are safely in
# float32. This is called **loss scaling**.

# %%
gradients = rng.normal(size=10_000) * 1e-7
lost = {scale: np.mean(fp16(gradients * scale) == 0) for scale in (1, 2**16)}
for scale, share in lost.items():
    print(f"scale {scale:<6} {share:.0%} of the gradients become zero")
assert lost[1] > 0.2 > 0.001 > lost[2**16]

# %% [markdown]
# Too large a scale makes some gradients overflow instead, to `inf`, and then to `nan`. So the
# scale is found by trial: after an overflow, skip the step and halve the scale. (After a long run
# of good steps, the library doubles it.)
#
# ### Exercise: a step with a scaled loss
#
# `weights` are float32, and `grads` are the fp16 gradients of `scale` times the loss. Return the
# new weights, in float32, and the new scale. If all is well, take a step of gradient descent at
# `rate` and keep the scale. `np.isfinite` is false for both `inf` and `nan`.


# %%
def scaled_step(weights, grads, scale, rate):
    raise NotImplementedError


scaled_step = check(scaled_step)

# %% [markdown]
# We use your step to move some weights towards a target. The loss is $10^{-8}$ times half the
# squared distance, so its gradients are too small for fp16.
#
# **Predict:** what happens with a scale of 1? And with a scale that is far too large?

# %%
target, errors = rng.uniform(-1, 1, 100).astype(np.float32), {}
for power in (0, 50):
    weights, scale = np.zeros(100, np.float32), 2.0**power
    for _ in range(30):
        with np.errstate(over="ignore"):
            grads = np.float16(scale * 1e-8 * (weights - target))
        weights, scale = scaled_step(weights, grads, scale, 0.5e8)
    errors[power] = abs(weights - target).max()
    print(f"scale 2^{power} ends as 2^{np.log2(scale):.0f}; largest error {errors[power]:.1e}")
expect(errors[0] > 0.9 and errors[50] < 1e-4, "the weights reach the target only with loss scaling")

# %% [markdown]
# With a scale of 1, every gradient is zero and nothing is learned. The huge scale costs a few
# skipped steps, while it is halved until the gradients fit.
#
# ## One instruction, one matrix product
#
# Halving the bytes is only part of the gain. A GPU has **tensor cores**, circuits that multiply
# small matrices of 16-bit numbers and sum in float32. Their instruction is `mma`, for matrix
# multiply and accumulate, and it computes `a @ b.T + c`.
#
# No thread could hold those matrices. So the 32 **lanes** (threads) of a warp carry out `mma`
# together, and each brings a part. An 8 × 8 matrix is shared out in reading order, with two
# entries for each lane:

# %%
owner = np.arange(32).repeat(2).reshape(8, 8)
figure, axes = subplots(width=4.4, height=3.8)
axes.imshow(owner % 4, cmap="Pastel1", vmax=8)
for (row, column), lane in np.ndenumerate(owner):
    axes.text(column, row, lane, ha="center", va="center")
axes.set(title="the lane that holds each entry", xlabel="column", ylabel="row")
axes.set(xticks=range(8), yticks=range(8))
show(figure, "Four neighbouring lanes share each row of the matrix.")

# %% [markdown]
# We can give the emulator such an instruction. `warp_wide` collects a value from every lane, calls
# our function once, and hands each lane its part of the result. The real `mma` does four of these
# 8 × 8 products at once, as a 16 × 16 matrix times a 16 × 8.

# %%
from minitransformer_kernels import emulator
from minitransformer_kernels.emulator import cuda


def multiply(lanes):
    a, b, c = (np.reshape(pairs, (8, 8)) for pairs in zip(*lanes, strict=True))
    return np.float32(fp16(a) @ fp16(b).T + c).reshape(32, 2)


def mma(a, b, c):  # each is this lane's pair of entries
    return emulator.warp_wide(multiply, (a, b, c))


# %% [markdown]
# ### Exercise: the sum of a row
#
# Softmax sums each row of the scores, and a row is now spread over four lanes. Write the device
# function that takes this lane's pair of entries, and returns the sum of its whole row. On the
# emulator it needs no `@cuda.jit` line.
#
# Lanes swap numbers by a shuffle. A lane's number is `cuda.laneid`, and Python's `^ 1` flips a
# number's last binary digit. When all 32 call `cuda.shfl_xor_sync(0xFFFFFFFF, value, 1)`, each gets
# the `value` of lane `cuda.laneid ^ 1`: 0 swaps with 1, and 2 with 3. With 2 in place of the 1,
# lane 0 swaps with 2, and 1 with 3. The first argument never changes: it has a bit set for each of
# the 32 lanes that take part.


# %%
def row_sum(first, second):
    raise NotImplementedError


row_sum = check(row_sum)

# %% [markdown]
# ## Attention in one warp
#
# Now for 8 queries and 8 keys. Look at what happens to `p`: the first product leaves it shared out
# exactly as the second product wants it. The weights never leave the registers, not even for shared
# memory. This is what makes attention such a good fit for tensor cores. The softmax uses your
# `row_sum`, and the library's `lanes_max(x, 4)`, which finds the max of four lanes in the same way.
#
# As in the picture, lane 6 has row 6 // 4 = 1, and its pair starts at column 2 × (6 % 4) = 4. For
# brevity this kernel uses NumPy on its pairs, which only the emulator allows.

# %%
from minitransformer_kernels.cuda.language import lanes_max


@cuda.jit
def attention(q, k, v, y):  # all (8, d)
    row, column, d = cuda.laneid // 4, 2 * (cuda.laneid % 4), q.shape[1]
    s = (0, 0)
    for f in range(column, d, 8):  # s = q @ k.T, 8 features at a time
        s = mma((q[row, f], q[row, f + 1]), (k[row, f], k[row, f + 1]), s)
    s = s / np.sqrt(d)

    p = np.exp(s - lanes_max(max(s), 4))
    p = p / row_sum(p[0], p[1])

    for f in range(0, d, 8):  # y = p @ v. mma transposes its b, so we bring a pair of v.T
        v_transposed = v[column, f + row], v[column + 1, f + row]
        y[row, f + column], y[row, f + column + 1] = mma(p, v_transposed, (0, 0))


q, k, v = rng.normal(size=(3, 8, 32)).astype(np.float16)
y = np.zeros_like(q)
print(attention[1, 32](q, k, v, y))

# %% [markdown]
# Each number was read once. And 8 of our `mma`s did the 4,096 multiplications, which would take the
# same warp 128 ordinary instructions.
#
# ## The library does the same
#
# Given 16-bit arrays, the library's attention takes its tensor-core kernels, which the emulator can
# run too. They add chapter 13's online softmax, the masks and a backward pass. We set both against
# your NumPy attention in float64.

# %%
from minitransformer_kernels.cuda import TWINS

import minitransformer as mt

as_batch = [x.reshape(1, 8, 1, 32) for x in (q, k, v)]  # (B, T, H, d)
library = TWINS["Attention"]().forward(*as_batch, mask=mt.ops.Mask()).reshape(8, 32)
exact = my.attention(*(x.astype(np.float64) for x in (q, k, v)), np.full((8, 8), True))
print(f"ours against float64:        {abs(y - exact).max():.4f}")
print(f"the library against float64: {abs(library - exact).max():.4f}")
print(f"ours against the library:    {abs(y - library).max():.4f}")
expect(np.allclose(y, library, atol=2e-3), "our kernel agrees with the library's")
expect(np.allclose(y, exact, atol=2e-3), "our kernel agrees with float64 to fp16's precision")

# %% [markdown]
# The differences are the size of fp16's last digit.
#
# ## Graphs
#
# A training step starts hundreds of kernels. Once they are this quick, the GPU can finish each
# before Python has started the next, and then it waits. The cure is a **CUDA graph**: record the
# launches of one step, and from then on hand the GPU the whole list in a single call.
#
# Recording runs nothing. It notes each kernel with its arguments, as they are at that moment.
#
# **Predict:** we record a step at rate 1, then lower the rate to 0.1 and replay. Where does the
# weight end up?


# %%
class Graph:
    def __init__(self):
        self.launches = []

    def record(self, launch, *arguments):
        self.launches.append((launch, arguments))

    def replay(self):
        for launch, arguments in self.launches:
            launch(*arguments)


@cuda.jit
def descend(weights, grads, rate):
    weights[cuda.grid(1)] -= rate * grads[cuda.grid(1)]


weights, grads, rate, graph = np.zeros(1), np.ones(1), 1.0, Graph()
graph.record(descend[1, 1], weights, grads, rate)
rate = 0.1
graph.replay()
print(weights)
assert weights[0] == -1

# %% [markdown]
# The graph kept the number 1. Of an array it keeps only the address, and the kernel reads whatever
# is there at the time. So whatever changes between steps must live in an array: the rate, the
# loss scale, dropout's step counter, the lengths of the sentences.


# %%
@cuda.jit
def descend_at(weights, grads, rate):
    weights[cuda.grid(1)] -= rate[0] * grads[cuda.grid(1)]


weights, rate, graph = np.zeros(1), np.ones(1), Graph()
graph.record(descend_at[1, 1], weights, grads, rate)
rate[0] = 0.1
graph.replay()
print(weights)
assert weights[0] == -0.1

# %% [markdown]
# Shapes are frozen too. The library therefore pads each batch up to one of a few shapes, and
# records a graph for each. And no Python runs during a replay, so the `if` of your `scaled_step`
# has to move into a kernel.
#
# ### Exercise: replay on a new batch
#
# `graph` was recorded reading token ids from `buffer`, which still holds the last batch. `batch` is
# (sentences, tokens), and no larger than `buffer` either way. Make the graph run on it, with
# padding (token 0) everywhere else. There is nothing to return.


# %%
def replay_on(graph, buffer, batch):
    raise NotImplementedError


replay_on = check(replay_on)

# %% [markdown]
# Here is a graph of one kernel, which finds the length of each sentence, as the padding mask needs.
# We record it once, and your function replays it on two batches of different shapes.


# %%
@cuda.jit
def count_tokens(ids, lengths):
    row = cuda.grid(1)
    lengths[row] = 0
    for j in range(ids.shape[1]):
        lengths[row] += ids[row, j] != 0


buffer, lengths, graph = np.zeros((3, 4), int), np.zeros(3, int), Graph()
graph.record(count_tokens[1, 3], buffer, lengths)
for batch in (np.array([[5, 6, 7, 3], [8, 3, 0, 0], [9, 4, 3, 0]]), np.array([[7, 3], [3, 0]])):
    replay_on(graph, buffer, batch)
    print(f"a batch of shape {batch.shape} has the lengths {lengths}")
expect(lengths.tolist() == [2, 1, 0], "nothing is left of the first batch")

# %% [markdown]
# ## Recap
#
# - Mixed precision stores activations and gradients in 16 bits, and keeps sums and master weights
#   in float32. fp16 also needs loss scaling, because its range is narrow.
# - A tensor core multiplies small matrices in one instruction. Their entries are spread over a
#   warp's lanes, which exchange numbers by shuffles.
# - A CUDA graph replays recorded launches without Python. Whatever changes between steps must be
#   written into the arrays that it recorded.
#
# ## Questions
#
# 1. bf16 has fewer digits than fp16. Why does it need no loss scaling, and why does it still need
#    master weights?
# 2. After an overflow, why do we skip the whole step, and not just the gradients that are `inf`?
# 3. `row_sum` takes two shuffles. How many would the sum over all 32 lanes take, and with which
#    partners?
# 4. A step draws a seed for dropout in Python, and passes it to a kernel as a number. What goes
#    wrong when that step becomes a graph, and how would you fix it?
#
# **Read next:**
# [`cuda/tensor_core/`](../kernels/minitransformer_kernels/cuda/tensor_core/__init__.py), in the
# order that its `__init__.py` gives. Then
# [`cuda/scaling.py`](../kernels/minitransformer_kernels/cuda/scaling.py) for the loss scale, and
# [`cuda/graphs.py`](../kernels/minitransformer_kernels/cuda/graphs.py). [Running on a
# GPU](../docs/gpu.md) has the flags.

# %%
finish()
