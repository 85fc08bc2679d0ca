# %% [markdown]
# # 3. Gradient checking
#
# A wrong backward function rarely crashes. The model still learns, only worse, and you can lose a
# week looking for the cause. Happily, we can compare any backward function with finite differences
# of its forward function. This is called **gradient checking**. You will be able to:
#
# - choose the step of a finite difference, and explain why smaller is not always better;
# - check the gradient of a whole array with two forward passes;
# - choose test inputs that do not hide bugs, and recognise a false alarm.

# %%
import numpy as np
from course import begin, check, expect, finish, plots, show, subplots

my = begin(3)
rng = np.random.default_rng(0)

# %% [markdown]
# ## Central differences
#
# Chapter 1 measured a slope by stepping to one side of $x$. A **central difference** steps to both
# sides, and divides by the distance between the two points:
#
# $$\text{one-sided: } \frac{f(x + h) - f(x)}{h} \qquad
# \text{central: } \frac{f(x + h) - f(x - h)}{2h}$$

# %%
show(
    plots.differences(lambda x: x**3, x=1.0, slope=3.0, h=0.5),
    "For x³ at x = 1, with a step of 0.5, the central line is closer in slope to the tangent.",
)

# %% [markdown]
# Take $f(x) = x^3$ at $x = 1$, where the true slope is 3, and $h = 0.1$. The one-sided difference
# is $(1.331 - 1) / 0.1 = 3.31$. The central one is $(1.331 - 0.729) / 0.2 = 3.01$. Taylor's formula
# shows why it is so much closer:
#
# $$f(x + h) = f(x) + h f'(x) + \frac{h^2}{2} f''(x) + \frac{h^3}{6} f'''(x) + \dots$$
#
# $$f(x - h) = f(x) - h f'(x) + \frac{h^2}{2} f''(x) - \frac{h^3}{6} f'''(x) + \dots$$
#
# Subtract $f(x)$ from the first line and divide by $h$, and you get $f'(x) + h f''(x) / 2 + \dots$,
# with an error in proportion to $h$. Subtract the second line from the first instead, and the $h^2$
# terms cancel. Dividing by $2h$ then gives $f'(x) + h^2 f'''(x) / 6 + \dots$, with an error in
# proportion to $h^2$.
#
# ## Many entries at once
#
# Chapter 2 measured each entry of a gradient in turn, with two forward passes for every entry.
# There is a short cut. Choose an array `direction` with the shape of `x`, and move all the entries
# at once, from `x` to `x + h * direction`. Entry $i$ moves by $h \cdot \text{direction}_i$, which
# changes the loss by about $dx_i$ times as much. These changes add up, so for each unit of $h$ the
# loss changes by
#
# $$\sum_i dx_i \cdot \text{direction}_i$$
#
# This is the **directional derivative**. For example, $L = x_0^2 + x_1^2$ at $x = (1, 2)$ has the
# gradient (2, 4). Along the direction (3, -1), its slope should be $2 \times 3 - 4 \times 1 = 2$.
# With $h = 0.1$, the loss is 5.3 at (1.3, 1.9) and 4.9 at (0.7, 2.1), and $(5.3 - 4.9) / 0.2 = 2$.
#
# If the direction is random, a wrong `dx` would need great luck to predict the right slope.
#
# ### Exercise: `measured_slope`
#
# `f` turns an array into one number. In your file, return the central difference of `f` at `x`,
# along `direction`, with the step `h`. Use the direction as it is given, whatever its length.

# %%
check("measured_slope")

# %% [markdown]
# ## How small a step?
#
# Calculus says that both differences become exact as $h$ goes to 0. But a computer rounds. NumPy's
# usual number type, `float64`, keeps about 16 digits. `float32`, which we train with because it is
# faster, keeps about 7. An array's type is its `dtype`, and `astype` converts it. Arithmetic that
# mixes the two types gives float64. `np.sqrt(D)` is a float64, whereas the plain Python number
# `D ** 0.5` leaves an array's type alone.
#
# We measure the slope of $\sin x$ at 40 points, and compare it with $\cos x$. Python prints
# $4 \times 10^{-9}$ as `4e-09`.
#
# **Predict:** as $h$ shrinks from 0.1 to $10^{-14}$, what happens to the error?

