# %% [markdown]
# # 3. Gradient checking
#
# A wrong backward rarely crashes. The model still learns, only worse, and you can lose a week
# blaming the learning rate. Happily, we can check any backward against the forward that it belongs
# to, by nudging. The method is called **finite differences**. This chapter is about the two ways in
# which it can let you down: false alarms, and false comfort.
#
# ## How small a step?
#
# There are two ways to measure a slope, one-sided and central:
#
# $$\frac{f(x + h) - f(x)}{h} \qquad \frac{f(x + h) - f(x - h)}{2h}$$
#
# Calculus says that both become exact as $h$ goes to 0. But a computer rounds: a `float64` keeps
# about 16 digits, and a `float32`, which we train with because it is faster, about 7.
#
# **Predict:** as $h$ shrinks from 0.1 to $10^{-14}$, what happens to the error?

# %%
import numpy as np
from course import check, measured_gradient, show, subplots

import minitransformer as mt

rng = np.random.default_rng(0)
points, steps = rng.uniform(0.2, 1.2, 200), np.logspace(-14, -1, 53)


def error(h, central, dtype):
    x, h = points.astype(dtype), dtype(h)
    if central:
        measured = (np.sin(x + h) - np.sin(x - h)) / (2 * h)
    else:
        measured = (np.sin(x + h) - np.sin(x)) / h
    return abs(measured - np.cos(points)).mean()


errors = {
    "one-sided, float64": [error(h, False, np.float64) for h in steps],
    "central, float64": [error(h, True, np.float64) for h in steps],
    "central, float32": [error(h, True, np.float32) for h in steps],
}
figure, axes = subplots(width=6.4, height=3.6)
for label, curve in errors.items():
    axes.loglog(steps, curve, label=label)
    print(f"{label:18}  least error {min(curve):.0e}, at h = {steps[np.argmin(curve)]:.0e}")
    assert min(curve) < min(curve[0], curve[-1]) / 10  # the best step is at neither end
axes.set(xlabel="step h", ylabel="error in the slope of sin")
axes.legend()
show(figure, "The error falls with the step, then rises again")

one_sided, central, single = map(min, errors.values())
assert central < one_sided / 100 and central < single / 10_000

# %% [markdown]
# Each curve is a V, because two errors pull in opposite directions.
#
# - **On the right, the function bends.** By Taylor's formula, $f(x + h)$ is about
#   $f(x) + h f'(x) + h^2 f''(x) / 2$. The last term gives the one-sided slope an error in
#   proportion to $h$. In the central one it is the same on both sides and cancels, leaving an error
#   in proportion to $h^2$.
# - **On the left, the digits run out.** The two results agree in nearly all their digits, so their
#   difference is mostly rounding, and we then divide it by a tiny $h$. Where the float32 curve goes
#   flat, $x + h$ has rounded to $x$, and the measured slope is 0.
#
# So use central differences, in float64, with $h$ near $10^{-5}$ or $10^{-6}$. In float32 even the
# best step leaves enough error to hide a small bug, or to accuse good code.
#
# ## Many entries at once
#
# Nudging each entry in turn takes two forward passes for every entry. There is a short cut: nudge
# all of them at once, by `h * direction`, for some random array `direction`. If backward is right,
# the loss moves at the rate `sum(dx * direction)`. A wrong `dx` would need great luck to get that
# right.
#
# ### Exercise: the slope along a direction
#
# `f` turns an array into one number. Return its central slope at `x`, along `direction`.


# %%
def slope_along(f, x, direction, h):
    raise NotImplementedError


check(slope_along)

# %% [markdown]
# ## Three bugs that pass
#
# Now for false comfort. Here are three ops, and **each backward has a bug**.


# %%
class Rotate(mt.Function):
    """Move every entry one place to the right. The last comes round to the front."""

    def forward(self, x):
        return np.roll(x, 1)

    def backward(self, dy):
        return np.roll(dy, 1)


class Squash(mt.Function):
    """y = tanh(gain * x)."""

    def forward(self, x, *, gain):  # arguments after the * are settings, and get no gradient
        self.y = np.tanh(gain * x)
        return self.y

    def backward(self, dy):
        return dy * (1 - self.y**2)


