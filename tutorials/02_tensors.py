# %% [markdown]
# # 2. Tensors and their gradients
#
# A Transformer does billions of multiplications for a handful of sentences, which is far too many
# to record one at a time. So we record ops on whole arrays of numbers. In deep learning, such an
# array is called a **tensor**. Your `backpropagate` stays as it is, and we only need a backward
# function for each array op. You will be able to:
#
# - read the shapes, axes and indices of NumPy arrays;
# - derive and write the backward functions of broadcasting and of the matrix product;
# - turn words into vectors with an embedding, and send gradients back to it.

# %%
import numpy as np
from course import begin, check, expect, finish, heatmap, measured_gradient, show, subplots

my = begin(2)
rng = np.random.default_rng(0)  # a source of random numbers, the same ones in every run
np.set_printoptions(precision=3, suppress=True)

# %% [markdown]
# ## NumPy in five minutes
#
# NumPy is Python's library for arrays. An **array** is a grid of numbers, and each direction of the
# grid is an **axis**. A **vector** has one axis. A **matrix** has two: axis 0 counts its rows, and
# axis 1 its columns. The **shape** is a tuple of the sizes of the axes, and `ndim` is their number.
# Arithmetic works entry by entry, with no loop, and so do functions such as `np.exp` and `np.sin`.

# %%
x = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
print("shape:", x.shape, " ndim:", x.ndim, " size:", x.size)
print(x * x + 1)

# %% [markdown]
# An index has one part for each axis. In it, `:` takes the whole axis, and `None` adds an axis of
# size 1. As with lists, -1 means the last, and so axis -1 is the last axis.

# %%
print("one entry, x[1, 2]:", x[1, 2])
print("a row, x[1]:", x[1], "  a column, x[:, 0]:", x[:, 0])
print("the shape of x[:, None]:", x[:, None].shape)

# %% [markdown]
# Each part of an index can be a **slice**, such as `1:` or `:-1`, and you can assign to what it
# selects. Unlike a list's slice, it is not a copy: writing to it changes the array. For a copy, use
# `x.copy()`. To make an array of a given shape, use `np.zeros(shape)`, `np.ones(shape)`,
# `np.full(shape, value)` or, for random numbers, `rng.normal(size=shape)`.

# %%
z = np.zeros((2, 4))
z[:, :2] = x[:, 1:]  # the last two columns of x go into the first two of z
z[:, -1] = 9
print(z)

# %% [markdown]
# `sum` adds along the axis that you name, or along a tuple of axes, and those axes disappear. With
# `keepdims=True` they stay, with size 1. `mean` and `max` work in the same way.

# %%
print("x.sum(0):", x.sum(0), "  x.sum(-1):", x.sum(-1), "  x.sum((0, 1)):", x.sum((0, 1)))
print("the shape of x.sum(-1, keepdims=True):", x.sum(-1, keepdims=True).shape)

# %% [markdown]
# `reshape` keeps the entries in reading order, and cuts them into another shape. One size may be
# -1, which means "whatever fits". The **transpose**, `x.T`, is different: it turns rows into
# columns. Like `sum`, both return their result, and leave `x` as it is.

# %%
print("x.reshape(-1, 2):", x.reshape(-1, 2), "x.T:", x.T, sep="\n")

# %% [markdown]
# ## The gradient of an array
#
# The loss is still one number, and each entry of an array has its own effect on it. So **a gradient
# has the shape of its value**: `dx[i, j]` is how fast the loss changes when `x[i, j]` does.
#
# A backward function is handed `dy`, which says that the loss changes by `dy[i]` for each unit that
# `y[i]` changes. The simplest loss of which that is true is `L = sum(y * dy)`. The course's tool
# `measured_gradient(function, x, dy)` takes a finite difference of that loss for each entry of `x`
# in turn. It is slow, but it needs no algebra, so we can test our algebra against it. `np.allclose`
# says whether two arrays are equal but for rounding.
#
# For `y = x * x`, entry [0, 1] has the local derivative $2 \times 2 = 4$. If its `dy` is 2, then
# its `dx` is 8. Your `multiply_backward` already works on arrays, because `*` does.

# %%
dy = np.array([[1.0, 2.0, 3.0], [0.1, 0.2, 0.3]])
measured = measured_gradient(lambda x: x * x, x, dy)
print(measured)

da, db = my.multiply_backward(x, x, dy)  # x is used twice, so its two gradients add
expect(np.allclose(da + db, measured), "multiply_backward works on arrays")

