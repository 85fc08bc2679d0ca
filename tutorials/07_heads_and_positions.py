# %% [markdown]
# # 7. Heads and positions
#
# Chapter 6 left two things open: where a sentence's queries, keys and values come from, and what
# the axis H is for. We settle both, and then find that our layer cannot tell "dog bites man" from
# "man bites dog". You will be able to:
#
# - explain self-attention and cross-attention;
# - build multi-head attention, and follow its shapes;
# - show that attention ignores word order, and cure that with a positional encoding.

# %%
import numpy as np
from course import begin, check, drawings, expect, finish, heatmap, ours, show, subplots

my = begin(7)
rng = np.random.default_rng(0)
np.set_printoptions(precision=2, suppress=True)
show(drawings.architecture("attention"), "First we complete the model's attention layers.")

# %% [markdown]
# ## Self-attention and cross-attention
#
# A sentence arrives as `x` (T, D), with a vector of D features for each token. Three linear layers,
# which are learned like any others, turn each vector into a query, a key and a value. They are
# often called **projections**. A token needs all three, because what it looks for differs from what
# it offers: "the" looks for a noun, but is not one.
#
# In **self-attention**, all three come from the same sentence, so its tokens look at each other. In
# **cross-attention**, the queries come from one sentence, and the keys and values from another,
# which we call the **memory**. That is how a half-written translation looks at its source.
#
# | | Queries come from | Keys and values come from | Attention weights |
# |---|---|---|---|
# | Self-attention | `x` (T, D) | `x` (T, D) | (T, T) |
# | Cross-attention | `x` (T, D) | `memory` (S, D) | (T, S) |
#
# One function will do both. For self-attention, we pass `x` as the memory too.
#
# ## Why one attention is not enough
#
# In "dog bites man", the verb needs to know both its subject and its object. But one query has one
# set of weights. Suppose that "dog" has the value (8, 0) and "man" has (0, 8). Half of the weight
# on each gives (4, 4), which no longer says who did what.
#
# Two attentions can do better. One fetches the subject, (8, 0), and the other the object, (0, 8).
# Side by side they make (8, 0, 0, 8), whereas "man bites dog" would make (0, 8, 8, 0).
#
# So **multi-head attention** runs H attentions side by side, and each is called a **head**. It cuts
# the queries, keys and values into H slices of d = D / H features, one for each head. Together, the
# heads then take about as many multiplications as a single head of width D would.

# %%
show(drawings.heads(3, 4, 2), "Each head attends with its own slice of the features.")

# %% [markdown]
# ## Giving the heads an axis
#
# Your `attention` already handles any axes in front of the last two. If we can turn (B, T, D) into
# (B, H, T, d), a single call will run every head. Here are T = 3 tokens with D = 4 features, and
# the two matrices that we want for H = 2. Each entry's first digit is its token, and its second
# digit is its feature.

# %%
x = np.array([[[11, 12, 13, 14], [21, 22, 23, 24], [31, 32, 33, 34]]])  # (1, 3, 4)
split = ours.split_heads(x, 2)
print(f"x:\n{x[0]}\nhead 0:\n{split[0, 0]}\nhead 1:\n{split[0, 1]}")

# %% [markdown]
# `reshape` reads an array's entries in order, row by row, and fills the new shape in that same
# order.
#
# **Predict:** `x.reshape(1, 2, 3, 2)` has the shape that we want. Does head 0 get the right
# entries?

# %%
print(x.reshape(1, 2, 3, 2)[0, 0])

# %% [markdown]
# It does not. Head 0 got the first six entries, which are all of token 1 and half of token 2. No
# error warns of this mistake. It takes two steps to do it properly:
#
# | Step | Shape | Entries, in order |
# |---|---|---|
# | Start | (B, T, D) | [11 12 13 14], [21 22 23 24], [31 32 33 34] |
# | Cut each token's row into H pieces | (B, T, H, d) | [[11 12] [13 14]], [[21 22] [23 24]], ... |
# | Exchange the axes T and H | (B, H, T, d) | [[11 12] [21 22] [31 32]], [[13 14] [23 24] ...] |
#
# The first step keeps the order, so it is a `reshape`. The second changes the order, and needs
# `x.swapaxes(a, b)`, which returns `x` with the axes numbered `a` and `b` exchanged, counting from
# 0.
#
# ### Exercise: `split_heads`
#
# Take those two steps. `B, T, D = x.shape` gives you the sizes, and `//` divides whole numbers.

