# %% [markdown]
# # 12. First CUDA kernels
#
# The model is complete. The rest of the course is about speed.
#
# A GPU can do arithmetic far faster than it can fetch numbers from its main memory, called **global
# memory**. Now look at softmax as we wrote it: a max, a subtraction, an exp, a sum and a division,
# each of which fetches a whole array and stores its result. The GPU would spend its time waiting.
# The cure is to **fuse** the steps into one program, which fetches each number once. Such a program
# is called a **kernel**, and CUDA is NVIDIA's system for running them.
#
# You need no GPU. We write kernels in Python, as for the Numba compiler, and run them on the
# library's **emulator**. It is slow and says nothing about time, but it counts every read and write
# of global memory, and it catches mistakes that a real card would answer with wrong numbers. If you
# do have a GPU and the [CUDA extra](../docs/gpu.md), `launch` runs each kernel there too, and
# compares.
#
# ## Threads and blocks
#
# A kernel is the body of a loop, without the loop. The GPU starts many **threads**, which all run
# that same function, and each asks which one it is. Threads come in **blocks** of equal size:
# `blockIdx.x` is the number of a thread's block, `blockDim.x` that size, and `threadIdx.x` its own
# number within the block. A kernel returns nothing: it writes into an array that you give it.
#
# **Predict:** we start 3 blocks of 4 threads for 10 numbers. What is the `if` for?

# %%
import math

import numpy as np
from course import check, heatmap, show, subplots
from course.gpu import has_gpu, launch
from minitransformer_kernels import emulator
from minitransformer_kernels.cuda import TWINS
from minitransformer_kernels.emulator import cuda  # on a GPU alone: from numba import cuda
from numpy import float32

import minitransformer as mt

rng = np.random.default_rng(0)
print("Running on the emulator and your GPU." if has_gpu() else "No GPU: emulator only.")


@cuda.jit
def relu(x, y):
    i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x  # for short: cuda.grid(1)
    if i < x.size:
        y[i] = max(x[i], 0)


x = np.arange(-4, 6, dtype=float32)
y = np.zeros_like(x)
traffic = launch(relu, 3, 4, x, y)  # this does relu[3, 4](x, y): 3 blocks of 4 threads
print(y, traffic, sep="\n")

# %% [markdown]
# There are 12 threads, and the last two have no number. Without the `if`, they would write over
# whatever lies next in memory.
#
# ### Exercise: your first fused kernel
#
# Compute `y = max(x + bias, 0)`, for three arrays of one axis and the same size, with a thread for
# each entry. As two ops this takes two writes for each entry. You may use one.


# %%
@cuda.jit
def add_relu(x, bias, y):
    raise NotImplementedError


check(add_relu)

# %% [markdown]
# ## Softmax, with a thread for each row
#
# Softmax needs the max and the sum of a whole row. The simplest plan gives each row to one thread.
# A thread's own variables live in **registers**, which cost nothing to read. (We write `float32(0)`
# since Numba takes a bare `0.0` for a float64, which is slow on most cards.)
#
# **Predict:** how many times is each score read?


# %%
@cuda.jit
def softmax_by_thread(s, p):
    row, V = cuda.grid(1), s.shape[1]
    if row < s.shape[0]:
        top = float32(-math.inf)
        for j in range(V):
            top = max(top, s[row, j])
        total = float32(0)
        for j in range(V):
            total += math.exp(s[row, j] - top)
        for j in range(V):
            p[row, j] = math.exp(s[row, j] - top) / total


s = rng.normal(size=(6, 100)).astype(float32)
p, expected = np.zeros_like(s), mt.ops.softmax(mt.Tensor(s)).data
by_thread = launch(softmax_by_thread, 1, 32, s, p)
print(f"{s.size} scores: {by_thread}")
assert np.allclose(p, expected, atol=1e-6) and by_thread.reads == 3 * s.size

# %% [markdown]
# ### Exercise: layer norm, with a thread for each row
#
# `x` and `y` are (N, D), and `gain` and `bias` are (D,). Use `1e-5` for $\epsilon$, and
# `math.sqrt`. Arrays in a kernel are used one entry at a time.


# %%
@cuda.jit
def layer_norm_by_thread(x, gain, bias, y):
    raise NotImplementedError


check(layer_norm_by_thread)

# %% [markdown]
# This plan is correct, but it has three faults. It reads everything three times. It keeps only as
# many threads busy as there are rows, and a GPU has room for tens of thousands.
#
# The third is less obvious. Threads run in groups of 32, called **warps**, and memory is delivered
# in runs of neighbouring addresses. If a warp's threads read neighbouring entries, a few deliveries
# serve them all. Ours are a whole row apart. It is better to give each row a block, whose threads
# take the entries in turn.

