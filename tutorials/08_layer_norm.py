# %% [markdown]
# # 8. Layer norm and residuals
#
# One attention layer can reverse six digits. To translate takes a stack of layers, and deep stacks
# are hard to train. This chapter adds the parts that make depth work, and then measures a choice on
# which the paper and most later Transformers differ.
#
# ## Gradients fade with depth
#
# On its way back, a gradient is multiplied by each layer's slopes. If each layer shrinks it a
# little, little reaches the first ones. A **residual connection** is the simple cure: in place of
# `x = layer(x)`, write `x = x + layer(x)`. The layer now only proposes an update to `x`, and in
# backward the `+` hands the gradient on untouched.
#
# **Predict:** how much of the gradient gets back through 24 layers, with and without the `x +`?

# %%
import numpy as np
from course import check, measured_gradient, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt

threadpool_limits(1)
rng = np.random.default_rng(0)
np.set_printoptions(precision=2, suppress=True)
layers = [mt.nn.Linear(32, 32, rng) for _ in range(24)]


def through(depth, residual):
    """The size of the output, and of the gradient that reaches the input."""
    x = start = mt.Tensor(rng.normal(size=(100, 32)), requires_grad=True)
    for layer in layers[:depth]:
        x = x + layer(x).tanh() if residual else layer(x).tanh()
    x.backward(rng.normal(size=x.shape))
    return x.data.std(), start.grad.std()


depths = range(1, 25)
plain = np.array([through(depth, residual=False) for depth in depths])
added = np.array([through(depth, residual=True) for depth in depths])
figure, axes = subplots(2)
for i, label in enumerate(["size of the output", "size of the input's gradient"]):
    axes[i].semilogy(depths, plain[:, i], label="layer(x)")
    axes[i].semilogy(depths, added[:, i], label="x + layer(x)")
    axes[i].set(xlabel="layers", ylabel=label)
axes[0].legend()
show(figure, "Residual connections keep values and gradients from fading")
print(f"gradient through 24 layers: {plain[-1, 1]:.4f} without, {added[-1, 1]:.1f} with")
assert plain[-1, 1] < 0.001 and added[-1, 1] > 1 and added[-1, 0] > 2 * added[0, 0]

# %% [markdown]
# The fading is cured, but now the values grow, because every layer adds to them. Chapter 6 showed
# what large values do to a softmax. We need a way to hold their size steady.
#
# ## Layer norm
#
# Take one token's vector of D features. Subtract its mean, and divide by its standard deviation.
# Then give each feature a learned `gain` and `bias`, so that the model can still choose its own
# scale.
#
# $$c = x - \text{mean}(x) \qquad r = \frac{1}{\sqrt{\text{mean}(c^2) + \epsilon}}$$
#
# $$n = c \cdot r \qquad y = \text{gain} \cdot n + \text{bias}$$
#
# The tiny $\epsilon$ avoids a division by zero. Each token is normalised by itself, so its
# neighbours in the batch make no difference.
#
# **Predict:** what happens to $n$ if we add 100 to every feature? If we multiply them all by 50?


# %%
def normalise(x, eps=1e-5):  # one token: (D,)
    c = x - x.mean()
    r = 1 / np.sqrt((c * c).mean() + eps)
    return c * r, r


x = np.array([1.0, 2.0, 4.0, 9.0])
for changed in (x, x + 100, x * 50):
    print(normalise(changed)[0])
    assert np.allclose(normalise(changed)[0], normalise(x)[0], atol=1e-4)

# %% [markdown]
# ### Exercise: layer norm for a batch
#
# `x` is (B, T, D), and `gain` and `bias` are (D,). Return `y`.


# %%
def layer_norm(x, gain, bias, eps):
    raise NotImplementedError


check(layer_norm)

# %% [markdown]
# ## Layer norm, backwards
#
# This is the longest derivation in the course, so we take it in three steps. We are given `dn`, and
# want `dx`.
#
# **Step 1: the uses of c.** It is used twice, directly in $n = c \cdot r$, and to make $r$. The
# direct use gives it the gradient $r \cdot dn$.
#
# **Step 2: the way through r.** Every $n_i$ uses $r$, so $dr = \sum_i dn_i c_i$. And $r$ is
# $(\sum_j c_j^2 / D + \epsilon)^{-1/2}$, whose slope along $c_j$ is $-r^3 c_j / D$. Multiply the
# two, write $n$ for each $c \cdot r$, and add step 1:
#
# $$dc = r \cdot (dn - n \cdot \text{mean}(dn \cdot n))$$
#
# **Step 3: the way through the mean.** Each $x_j$ raises its own $c_j$ with slope 1, and lowers
# every $c_i$ with slope $1 / D$. So $dx = dc - \text{mean}(dc)$. Since $n$ has mean 0, the mean of
# $dc$ is just $r \cdot \text{mean}(dn)$:
#
# $$dx = r \cdot (dn - \text{mean}(dn) - n \cdot \text{mean}(dn \cdot n))$$
#
# The two terms that are subtracted have a meaning. Forward ignores a shift of $x$ and a stretch of
# $x$, so backward removes the part of the gradient that asks for a shift, and the part that asks
# for a stretch.

# %%
dn = rng.normal(size=4)
n, r = normalise(x)
dx = r * (dn - dn.mean() - n * (dn * n).mean())

