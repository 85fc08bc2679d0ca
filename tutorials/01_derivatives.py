# %% [markdown]
# # 1. Derivatives and backpropagation
#
# A neural network is a long calculation with many adjustable numbers, its **parameters**. At the
# end comes one number, the **loss**, which says how wrong the answer was. To **train** the network
# is to adjust the parameters until the loss is small. For that we must know, for every parameter,
# whether raising it would raise or lower the loss, and how fast. That is a derivative.
#
# In this chapter you write the code that finds all those derivatives at once. The same code trains
# your Transformer in chapter 10. You will be able to:
#
# - apply the chain rule backwards through a calculation, one operation at a time;
# - explain why the gradients from a value's uses add up, and why their order matters;
# - write backpropagation, and add an operation of your own to it.
#
# ## Your file
#
# If you have not made your file yet, run this in a terminal:
#
# ```sh
# python tutorials/start.py my_transformer.py
# ```
#
# The file is a whole Transformer in which the body of each exercise function is blank.
# `begin` loads it under the name `my`. Our version stands in for whatever is still blank, so every
# chapter runs from the first day. Only the chapters write `my.`: inside your file, you call its
# functions by their plain names.
#
# The cells also use a few tools of the course. `ours` is the finished file, `show` displays a
# figure, and `finish` reports your progress. `expect(condition, claim)` tests a claim of the text,
# and says nothing if it holds.

# %%
import inspect

import numpy as np
from course import begin, check, expect, finish, ours, plots, show

my = begin(1)

# %% [markdown]
# ## Measuring a derivative
#
# The derivative of $f$ at $x$ is its slope there. To measure it, move $x$ by a small step $h$, and
# divide the change in $f$ by $h$. For $f(x) = x^2$ at $x = 3$, with $h = 0.001$, that is
# $(9.006001 - 9) / 0.001 = 6.001$. Calculus gives $2x = 6$. This way of measuring is called a
# **finite difference**.


# %%
def slope(f, x, h=1e-6):
    return (f(x + h) - f(x)) / h


print(f"{slope(lambda x: x * x, 3.0):.4f}")

# %% [markdown]
# A finite difference works on any function, but it needs another run of the whole calculation for
# each parameter. With a million parameters, that is a million runs for one adjustment. We want to
# get all the derivatives for about the price of one run.
#
# ## The chain rule, backwards
#
# Suppose that $x = 2$ makes $y = 3x = 6$, and $y$ makes the loss $L = y^2 = 36$. Then $y$ moves 3
# times as fast as $x$, and $L$ moves $2y = 12$ times as fast as $y$. So $L$ moves
# $12 \times 3 = 36$ times as fast as $x$. This is the **chain rule**:
#
# $$\frac{dL}{dx} = \frac{dL}{dy} \cdot \frac{dy}{dx}$$
#
# Every derivative that we want is a derivative of $L$, so in code we leave $L$ out of the name.
# **`dx` means $dL/dx$**, and is called the **gradient** of `x`. The factor $dy/dx$ belongs to one
# small operation, or **op**, and we call it that op's **local derivative**. The rule becomes
# `dx = dy * local derivative`.
#
# We compute the values first, in the **forward pass**. Then we compute the gradients in the
# opposite order, in the **backward pass**.

# %%
x = 2.0
y = 3 * x
L = y * y

dL = 1.0  # L moves exactly as fast as L
dy = dL * 2 * y
dx = dy * 3
print(f"chain rule: {dx}   finite difference: {slope(lambda x: (3 * x) ** 2, 2.0):.3f}")

