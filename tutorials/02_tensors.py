# %% [markdown]
# # 2. Tensors, backwards
#
# A Transformer does billions of multiplications for a handful of sentences, far too many to make a
# `Value` for each. So we record ops on whole arrays, or **tensors**. The backward walk stays as it
# is. What we need is the backward of each array op, and in this chapter we derive the four that do
# most of the work.
#
# One rule will guide us: **a gradient has the shape of its value.** `dx[i, j]` is how fast the loss
# moves when `x[i, j]` does.
#
# ## Arrays in one minute
#
# A NumPy array has a `shape`, its size along each **axis**. Arithmetic works entry by entry, and
# `sum` can collapse any axis. Axis -1 is the last one. An index has a part for each axis, in which
# `:` takes the whole axis and `None` adds a new one of size 1.

# %%
import numpy as np
from course import check, heatmap, show, subplots

import minitransformer as mt

rng = np.random.default_rng(0)  # random numbers, the same ones in every run
np.set_printoptions(precision=3, suppress=True)

x = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
print("shape:", x.shape, " transposed, x.T:", x.T.shape, " reshaped:", x.reshape(-1).shape)
print("down the columns:", x.sum(0), " along the rows:", x.sum(-1))
print("keeping the axis, with size 1:", x.sum(-1, keepdims=True).shape)
print("x[1, 2]:", x[1, 2], " x[:, 0]:", x[:, 0], " x[:, None]:", x[:, None].shape)

# %% [markdown]
# ## A way to test ourselves
#
# An op's backward is handed `dy`, which says that the loss moves by `dy[i]` for each unit that
# `y[i]` moves. The simplest loss of which that is true is `L = sum(y * dy)`. So we can measure the
# right `dx` as in chapter 1, one entry at a time. (Nudging both ways is more accurate. Chapter 3
# shows why.)


# %%
def measured_gradient(function, x, dy, h=1e-6):
    dx = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = h
        dx[index] = np.sum((function(x + nudge) - function(x - nudge)) * dy) / (2 * h)
    return dx


# %% [markdown]
# ## Broadcasting
#
# Add a row of 3 numbers to a 2 × 3 array, and NumPy uses that row for both rows. This is
# **broadcasting**: it lines up the shapes from the right, adds any missing axes in front, and
# stretches axes of size 1.
#
# **Predict:** each entry of `bias` is used twice. Given the `dy` below, what is `dbias`?

# %%
bias = np.array([10.0, 20.0, 30.0])
dy = np.array([[1.0, 2.0, 3.0], [0.1, 0.2, 0.3]])
print(x + bias)

dbias = measured_gradient(lambda bias: x + bias, bias, dy)
print("dbias:", dbias)
assert np.allclose(dbias, dy.sum(0))

# %% [markdown]
# It is chapter 1's rule again. The gradients of a value's uses add, so **the backward of
# broadcasting is a sum** over the axes that were added or stretched.
#
# ### Exercise: undo any broadcast
#
# An array of shape `shape` was broadcast to the shape of `dy`. Return its gradient. For example,
# with `dy` of shape (2, 3, 4) and `shape` (3, 1), axis 0 was added and the last axis was stretched.


# %%
def unbroadcast(dy, shape):
    raise NotImplementedError


check(unbroadcast)

# %% [markdown]
# ## The matrix product
#
# In `y = a @ b`, each entry of `y` is the **dot product** of a row of `a` with a column of `b`:
# multiply them entry by entry, and add up. The shapes go (N, K) @ (K, M) → (N, M).
#
# $$y_{ij} = \sum_k a_{ik} b_{kj}$$
#
# **Predict:** if we raise `a[1, 2]` by 1, which entries of `y` move, and by how much?

# %%
a, b = rng.normal(size=(3, 4)), rng.normal(size=(4, 5))
nudge = np.zeros(a.shape)
nudge[1, 2] = 1

figure, axes = subplots(3, width=10, height=2.6)
heatmap(axes[0], nudge, "change in a", "i", "k", digits=0)
heatmap(axes[1], b, "b", "k", "j", digits=1, top=2.5)
heatmap(axes[2], (a + nudge) @ b - a @ b, "change in y", "i", "j", digits=1, top=2.5)
show(figure, "Raising one entry of a moves one row of y, by one row of b")

# %% [markdown]
# Only row 1 of `y` moves, and it moves by row 2 of `b`. So $a_{ik}$ is used once for each column
# $j$, with the local slope $b_{kj}$. Add up its uses:
#
# $$da_{ik} = \sum_j dy_{ij} b_{kj}$$
#
# That is another matrix product, `dy @ b.T`. In the same way $b_{kj}$ is used once for each row
# $i$, with the slope $a_{ik}$, which gives `db = a.T @ dy`. You will use this pair more than any
# other. If you forget it, the shapes remind you: there is only one way to make them fit.

