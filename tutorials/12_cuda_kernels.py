# %% [markdown]
# # 12. First CUDA kernels
#
# Your model is complete, and it runs on the CPU. This chapter and the next two show how a GPU
# (graphics processing unit) runs it faster. By the end of this one, you will be able to:
#
# - write a function for a GPU, and share its work among threads and blocks;
# - count its memory accesses, and reduce them by fusion and with shared memory;
# - make threads work together without a race;
# - translate a sentence with your own GPU code for ReLU and layer norm inside your model.
#
# You need no GPU. We write in Python, as for the Numba compiler, and run the code on the library's
# **emulator**, a program that imitates a GPU. It is slow and says nothing about time, but it counts
# every memory access, and it reports mistakes that a real GPU would answer with wrong numbers. If
# you have a GPU and the [CUDA extra](../docs/gpu.md), the chapter uses the GPU too.
#
# The exercises of this chapter and the next are in a second file of your own. Make it with:
#
# ```sh
# python tutorials/start.py --cuda my_kernels.py
# ```

# %%
import math

import numpy as np
from course import begin, begin_cuda, check, drawings, expect, finish, gpu, show, subplots
from course.accesses import draw_readers, draw_reduction
from course.toy import train_translator
from minitransformer_kernels import emulator
from minitransformer_kernels.emulator import cuda  # without the course: from numba import cuda
from numpy import float32

my, kernels = begin(12), begin_cuda(12)
rng = np.random.default_rng(0)

# %% [markdown]
# ## Kernels, threads and blocks
#
# A CPU has a few fast cores. A GPU has thousands of slower ones, so it is quick only when a job is
# split into thousands of parts. A **thread** is one run of a function, with its own variables. A
# **kernel** is a function that many GPU threads run at once, and to **launch** it is to start those
# threads. **CUDA** is NVIDIA's system for writing and launching kernels.
#
# Threads come in **blocks** of equal size, and they have three kinds of memory.

# %%
show(
    drawings.threads_and_memory(3, 4),
    "A launch of 3 blocks of 4 threads, in which each thread takes one entry of an array.",
)

# %% [markdown]
# A thread's own variables live in **registers**, which cost almost nothing to use. The kernel's
# arrays live in **global memory**, which every thread can reach, but slowly. Between the two is
# **shared memory**, a small, fast store that belongs to one block.
#
# Every thread gets the same arguments, so it has to ask which part of the work is its own.
# `blockIdx.x` is the number of its block, `blockDim.x` is the size of a block, and `threadIdx.x` is
# its number within the block. Thread 1 of block 2 above takes entry $2 \times 4 + 1 = 9$.
#
# A kernel is therefore like the body of a loop, without the loop. It uses arrays one entry at a
# time, as in `x[row, j]`, with no slices or whole rows. It returns nothing, and writes its result
# into an array that you give it.
#
# The line `@cuda.jit` makes a function a kernel, and `add[3, 4](a, b, y)` launches the kernel `add`
# with 3 blocks of 4 threads. Our `gpu.launch` does just that, and then repeats the launch on your
# GPU if you have one. `cuda.grid(1)` is short for the thread's number in the whole launch: the 9
# above.
#
# **Predict:** we start 3 blocks of 4 threads to add 10 pairs of numbers. What is the `if` for?


# %%
@cuda.jit
def add(a, b, y):
    i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x  # for short: cuda.grid(1)
    if i < y.size:
        y[i] = a[i] + b[i]


a, b, y = np.arange(10, dtype=float32), np.full(10, -4, float32), np.zeros(10, float32)
traffic = gpu.launch(add, 3, 4, a, b, y)  # add[3, 4](a, b, y)
print(y, traffic, sep="\n")

# %% [markdown]
# There are 12 threads, and the last two have no entry. Without the `if`, which is called a **bounds
# guard**, they would write over whatever lies next in memory.
#
# ### Exercise: ReLU, with a thread for each entry
#
# Write `relu_by_thread` in your file of kernels. Python's `max(a, b)` works in a kernel, but
# NumPy's functions on whole arrays do not.

# %%
check("relu_by_thread")