# %%
check("split_heads")

# %% [markdown]
# ### Exercise: `merge_heads`
#
# Go back up the table, from (B, H, T, d) to (B, T, D), to put each token's results side by side.

# %%
check("merge_heads")

# %% [markdown]
# Neither function does any arithmetic. If an entry only moves to another place, its gradient only
# has to move back. So each function is the other's backward. Your file uses that in `split` and
# `merge`, which do the same jobs on tensors, and record them for the backward pass.
#
# ## The whole layer
#
# After the merge, each head's result sits in its own d features. A fourth linear layer, the
# **output projection**, mixes them, so that any feature of the result can draw on any head.
#
# | Step | With | Shape of the result |
# |---|---|---|
# | 1. Project `x` to queries | `w.query` | (B, T, D) |
# | 2. Project `memory` to keys, and to values | `w.key`, `w.value` | (B, S, D) each |
# | 3. Split all three into heads | `w.heads`, which is H | (B, H, T, d), and (B, H, S, d) twice |
# | 4. Attend | `mask` | (B, H, T, d) |
# | 5. Merge the heads | | (B, T, D) |
# | 6. Project the result | `w.output` | (B, T, D) |
#
# ### Exercise: `multi_head_attention`
#
# `x` and `memory` are tensors, and you return a tensor. So build the steps from `linear`, `split`
# and `merge`, and run `attention` through `apply`, as chapter 6's `predict` did. There is no
# backward to write, because each step records its own.

# %%
check("multi_head_attention")

# %% [markdown]
# Let us make a layer, and use it in both ways. The result always has the shape of `x`.


# %%
def dense(d_in, d_out):
    weight = my.initial_weight(d_in, d_out, rng)
    return my.Weights(weight=my.Tensor(weight), bias=my.Tensor(np.zeros(d_out)))


def new_layer(D, heads):
    parts = {name: dense(D, D) for name in ("query", "key", "value", "output")}
    return my.Weights(**parts, heads=heads)


def attend(x, memory, w):
    everything = np.ones((x.data.shape[1], memory.data.shape[1]), bool)
    return my.multi_head_attention(x, memory, everything, w)


layer = new_layer(D=4, heads=2)
x, memory = my.Tensor(rng.normal(size=(1, 3, 4))), my.Tensor(rng.normal(size=(1, 7, 4)))
print("self-attention: ", attend(x, x, layer).data.shape)
print("cross-attention:", attend(x, memory, layer).data.shape)

# %% [markdown]
# ## Attention ignores word order
#
# **Predict:** we swap "dog" and "man". How much does the layer's result for "dog" change?

# %%
vectors = {word: rng.normal(size=4) for word in ("dog", "bites", "man")}


def result_for_dog(sentence, positions=0):
    words = sentence.split()
    x = my.Tensor(np.array([[vectors[word] for word in words]]) + positions)
    y = attend(x, x, layer).data[0, words.index("dog")]
    print(f"{sentence}: {y}")
    return y


biter, bitten = result_for_dog("dog bites man"), result_for_dog("man bites dog")
expect(np.allclose(biter, bitten), "the order of the words makes no difference")

# %% [markdown]
# It does not change at all. A token's query, key and value depend only on its own vector, so "dog"
# gives each word the same weight in both sentences. Its result is then the same sum, with the terms
# in another order. Reordering the inputs merely reorders the outputs, which is called **permutation
# equivariance**. So no head could really have found the subject: the layer sees a **bag of words**,
# a collection with no order.
#
# ## Positional encoding
#
# The cure is to add to each token's embedding a vector that depends only on its position $t$. This
# is a **positional encoding**. The same word then has a different vector in each place.

# %%
show(drawings.architecture("positions"), "Positions are added once, before the first layer.")

