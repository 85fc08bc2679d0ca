# %% [markdown]
# # 8. Layer norm and residual connections
#
# One attention layer can reverse five digits. Translation takes a stack of layers, and deep stacks
# are hard to train. This chapter builds the box that the paper calls "Add & Norm", which makes
# depth work. By the end you will be able to:
#
# - measure how a gradient shrinks or grows with depth, and say how the initialisation decides it;
# - say what a residual connection cures, and what it does not;
# - derive the backward pass of layer normalisation, one step at a time;
# - write dropout, and put all three parts around any layer.

# %%
import numpy as np
from course import begin, check, drawings, expect, finish, show, subplots
from threadpoolctl import threadpool_limits

my = begin(8)
threadpool_limits(1)
rng = np.random.default_rng(0)
np.set_printoptions(precision=3, suppress=True)
show(drawings.architecture("norm"), "An Add & Norm box follows each attention and feed-forward.")

# %% [markdown]
# ## Gradients in a deep stack
#
# On its way back, a gradient is multiplied by the slopes of each layer in turn. If each layer
# multiplies its size by 0.7, then 24 layers multiply it by $0.7^{24} = 0.0002$, and the first
# layers hardly learn. This is called a **vanishing gradient**. If the factor is 1.4, the product is
# $1.4^{24} = 3214$, and one step of gradient descent can ruin the weights. That is an **exploding
# gradient**.
#
# As in chapter 4, the initialisation decides the factor at the start of training. Take a square
# weight matrix of width D. Each entry of `dx = dy @ weight.T` is a sum of D independent products:
#
# $$\text{var}(dx) = D \cdot \text{var}(\text{weight}) \cdot \text{var}(dy)$$
#
# Your `initial_weight` has the variance $2 / (D + D) = 1 / D$, so `dx` has the same size as `dy`.
# By an array's size we mean its standard deviation. Now multiply the weights by a number that we
# call `scale`. (Libraries call it the **initialisation gain**.) Every layer then multiplies the
# gradient's size by `scale`, and by the slope of its activation.
#
# Our activation here is **tanh**, an S-shaped curve that runs from -1 to 1. Its slope is
# $1 - \tanh^2$, which is 1 at zero and smaller elsewhere. To send a gradient `dy` into the top of
# the stack, we backpropagate from `y * dy`. Given an array, `backpropagate` starts from all ones,
# so it treats the array's sum as the loss.
#
# **Predict:** how much of the gradient gets back through 24 layers at a scale of 0.7? And at 1?

# %%
D, DEPTH = 32, 24
matrices = [my.initial_weight(D, D, rng) for _ in range(DEPTH)]


def tanh(x):
    return my.apply(np.tanh, lambda x, dy: dy * (1 - np.tanh(x) ** 2), x)


def stack(scale, join):
    """The sizes of x and of dx at each depth. `join` makes the next x from x and the layer's y."""
    xs = [my.Tensor(rng.normal(size=(100, D)))]
    for matrix in matrices:
        w = my.Weights(weight=my.Tensor(scale * matrix), bias=my.Tensor(np.zeros(D)))
        xs.append(join(xs[-1], tanh(my.linear(xs[-1], w))))
    my.backpropagate(xs[-1] * my.Tensor(rng.normal(size=(100, D))))  # a random gradient of size 1
    return np.array([x.data.std() for x in xs]), np.array([x.grad.std() for x in xs])


def compare_scales(join, caption):
    results = {scale: stack(scale, join) for scale in (0.7, 1, 2)}
    figure, (left, right) = subplots(2)
    for scale, (sizes, gradients) in results.items():
        left.semilogy(sizes, label=f"scale {scale}")
        right.semilogy(gradients)
        print(f"scale {scale:3}: output {sizes[-1]:7.4f}, gradient at the input {gradients[0]:.4f}")
    left.set(title="forward: left to right", xlabel="depth", ylabel="size of x")
    right.set(title="backward: right to left", xlabel="depth", ylabel="size of dx")
    left.legend()
    show(figure, caption)
    return [gradients[0] for _, gradients in results.values()]


