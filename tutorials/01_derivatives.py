# %% [markdown]
# # 1. Derivatives and the backward walk
#
# A neural network is a long calculation with millions of adjustable numbers, its **parameters**. At
# the end comes one number, the **loss**, which says how wrong the answer was. To learn is to ask of
# every parameter: if I raised you a little, would the loss go up or down, and how fast?
#
# That is a derivative. In this chapter you build a machine that finds all of them in one sweep. It
# takes about thirty lines, and it is the same machine that trains the Transformer in chapter 10.
#
# ## A derivative is the answer to a nudge
#
# Move $x$ by a small step $h$, and see how far the result moves for each unit of that step.

# %%
import numpy as np
from course import check, draw_graph, show

import minitransformer as mt


def slope(f, x, h=1e-6):
    return (f(x + h) - f(x)) / h


print(f"{slope(lambda x: x * x, 3.0):.4f}")  # calculus says 2x

# %% [markdown]
# Nudging works on any function, but it needs a fresh run of the whole calculation for each
# parameter. With a million parameters, that is a million runs for one step of learning. We want
# one.
#
# ## Slopes multiply along a chain
#
# Suppose that $x$ makes $y$, and $y$ makes the loss $L$. If $y$ moves 3 times as fast as $x$, and
# $L$ moves 12 times as fast as $y$, then $L$ moves 36 times as fast as $x$. This is the chain rule:
#
# $$\frac{dL}{dx} = \frac{dL}{dy} \cdot \frac{dy}{dx}$$
#
# Every derivative that we care about is a derivative of $L$, so in code we leave $L$ out of the
# name: **`dx` means $dL/dx$**, and is called the **gradient** of `x`. The rule becomes
# `dx = dy * local slope`. So we compute values forwards, and then gradients backwards, from $L$.

# %%
x = 2.0
y = 3 * x
L = y * y

dL = 1.0  # L moves exactly as fast as L
dy = dL * 2 * y
dx = dy * 3
print(f"chain rule {dx}, nudging {slope(lambda x: (3 * x) ** 2, 2.0):.3f}")

# %% [markdown]
# Each backward line knows only its own small operation, or **op**. It is handed the gradient of the
# op's result, and returns the gradient of the op's inputs. Whatever happened later is summed up in
# that one number.
#
# An op with two inputs has a local slope for each, found by holding the other input still. For
# $y = ab$, the slope along $a$ is $b$, and the slope along $b$ is $a$: `da = dy * b` and
# `db = dy * a`.
#
# ### Exercise: division, backwards
#
# For $y = a / b$, return `da` and `db`. Replace the `raise` line with your answer and run the cell.
# `check` tells you how you did, and the chapter goes on whether or not you solve it.


# %%
def divide_backward(a, b, dy):
    raise NotImplementedError


check(divide_backward)

# %% [markdown]
# ### Exercise: tanh, backwards
#
# $y = \tanh x$ squashes any number to between -1 and 1, and its slope is $1 - \tanh^2 x$. Return
# `dx`. You are given the output `y`, and not `x`: backward often reuses what forward has worked
# out.


# %%
def tanh_backward(y, dy):
    raise NotImplementedError


check(tanh_backward)

# %% [markdown]
# ## Let the numbers remember
#
# Writing the backward lines by hand would not last long. Here is a number that remembers which
# values made it, and its local slope along each.


# %%
class Value:
    def __init__(self, number, inputs=(), name="?"):
        self.number = number
        self.inputs = inputs  # pairs of (a Value that made this one, the slope along it)
        self.name = name

    def __add__(self, other):
        return Value(self.number + other.number, [(self, 1.0), (other, 1.0)])

    def __mul__(self, other):
        return Value(self.number * other.number, [(self, other.number), (other, self.number)])


a, b, c = Value(2.0, name="a"), Value(3.0, name="b"), Value(4.0, name="c")
u = a * b
v = u + c
L = u * v
u.name, v.name, L.name = "u", "v", "L"
print(L.number)

# %% [markdown]
# Running the calculation has left behind a **graph**: values, joined by the ops that made them.
#
# ## A value that is used twice
#
# Look at `u`. It reaches `L` by two routes, directly and through `v`. A nudge to `u` travels along
# both, and the two effects add up in `L`. So **a value's gradient is the sum of what it gets from
# each of its uses**.
#
# **Predict:** `u` is 6 and `v` is 10. What is `du`?