# %% [markdown]
# ## Fusion
#
# A GPU can do arithmetic far faster than it can fetch numbers from global memory. A simple kernel
# spends most of its time waiting, so we judge it by its **memory traffic**: the number of reads and
# writes of global memory.
#
# The feed-forward layer adds a bias and then applies ReLU. As two kernels, the first writes every
# sum to global memory, only for the second to read it back. One kernel that does both steps can
# keep the sum in a register. Joining steps in this way is called **fusion**, and the result is a
# **fused kernel**.
#
# ### Exercise: a fused kernel
#
# Write `add_relu`. Here `x` is a matrix, so a thread has to turn its number `i` into a row and a
# column. Count along the rows: with 4 columns, entry 9 comes after 2 whole rows with 1 left over,
# so it is `x[2, 1]`. Python's `//` and `%` give those two numbers.

# %%
check("add_relu")

# %%
x, bias = rng.normal(size=(6, 20)).astype(float32), rng.normal(size=20).astype(float32)
sums, in_two, in_one = np.zeros(x.size, float32), np.zeros(x.size, float32), np.zeros_like(x)
with emulator.counting() as separate:
    gpu.launch(add, 4, 32, x.ravel(), np.tile(bias, 6), sums)
    gpu.launch(kernels.relu_by_thread, 4, 32, sums, in_two)
fused = gpu.launch(kernels.add_relu, 4, 32, x, bias, in_one)
print(f"two kernels: {separate}\none kernel:  {fused}")
expect(np.allclose(in_one.ravel(), in_two), "fusion does not change the result")
expect(separate.writes == 2 * fused.writes, "fusion halves the writes")

# %% [markdown]
# ## A thread for each row
#
# Softmax needs the largest score of a whole row, and then a sum over that row. The simplest plan
# gives each row to one thread, which loops along it. (We write `float32(0)` because Numba takes a
# bare `0.0` for a float64, which is slow on most GPUs.)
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


p = np.zeros_like(x)
print(f"{x.size} scores: {gpu.launch(softmax_by_thread, 1, 32, x, p)}")
expect(np.allclose(p, my.softmax(x), atol=1e-6), "the kernel agrees with your softmax")

# %% [markdown]
# ### Exercise: layer norm, with a thread for each row
#
# Write `layer_norm_by_thread`. As in chapter 8, for a row $x$ of $D$ entries:
#
# $$\text{mean} = \frac{1}{D} \sum_j x_j \qquad
# \text{variance} = \frac{1}{D} \sum_j (x_j - \text{mean})^2 \qquad
# y_j = \text{gain}_j \frac{x_j - \text{mean}}{\sqrt{\text{variance} + \epsilon}} + \text{bias}_j$$
#
# Each of the three formulas is one loop. Use `math.sqrt`, and the argument `eps` for $\epsilon$.

# %%
check("layer_norm_by_thread")

# %% [markdown]
# This plan is correct, but it has three faults. It reads each row three times. It keeps only as
# many threads busy as there are rows, and a GPU has room for tens of thousands.
#
# The third fault is less obvious. Threads run in groups of 32, called **warps**, and global memory
# is delivered in runs of neighbouring entries. If a warp's threads read neighbouring entries at the
# same moment, a few deliveries serve them all. Such reads are called **coalesced**. Our threads
# read entries that are a whole row apart, so each needs a delivery of its own.
#
# The cure for all three is to give each row a whole block.
#
# ## Threads that work together
#
# A row's sum is then spread over many threads, which have to exchange numbers. That is what shared
# memory is for: `cuda.shared.array(size, float32)` gives all the threads of a block the same array.
# But threads run in no fixed order.
#
# **Predict:** each thread leaves a number in shared memory, and takes its neighbour's. What could
# go wrong?


# %%
@cuda.jit
def pass_along(x, wait):
    shared = cuda.shared.array(4, float32)
    me = cuda.threadIdx.x
    shared[me] = x[me]
    if wait:
        cuda.syncthreads()
    x[me] = shared[(me + 1) % 4]


try:
    pass_along[1, 4](np.arange(4, dtype=float32), False)
except emulator.KernelError as error:
    print(str(error).replace(". ", ".\n"))
else:
    raise AssertionError("the emulator should have objected")

# %% [markdown]
# Blocks and threads can be numbered along three axes, x, y and z, so the message gives three
# numbers for each. We use only the first.
#
# The neighbour may not have written yet. A result that depends on the threads' order is a **race
# condition**, or a race. On a real GPU it can give the right answer a thousand times before it
# gives a wrong one.
#
# The cure is a **barrier**, `cuda.syncthreads()`: no thread passes it until every thread of the
# block has arrived. So never put one where only some of the threads will come. The `if wait` is
# safe, because `wait` is the same for them all.

# %%
numbers = np.arange(4, dtype=float32)
gpu.launch(pass_along, 1, 4, numbers, True)
print(numbers)