# %% [markdown]
# ## Broadcasting
#
# Add a vector of 3 numbers to a matrix of shape (2, 3), and NumPy adds it to both rows. This is
# **broadcasting**. NumPy lines the two shapes up from the right, adds any missing axes in front,
# and repeats the array along those axes and along any axis of size 1.
#
# | The small array's shape | The result's shape | Added axes | Axes stretched from size 1 |
# |---|---|---|---|
# | (3,) | (2, 3) | 0 | none |
# | (2, 1) | (2, 3) | none | 1 |
# | (3, 1) | (2, 3, 4) | 0 | 2 |
#
# **Predict:** each entry of `bias` is used twice. With the `dy` above, what is `dbias`?

# %%
bias = np.array([10.0, 20.0, 30.0])
dbias = measured_gradient(lambda bias: x + bias, bias, dy)

figure, axes = subplots(3, width=10, height=2.4)
heatmap(axes[0], np.zeros(x.shape) + bias, "bias, broadcast to (2, 3)", "row", "column", digits=0)
heatmap(axes[1], dy, "dy", "row", "column", digits=1, top=3.3)
heatmap(axes[2], dbias[None], "dbias", "", "column", rows=[""], digits=1, top=3.3)
show(figure, "Broadcasting copies bias into each row, so dbias is the sum of the rows of dy.")
assert np.allclose(dbias, dy.sum(0))

# %% [markdown]
# `bias[0]` is used in `y[0, 0]` and in `y[1, 0]`, each time with the local derivative 1. The
# gradients from a value's uses add up, so `dbias[0]` is $1 + 0.1 = 1.1$. In general, **the backward
# of broadcasting is a sum** over the axes that were added or stretched.
#
# ### Exercise: `unbroadcast`
#
# An array of shape `shape` was broadcast to the shape of `dy`. In your file, return its gradient,
# which must have the shape `shape`. For the table's last row, there are two steps.
#
# 1. Sum away the added axes, which are in front: (2, 3, 4) becomes (3, 4). There may be any number
#    of them, including none. Compare `dy.ndim` with `len(shape)`.
# 2. Sum along each axis whose size in `shape` is 1, and keep that axis: (3, 4) becomes (3, 1).

# %%
check("unbroadcast")

# %% [markdown]
# `add_backward`, in your file, calls `unbroadcast` once for each input. So `+` on tensors
# broadcasts correctly. Here a column and a row make a whole table, which we sum to get a loss.

# %%
column, row = my.Tensor(np.array([[1.0], [2.0]])), my.Tensor(np.array([10.0, 20.0, 30.0]))
total = my.apply(np.sum, lambda y, dL: dL * np.ones(y.shape), column + row)
my.backpropagate(total)
print("column.grad:", column.grad.tolist(), " row.grad:", row.grad)
expect(column.grad.tolist() == [[3], [3]], "each entry of the column is used three times")

# %% [markdown]
# ## The matrix product
#
# The **dot product** of two vectors multiplies them entry by entry, and adds up the results. That
# of (1, 2, 3) and (1, 0, 2) is $1 + 0 + 6 = 7$. In the **matrix product** `y = x @ weight`, entry
# `y[n, o]` is the dot product of row `n` of `x` with column `o` of `weight`:
#
# $$y_{no} = \sum_i x_{ni} \, w_{io}$$
#
# The shapes go (N, I) @ (I, O) → (N, O). Think of the N rows of `x` as N examples, each with I
# input numbers, or **features**. Each gets O outputs, and the **weight** $w_{io}$ says how much
# input $i$ counts towards output $o$. Most of a Transformer's parameters are such weights.

# %%
weight = np.array([[1.0, 4.0], [0.0, 1.0], [2.0, 3.0]])
print(x @ weight)

# %% [markdown]
# **Predict:** if we raise `x[1, 2]` by 1, which entries of `y` change, and by how much?

# %%
change = np.zeros(x.shape)
change[1, 2] = 1

figure, axes = subplots(3, width=10, height=2.6)
heatmap(axes[0], change, "change in x", "n", "i", digits=0, top=4)
heatmap(axes[1], weight, "weight", "i", "o", digits=0, top=4)
heatmap(axes[2], (x + change) @ weight - x @ weight, "change in y", "n", "o", digits=0, top=4)
show(figure, "Raising x[1, 2] by 1 changes only row 1 of y, and adds row 2 of weight to it.")

# %% [markdown]
# So `x[1, 2]` has two uses, with the local derivatives 2 and 3. If row 1 of `dy` is (10, 100), then
# `dx[1, 2]` is $10 \times 2 + 100 \times 3 = 320$. In general, $x_{ni}$ is used once for each
# output $o$, with the local derivative $w_{io}$. We add up its uses:
#
# $$dx_{ni} = \sum_o dy_{no} \, w_{io} = \sum_o dy_{no} \, (w^T)_{oi}$$
#
# The second form only writes $w_{io}$ as an entry of the transpose, $w^T$. It has the pattern of a
# matrix product, in which the summed index is last in one factor and first in the other. So `dx`
# is `dy @ weight.T`.
#
# The weight $w_{io}$ is used once for each example $n$, with the local derivative $x_{ni}$:
#
# $$dw_{io} = \sum_n dy_{no} \, x_{ni} = \sum_n (x^T)_{in} \, dy_{no}$$
#
# For example, if column 0 of `dy` is (1, 10), then `dweight[2, 0]` is
# $3 \times 1 + 6 \times 10 = 63$. This sum is a matrix product too, and you will write it in a
# moment.

