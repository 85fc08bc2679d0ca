# %% [markdown]
# # 6. Attention, forward and backward
#
# To translate "the" into German you need to know which noun it belongs to: *der* Hund, *die* Katze,
# *das* Kind. So each position in a sentence must be able to fetch information from the others, and
# decide for itself where to look. Attention does that with two matrix products and a softmax, all
# of which you can already differentiate.
#
# ## A dictionary with soft edges
#
# A Python dictionary compares a **query** with its **keys**, and returns the **value** of the key
# that matches. That has no useful slope: nudge the query, and the answer either stays or jumps.
#
# So let queries, keys and values be vectors. Score each key by its dot product with the query,
# which is large when the two point the same way. Turn the scores into **weights** with softmax, and
# return the weighted average of the values.
#
# **Predict:** the keys below have two entries, or **features**: "is an animal" and "is an action".
# What will each query fetch?

# %%
import numpy as np
from course import check, heatmap, measured_gradient, show, subplots

import minitransformer as mt

rng = np.random.default_rng(0)
np.set_printoptions(precision=2, suppress=True)


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


keys = np.array([[0.0, 0.0], [2.0, 0.0], [0.0, 2.0]])  # the, dog, runs
values = np.array([10.0, 20.0, 30.0])
for name, query in {"an animal?": [3, 0], "an action?": [0, 3], "either?": [3, 3]}.items():
    weights = softmax(keys @ query)
    print(f"{name:11} weights {weights}  fetches {weights @ values:.1f}")

# %% [markdown]
# A key says "this is how to find me", and a value says "this is what I have to tell you". We chose
# them by hand here. In chapter 7, linear layers will learn to make them.
#
# ## All the queries at once
#
# Stack T queries as the rows of $Q$ (T, $d_k$), S keys as the rows of $K$ (S, $d_k$), and their
# values as the rows of $V$ (S, $d_v$). (In this chapter $V$ is not the size of the vocabulary.)
# Then all the lookups together are the paper's equation 1:
#
# $$\text{Attention}(Q, K, V) = \text{softmax}\left(\frac{Q K^T}{\sqrt{d_k}}\right) V$$
#
# Only the square root is new.


# %%
def attention(q, k, v):
    s = q @ k.T / np.sqrt(q.shape[-1])  # (T, S): a score for each query and key
    p = softmax(s)  # (T, S): each row adds up to 1
    return p @ v  # (T, d_v)


# %% [markdown]
# ## Why divide by the square root?
#
# A dot product adds up $d_k$ terms. If the entries are random with a typical size of 1, the terms
# partly cancel, like the steps of a random walk, and the sum has a typical size of $\sqrt{d_k}$.
# (By typical size we mean the **standard deviation**: the square root of the **variance**, which is
# the mean squared distance from the mean.)
#
# **Predict:** what does softmax do with scores of about ±30? And what does that do to its slope,
# $p (1 - p)$?

# %%
sizes = [4, 16, 64, 256, 1024]
measures = {"unscaled": [], "scaled": []}
for d_k in sizes:
    q, k = rng.normal(size=(400, 1, d_k)), rng.normal(size=(400, d_k, 10))  # 400 separate trials
    scores = (q @ k)[:, 0]  # (400, 10): @ does a product for each trial, of a query with ten keys
    for name, s in {"unscaled": scores, "scaled": scores / np.sqrt(d_k)}.items():
        top = softmax(s).max(-1)
        measures[name].append([s.std(), np.median(top), np.median(top * (1 - top))])

figure, axes = subplots(3, width=10, height=3)
labels = ["standard deviation of scores", "top weight (median)", "its slope (median)"]
for i, label in enumerate(labels):
    for name, rows in measures.items():
        axes[i].plot(sizes, np.array(rows)[:, i], "o-", label=name)
    axes[i].set(xscale="log", yscale="log" if i == 2 else "linear", xlabel="d_k", ylabel=label)
    axes[i].set_xticks(sizes, sizes)
    axes[i].minorticks_off()
axes[0].legend()
show(figure, "Unscaled scores saturate softmax and its slope vanishes")

unscaled, scaled = np.array(measures["unscaled"]), np.array(measures["scaled"])
print(f"slope at d_k = 1024: unscaled {unscaled[-1, 2]:.0e}, scaled {scaled[-1, 2]:.2f}")
assert np.allclose(unscaled[:, 0], np.sqrt(sizes), rtol=0.1)
assert unscaled[-1, 1] > 0.99 and unscaled[-1, 2] < 0.001 and scaled[:, 2].min() > 0.15