# %% [markdown]
# ## Adding up a block's numbers
#
# To combine many numbers into one is called a **reduction**. One thread could add up all 32, but
# the other 31 would stand idle. A **tree reduction** works in rounds instead. In each round, every
# thread in the first half adds in the number of its partner in the second half. Here it is in
# NumPy, for 8 threads.

# %%
scratch = np.array([3.0, 1, 4, 1, 5, 9, 2, 6])
rounds = {"at the start": scratch.copy()}
for half in (4, 2, 1):
    scratch[:half] += scratch[half : 2 * half]
    rounds[f"after half = {half}"] = scratch[:half].copy()
figure = draw_reduction(rounds)
show(figure, "In each round of a tree reduction, thread me adds entry me + half to entry me.")

# %% [markdown]
# In the first round, thread 0 makes $3 + 5 = 8$ while thread 1 makes $1 + 9 = 10$. After three
# rounds the sum, 31, is in entry 0. For 32 threads it takes five rounds.
#
# ### Exercise: the sum over a block
#
# Write `block_sum`. It is a **device function**, marked `device=True`: kernels can call it, and it
# can return a value. Every thread of the block runs it.
#
# 1. Each thread puts its `value` into its own entry of `scratch`.
# 2. The rounds follow, with `half` = 16, 8, 4, 2 and 1. Only the threads below `half` add.
# 3. Every thread reads the sum from entry 0, and returns it.
#
# Where do the barriers go? One is needed wherever a thread reads what another has written. One is
# also needed before a thread writes over what another may still have to read, and layer norm will
# call this function twice in a row.

# %%
check("block_sum")

# %% [markdown]
# ## A block for each row
#
# This kernel uses your reduction to find each row's mean. The block's number is the row. Thread
# `me` takes entries `me`, `me + 32`, and so on, so that neighbouring threads read neighbouring
# entries. The `range` is also the bounds guard: a thread with no entries loops zero times, and
# brings a sum of 0.

# %%
THREADS, block_sum = kernels.THREADS, kernels.block_sum


@cuda.jit
def mean_by_block(x, means):
    scratch = cuda.shared.array(THREADS, float32)
    row, me, D = cuda.blockIdx.x, cuda.threadIdx.x, x.shape[1]
    part = float32(0)
    for j in range(me, D, THREADS):
        part += x[row, j]
    total = block_sum(part, scratch)  # it has barriers, so every thread must call it
    if me == 0:
        means[row] = total / float32(D)


x, means = rng.normal(size=(4, 64)).astype(float32), np.zeros(4, float32)
print(gpu.launch(mean_by_block, len(x), THREADS, x, means))
expect(np.allclose(means, x.mean(-1), atol=1e-6), "the block finds each row's mean")

# %% [markdown]
# ### Exercise: layer norm, with a block for each row
#
# Write `layer_norm_by_block`. It has the same three loops as before, but each thread covers only
# its own entries, and both sums go through `block_sum`.
#
# Read each entry of `x` from global memory only once. In the first loop, copy it into a second
# shared array, and use that copy in the other two. Give this array `MAX_WIDTH` entries. The
# emulator would accept a size of D, but a GPU's compiler needs a constant.

# %%
check("layer_norm_by_block")

# %% [markdown]
# The emulator can list every access that a kernel makes. Here are those of your two layer norms.

# %%
gain, bias = rng.normal(size=(2, 64)).astype(float32)
plans = {
    "a thread for each row": (kernels.layer_norm_by_thread, 1),
    "a block for each row": (kernels.layer_norm_by_block, len(x)),
}
figure, axes = subplots(2, width=11, height=2.6)
for panel, (title, (kernel, blocks)) in zip(axes, plans.items(), strict=True):
    y = np.zeros_like(x)
    with emulator.tracing() as accesses:
        traffic = gpu.launch(kernel, blocks, THREADS, x, gain, bias, float32(1e-5), y)
    draw_readers(panel, accesses, "x", x.shape, title)
    busy = len({(access.block, access.thread) for access in accesses})
    print(f"{title}: {busy} busy threads, {traffic.reads_of['x']} reads of x's {x.size} entries")
    expect(np.allclose(y, my.layer_norm(x, gain, bias), atol=1e-4), f"{title} agrees with NumPy")
show(figure, "Each entry of x has the colour of its thread. A dot marks each thread's first read.")