# %%
points, steps = rng.uniform(0.2, 1.2, (40, 1)), np.logspace(-14, -1, 53)


def sine(x):
    return np.sin(x).sum()


def rounded_sine(x):
    return np.sin(x.astype(np.float32)).sum()


methods = {
    "one-sided, float64": lambda x, h: (sine(x + h) - sine(x)) / h,
    "central, float64": lambda x, h: my.measured_slope(sine, x, np.ones(1), h),
    "central, float32": lambda x, h: my.measured_slope(rounded_sine, x, np.ones(1), h),
}
figure, axes = subplots(width=6.4, height=3.6)
least = []
for label, method in methods.items():
    errors = [np.mean([abs(method(x, h) - np.cos(x)) for x in points]) for h in steps]
    axes.loglog(steps, errors, label=label)
    least.append(min(errors))
    print(f"{label:18}  least error {min(errors):.0e}, at h = {steps[np.argmin(errors)]:.0e}")
    expect(min(errors) < min(errors[0], errors[-1]) / 10, "the best step is at neither end")
axes.set(xlabel="step h", ylabel="mean error in the slope of sin")
axes.legend()
show(figure, "As the step shrinks, from right to left, the error falls and then rises again.")
expect(least[1] < least[0] / 100 and least[1] < least[2] / 10_000, "central float64 is best")

# %% [markdown]
# Both axes are **logarithmic**: equal distances stand for equal factors, so tiny and large numbers
# fit in one plot. Each curve is a V, because there are two kinds of error.
#
# - On the right is the **truncation error**: the terms of Taylor's formula that we left out. It
#   shrinks with $h$, and does so faster for the central difference.
# - On the left is the **rounding error**. The two values of $f$ agree in nearly all their digits,
#   so their difference is mostly rounding, and we then divide it by a tiny $h$. Where the float32
#   curve is flat, $x + h$ has been rounded to $x$, and the measured slope is 0.
#
# So use central differences, in float64, with $h$ near $10^{-5}$ or $10^{-6}$.
#
# ## A gradient checker
#
# The checker takes an op's forward and backward functions, as `apply` does, with arrays for inputs.
# It makes up a `dy`, and uses chapter 2's loss, `sum(y * dy)`. For each input, it compares the
# slope that the backward function predicts with the one that you measure.
#
# It reports the **relative error**, which is the difference between the two slopes divided by the
# sum of their sizes. That is 0 if they agree, and at most 1. We pass anything under $10^{-6}$.


# %%
def relative_error(f, x, dx):
    """How far dx is from being the gradient of f at x, along one random direction."""
    if np.shape(dx) != x.shape:
        return 1.0
    direction = rng.normal(size=x.shape)
    predicted, measured = np.sum(dx * direction), my.measured_slope(f, x, direction)
    return abs(predicted - measured) / (abs(predicted) + abs(measured) + 1e-12)  # never 0 / 0


def gradient_check(forward, backward, *inputs, dy=None, **options):
    """Print the worst relative error among the inputs, and return whether it is small enough."""
    if dy is None:
        dy = rng.normal(size=forward(*inputs, **options).shape)
    gradients = backward(*inputs, dy, **options)
    errors = []
    for i, dx in enumerate(gradients if len(inputs) > 1 else [gradients]):

        def loss(x, i=i):  # the loss with input i replaced by x
            return np.sum(forward(*inputs[:i], x, *inputs[i + 1 :], **options) * dy)

        errors.append(relative_error(loss, inputs[i], dx))
    passed = np.max(errors) < 1e-6
    print(f"{backward.__name__:22} error {np.max(errors):.0e}  {'passes' if passed else 'FAILS'}")
    return passed


# %% [markdown]
# Turn it on the backward functions that you have written so far. `add_backward` tests your
# `unbroadcast`. The matrix product is tried with unequal sizes, and then with square matrices.


# %%
def random(*shape):
    return rng.normal(size=shape)


