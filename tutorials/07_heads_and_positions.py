# %% [markdown]
# # 7. Many heads, and positions
#
# Chapter 6 left two things open: where queries, keys and values come from, and what that axis H was
# for. We settle both, and then find that the layer we have built cannot tell "dog bites man" from
# "man bites dog".
#
# ## Self-attention
#
# A sentence arrives as `x` (T, D): a vector of D numbers for each token. (The paper calls D
# $d_{model}$.) Three linear layers turn each vector into a query, a key and a value, so the
# sentence looks things up in itself. This is **self-attention**.
#
# But one softmax gives one weighted average. A verb that needs its subject *and* its object would
# get a blur of the two. So the paper runs H attentions side by side, called **heads**. Each works
# on its own slice of D / H features, so together they cost about the same as one wide head. A
# fourth linear layer mixes their results.
#
# We borrow the four linear layers from the library's version, so that we can compare results.

# %%
import numpy as np
from course import check, heatmap, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt

threadpool_limits(1)  # for matrices this small, one thread is quickest
rng = np.random.default_rng(0)
D, H = 12, 3
layer = mt.nn.MultiHeadAttention(D, H, rng).astype(np.float64)


def linear(part, x):
    return x @ part.weight.data + part.bias.data


def self_attention(x):  # (T, D)
    q, k, v = linear(layer.query, x), linear(layer.key, x), linear(layer.value, x)
    d_k, results = D // H, []
    for head in range(H):
        mine = slice(head * d_k, (head + 1) * d_k)
        p = mt.ops.softmax(mt.Tensor(q[:, mine] @ k[:, mine].T / np.sqrt(d_k))).data  # (T, T)
        results.append(p @ v[:, mine])  # (T, d_k)
    return linear(layer.output, np.concatenate(results, axis=-1))  # (T, D)


x = rng.normal(size=(5, D))
assert np.allclose(self_attention(x), layer(mt.Tensor(x[None])).data[0])
print("our loop over the heads equals the library's layer")

# %% [markdown]
# There is no new backward to derive: it is all linear layers and attention.
#
# A loop in Python is slow, though. If the heads had an axis of their own, in front of time, a
# single `@` would do them all. `reshape` regroups an array's entries without changing their order,
# and `swapaxes` exchanges two axes. You need both.
#
# ### Exercise: give the heads an axis
#
# Turn `x` (B, T, D) into (B, H, T, D / H). As in the loop above, head 0 gets the first D / H
# features of every token, head 1 the next, and so on.


# %%
def split_heads(x, H):
    raise NotImplementedError


check(split_heads)

# %% [markdown]
# ### Exercise: and back again
#
# Turn `y` (B, H, T, d) into (B, T, H × d). Entries only change places, so this function is also the
# backward of the last one.


# %%
def merge_heads(y):
    raise NotImplementedError


check(merge_heads)

# %% [markdown]
# ## Shuffle the words
#
# **Predict:** we swap "dog" and "man". How much does the output for "dog" change?

# %%
embedding = {word: rng.normal(size=D) for word in ("dog", "bites", "man")}
biter = np.array([embedding[word] for word in ("dog", "bites", "man")])
bitten = np.array([embedding[word] for word in ("man", "bites", "dog")])

change = abs(self_attention(biter)[0] - self_attention(bitten)[2]).max()
print(f"the output for 'dog' changes by {change:.6f}")
assert change < 1e-12

# %% [markdown]
# Not at all. A weighted sum does not care about the order of its terms, and nothing else in the
# layer knows where a token stands. To attention, a sentence is a bag of words.
#
# ## Positions
#
# The cure is to add to each token's vector another vector, its **positional encoding** $PE$, which
# depends only on its position $t$. The paper uses waves. Features $2i$ and $2i + 1$ are a sine and
# a cosine that turn at the same speed:
#
# $$PE(t, 2i) = \sin(t \omega_i) \qquad PE(t, 2i + 1) = \cos(t \omega_i)$$
#
# $$\omega_i = 10000^{-2i / D}$$
#
# Think of each pair as the hand of a clock. The fast hands tell neighbours apart, and the slow ones
# tell the start of a long sentence from its end.