# %%
dy = np.array([[1.0, 0.0], [10.0, 100.0]])
dx = measured_gradient(lambda x: x @ weight, x, dy)
dweight = measured_gradient(lambda weight: x @ weight, weight, dy)
print("dx:", dx, "dweight:", dweight, sep="\n")
assert np.allclose(dx, dy @ weight.T)

# %% [markdown]
# If you forget where the transposes go, the shapes can remind you. When N, I and O all differ,
# there is only one way to multiply the two matrices that gives the right shape. **That is not true
# of square matrices.** With them every arrangement fits, so a wrong one raises no error. Many of a
# Transformer's weights are square.

# %%
x, weight, dy = rng.normal(size=(3, 2, 2))  # three random matrices, each of shape (2, 2)
measured = measured_gradient(lambda x: x @ weight, x, dy)
guesses = {
    "dy @ weight.T": dy @ weight.T,
    "dy @ weight": dy @ weight,
    "weight.T @ dy": weight.T @ dy,
    "weight @ dy.T": weight @ dy.T,
}
right = [name for name, guess in guesses.items() if np.allclose(guess, measured)]
for name, guess in guesses.items():
    print(f"{name:14} has the shape {guess.shape}, and is {'right' if name in right else 'wrong'}")
assert right == ["dy @ weight.T"]

# %% [markdown]
# ### Exercise: `matmul_backward`
#
# A Transformer works on a **batch** of B sentences at once. Each has T words, with a vector for
# each word. So `x` is (B, T, I), and `x @ weight` multiplies all B × T vectors by the same
# `weight`, to give (B, T, O). We write such shapes as (..., I), where the dots stand for any number
# of axes.
#
# In your file, return `dx` and `dweight`, with the shapes of `x` and `weight`. First lay the
# vectors out as the rows of one tall matrix: `x.reshape(-1, x.shape[-1])` is (B × T, I). Do the
# same for `dy`, and the two formulas above apply. Then reshape `dx` to the shape of `x`.

# %%
check("matmul_backward")

# %% [markdown]
# ## Embeddings
#
# A model computes with numbers, and we have text. So we cut the text into **tokens**, which in your
# file are words and punctuation marks. The list of the V tokens that the model knows is its
# **vocabulary**, and a token's place in that list is its **id**.
#
# An id is only a name: token 4 is not twice token 2. So we keep a table of shape (V, D), with a
# vector of D parameters for each token. That vector is the token's **embedding**, and training
# decides what is in it.
#
# NumPy can look up many rows at once. If you index a matrix with an array of integers, each integer
# is replaced by the row of that number.

# %%
vocabulary = ["the", "dog", "cat", "sees", "sleeps"]
table = np.arange(20.0).reshape(5, 4)  # V = 5, D = 4. arange counts 0, 1, 2, and so on
ids = np.array([[0, 1, 3, 0, 2]])  # a batch of one sentence: "the dog sees the cat"
print(table[ids], table[ids].shape)

# %% [markdown]
# ### Exercise: `embedding`
#
# The Transformer looks the rows up, and then multiplies them by $\sqrt{D}$. Its table starts with
# small entries, and this factor brings them to about the size of 1. Here $D = 4$, so "dog" becomes
# (8, 10, 12, 14). Write that in your file, and take D from the shape of the table. Its root is
# `D ** 0.5`. (`np.sqrt(D)` is right too, but makes training slower, for a reason that chapter 3
# gives.)

# %%
check("embedding")

# %% [markdown]
# **Predict:** "the" occurs twice in the sentence, and "sleeps" does not occur. If `dy` is all ones,
# what is `dtable`?

# %%
dy = np.ones((1, 5, 4))
dtable = measured_gradient(lambda table: my.embedding(table, ids), table, dy)

figure, axes = subplots(2, width=8, height=2.8)
heatmap(axes[0], dy[0], "dy", "sentence", "feature", [vocabulary[i] for i in ids[0]], None, 0, 4)
heatmap(axes[1], dtable, "dtable", "vocabulary", "feature", vocabulary, digits=0, top=4)
show(figure, "Each row of dtable is √D = 2 times the sum of dy over the uses of its token.")