ids = np.array([[0, 3, 0], [4, 3, 1]])
passed = [
    gradient_check(np.multiply, my.multiply_backward, random(2, 3), random(2, 3)),
    gradient_check(np.add, my.add_backward, random(2, 3, 4), random(3, 1)),
    gradient_check(np.matmul, my.matmul_backward, random(2, 3, 4), random(4, 5)),
    gradient_check(np.matmul, my.matmul_backward, random(4, 4), random(4, 4)),
    gradient_check(my.embedding, my.embedding_backward, random(6, 4), ids=ids),
]
expect(all(passed), "every backward function passes its gradient check")

# %% [markdown]
# The checker needed no answer key, so it works just as well on an op that nobody has written
# before.
#
# ## Three bugs that pass
#
# A check is only as good as its inputs. Here are three ops, and **each backward function has a
# bug**.


# %%
def rotate(x):
    """Move every entry one place to the right. The last comes round to the front."""
    return np.roll(x, 1)  # a negative number would move them to the left


def buggy_rotate_backward(x, dy):
    return np.roll(dy, 1)


def squash(x, gain):
    """tanh squashes any number to between -1 and 1. The derivative of tanh(z) is 1 - tanh(z)^2."""
    return np.tanh(gain * x)


def buggy_squash_backward(x, dy, gain):
    return dy * (1 - np.tanh(gain * x) ** 2)


def pick(x, ids):
    """The squares of the chosen entries of a vector."""
    return x[ids] ** 2


def buggy_pick_backward(x, dy, ids):
    dx = np.zeros(x.shape)
    dx[ids] += 2 * x[ids] * dy
    return dx


# %% [markdown]
# And here is the test that most of us would write first. It takes the sum of the outputs as the
# loss, which makes `dy` all ones, and it uses the first options that come to mind.

# %%
x = random(5)
passed = [
    gradient_check(rotate, buggy_rotate_backward, x, dy=np.ones(5)),
    gradient_check(squash, buggy_squash_backward, x, dy=np.ones(5), gain=1.0),
    gradient_check(pick, buggy_pick_backward, x, dy=np.ones(3), ids=np.array([0, 2, 3])),
]
expect(all(passed), "all three bugs pass the naive test")

# %% [markdown]
# All three pass. Hunt the bugs down before you read on. For each op, ask what is special about the
# numbers in the test, and change them in the cell above until the check fails.
#
# ### Exercises: repair the three backward functions
#
# Write these here in the chapter. Each returns `dx`.


# %%
def rotate_backward(x, dy):
    raise NotImplementedError


rotate_backward = check(rotate_backward)


# %%
def squash_backward(x, dy, gain):
    raise NotImplementedError


squash_backward = check(squash_backward)


# %%
def pick_backward(x, dy, ids):
    raise NotImplementedError


pick_backward = check(pick_backward)

# %% [markdown]
# ## Inputs that find them
#
# The explanations follow, so finish your hunt first. This time `dy` is random, the gain is not 1,
# and an id is repeated. Each buggy function is followed by your repair.

# %%
gain, ids = 2.5, np.array([0, 2, 2, 4, 0])
trials = [
    (rotate, buggy_rotate_backward, rotate_backward, {}),
    (squash, buggy_squash_backward, squash_backward, {"gain": gain}),
    (pick, buggy_pick_backward, pick_backward, {"ids": ids}),
]
for forward, buggy, repaired, options in trials:
    expect(not gradient_check(forward, buggy, x, **options), "the bug is found")
    expect(gradient_check(forward, repaired, x, **options), "the repair passes")

# %% [markdown]
# Each bug was hidden by a special number.
#
# - In `rotate`, the gradient has to travel back the way that the value came. But an array of ones
#   looks the same however you rotate it.
# - In `squash`, the chain rule's factor `gain` is missing, and the gain was 1. The learned gains of
#   chapter 8 all start at 1, so a bug like this would appear only once training had moved them.
# - In `pick`, NumPy's `dx[ids] += ...` keeps only the last addition to a repeated index, and no id
#   was repeated.
#
# So **check with irregular inputs**: a random `dy`, random parameters, repeated ids, and a
# different size on every axis. Then try equal sizes too, where a wrong axis raises no error.
#
# ## Checking a whole graph
#
# The same measurement can test a whole model, and `backpropagate` with it. This graph chains the
# three ops. We try it with your three repairs, and then put back one bug at a time.