small, usual, large = compare_scales(
    lambda x, y: y, "In a plain stack, the initial scale decides whether the gradient vanishes."
)
expect(small < 0.001 and 0.05 < usual < 1 and large > 5, "only scale 1 keeps the gradient near 1")

# %% [markdown]
# Depth alone does not make a gradient vanish. At the right scale, a useful part of it crosses all
# 24 layers. But weights that are only 30% smaller let through about a thousand times less, and
# training changes the weights. We would like a stack that is less delicate.
#
# ## Residual connections
#
# A **residual connection** adds a layer's input to its output. In place of $y = f(x)$ we write
#
# $$y = x + f(x)$$
#
# The layer now computes only an **update** to $x$. The vector that runs from the bottom of the
# stack to the top, collecting these updates, is called the **residual stream**. Each attention or
# feed-forward layer that reads the stream and adds to it is called a **sublayer**. The picture also
# shows dropout and layer norm, which come later in this chapter.

# %%
show(drawings.residual_stream(), "Each sublayer reads the residual stream and adds an update.")

# %% [markdown]
# Since $x$ is used twice, its two gradients add. For single numbers:
#
# $$dx = dy + f'(x) \cdot dy = (1 + f'(x)) \cdot dy$$
#
# Suppose that a layer has the slope 0.01. On its own it passes on 1% of the gradient. With a
# residual connection it passes on 101%. A weak layer now leaves the stream alone, where before it
# blocked the way.
#
# **Predict:** does the `x +` also cure the exploding gradient at scale 2?

# %%
small, usual, large = compare_scales(
    lambda x, y: x + y, "With residual connections nothing vanishes, but x and dx both grow."
)
expect(1 < small < usual < large, "residual connections stop vanishing, but not growth")

# %% [markdown]
# It does not. Nothing vanishes any more, but every layer adds to the stream and to its gradient.
# Small weights have become the safe choice, and that is why the library starts its linear layers at
# a scale of 0.7.
#
# A Transformer has a second reason to need residual connections, which has nothing to do with size.
# Attention replaces each token's vector by an *average* over the tokens. Averages of averages
# become more and more alike. We measure the part of the vectors that differs from token to token,
# as a share of their whole size. `my.new_model` only supplies random weights here.
#
# **Predict:** after four attention layers, can you still tell the tokens apart?

# %%
layers = [w.self_attention.layer for w in my.new_model(10, rng, D, layers=4).encoder]
tokens, shares = my.Tensor(rng.normal(size=(20, 10, D))), {}
for residual in (False, True):
    x, shares[residual] = tokens, []
    for w in layers:
        update = my.multi_head_attention(x, x, np.ones((10, 10), bool), w)
        x = x + update if residual else update
        shares[residual].append((x.data - x.data.mean(1, keepdims=True)).std() / x.data.std())
    print(f"residual connections {residual!s:5}  after each layer:", np.array(shares[residual]))
expect(shares[False][-1] < 0.01 and shares[True][-1] > 0.4, "only the plain stack loses the tokens")

# %% [markdown]
# Without the `x +`, every position soon holds the same vector, and no later layer can recover which
# word stood where. With it, each token keeps its own vector and adds what it learns from the rest.
#
# ## Layer norm
#
# The growth remains, and chapter 6 showed what large values do to a softmax. **Layer
# normalisation**, or **layer norm**, holds the size steady. It takes one token's vector of D
# features, and shifts and scales it to a mean of 0 and a variance of 1. Then it gives each feature
# a learned **gain** (a factor) and a learned bias, so that the model can still choose its own
# scale. Here are the steps for a token with five features. When the mean is not 0, the variance is
# measured from the mean.
#
# | Step | Formula | Example |
# |---|---|---|
# | The input | $x$ | 1, 3, 4, 5, 7 |
# | Its mean | $m = \text{mean}(x)$ | 20 / 5 = 4 |
# | Centre it | $c = x - m$ | -3, -1, 0, 1, 3 |
# | Its variance | $v = \text{mean}(c^2)$ | (9 + 1 + 0 + 1 + 9) / 5 = 4 |
# | The factor to scale by | $r = 1 / \sqrt{v + \epsilon}$ | 0.5 |
# | Normalise | $n = c \cdot r$ | -1.5, -0.5, 0, 0.5, 1.5 |
# | The learned gain | gain | 1, 1, 1, 1, 2 |
# | The learned bias | bias | 0, 0, 1, 0, 0 |
# | The output | $y = \text{gain} \cdot n + \text{bias}$ | -1.5, -0.5, 1, 0.5, 3 |
#
# The number $\epsilon$ (epsilon, `eps` in the code) is 0.00001, too small to show in the table. It
# matters when all the features are equal: then $v = 0$, and without it we would divide by zero.
# Each token is normalised by itself, so other tokens and other sentences make no difference.
#
# ### Exercise: `layer_norm`
#
# Write `layer_norm` in your file. `x` is an array (..., D), where the dots stand for any number of
# axes, and `gain` and `bias` are (D,). Take each mean along the last axis, with `keepdims=True` so
# that it broadcasts over that token's features.