# %% [markdown]
# Each use of a row has the local derivative $\sqrt{D} = 2$. "dog" has one use and gets 2, "the" has
# two and gets $2 + 2$, and "sleeps" has none and gets 0. The ids get no gradient, because an
# integer cannot be changed by a small step.
#
# ### Exercise: `embedding_backward`
#
# In your file, return `dtable` (V, D), given `dy` (B, T, D) and `ids` (B, T). Start from
# `np.zeros_like(table)`, and add each position's share to the row of its token. Two loops will do.
# So will `np.add.at(array, indices, values)`, which is faster. It changes `array` itself, by adding
# `values` to the rows that `array[indices]` would look up.

# %%
check("embedding_backward")

# %% [markdown]
# ## All of it together
#
# This small model embeds two sentences, multiplies by a weight matrix, adds a vector, and sums the
# squares to get a loss. We pass `ids` to `apply` by name. That makes it an **option**, which both
# functions receive and which gets no gradient.

# %%
ids = np.array([[0, 1, 3, 0, 2], [0, 2, 3, 0, 2]])


def loss_of(table, weight, bias):
    x = my.apply(my.embedding, my.embedding_backward, table, ids=ids)  # (2, 5, 4)
    y = my.apply(np.matmul, my.matmul_backward, x, weight) + bias  # np.matmul is @
    return my.apply(np.sum, lambda squares, dL: dL * np.ones(squares.shape), y * y)


table, weight, bias = [my.Tensor(rng.normal(size=shape)) for shape in [(5, 4), (4, 4), (4,)]]
my.backpropagate(loss_of(table, weight, bias))

measured = [
    measured_gradient(lambda data: loss_of(my.Tensor(data), weight, bias).data, table.data, 1),
    measured_gradient(lambda data: loss_of(table, my.Tensor(data), bias).data, weight.data, 1),
    measured_gradient(lambda data: loss_of(table, weight, my.Tensor(data)).data, bias.data, 1),
]
print("dbias by backpropagation:   ", bias.grad)
print("dbias by finite differences:", measured[2])
for tensor, gradient in zip([table, weight, bias], measured, strict=True):
    expect(np.allclose(tensor.grad, gradient, atol=1e-5), "the two methods agree")

# %% [markdown]
# All 40 gradients agree. Finite differences took two forward passes for each of them, and your
# autograd took one forward pass and one backward pass in all.
#
# ## Recap
#
# - A gradient has the shape of its value.
# - Broadcasting uses a value many times, so its backward is a sum.
# - The backward of a matrix product is two more matrix products, each with one transpose. Shapes do
#   not reveal a misplaced transpose if the matrices are square.
# - An embedding looks up rows. Its backward adds gradients into those rows, once for each use.
#
# ## In PyTorch
#
# PyTorch's tensors index, broadcast and multiply as NumPy's arrays do. Its `embedding` is the plain
# lookup, so we supply the factor. To start from a result that is not a loss, hand `backward` a
# `dy`.
#
# ```python
# import numpy as np
# import torch
#
# rng = np.random.default_rng(0)
# table, weight, bias, dy = (rng.normal(size=s) for s in [(5, 4), (4, 4), (4,), (1, 3, 4)])
# ids = np.array([[0, 2, 0]])
#
# t, w, b = (torch.tensor(array, requires_grad=True) for array in (table, weight, bias))
# y = (torch.nn.functional.embedding(torch.tensor(ids), t) * 4**0.5) @ w + b
# y.backward(torch.tensor(dy))
#
# dx, dweight = my.matmul_backward(my.embedding(table, ids), weight, dy)
# assert np.allclose(w.grad.numpy(), dweight)
# assert np.allclose(b.grad.numpy(), my.unbroadcast(dy, bias.shape))
# assert np.allclose(t.grad.numpy(), my.embedding_backward(table, dx, ids))
# ```
#
# ## Questions
#
# 1. `a` has the shape (4, 1), and `b` has the shape (3,). What is the shape of `a + b`? If `dy` is
#    all ones, what are `da` and `db`?
# 2. The backward of broadcasting is a sum. What is the backward of a sum, and why?
# 3. Someone writes `dx = dy @ weight`, without the transpose. For which weights does that raise an
#    error, for which is it silently wrong, and for which is it right?
# 4. A word is in the vocabulary, but in none of the sentences that we train on. What gradient does
#    its embedding get from the lookup, and what does that mean for the model?
#
# The answers are in [answers/02_tensors.md](answers/02_tensors.md).
#
# **Read next:** [`autograd/elementwise.py`](../minitransformer/autograd/elementwise.py) for the
# library's `unbroadcast`, [`autograd/products.py`](../minitransformer/autograd/products.py) for
# `MatMul`, and [`ops/dense.py`](../minitransformer/ops/dense.py) for `Embedding`. The library keeps
# each op's forward and backward together in a class.

# %%
finish()