# %%
rows, columns = np.indices((4, 12))
figure, axes = subplots(2, width=10, height=2.6)
plans = {"a thread for each row": columns, "a block of 4 threads for each row": columns // 4}
for panel, (title, turn) in zip(axes, plans.items(), strict=True):
    heatmap(panel, turn + 1, title, "row", "column", digits=0, top=12)
show(figure, "The turn on which each entry is read under the two plans")

# %% [markdown]
# Each cell shows the turn on which it is read. On the left, the entries of one turn lie in
# different rows, far apart in memory. On the right, a block reads a run of neighbours, and is done
# in 3 turns.
#
# ## Threads that work together
#
# Now a row's sum is spread over many threads, and they have to talk. A block has a small, fast
# **shared memory**, which all its threads can see. But threads run in no fixed order.
#
# **Predict:** each thread leaves a number in shared memory, and takes its neighbour's. What could
# go wrong?


# %%
@cuda.jit
def pass_along(x):
    shared = cuda.shared.array(4, float32)
    me = cuda.threadIdx.x
    shared[me] = x[me]
    x[me] = shared[(me + 1) % 4]


try:
    pass_along[1, 4](np.arange(4, dtype=float32))
except emulator.KernelError as error:
    print(str(error).replace(". ", ".\n"))
else:
    raise AssertionError("the emulator should have objected")

# %% [markdown]
# The neighbour may not have written yet. This is a **race**, and on a real card it can give the
# right answer a thousand times before it gives a wrong one. The cure is a **barrier**,
# `cuda.syncthreads()`: no thread passes it until every thread of the block has arrived. So never
# put one where only some of the threads will come.
#
# With barriers, a block can add up its threads' numbers like a knockout tournament. Half of the
# threads each add in a partner's number, then half of those do, and so on: 32 numbers take 5
# rounds. This is a **reduction**. (`device=True` marks a function that kernels can call.)

# %%
THREADS = 32


@cuda.jit(device=True)
def block_reduce(value, scratch, take_max):
    """Every thread brings a value, and gets back the sum of them all, or the max."""
    me, half = cuda.threadIdx.x, THREADS // 2
    scratch[me] = value
    cuda.syncthreads()
    while half > 0:
        if me < half:
            mine, partner = scratch[me], scratch[me + half]
            scratch[me] = max(mine, partner) if take_max else mine + partner
        cuda.syncthreads()  # outside the `if`, so that every thread comes to it
        half //= 2
    result = scratch[0]
    cuda.syncthreads()  # all must have read it before the next call writes over it
    return result


# %% [markdown]
# ## Softmax, with a block for each row
#
# Thread `me` takes entries `me`, `me + 32`, and so on. It keeps them in shared memory, so that
# global memory is read only once. The size of a shared array is fixed when the kernel is compiled,
# which limits the length of a row.

# %%
LONGEST = 256


@cuda.jit
def softmax_by_block(s, p):
    kept = cuda.shared.array(LONGEST, float32)
    scratch = cuda.shared.array(THREADS, float32)
    row, me, V = cuda.blockIdx.x, cuda.threadIdx.x, s.shape[1]

    top = float32(-math.inf)
    for j in range(me, V, THREADS):
        kept[j] = s[row, j]  # only this thread will use kept[j], so it needs no barrier
        top = max(top, kept[j])
    top = block_reduce(top, scratch, True)

    total = float32(0)
    for j in range(me, V, THREADS):
        kept[j] = math.exp(kept[j] - top)
        total += kept[j]
    total = block_reduce(total, scratch, False)

    for j in range(me, V, THREADS):
        p[row, j] = kept[j] / total


p = np.zeros_like(s)
by_block = launch(softmax_by_block, len(s), THREADS, s, p)
print(f"a thread for each row: {by_thread}\na block for each row:  {by_block}")
assert np.allclose(p, expected, atol=1e-6) and by_block.reads == by_block.writes == s.size

# %% [markdown]
# One read and one write for each score. No softmax can do with less.
#
# ### Exercise: layer norm, with a block for each row
#
# The kernel is started with a block of `THREADS` threads for each row, and D is at most `LONGEST`.
# Use `block_reduce`, and read each entry of `x` only once.


# %%
@cuda.jit
def layer_norm_by_block(x, gain, bias, y):
    raise NotImplementedError


check(layer_norm_by_block)

# %% [markdown]
# ## The library does the same
#
# Each of the library's busiest ops has a plain version, which you have read, and a fused **twin**
# that must agree with it. There are twins for the CPU too, and they have been running your models
# since chapter 7. Given NumPy arrays, a CUDA twin runs on the emulator.

# %%
x, gain, bias = (rng.normal(size=shape).astype(float32) for shape in ((6, 100), 100, 100))
with emulator.counting() as traffic:
    fused = TWINS["LayerNorm"]().forward(x, gain, bias)
with mt.use_kernels("plain"):
    plain = mt.ops.layer_norm(mt.Tensor(x), mt.Tensor(gain), mt.Tensor(bias))

print("reads: ", dict(traffic.reads_of))
print("writes:", dict(traffic.writes_of))
assert np.allclose(fused, plain.data, atol=1e-5) and traffic.reads_of["x"] == x.size
assert traffic.reads_of["gain"] < x.size

# %% [markdown]
# It too reads `x` once, and it makes three choices that differ from ours. It keeps the row in
# registers, a few neighbouring entries in each thread. Within a warp, its threads add up by passing
# numbers straight between those registers (a **shuffle**), which needs no shared memory and no
# barrier. And a block takes many rows, so it fetches `gain` and `bias` once for all of them: 100
# reads each, where a block for each row would make 600.
#
# **Read next:** `lanes_sum` in
# [`cuda/language.py`](../kernels/minitransformer_kernels/cuda/language.py), then `_normalise` and
# `_layer_norm_forward` in [`cuda/norm.py`](../kernels/minitransformer_kernels/cuda/norm.py). That
# kernel can also add a residual update, with dropout. On a first reading, skip the lines that use
# `update`.