# %% [markdown]
# The dots are the reads that happen together. On the left they lie in different rows, far apart in
# memory. On the right they are neighbours, so they are coalesced. And no layer norm can read `x`
# less than once.
#
# ## Your kernels in your model
#
# The end of your file of kernels has functions called `relu` and `layer_norm`, which take the same
# arguments as your NumPy ones. Each makes an array for the result, chooses the number of blocks,
# and launches your kernel. Read them now.
#
# We train your translator with NumPy, as in chapter 10. Then `gpu.using` puts those two functions
# into your program, in place of NumPy's, and the model translates again. If you have a GPU, the
# kernels run there, and on more sentences.
#
# **Predict:** will the two translations be the same? Will every number be?

# %%
trained = train_translator(my, steps=300)
vocabulary, model = trained.vocabulary, trained.model
held_out = sorted(trained.held_out, key=lambda pair: len(pair[0]))  # the shortest first
sentences = [source for source, _ in held_out[: 20 if gpu.has_gpu() else 1]]
with_numpy = [my.translate(words, vocabulary, model) for words in sentences]
source = my.to_ids(sentences, vocabulary)

with gpu.using(my, relu=kernels.relu, layer_norm=kernels.layer_norm) as calls:
    with_kernels = [my.translate(words, vocabulary, model) for words in sentences]
    memory = my.encode(source, model).data
difference = abs(memory - my.encode(source, model).data).max()

print("source: ", *sentences[0])
print("NumPy:  ", *with_numpy[0])
print("kernels:", *with_kernels[0])
print(f"{calls['relu']} ReLUs and {calls['layer_norm']} layer norms ran on {gpu.device()}.")
print(f"The encoder's outputs differ by at most {difference:.0e}.")
expect(calls["relu"] > 0 and calls["layer_norm"] > 0, "the model calls relu and layer_norm")
expect(with_kernels == with_numpy and difference < 1e-3, "the kernels translate as NumPy does")

# %% [markdown]
# The words are the same. The numbers differ in their last digits, because float32 rounds after each
# addition, and a tree adds in a different order from NumPy.
#
# Do not expect this to be fast, even on a GPU: each call copies a small array to the GPU and back.
# The library keeps all its arrays on the GPU from start to end.
#
# ## The library does the same
#
# Each performance-critical op in the library has a plain version, written with whole arrays, and a
# fused kernel that must agree with it. The table `TWINS` holds the kernels, by the name of the op.
# Given NumPy arrays, they run on the emulator.

# %%
from minitransformer_kernels.cuda import TWINS

with emulator.counting() as traffic:
    y = TWINS["LayerNorm"]().forward(x, gain, bias)
print("reads:", dict(traffic.reads_of))
assert traffic.reads_of["x"] == x.size > traffic.reads_of["gain"]
expect(np.allclose(y, kernels.layer_norm(x, gain, bias), atol=1e-4), "it agrees with your kernel")

# %% [markdown]
# It too reads `x` once, and it makes three choices that differ from yours. It keeps the row in
# registers, a few neighbouring entries in each thread. Within a warp, its threads add up by passing
# numbers straight between their registers (a **shuffle**), which needs no shared memory and no
# barrier. And a block takes many rows, so it fetches `gain` and `bias` once for all of them.
#
# ## Recap
#
# - A kernel is a function that many threads run. Each finds its work from its block's number and
#   its own, and a bounds guard stops those that have none.
# - Global memory is slow. Fusion keeps intermediate results in registers, shared memory saves
#   reading an entry again, and coalescing makes each read cheaper.
# - The threads of a block exchange numbers through shared memory, with a barrier between one
#   thread's write and another's read. A tree reduction adds up 32 numbers in 5 rounds.
#
# ## Questions
#
# 1. You need a thread for each of 1,000 entries, in blocks of 32. How many blocks do you launch,
#    and how many threads does the bounds guard stop?
# 2. Is `relu_by_thread` a kernel? Is it a fused kernel? What does fusion save, and what does it
#    leave unchanged?
# 3. `block_sum` has a barrier after every thread has read the sum. What can go wrong without it?
# 4. How would you write softmax with a block for each row, reading each score only once?
#
# **Read next:** `lanes_sum` in
# [`cuda/language.py`](../kernels/minitransformer_kernels/cuda/language.py), then `_normalise` and
# `_layer_norm_forward` in [`cuda/norm.py`](../kernels/minitransformer_kernels/cuda/norm.py). That
# kernel can also add a residual update, with dropout. On a first reading, skip the lines that use
# `update`.

# %%
finish()