# %%
check("layer_norm")

# %% [markdown]
# **Predict:** what happens to $y$ if we add 100 to every feature? If we multiply them all by 50?

# %%
x = np.array([1.0, 3, 4, 5, 7])
gain, bias = np.array([1.0, 1, 1, 1, 2]), np.array([0.0, 0, 1, 0, 0])
for name, changed in {"x": x, "x + 100": x + 100, "x * 50": x * 50}.items():
    y = my.layer_norm(changed, gain, bias)
    print(f"{name:8} {y}")
    expect(np.allclose(y, [-1.5, -0.5, 1, 0.5, 3], atol=1e-4), f"{name} gives the table's y")

# %% [markdown]
# ## Layer norm, backwards
#
# This is the longest derivation in the course, but it needs only the two rules of chapter 1:
# multiply the slopes along a path, and add the gradients from a value's uses. The graph shows that
# $x$ and $c$ are each used twice.
#
# ```text
#     ┌───> m ───┐     ┌───> v ───> r ───┐
#     │          ↓     │                 ↓
# x ──┴────────> c ────┴───────────────> n ───> y
# ```
#
# We go from right to left. We keep the table's numbers, and suppose that the gradient which arrives
# is $dy$ = (1, 2, 0, 0, 1).
#
# **Step 1: from y to n, the gain and the bias.** Each $y_i = \text{gain}_i \cdot n_i +
# \text{bias}_i$ is one product and one sum, so
#
# $$dn = dy \cdot \text{gain} \qquad d\text{gain} = dy \cdot n \qquad d\text{bias} = dy$$
#
# In the example, $dn$ = (1, 2, 0, 0, 2) and $d\text{gain}$ = (-1.5, -1, 0, 0, 1.5).
#
# **Step 2: from n to c and r.** Each $n_i = c_i \cdot r$ is a product too. It sends $r \cdot dn_i$
# to $c_i$, and $c_i \cdot dn_i$ to $r$. All D features use the same $r$, so its gradients add:
#
# $$dc^{\text{direct}} = r \cdot dn \qquad dr = \sum_i dn_i \cdot c_i$$
#
# In the example, $dc^{\text{direct}}$ = (0.5, 1, 0, 0, 1) and $dr = -3 - 2 + 0 + 0 + 6 = 1$.
#
# **Step 3: from r to v.** We have $r = (v + \epsilon)^{-1/2}$. By the power rule its slope is
# $-\frac{1}{2} (v + \epsilon)^{-3/2}$, which is $-\frac{1}{2} r^3$:
#
# $$dv = -\frac{1}{2} r^3 \cdot dr$$
#
# In the example, $dv = -0.5 \times 0.125 \times 1 = -0.0625$.
#
# **Step 4: from v to c.** We have $v = (c_1^2 + \dots + c_D^2) / D$, whose slope along $c_j$ is
# $2 c_j / D$. This is the second use of $c$, so we add it to the direct gradient from step 2:
#
# $$dc_j = r \cdot dn_j + \frac{2 c_j}{D} \cdot dv$$
#
# In the example the second term is $-0.025 \cdot c$, so $dc$ = (0.575, 1.025, 0, -0.025, 0.925).
#
# **Step 5: from c to x.** Each $c_i = x_i - m$ sends $dc_i$ to $x_i$, and $-dc_i$ to $m$. So
# $dm = -\sum_i dc_i$. The mean has the slope $1 / D$ along each $x_j$, which adds $dm / D$:
#
# $$dx = dc - \text{mean}(dc)$$
#
# In the example the mean of $dc$ is 0.5, so $dx$ = (0.075, 0.525, -0.5, -0.525, 0.425).
#
# Those five steps are a correct backward pass, and you may write them as they stand. They also
# shrink to one line. Put steps 2 and 3 into the second term of step 4, give one $r$ to each $c$,
# and write $n$ for $c \cdot r$:
#
# $$\frac{2 c_j}{D} \cdot dv = -\frac{c_j r^3}{D} \sum_i dn_i c_i$$
#
# $$= -r \cdot (c_j r) \cdot \frac{1}{D} \sum_i dn_i (c_i r)$$
#
# $$= -r \cdot n_j \cdot \text{mean}(dn \cdot n)$$
#
# So step 4 becomes
#
# $$dc = r \cdot dn - r \cdot n \cdot \text{mean}(dn \cdot n)$$
#
# Step 5 subtracts the mean of this. The second term is $n$ times one number, and $n$ has a mean of
# 0. So only the first term counts, and $\text{mean}(dc) = r \cdot \text{mean}(dn)$. That leaves
#
# $$dx = r \cdot (dn - \text{mean}(dn) - n \cdot \text{mean}(dn \cdot n))$$
#
# Try it on the first feature. The mean of $dn$ is 1, and the mean of $dn \cdot n$ is 0.1, so
# $dx_1 = 0.5 \times (1 - 1 + 1.5 \times 0.1) = 0.075$, as before.
#
# ### Exercise: `layer_norm_backward`
#
# Write `layer_norm_backward` in your file. It is given `x`, so first work out $r$ and $n$ again.
# `x` and `dy` are (..., D). The gain and the bias were broadcast to every token, so their gradients
# add up over all the tokens and have the shape (D,). Your `unbroadcast` does that.