# %% [markdown]
# Each backward line knows only its own op. It is handed `dy`, the gradient of the op's result, and
# that one number sums up everything that happens later. So we can give every op a **backward
# function**, which takes the op's inputs and `dy`, and returns the gradient of each input.
#
# An op with two inputs has a local derivative for each. You find one by holding the other input
# constant, and it is called a **partial derivative**.
#
# | Op | As $a$ varies | As $b$ varies |
# |---|---|---|
# | $y = a + b$, at $a = 2, b = 3$ | $y = a + 3$ has the slope 1 | $y = 2 + b$ has the slope 1 |
# | $y = ab$, at $a = 2, b = 3$ | $y = 3a$ has the slope 3 | $y = 2b$ has the slope 2 |
#
# With `dy` = 10, the sum gives `da` = 10 and `db` = 10. The product gives `da` = 30 and `db` = 20.
#
# ### Exercise: `multiply_backward`
#
# Open your file and find `multiply_backward(a, b, dy)`. Replace its `raise NotImplementedError`
# with code that returns `da` and `db`, for any `a`, `b` and `dy`. Save the file, and run the cell
# below, or the whole chapter again. `check` says "correct!", or gives you a hint.

# %%
check("multiply_backward")

# %% [markdown]
# ## Recording the calculation
#
# A Transformer has hundreds of ops, and we do not want to call their backward functions by hand.
# So each value remembers how it was made. The class `Tensor`, at the top of your file, wraps a
# value and has five attributes.
#
# | Attribute | What it holds |
# |---|---|
# | `data` | The value. It is one number in this chapter, and a whole array from chapter 2 on. |
# | `inputs` | A tuple of the tensors that it was made from. It is empty if no op made it. |
# | `backward` | A function from its gradient to a tuple of gradients, one for each of `inputs`. |
# | `grad` | Its gradient. This is `None` until the backward pass fills it in. |
# | `number` | A serial number. A tensor that was made later has a higher one. |
#
# The function `apply` runs one op and records it. Both `Tensor` and `apply` are written for you.

# %%
print(inspect.getsource(ours.apply))

# %% [markdown]
# `apply` takes the values out of the input tensors, calls `forward` on them, and wraps the result
# in another tensor. That tensor's `backward` is the inner function `gradients`, which remembers
# the values, so that it needs only `dy`. (`*inputs` collects any number of arguments in a tuple,
# and `**options` collects named ones. We first use options in chapter 2.)
#
# On tensors, `a * b` calls `apply` with your `multiply_backward`, and `a + b` calls it with
# `add_backward`, which is written for you.

# %%
a, b, c = my.Tensor(2.0), my.Tensor(3.0), my.Tensor(4.0)
u = a * b
v = u + c
L = u * v

print("L.data:", L.data, "  L.inputs are u and v:", L.inputs == (u, v))
print("u.backward(10.0):", *u.backward(10.0))

names = {a: "a", b: "b", c: "c", u: "u", v: "v", L: "L"}
spots = {a: (0, 2), b: (0, 1), c: (0, 0), u: (1, 1.5), v: (2, 0), L: (3, 1.5)}
show(
    plots.graph(names, spots),
    "The graph of u = a * b, v = u + c and L = u * v has a local derivative on each arrow.",
)

# %% [markdown]
# Running the calculation has left behind a **computation graph**: values, joined by the ops that
# made them. A tensor that no op made, such as `a`, is a **leaf**. Parameters are leaves.
#
# ## A value that is used twice
#
# Look at `u`. It reaches `L` by two routes, directly and through `v`. Raise `u` from 6 to $6 + h$,
# and `v` rises from 10 to $10 + h$:
#
# $$L = (6 + h)(10 + h) = 60 + 10h + 6h + h^2$$
#
# The direct route gives $10h$, the route through `v` gives $6h$, and $h^2$ is too small to count.
# So `du` is $10 + 6 = 16$. In general, **a value's gradient is the sum of the gradients from each
# of its uses**.
#
# ## The order matters
#
# Here is a backward pass by hand. It starts at `L`, and then calls the backward functions of `L`'s
# two inputs, `u` and `v`, in that order.
#
# **Predict:** `du` is 16 and `b` is 3, so `da` ought to be 48. Will it be?

# %%
du, dv = L.backward(np.array(1.0))
da, db = u.backward(du)
du_through_v, dc = v.backward(dv)
du = du + du_through_v