# %% [markdown]
# There are two classic ways to choose these vectors. **Learned positions** are a second embedding
# table, with a row for each position, trained like any other weights. The paper uses a fixed table
# of waves instead, called **sinusoids**. It takes the features in pairs. Pair $i$ holds the sine
# and the cosine of the angle $t \omega_i$, in radians:
#
# $$PE(t, 2i) = \sin(t \omega_i) \qquad PE(t, 2i + 1) = \cos(t \omega_i) \qquad
# \omega_i = 10000^{-2i / D}$$
#
# The **frequency** $\omega_i$ is how far the angle turns from one position to the next. For D = 4
# there are two pairs, with $\omega_0 = 10000^0 = 1$ and $\omega_1 = 10000^{-2/4} = 0.01$.
#
# | $t$ | $\sin t$ | $\cos t$ | $\sin 0.01 t$ | $\cos 0.01 t$ |
# |---|---|---|---|---|
# | 0 | 0 | 1 | 0 | 1 |
# | 1 | 0.84 | 0.54 | 0.01 | 1.00 |
# | 2 | 0.91 | -0.42 | 0.02 | 1.00 |
#
# Each pair is like the hand of a clock. A fast hand tells neighbours apart, but comes round again
# after about six positions. A slow hand tells the start of a long sentence from its end.
#
# ### Exercise: `sinusoids`
#
# Return the table for the positions 0 to T - 1. D is even. First make the D / 2 frequencies. A
# column of positions times that row gives all the angles, (T, D / 2). In a table made by
# `np.zeros((T, D))`, the even columns are `table[:, 0::2]`, and the odd ones are `table[:, 1::2]`.

# %%
check("sinusoids")

# %%
print(my.sinusoids(3, 4))
table = my.sinusoids(60, 64)
figure, axes = subplots(2, width=9.5)
heatmap(axes[0], table, "the position vectors", "position", "feature")
heatmap(axes[1], table @ table.T, "their dot products", "position", "position")
show(figure, "The first features change fastest, and nearby positions have similar vectors.")
expect(np.isclose(table[3] @ table[8], table[40] @ table[45]), "only the distance matters")

# %% [markdown]
# On the right, each diagonal has one colour. In the dot product of the positions $t$ and $u$, a
# pair with the frequency $\omega$ contributes
#
# $$\sin(t \omega) \sin(u \omega) + \cos(t \omega) \cos(u \omega) = \cos((t - u) \omega)$$
#
# which depends only on the distance $t - u$. Moving on by $n$ positions is simple too. By the
# formulas for the sine and cosine of a sum,
#
# $$\sin((t + n) \omega) = \sin(t \omega) \cos(n \omega) + \cos(t \omega) \sin(n \omega)$$
#
# $$\cos((t + n) \omega) = \cos(t \omega) \cos(n \omega) - \sin(t \omega) \sin(n \omega)$$
#
# The new pair is the old pair, mixed with factors that do not depend on $t$. A linear layer can do
# such mixing, so one query projection can ask for "the token $n$ places back" from every position.
#
# With positions, our two sentences look different.

# %%
biter, bitten = (result_for_dog(s, my.sinusoids(3, 4)) for s in ("dog bites man", "man bites dog"))
expect(not np.allclose(biter, bitten), "with positions, the order matters")

# %% [markdown]
# ## A task that needs word order
#
# We train a model to reverse five random digits, so that 3 1 4 1 5 becomes 5 1 4 1 3. It has an
# embedding, your attention layer with two heads, and a linear layer that gives the logits. We let
# the learning rate fall to zero during training, which helps the weights to settle.
#
# **Predict:** blind guessing gets one digit in nine. Can the model beat that without positions?

# %%
T, D = 5, 16


def embedded(digits, w, positions):
    return my.apply(my.embedding, my.embedding_backward, w.table, ids=digits) + positions


def predict(digits, w, positions):
    x = embedded(digits, w, positions)  # (B, T, D)
    return my.linear(attend(x, x, w.attention), w.logits)  # (B, T, 10)


def train(positions, learned, steps=1500):
    table = my.Tensor(0.1 * rng.normal(size=(10, D)))
    w = my.Weights(table=table, attention=new_layer(D, heads=2), logits=dense(D, 10))
    weights = [*my.parameters(w).values(), *([positions] if learned else [])]
    for step in range(steps):
        digits = rng.integers(1, 10, (32, T))  # 1 to 9, because 0 is PAD
        y, labels = predict(digits, w, positions), digits[:, ::-1]
        loss = my.apply(my.cross_entropy, my.cross_entropy_backward, y, labels=labels, smoothing=0)
        my.backpropagate(loss)
        for weight in weights:
            weight.data = weight.data - 0.3 * (1 - step / steps) * weight.grad
    return w