# %%
table = mt.nn.sinusoids(60, 64)
figure, axes = subplots(2, width=9.5)
heatmap(axes[0], table, "the position vectors", "position", "feature")
heatmap(axes[1], table @ table.T, "their dot products", "position", "position")
show(figure, "Sinusoidal positions and how alike they are")

assert np.isclose(table[3] @ table[8], table[40] @ table[45])  # both pairs are 5 apart

# %% [markdown]
# On the right, each diagonal has one colour: the dot product of two positions depends only on the
# distance between them, because $\sin a \sin b + \cos a \cos b = \cos(a - b)$. Moving on by five
# positions turns each hand through the same angle wherever you start, and a linear layer can do
# such a turn. So "look five tokens back" is something that a head can learn.
#
# ### Exercise: the table of waves
#
# Return the (T, D) table, for positions 0 to T - 1. D is even.


# %%
def sinusoids(T, D):
    raise NotImplementedError


check(sinusoids)

# %% [markdown]
# Now the two sentences look different.

# %%
where = mt.nn.sinusoids(3, D)
change = abs(self_attention(biter + where)[0] - self_attention(bitten + where)[2]).max()
print(f"with positions, the output for 'dog' changes by {change:.3f}")
assert change > 0.01

# %% [markdown]
# ## Does it matter in practice?
#
# Let us train one attention layer to reverse six random digits. Two tools are new. A `Module` is an
# object that holds layers, and can list all their `parameters()`. `Adam` is gradient descent with a
# step size for each parameter; chapter 10 opens it up. Its `zero_grad` clears the gradients, and its
# `step` does the update. The model's answer is the digit with the top score, which `argmax` finds.
#
# **Predict:** without positions, can the model beat the 10% of blind guessing?


# %%
class Reverser(mt.nn.Module):
    def __init__(self, use_positions):
        self.embedding = mt.nn.Embedding(10, 32, rng)
        self.positions = mt.nn.sinusoids(6, 32) if use_positions else 0
        self.attention = mt.nn.MultiHeadAttention(32, 2, rng)
        self.output = mt.nn.Linear(32, 10, rng)

    def forward(self, digits):  # (B, 6) -> logits (B, 6, 10). Calling the module runs this.
        return self.output(self.attention(self.embedding(digits) + self.positions))


test, accuracy = rng.integers(10, size=(500, 6)), {}
for use_positions in (False, True):
    model = Reverser(use_positions)
    adam = mt.optim.Adam(model.parameters())
    for step in range(600):
        digits = rng.integers(10, size=(64, 6))
        loss = mt.ops.cross_entropy(model(digits), digits[:, ::-1]) / digits.size
        adam.zero_grad()
        loss.backward()
        adam.step(rate=0.01 * (1 - step / 600))
    with mt.nn.record_attention() as weights:  # keeps the weights of each attention layer
        accuracy[use_positions] = (model(test).data.argmax(-1) == test[:, ::-1]).mean()
    print(f"positions {use_positions!s:5}: {accuracy[use_positions]:.0%} of digits right")
assert 0.2 < accuracy[False] < 0.45 and accuracy[True] > 0.95

heads = weights[model.attention].mean(0)  # (H, T, S), averaged over the test set
figure, axes = subplots(2, width=7.5)
for head, panel in enumerate(axes):
    heatmap(panel, heads[head], f"head {head + 1}", "query position", "key position", top=1)
show(figure, "With positions the heads learn to look at the mirror position")
assert heads.mean(0).argmax(-1).tolist() == [5, 4, 3, 2, 1, 0]

# %% [markdown]
# Without positions the model knows which digits are in the bag, so it beats blind guessing, but it
# can go no further. With them it learns to look at the mirror position. Nobody told it to: that
# pattern came out of the gradients.
#
# **Read next:** [`nn/attention.py`](../minitransformer/nn/attention.py) (skip the cache until
# chapter 11) and `SinusoidalPositions` in [`nn/layers.py`](../minitransformer/nn/layers.py).