# %%
check("layer_norm_backward")

# %%
dy = np.array([1.0, 2, 0, 0, 1])
dx, dgain, dbias = my.layer_norm_backward(x, gain, bias, dy)
print(f"dx    {dx}\ndgain {dgain}\ndbias {dbias}")
expect(np.allclose(dx, [0.075, 0.525, -0.5, -0.525, 0.425], atol=1e-4), "dx is as we worked out")

for name, direction in {"a shift": np.ones(5), "a stretch": x, "x[1]": np.eye(5)[1]}.items():
    slope = my.measured_slope(lambda x: my.layer_norm(x, gain, bias) @ dy, x, direction)
    print(f"slope along {name:10} measured {slope:z.3f}, from dx {dx @ direction:z.3f}")
    expect(abs(slope - dx @ direction) < 1e-6, f"dx gives the measured slope along {name}")

# %% [markdown]
# The two zeros explain the formula. The forward pass ignores a shift of $x$ and a stretch of $x$,
# so neither can change the loss. The two terms that we subtract remove exactly those two parts from
# the gradient.
#
# ## Dropout
#
# Chapter 4 showed a network overfitting: it learned its examples by heart, and did badly on
# held-out data. **Dropout** makes that harder. At each training step it sets a random share of the
# entries to zero, so that the model cannot rely on any single feature. That share is the `rate`.
#
# Once training is over we leave dropout out, so it must not change an entry's average value, which
# is also called its **expected value**. Take an entry of 6 and a rate of 0.25. The entry survives
# three times in four, so its average would be 4.5. If we divide the survivors by 0.75, it is 8
# three times in four, and its average is 6 again. In general we divide by 1 - rate.
#
# | | | | | |
# |---|---|---|---|---|
# | x | 6 | 3 | -3 | 9 |
# | A random number from 0 to 1 | 0.81 | 0.12 | 0.47 | 0.66 |
# | The factor: 0 if that is under the rate | 1 / 0.75 | 0 | 1 / 0.75 | 1 / 0.75 |
# | y | 8 | 0 | -4 | 12 |
#
# ### Exercise: `dropout`
#
# Write `dropout` in your file. Here `x` is a `Tensor`, and so is the result. `rng.random(shape)`
# gives an array of numbers from 0 to 1. Make the array of factors, wrap it in a `Tensor`, and
# multiply. The `*` of two tensors already has a backward pass, so you need not write one.
#
# Two details remain. If `rng` is `None`, we are not training, so return `x` as it is. And give the
# factors the type of `x` with `.astype(x.data.dtype)`. Chapter 10 trains with 32-bit numbers for
# speed, and one 64-bit array would turn all that follows it into 64 bits.