# %% [markdown]
# Without the division, long vectors put nearly all the weight on one key, chosen by accident before
# any learning. We are back to the hard dictionary, with almost no slope by which to correct it.
# With the division, $d_k$ hardly matters.
#
# ## Masks
#
# Some keys must not be seen.
#
# - **Padding** is not part of the sentence.
# - **The future.** We will train the model to predict every next word of a sentence in one pass,
#   and a position that could see the next word would simply copy it. The mask that hides later
#   positions is called **causal**.
#
# To hide a key, set its score to minus infinity before the softmax. Its weight is then exactly 0,
# and the others still add up to 1.

# %%
words = ["the", "dog", "runs", "fast", "(pad)"]
s = rng.normal(size=(5, 5))
masks = {
    "no mask": np.ones((5, 5), bool),
    "padding mask": np.array([True, True, True, True, False]),  # broadcast over the queries
    "causal mask": np.tri(5, dtype=bool),  # True on and below the diagonal
}
figure, axes = subplots(3, width=10, height=3)
for panel, (name, visible) in zip(axes, masks.items(), strict=True):
    p = softmax(np.where(visible, s, -np.inf))
    heatmap(panel, p, name, "query", "key", words, words, digits=2, top=1)
    assert np.allclose(p.sum(-1), 1) and not (p * ~visible).any()
show(figure, "Attention weights under each mask")

# %% [markdown]
# ### Exercise: both masks, for a batch
#
# Sentence `b` has `lengths[b]` real tokens, and is padded to T. Return a Boolean array (B, T, T)
# that is True at `[b, i, j]` if query `i` may see key `j`: the key is real, and does not come after
# the query. Indexing with `None` adds an axis of size 1, so `np.arange(T)[:, None]` is a column,
# ready to broadcast.


# %%
def visible_keys(lengths, T):
    raise NotImplementedError


check(visible_keys)

# %% [markdown]
# ### Exercise: masked attention, for a batch
#
# `q` is (B, T, d_k), `k` is (B, S, d_k), `v` is (B, S, d_v), and `visible` is (B, T, S). Every
# query sees at least one key. Return the result, (B, T, d_v). On such arrays `@` multiplies each
# sentence's matrices separately, and `k.swapaxes(1, 2)` transposes each of them.


# %%
def masked_attention(q, k, v, visible):
    raise NotImplementedError


check(masked_attention)

# %% [markdown]
# ## Backwards
#
# Forward took three steps. Backward undoes them, last first, and you know the rule for each.
#
# | Forward | Its backward comes from |
# |---|---|
# | `y = p @ v` | the matrix product of chapter 2, which gives `dp` and `dv` |
# | `p = softmax(s)` | chapter 5: `ds = p * (dp - sum(dp * p))`, with the sum along each row |
# | `s = q @ k.T / sqrt(d_k)` | the matrix product again, and a constant factor |
#
# A mask needs no step of its own: a hidden key has `p = 0`, so its `ds` is 0 too. Here is the way
# back to the queries.

# %%
q, k, v = rng.normal(size=(3, 4)), rng.normal(size=(5, 4)), rng.normal(size=(5, 2))
dy = rng.normal(size=(3, 2))
d_k = q.shape[-1]
p = softmax(q @ k.T / np.sqrt(d_k))

dp = dy @ v.T  # (T, S): would more of this value have raised the loss?
ds = p * (dp - (dp * p).sum(-1, keepdims=True))  # (T, S): more so than the average value?
dq = ds @ k / np.sqrt(d_k)  # (T, d_k): descent turns the query away from such keys

assert np.allclose(dq, measured_gradient(lambda q: attention(q, k, v), q, dy))
print("dq agrees with nudging")

# %% [markdown]
# ### Exercise: the way back to the keys and values
#
# Return `dk` (S, d_k) and `dv` (S, d_v), for one sentence. `p` (T, S) holds the weights from
# forward.


# %%
def attention_backward(q, k, v, p, dy):
    raise NotImplementedError


check(attention_backward)

# %% [markdown]
# ## The library does the same
#
# The library's op takes (B, T, H, d): a batch of B sentences, each with H attentions side by side.
# We have one of each, so we add two axes of size 1. `gradcheck` then tries all three gradients,
# under a causal mask.

# %%
tensors = [mt.Tensor(x[None, :, None], requires_grad=True) for x in (q, k, v)]
y = mt.ops.attention(*tensors)
y.backward(dy[None, :, None])
assert np.allclose(y.data[0, :, 0], attention(q, k, v))
assert np.allclose(tensors[0].grad[0, :, 0], dq)

print(mt.gradcheck(mt.ops.attention, *tensors, mask=mt.ops.Mask(causal=True)))

# %% [markdown]
# **Read next:** [`ops/attention.py`](../minitransformer/ops/attention.py). Its `Mask` usually holds
# only the lengths and a causal flag, and `visible_keys` builds the Boolean array from them as you
# did.