# %%
dy = rng.normal(size=(3, 5))
da, db = dy @ b.T, a.T @ dy
assert np.allclose(da, measured_gradient(lambda a: a @ b, a, dy))
assert np.allclose(db, measured_gradient(lambda b: a @ b, b, dy))
print("da", da.shape, "and db", db.shape, "agree with nudging")

# %% [markdown]
# ## Linear
#
# `y = x @ weight + bias` turns each vector of I numbers into one of O numbers. It is called a
# **linear layer**, and most of a Transformer's parameters are the weights of such layers.
#
# We process a **batch** of B sentences at once, each with T positions, and a vector at each
# position. So `x` is (B, T, I). Every one of those B × T vectors uses the same `weight` (I, O) and
# `bias` (O,).
#
# ### Exercise: Linear, backwards
#
# Given `dy` (B, T, O), return `dx`, `dweight` and `dbias`. It helps to lay the batch out as one
# tall matrix: `x.reshape(-1, x.shape[-1])` is (B × T, I).


# %%
def linear_backward(x, weight, dy):
    raise NotImplementedError


check(linear_backward)

# %% [markdown]
# ## Embedding
#
# Text is not numbers. So we cut it into **tokens** (think of words, for now), give each of the V
# tokens in our **vocabulary** an id, and keep a table with a learned vector for each id. That table
# is the **embedding**, and forward is a lookup: `table[ids]`.
#
# **Predict:** token 2 appears twice below, and tokens 1 and 3 do not appear. With `dy` all ones,
# what is `dtable`?

# %%
table, ids = rng.normal(size=(4, 2)), np.array([2, 0, 2])
print(measured_gradient(lambda table: table[ids], table, dy=np.ones((3, 2))))

# %% [markdown]
# ### Exercise: Embedding, backwards
#
# `ids` is (B, T), and `dy` is (B, T, D). Return `dtable`, of shape (V, D). Loops are fine.


# %%
def embedding_backward(V, ids, dy):
    raise NotImplementedError


check(embedding_backward)

# %% [markdown]
# ## Your own op, in the library
#
# To join the library's graph, put a forward and a backward in a subclass of `mt.Function`, and call
# it through `apply`. Both methods work on plain arrays. `forward` saves what `backward` will need.
# To start the walk from a result that is not a loss, hand its `backward` a `dy`.


# %%
class MatMul(mt.Function):
    def forward(self, a, b):
        self.saved = a, b
        return a @ b

    def backward(self, dy):
        a, b = self.saved
        return dy @ b.T, a.T @ dy


for product in (MatMul.apply, lambda a, b: a @ b):  # ours, then the library's own
    left, right = mt.Tensor(a, requires_grad=True), mt.Tensor(b, requires_grad=True)
    product(left, right).backward(dy)
    assert np.allclose(left.grad, da) and np.allclose(right.grad, db)
print("our op and the library's @ give the same gradients")

# %% [markdown]
# ## Learning, at last
#
# A gradient points uphill. Take a small step the other way, and the loss falls; then do it again.
# This is **gradient descent**, and the size of the step is the **learning rate**. Let us use it to
# recover a secret matrix from examples of what it does. A tensor keeps its array in `data`, and
# `item()` turns a tensor of one entry into a plain number.

# %%
secret = np.array([[2.0, -1.0], [0.5, 3.0]])
inputs = rng.normal(size=(100, 2))
wanted = inputs @ secret

weight, losses = mt.Tensor(np.zeros((2, 2)), requires_grad=True), []
for _ in range(60):
    loss = ((MatMul.apply(inputs, weight) - wanted) ** 2).mean()
    weight.grad = None  # backward() adds to grad, so clear the last step's
    loss.backward()
    weight.data -= 0.2 * weight.grad
    losses.append(loss.item())

print(weight.data)
assert np.allclose(weight.data, secret, atol=0.01)
figure, axes = subplots()
axes.semilogy(losses)
axes.set(xlabel="step", ylabel="mean squared error")
show(figure, "Gradient descent shrinks the loss at every step")

# %% [markdown]
# Forward, backward, update: every training run in this course is that loop.
#
# **Read next:** [`autograd/elementwise.py`](../minitransformer/autograd/elementwise.py) for
# `unbroadcast`, [`autograd/products.py`](../minitransformer/autograd/products.py) for `MatMul`,
# then [`ops/dense.py`](../minitransformer/ops/dense.py) for `Linear` and `Embedding`.