class Pick(mt.Function):
    """y = x[ids] ** 2."""

    def forward(self, x, *, ids):
        self.saved = x, ids
        return x[ids] ** 2

    def backward(self, dy):
        x, ids = self.saved
        dx = np.zeros(x.shape)
        dx[ids] += 2 * x[ids] * dy
        return dx


# %% [markdown]
# And here is the check that most of us would write first. It takes the sum of the outputs as the
# loss, which makes `dy` all ones, and uses the first settings that come to mind.
# (`measured_gradient` is the function that we wrote in chapter 2.)


# %%
def naive_check(op, x, **settings):
    tensor = mt.Tensor(x, requires_grad=True)
    op.apply(tensor, **settings).sum().backward()
    measured = measured_gradient(lambda x: op().forward(x, **settings), x, dy=1.0)
    return np.allclose(tensor.grad, measured)


x = rng.normal(size=5)
passed = [
    naive_check(Rotate, x),
    naive_check(Squash, x, gain=1.0),
    naive_check(Pick, x, ids=np.array([0, 2, 3])),
]
print(passed)
assert all(passed)

# %% [markdown]
# All three pass. Before you read on, hunt them down. For each op, ask what is special about the
# numbers that the naive check used, and try others.
#
# ### Exercises: write the three backwards as they should be
#
# Each returns `dx`.


# %%
def rotate_backward(dy):
    raise NotImplementedError


check(rotate_backward)


# %%
def squash_backward(y, gain, dy):
    raise NotImplementedError


check(squash_backward)


# %%
def pick_backward(x, ids, dy):
    raise NotImplementedError


check(pick_backward)

# %% [markdown]
# ## A check that finds them
#
# The answers follow, so finish your hunt first.
#
# The library's `gradcheck` uses central differences in float64, along random directions, with a
# random `dy`. When it finds a mismatch, it tries to recognise the mistake. We also give it less
# tidy settings. In each report, "vs differences" is the relative error: how far backward is from
# the measured slope.

# %%
reports = [
    mt.gradcheck(Rotate.apply, x),
    mt.gradcheck(Squash.apply, x, gain=2.5),
    mt.gradcheck(Pick.apply, x, ids=np.array([0, 2, 2])),
]
for report in reports:
    print(report, end="\n\n")
assert not any(report.passed for report in reports)

# %% [markdown]
# Each bug was hiding behind a tidy number.
#
# - In `Rotate`, the gradient has to travel back the way that the value came. But an array of ones
#   looks the same however you rotate it. (The report speaks of a matrix because a rotation is a
#   product with one, whose transpose rotates the other way.)
# - In `Squash`, the factor `gain` is missing, and the gain was 1. Learned gains, like those of
#   chapter 8, start at 1, so this bug would wait until training had moved them.
# - In `Pick`, NumPy's `dx[ids] += ...` keeps only the last addition to a repeated index, and no id
#   was repeated.
#
# So **check with untidy numbers**: a random `dy`, random parameters, repeated ids and, as far as
# you can, a different size on every axis. `gradcheck` sees to the first two. The inputs and
# settings are up to you. It checks the inputs that hold floats, and treats ids and anything passed
# by keyword as constants.
#
# ## One more false alarm
#
# **ReLU** is the op $\max(x, 0)$. Its slope is 0 on the left and 1 on the right, and at exactly 0
# it has a kink, where no slope is right. The library's backward takes 0 there. Central differences
# straddle the kink, and report one half. So `gradcheck` moves every value a little before it
# measures, which takes it off the kink.

# %%
x = np.array([-1.0, 0.0, 1.0])
measured = measured_gradient(lambda x: np.maximum(x, 0), x, dy=1.0)
print("measured:", measured.round(3))

report = mt.gradcheck(mt.ops.relu, x)
print(report)
assert np.allclose(measured, [0, 0.5, 1]) and report.passed

# %% [markdown]
# The column "fused vs plain" is for ops that have a second, faster implementation. Chapter 12 is
# about those. To check all of the library's own gradients, run `minitransformer gradcheck` in a
# terminal.
#
# **Read next:** [`autograd/checking/check.py`](../minitransformer/autograd/checking/check.py), and
# [`diagnosis.py`](../minitransformer/autograd/checking/diagnosis.py) beside it, which recognises
# the mistakes.