# %%
directly, through_v = v.number, u.number * 1.0
print(f"{directly} + {through_v} = {directly + through_v}")
print(f"nudging: {slope(lambda u: u * (u + 4), 6.0):.3f}")

# %% [markdown]
# ## The order matters
#
# Here is a first try at the backward walk. Start at `L`. Visit each value once, and add its
# gradient, times the local slope, to each of its inputs.
#
# **Predict:** `du` is 16 and `b` is 3, so `da` ought to be 48. Will it be?


# %%
def hasty_walk(root):
    gradients, queue = {root: 1.0}, [root]
    while queue:
        value = queue.pop(0)
        for source, local_slope in value.inputs:
            if source not in gradients:
                queue.append(source)
            gradients[source] = gradients.get(source, 0.0) + gradients[value] * local_slope
    return gradients


hasty = hasty_walk(L)
print(f"du = {hasty[u]}, da = {hasty[a]}")
assert (hasty[u], hasty[a]) == (16, 30)

# %% [markdown]
# `du` is right, and yet `da` is wrong. The walk visited `u` while it held only the 10 that came
# directly from `L`. By the time the other 6 arrived from `v`, `u` had already had its turn.
#
# So **a value must wait until it has heard from all its users**. We count the users first, then
# count them down.


# %%
def count_users(root):
    users, stack = {root: 0}, [root]
    while stack:
        for source, _ in stack.pop().inputs:
            if source not in users:
                stack.append(source)
            users[source] = users.get(source, 0) + 1
    return users


def walk(root):
    waiting = count_users(root)
    gradients, ready = {root: 1.0}, [root]
    while ready:
        value = ready.pop()
        for source, local_slope in value.inputs:
            gradients[source] = gradients.get(source, 0.0) + gradients[value] * local_slope
            waiting[source] -= 1
            if waiting[source] == 0:
                ready.append(source)
    return gradients


gradients = walk(L)
assert gradients[a] == 48
spots = {a: (0, 2), b: (0, 1), c: (0, 0), u: (1, 1.5), v: (2, 0), L: (3, 1.5)}
show(draw_graph(spots, gradients), "The graph of L, with its gradients and local slopes")

# %% [markdown]
# Values flow along the arrows, and gradients flow against them, multiplied by the red slopes.
# Follow both routes from `L` back to `u`, and check that they add up to 16.
#
# The walk crosses each arrow once, so it costs about as much as the calculation itself, however
# many parameters there are. Its usual name is **backpropagation**, and a program that does it for
# you is an **autograd**.
#
# ### Exercise: a walk with no counting
#
# There is another way to get the order right. Keep a **tape**: a list of the ops, in the order in
# which they ran. A value is always made before it is used. What does that tell you about the order
# in which to read the tape?
#
# Our example's tape is below. Each entry is a result's name, and its inputs with their local
# slopes. The last result is the loss. Return a dictionary from every name to its gradient.

# %%
tape = [
    ("u", [("a", 3.0), ("b", 2.0)]),
    ("v", [("u", 1.0), ("c", 1.0)]),
    ("L", [("u", 10.0), ("v", 6.0)]),
]


def walk_tape(tape):
    raise NotImplementedError


check(walk_tape)

# %% [markdown]
# ## The library does the same
#
# The library's `Value` is called `Tensor`. You mark the inputs whose gradients you want with
# `requires_grad`, call `backward()` on the loss, and find the answers in `grad`.

# %%
tensors = [mt.Tensor(value.number, requires_grad=True) for value in (a, b, c)]
product = tensors[0] * tensors[1]
(product * (product + tensors[2])).backward()

ours, theirs = [gradients[value] for value in (a, b, c)], [float(t.grad) for t in tensors]
print("ours:       ", ours)
print("the library:", theirs)
assert np.allclose(ours, theirs)

# %% [markdown]
# **Read next:** [`autograd/engine.py`](../minitransformer/autograd/engine.py). You will recognise
# `count_users`, and `leaf_gradients` is our `walk`. (A leaf is a value that no op made, such as
# `a`.) It differs in one way: its values are whole arrays, which are the subject of chapter 2.