print(f"du = {du}, da = {da}")
print(f"da by a finite difference: {slope(lambda a: (a * 3) * (a * 3 + 4), 2.0):.3f}")
expect((du, da) == (16, 30), "the wrong order gives du = 16 but da = 30")

# %% [markdown]
# `du` is right, and yet `da` is wrong. We called `u.backward` while `du` held only the 10 that came
# directly from `L`. The other 6 arrived too late to reach `a`.
#
# So **a tensor must wait until all its uses have sent their gradients**. A list of the tensors in
# which each comes after its own inputs is called a **topological order**. One such list is
# `a, b, c, u, v, L`. Read it from the end, and you meet every use of a tensor before the tensor.
#
# ### Exercise: `topological_order`
#
# In your file, return a list of `loss` and every tensor that it depends on, once each, in a
# topological order. You can do it in two steps.
#
# 1. Find the tensors. Keep a list of those still to visit, which starts as `[loss]`, and a `set` of
#    those already found. Take a tensor off the list. If it is not in the set, add it, and put its
#    `inputs` on the list. Repeat until the list is empty.
# 2. Sort them. An op's inputs exist before its result does, so which attribute gives the order?
#    Python's `sorted(things, key=function)` sorts by whatever `function` returns for each thing.

# %%
check("topological_order")

# %%
print(*[names[x] for x in my.topological_order(L)])

# %% [markdown]
# ## Backpropagation
#
# We have all the parts. Every gradient starts at 0, except that of the loss, which is 1. Then each
# tensor, from the last to the first, adds to the gradients of its inputs.
#
# | Step | `dL` | `dv` | `du` | `dc` | `db` | `da` |
# |---|---|---|---|---|---|---|
# | At the start | 1 | 0 | 0 | 0 | 0 | 0 |
# | `L.backward(1)` returns (10, 6) for `u` and `v` | 1 | **6** | **10** | 0 | 0 | 0 |
# | `v.backward(6)` returns (6, 6) for `u` and `c` | 1 | 6 | **16** | **6** | 0 | 0 |
# | `u.backward(16)` returns (48, 32) for `a` and `b` | 1 | 6 | 16 | 6 | **32** | **48** |
#
# This algorithm is **backpropagation**, and a program that records a graph and runs it for you is
# an **autograd**, short for automatic gradient. It crosses each arrow once, so it costs about as
# much as the forward pass, however many parameters there are.
#
# ### Exercise: `backpropagate`
#
# In your file, turn the table into code that sets the `grad` of every tensor in
# `topological_order(loss)`. It returns nothing.
#
# - Make the zeros with `np.zeros_like(x.data)` and the 1 with `np.ones_like(loss.data)`. These come
#   from NumPy, which chapter 2 introduces, and they will still work when `data` is an array.
# - Start afresh on every call. A parameter still holds its `grad` from the call before.
# - `zip(y.inputs, y.backward(y.grad))` pairs each input of `y` with the gradient that it is due.
# - A leaf has no inputs, and its `backward` is `None`, so skip it.

# %%
check("backpropagate")

# %%
my.backpropagate(L)
expect((a.grad, b.grad, c.grad) == (48, 32, 6), "the leaves' gradients are those in the table")
show(
    plots.graph(names, spots),
    "Gradients flow against the arrows. Each is multiplied by the local derivative on its way, "
    "and the two that reach u add up to 16.",
)

# %% [markdown]
# ## An op of your own
#
# `backpropagate` knows nothing about sums or products. Any pair of a forward and a backward
# function can join the graph through `apply`, and the rest of the course adds one pair after
# another. Try it with division.
#
# ### Exercise: `divide_backward`
#
# The Transformer does not need this op, so write it here in the chapter, not in your file. For
# $y = a / b$, return `da` and `db`. It helps to write $y$ as $a \cdot b^{-1}$.


# %%
def divide_backward(a, b, dy):
    raise NotImplementedError


divide_backward = check(divide_backward)