encodings = {
    "no positions": my.Tensor(np.zeros((T, D))),
    "sinusoids": my.Tensor(my.sinusoids(T, D)),
    "learned positions": my.Tensor(0.5 * rng.normal(size=(T, D))),
}
test, models = rng.integers(1, 10, (1000, T)), {}
test[0] = 3, 1, 4, 1, 5
for name, positions in encodings.items():
    models[name] = train(positions, learned=name == "learned positions")
    answers = predict(test, models[name], positions).data.argmax(-1)
    right = np.mean(answers == test[:, ::-1])
    print(f"{name:18} {test[0]} -> {answers[0]}   {right:.0%} of all digits are right")
    expect(right < 0.55 if name == "no positions" else right > 0.95, "reversing needs positions")

# %% [markdown]
# Without positions, the model knows which digits are in the bag, so it beats blind guessing. It can
# go no further, and it has to give both of the 1s the same answer. With either kind of positions,
# it solves the task. The paper also found little difference between the two. Let us see where the
# heads look. Each picture is an average over both heads and all the test examples.

# %%
figure, axes = subplots(3, width=10, height=3)
for panel, (name, w) in zip(axes, models.items(), strict=True):
    x = embedded(test, w, encodings[name])
    parts = w.attention.query, w.attention.key
    q, k = (my.split_heads(my.linear(x, part).data, 2) for part in parts)
    p = my.attention_weights(q, k, np.ones((T, T), bool)).mean((0, 1))  # (B, H, T, T) to (T, T)
    heatmap(panel, p, name, "query position", "key position", digits=2, top=1)
    if name != "no positions":
        expect(list(p.argmax(-1)) == [4, 3, 2, 1, 0], "the heads look at the mirror position")
show(figure, "With positions, the heads learn to look at the mirror position.")

# %% [markdown]
# Nobody told the model to look there. That pattern came out of the gradients that you wrote.
#
# ## Recap
#
# - Linear layers make the queries, keys and values. In self-attention, all three come from one
#   sentence. In cross-attention, the keys and values come from the memory.
# - Each of H heads attends with D / H features, and an output projection mixes their results.
# - Splitting into heads takes a `reshape` and a `swapaxes`.
# - Attention ignores word order, so we add a positional encoding: sinusoids, or a learned table.
#
# ## In PyTorch
#
# `MultiheadAttention` stores each weight transposed, and stacks the first three in one matrix.
# Beware of its masks: unlike in chapter 6's function, True marks a key that is *hidden*.
#
# ```python
# import torch
#
# layer = torch.nn.MultiheadAttention(8, num_heads=2, batch_first=True, dtype=torch.float64)
# x, mask = torch.randn(3, 5, 8, dtype=torch.float64), my.causal_mask(5)
# y, _ = layer(x, x, x, attn_mask=torch.tensor(~mask))
#
# weights = [*layer.in_proj_weight.chunk(3), layer.out_proj.weight]
# biases = [*layer.in_proj_bias.chunk(3), layer.out_proj.bias]
# parts = {
#     name: my.Weights(weight=my.Tensor(w.detach().numpy().T), bias=my.Tensor(b.detach().numpy()))
#     for name, w, b in zip(("query", "key", "value", "output"), weights, biases)
# }
# mine = my.Tensor(x.numpy())
# result = my.multi_head_attention(mine, mine, mask, my.Weights(**parts, heads=2))
# assert torch.allclose(y, torch.tensor(result.data))
# ```
#
# ## Questions
#
# 1. How many parameters has a multi-head attention layer with D = 512 and H = 8? And with H = 1?
# 2. A cross-attention has B = 2, T = 3, S = 7, D = 12 and H = 4. What are the shapes of the split
#    keys, of the attention weights, and of the result? By what are the scores divided?
# 3. Why not encode the position by simply adding the number t to every feature?
# 4. A model was trained on sentences of at most 50 tokens, and meets one of 60. What happens with
#    learned positions, and what happens with sinusoids?
#
# **Read next:** the library's [`nn/attention.py`](../minitransformer/nn/attention.py), where you
# can skip the cache until chapter 11, and `SinusoidalPositions` in
# [`nn/layers.py`](../minitransformer/nn/layers.py).

# %%
finish()