# %%
check("dropout")

# %%
copies = my.Tensor(np.tile([6.0, 3, -3, 9], (10_000, 1)))
dropped = my.dropout(copies, rng, rate=0.25)
my.backpropagate(dropped)
print(f"three draws:\n{dropped.data[:3] + 0}\ntheir gradients:\n{copies.grad[:3]}")
print("the average of 10,000 draws:", dropped.data.mean(0))
expect(np.allclose(dropped.data.mean(0), [6, 3, -3, 9], rtol=0.04), "dropout keeps the average")

# %% [markdown]
# A dropped entry had no effect on the loss, so its gradient is zero.
#
# ## Add & Norm
#
# The paper puts all three parts around every sublayer:
#
# $$y = \text{LayerNorm}(x + \text{Dropout}(\text{Sublayer}(x)))$$
#
# Dropout applies only to the update. If it applied to the stream, it would cut holes in the very
# path that the residual connection keeps open.
#
# ### Exercise: `add_and_norm`
#
# Write `add_and_norm` in your file. The sublayer has already run, and `update` is its result. `x`,
# `update`, `w.gain` and `w.bias` are all tensors. Your `layer_norm` works on arrays, so run it
# through `apply(forward, backward, *tensors)`, as you did with `relu`. That records it for the
# backward pass.

# %%
check("add_and_norm")

# %% [markdown]
# ## Where does the norm go?
#
# Most later Transformers move the norm. We compare both places, and a stack with no `x +` at all.
#
# | Name | Formula | The gradient's way back |
# |---|---|---|
# | no residual | `norm(f(x))` | It passes through every sublayer. |
# | **post-norm**, the paper's | `norm(x + f(x))` | It can skip the sublayers, but not the norms. |
# | **pre-norm** | `x + f(norm(x))` | One route consists of nothing but `+`. |
#
# Each stack has six layers, and a layer has two sublayers: attention, then feed-forward. The task
# is as easy as can be: answer each digit with the next one, so that 3 gives 4 and 9 gives 0. A
# single layer could do it, so any failure comes from the depth. We use `my.embed` to turn ids into
# vectors and `my.to_logits` to score the answers, and chapter 9 explains both.
#
# **Predict:** guessing evenly among ten digits costs $\log 10 = 2.3$. Which stacks will get near 0
# in 80 steps of gradient descent, and at which learning rates?


# %%
def norm(x, w):
    return my.apply(my.layer_norm, my.layer_norm_backward, x, w.gain, w.bias)


arrangements = {
    "no residual": lambda x, f, w: norm(f(x, w.layer), w.norm),
    "post-norm": lambda x, f, w: my.add_and_norm(x, f(x, w.layer), w.norm, None),
    "pre-norm": lambda x, f, w: x + f(norm(x, w.norm), w.layer),
}


def attend(x, w):
    return my.multi_head_attention(x, x, np.ones((4, 4), bool), w)


def final_loss(around, rate):
    rng, losses = np.random.default_rng(0), []
    model = my.new_model(14, rng, D=16, layers=6, heads=2)
    last = my.Weights(gain=my.Tensor(np.ones(16)), bias=my.Tensor(np.zeros(16)))
    weights = my.parameters([model.embedding, model.encoder, last]).values()
    for _ in range(80):
        digits = rng.integers(10, size=(16, 4))
        x = my.embed(digits + 4, model, None)  # the ids 0 to 3 are reserved
        for w in model.encoder:
            x = around(around(x, attend, w.self_attention), my.feed_forward, w.feed_forward)
        logits = my.to_logits(norm(x, last), model)  # pre-norm needs one norm at the top
        wanted = {"labels": (digits + 1) % 10 + 4, "smoothing": 0}
        loss = my.apply(my.cross_entropy, my.cross_entropy_backward, logits, **wanted)
        my.backpropagate(loss)
        for w in weights:
            w.data = w.data - rate * w.grad
        losses.append(loss.data)
    return np.mean(losses[-10:])