# %% [markdown]
# Let us use it on a problem. We want two numbers $p$ and $q$ for which $pq / (p + q)$ is 2. The
# loss is the square of the error, which is 0 for a right answer and positive for any other. We
# start from the guess $p = 2$, $q = 3$, which gives 1.2.


# %%
def loss_of(p, q):
    error = my.apply(np.divide, divide_backward, p * q, p + q) + my.Tensor(-2.0)
    return error * error


p, q = my.Tensor(2.0), my.Tensor(3.0)
loss = loss_of(p, q)
my.backpropagate(loss)

measured_dp = slope(lambda value: loss_of(my.Tensor(value), q).data, p.data)
measured_dq = slope(lambda value: loss_of(p, my.Tensor(value)).data, q.data)
print(f"backpropagation:    dp = {p.grad:.4f}, dq = {q.grad:.4f}")
print(f"finite differences: dp = {measured_dp:.4f}, dq = {measured_dq:.4f}")
expect(np.allclose([p.grad, q.grad], [measured_dp, measured_dq]), "the two methods agree")

# %% [markdown]
# Both gradients are negative, so raising either number lowers the loss, and $p$ has about twice the
# effect of $q$. To lower the loss, we move each number against its gradient, and repeat.

# %%
for step in range(1, 31):
    my.backpropagate(loss_of(p, q))
    p.data, q.data = p.data - p.grad, q.data - q.grad
    if step in (1, 2, 5, 10, 30):
        result = p.data * q.data / (p.data + q.data)
        print(f"step {step:2}: p = {p.data:.3f}, q = {q.data:.3f}, pq / (p + q) = {result:.3f}")
expect(abs(result - 2) < 0.01, "following the gradients solves the problem")

# %% [markdown]
# The program found an answer without ever solving the equation. A neural network is trained in the
# same way, as you will see in chapter 4.
#
# ## Recap
#
# - `dx` is the gradient of `x`: how fast the loss changes when `x` does.
# - An op's backward function multiplies `dy` by the op's local derivatives. That is the chain rule.
# - The gradients from a value's uses add up.
# - Backpropagation visits the graph in reverse topological order, so that each gradient is complete
#   before it is passed on.
#
# ## In PyTorch
#
# PyTorch is the library in which most neural networks are written. You do not need it for this
# course, but each chapter shows what its ideas are called there. You mark the leaves whose
# gradients you want with `requires_grad`, and `L.backward()` is your `backpropagate(L)`.
#
# ```python
# import torch
#
# a, b, c = (torch.tensor(value, requires_grad=True) for value in (2.0, 3.0, 4.0))
# u = a * b
# (u * (u + c)).backward()
#
# leaves = [my.Tensor(value) for value in (2.0, 3.0, 4.0)]
# product = leaves[0] * leaves[1]
# my.backpropagate(product * (product + leaves[2]))
# assert [x.grad.item() for x in (a, b, c)] == [x.grad for x in leaves] == [48, 32, 6]
# ```
#
# There is one difference. PyTorch adds to a leaf's old `grad`, so you have to clear it yourself
# before each backward pass.
#
# ## Questions
#
# 1. Let `y = x * x` with `x` = 3, and let `y` be the loss. What does `multiply_backward` return,
#    and how does `x.grad` come to be 6?
# 2. A model has a million parameters, and a forward pass takes one second. About how long do all
#    the gradients take by finite differences, and how long by backpropagation?
# 3. Our graph has more than one topological order. Give another. Can the choice change a gradient?
# 4. Why does training need more memory than the forward pass alone would?
#
# The answers are in [answers/01_derivatives.md](answers/01_derivatives.md).
#
# **Read next:** [`autograd/engine.py`](../minitransformer/autograd/engine.py) is the autograd of
# this project's **library**, a larger and faster Transformer that you can compare with yours.
# There, `backpropagate` is called `leaf_gradients`. It does not sort the graph. Instead
# `count_users` counts each value's uses, and a value waits until that many gradients have arrived.

# %%
finish()