# %%
def chain(x, backwards):
    y = x
    for (forward, _, _, options), backward in zip(trials, backwards, strict=True):
        y = my.apply(forward, backward, y, **options)
    return my.apply(np.sum, lambda y, dL: dL * np.ones(y.shape), y)


repairs = [rotate_backward, squash_backward, pick_backward]
versions = {"all three repaired": repairs}
for i, (_, buggy, _, _) in enumerate(trials):
    versions[buggy.__name__] = [*repairs[:i], buggy, *repairs[i + 1 :]]

for name, backwards in versions.items():
    leaf = my.Tensor(x)
    my.backpropagate(chain(leaf, backwards))
    error = relative_error(lambda x: chain(my.Tensor(x), repairs).data, x, leaf.grad)
    print(f"{name:22} error {error:.0e}")
    expect((error < 1e-6) == (backwards is repairs), "only the fully repaired graph passes")

# %% [markdown]
# One bug anywhere spoils the gradient of everything before it. So a check of the whole graph tells
# you whether there is a bug, and a check of each op tells you where. When you run your
# finished file, its `gradients_agree` checks the whole Transformer in this way before it trains.
#
# ## A false alarm
#
# The absolute value $|x|$ has the slope -1 on the left and 1 on the right. At exactly 0 it has a
# kink, and no derivative. A backward function has to return something there, and this one takes the
# slope to be 1.
#
# **Predict:** what does a central difference measure at 0?


# %%
def abs_backward(x, dy):
    return dy * np.where(x >= 0, 1.0, -1.0)  # np.where(condition, if true, if false)


x = np.array([-1.0, 0.0, 1.0])
on_the_kink = gradient_check(np.abs, abs_backward, x)
beside_it = gradient_check(np.abs, abs_backward, x + 0.01)
expect(beside_it and not on_the_kink, "the check fails only on the kink")

# %% [markdown]
# The two points lie on either side of the kink, at equal heights, so the measured slope is 0. The
# code is fine, and the test point was unlucky. Random inputs almost never land within $h$ of a
# kink. That matters, because the next chapter builds a neural network out of kinks.
#
# ## Recap
#
# - A central difference has an error in proportion to $h^2$, until rounding takes over. Use
#   float64, and a step near $10^{-6}$.
# - One random direction tests every entry of a gradient with two forward passes.
# - Ones, zeros and ids without repeats hide bugs. Kinks and float32 raise false alarms.
#
# ## In PyTorch
#
# An op with its own backward is a subclass of `torch.autograd.Function`, and the checker is
# `torch.autograd.gradcheck`. It wants float64 too. Here it checks your `matmul_backward`.
#
# ```python
# import torch
#
#
# class MatMul(torch.autograd.Function):
#     @staticmethod
#     def forward(context, x, weight):
#         context.arrays = x.detach().numpy(), weight.detach().numpy()
#         return x @ weight
#
#     @staticmethod
#     def backward(context, dy):
#         dx, dweight = my.matmul_backward(*context.arrays, dy.numpy())
#         return torch.tensor(dx), torch.tensor(dweight)
#
#
# x = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
# weight = torch.randn(4, 5, dtype=torch.float64, requires_grad=True)
# assert torch.autograd.gradcheck(MatMul.apply, (x, weight))
# ```
#
# ## Questions
#
# 1. You divide $h$ by 10, and rounding does not matter yet. What happens to the error of a
#    one-sided difference, and to that of a central one?
# 2. Why must the direction be random? Describe a wrong `dx` that passes if the direction is all
#    ones.
# 3. Your `embedding` leaves out the factor $\sqrt{D}$, and so does your `embedding_backward`. Does
#    the gradient check pass? What does that tell you about the method?
# 4. A gradient check fails with an error of $10^{-3}$. Name two things to rule out before you blame
#    the backward function.
#
# The answers are in [answers/03_gradient_checking.md](answers/03_gradient_checking.md).
#
# **Read next:** [`autograd/checking/check.py`](../minitransformer/autograd/checking/check.py) has
# the library's `gradcheck`, and [`diagnosis.py`](../minitransformer/autograd/checking/diagnosis.py)
# beside it recognises the usual mistakes. To check all the library's gradients, run
# `minitransformer gradcheck` in a terminal.

# %%
finish()