rates, final = [0.01, 0.1, 1.0], {}
figure, axes = subplots()
for name, around in arrangements.items():
    final[name] = np.array([final_loss(around, rate) for rate in rates])
    axes.semilogx(rates, final[name], "o-", label=name)
    print(f"{name:12} final loss at each rate: {final[name]}")
axes.axhline(np.log(10), color="grey", linestyle=":", label="guessing")
axes.set(xlabel="learning rate", ylabel="loss after 80 steps")
axes.legend()
show(figure, "Post-norm learns at the middle rate, and pre-norm at the highest too.")

expect(final["no residual"].min() > 1.8, "the stack without residual connections does not learn")
expect(final["post-norm"][1] < 0.7 < final["post-norm"][2], "post-norm needs a moderate rate")
expect(final["pre-norm"][1:].max() < 0.5, "pre-norm learns at both of the higher rates")

# %% [markdown]
# The stack without residual connections has the right initialisation and a norm after every
# sublayer, and it still does no better than guessing. Post-norm learns, if the rate is right.
# Pre-norm also learns at ten times that rate.
#
# Here is one way to think about the difference. In post-norm, a large update is mixed into the
# stream and then the sum is scaled down, so layer after layer can drown out the input. In pre-norm
# the input is always still there in the sum.
#
# Post-norm is more delicate, but it is not worse once it trains. The paper protects it with a
# **warm-up**: the learning rate starts near zero and rises over the first steps (chapter 10). Your
# file follows the paper, as do the library's models of the paper's sizes. Its small ones use
# pre-norm.
#
# ## Recap
#
# - A deep stack multiplies the gradient by one factor for each layer. The initialisation sets that
#   factor, and a small error in it makes the gradient vanish or explode.
# - A residual connection, $x + f(x)$, gives the gradient a way round each sublayer, and keeps the
#   tokens distinct. It does not stop growth.
# - Layer norm holds each token's size steady. Its backward pass removes the parts of the gradient
#   that ask for a shift or a stretch.
# - Dropout zeroes random entries in training, and scales up the others to keep the average.
#
# ## In PyTorch
#
# `nn.LayerNorm` calls the gain `weight`. `nn.Dropout` is switched off by `.eval()`, where your
# function is given no `rng`.
#
# ```python
# import numpy as np
# import torch
#
# x = torch.randn(2, 3, 5, dtype=torch.float64, requires_grad=True)
# update, dy = torch.randn(2, 2, 3, 5, dtype=torch.float64)
# norm, dropout = torch.nn.LayerNorm(5).double(), torch.nn.Dropout(0.1).eval()
# torch.nn.init.normal_(norm.weight)
# y = norm(x + dropout(update))
# y.backward(dy)
#
# arrays = [t.detach().numpy() for t in (x + update, norm.weight, norm.bias)]
# assert np.allclose(my.layer_norm(*arrays), y.detach().numpy())
# gradients = my.layer_norm_backward(*arrays, dy.numpy())
# for gradient, tensor in zip(gradients, (x, norm.weight, norm.bias)):
#     assert np.allclose(gradient, tensor.grad.numpy())
# ```
#
# ## Questions
#
# 1. A plain stack of 50 linear layers, with no activation, starts at a scale of 0.9. By what factor
#    does the gradient's size change on its way back? What would the scale 1.1 give?
# 2. What does layer norm return for the token (5, 5, 5, 5)? What would it return without epsilon?
# 3. Why do the entries of layer norm's $dx$ add up to zero for every token, whatever $dy$ is?
# 4. Suppose that dropout did not divide by 1 - rate, and the rate was 0.5. What would go wrong, and
#    when would you first notice?
#
# **Read next:** [`ops/norm.py`](../minitransformer/ops/norm.py), `PostNorm` and `PreNorm` in
# [`nn/blocks.py`](../minitransformer/nn/blocks.py), and
# [`ops/dropout.py`](../minitransformer/ops/dropout.py).

# %%
finish()