assert np.allclose(dx, measured_gradient(lambda x: normalise(x)[0], x, dn))
print(f"dx = {dx}; along a shift {abs(dx.sum()):.4f}, along a stretch {abs(dx @ n):.4f}")

tensor = mt.Tensor(x, requires_grad=True)
y = mt.ops.layer_norm(tensor, gain=mt.Tensor(np.ones(4)), bias=mt.Tensor(np.zeros(4)))
y.backward(dn)
assert np.allclose(y.data, n) and np.allclose(tensor.grad, dx)
print("the library agrees")

# %% [markdown]
# ### Exercise: the whole backward
#
# Now with the gain and the bias, for a batch. `n` and `dy` are (B, T, D), `r` is (B, T, 1), and
# `gain` is (D,). Return `dx`, `dgain` and `dbias`.


# %%
def layer_norm_backward(n, r, gain, dy):
    raise NotImplementedError


check(layer_norm_backward)

# %% [markdown]
# ## Dropout
#
# The paper puts one more op on each update before it is added. During training, **dropout** sets a
# random share `rate` of the entries to zero, so that the model cannot lean on any one feature and
# learn its examples by heart. It scales up the survivors so that each entry keeps its average
# value. Then, once training is over, dropout can simply be left out.
#
# ### Exercise: dropout, both ways
#
# `keep` is a Boolean array of the shape of `x`, True for the survivors. Return `y` and `dx`.


# %%
def dropout(x, keep, rate, dy):
    raise NotImplementedError


check(dropout)

# %% [markdown]
# ## Where does the norm go?
#
# | Name | Formula | The way back from the loss |
# |---|---|---|
# | **post-norm**, the paper's | `norm(x + layer(x))` | passes through every norm |
# | **pre-norm** | `x + layer(norm(x))` | includes one route that is nothing but `+` |
#
# The paper also starts with a **warm-up**: the learning rate rises from zero over the first steps.
# Let us see what that is for. We reverse digits again, now with eight of the library's
# `EncoderLayer`s. Each is self-attention and then a small network on each token (chapter 9 builds
# it), with a residual connection and a norm around each of the two. One run can be lucky, so we
# repeat each with three **seeds**, which give different random numbers.
#
# **Predict:** guessing evenly among ten digits costs $\log 10 = 2.3$. We try post-norm without and
# with warm-up, and pre-norm without. Which will get near 0?


# %%
class Stack(mt.nn.Module):
    def __init__(self, norm, rng):
        config = mt.ModelConfig(d_model=32, d_ff=64, heads=2, norm=norm, dropout=0.0)
        self.embedding = mt.nn.Embedding(10, 32, rng)
        self.positions = mt.nn.SinusoidalPositions()
        self.layers = [mt.nn.EncoderLayer(config, rng) for _ in range(8)]
        self.norm, self.output = mt.nn.LayerNorm(32), mt.nn.Linear(32, 10, rng)

    def forward(self, digits):
        x = self.positions(self.embedding(digits))
        for layer in self.layers:
            x = layer(x)
        return self.output(self.norm(x))


def train(norm, warmup, seed):
    rng = np.random.default_rng(seed)
    model, losses = Stack(norm, rng), []
    adam = mt.optim.Adam(model.parameters())
    for step in range(1, 201):
        digits = rng.integers(10, size=(32, 6))
        loss = mt.ops.cross_entropy(model(digits), digits[:, ::-1]) / digits.size
        adam.zero_grad()
        loss.backward()
        adam.step(rate=0.008 * min(step / warmup, 1))
        losses.append(loss.item())
    return losses


runs = {"post-norm": ("post", 1), "post-norm, warm-up": ("post", 150), "pre-norm": ("pre", 1)}
figure, axes = subplots(3, width=10, height=3)
final = {}
for panel, (name, (norm, warmup)) in zip(axes, runs.items(), strict=True):
    curves = np.array([train(norm, warmup, seed) for seed in range(3)])
    panel.plot(curves.T, linewidth=1, label=["seed 0", "seed 1", "seed 2"])
    panel.set(title=name, xlabel="step", ylabel="loss per digit", ylim=(0, 4))
    final[name] = curves[:, -20:].mean(1)
    print(f"{name:18}  final loss of each seed: {final[name]}")
axes[-1].legend()
show(figure, "Post-norm needs warm-up and pre-norm does not")

assert np.median(final["post-norm"]) > 1.0
assert np.median(final["post-norm, warm-up"]) < 0.5 and np.median(final["pre-norm"]) < 0.5

# %% [markdown]
# All three reach the same learning rate. Given it from the first step, post-norm stalls or crawls.
# Led up to it gently, the same model learns. Pre-norm needs no such care.
#
# A way to think about it: in post-norm, each large early update is mixed into `x` and then rescaled
# with it, so layer after layer can drown out the input before anything useful is learned. In
# pre-norm the input is always still there in the sum.
#
# This does not make post-norm worse, only more delicate. Try a rate of 0.002, or two layers. The
# library's `base` and `big` presets follow the paper, and its small ones use pre-norm.
#
# **Read next:** [`ops/norm.py`](../minitransformer/ops/norm.py), `PostNorm` and `PreNorm` in
# [`nn/blocks.py`](../minitransformer/nn/blocks.py), and
# [`ops/dropout.py`](../minitransformer/ops/dropout.py).
