# %% [markdown]
# # 6. Attention
#
# To translate "the" into German, you need to know which noun it belongs to: *der* Hund, *die*
# Katze, *das* Kind. So each position in a sentence must be able to fetch information from the
# others, and decide for itself where to look. **Attention** does that with two matrix products and
# a softmax. You will be able to:
#
# - calculate attention by hand, from queries, keys and values;
# - hide padding and future tokens with masks;
# - derive all three of attention's gradients;
# - train a model that learns where to look.

# %%
import numpy as np
from course import begin, check, drawings, expect, finish, heatmap, ours, show, subplots
from course.slopes import measured_gradients

my = begin(6)
rng = np.random.default_rng(0)
np.set_printoptions(precision=2, suppress=True)
show(drawings.architecture("attention"), "The model uses attention in three places.")

# %% [markdown]
# ## Queries, keys and values
#
# A Python dictionary compares a **query** with its **keys**, and returns the **value** of the key
# that matches. We cannot train that, because it has no useful slope: if the query changes a little,
# the answer either stays the same or jumps.
#
# So attention makes queries, keys and values vectors, of d features each, and lets every key match
# to some degree. It takes three steps.
#
# 1. **Score** each key by its dot product with the query, which is large when the two point the
#    same way. Divide the scores by $\sqrt{d}$, for a reason that we will come to.
# 2. Turn the scores into **attention weights** with softmax. (These are not parameters, like a
#    layer's weights. They are calculated afresh for every input.)
# 3. Multiply each value by its weight, and add them up. The result is a **weighted average**.

# %%
show(drawings.qkv(3, 5, 4), "Each of T = 3 queries scores S = 5 keys, and averages their values.")

# %% [markdown]
# Here is an example with d = 2. A key's two features mean "I am an animal" and "I am an action",
# and the query (1, 0) asks for an animal. A key says how a word can be found, and its value is what
# the word then hands over.
#
# | | the | dog | runs |
# |---|---|---|---|
# | Key | (0, 0) | (1, 0) | (0, 1) |
# | Value | (0, 0) | (4, 0) | (0, 8) |
# | Dot product of the key with (1, 0) | 0 | 1 | 0 |
# | Score, after dividing by $\sqrt{2}$ | 0 | 0.71 | 0 |
# | Its exponential | 1 | 2.03 | 1 |
# | Weight, after dividing by 4.03 | 0.25 | 0.50 | 0.25 |
# | Weight × value | (0, 0) | (2, 0) | (0, 2) |
#
# The last row adds up to the result, (2, 2). In the code below, `k @ query` takes the dot product
# of each row of `k` with the query, and `weights @ v` is the weighted sum of the rows of `v`.
#
# **Predict:** work out the weights and the result for the query (0, 1), which asks for an action.
# What will a longer query, (10, 0), fetch?

# %%
k = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
v = np.array([[0.0, 0.0], [4.0, 0.0], [0.0, 8.0]])
for query in [(1, 0), (0, 1), (10, 0)]:
    weights = my.softmax(k @ query / np.sqrt(2))
    print(f"query {query!s:8} weights {weights!s:17} result {(weights @ v).round(1)}")

# %% [markdown]
# A long query puts nearly all the weight on one key, and so it behaves like the dictionary.
#
# ## All the queries at once
#
# Stack T queries as the rows of `q` (T, d), and S keys and their values as the rows of `k` and `v`
# (S, d). We will count queries with $i$, keys with $j$, and features with $f$. The three steps are
#
# $$s_{ij} = \frac{1}{\sqrt{d}} \sum_f q_{if} k_{jf} \qquad p_i = \text{softmax}(s_i) \qquad
# y_{if} = \sum_j p_{ij} v_{jf}$$
#
# A matrix product pairs the rows of its first factor with the *columns* of its second. Our keys are
# rows, so the first sum is the product of $q$ with the transpose $k^T$. The last sum is the product
# of $p$ with $v$. Together they make the paper's equation 1, **scaled dot-product attention**:
#
# $$y = \text{softmax}\left(\frac{q k^T}{\sqrt{d}}\right) v$$
#
# The scores and the weights are (T, S), with a row for each query and a column for each key. The
# result is (T, d), however many keys there are.
#
# ## Why divide by the square root?
#
# A dot product adds up d terms. If the entries are independent, with mean 0 and variance 1, each
# term has variance 1. The variances of independent terms add, as in chapter 4, so the sum has
# variance d and standard deviation $\sqrt{d}$. For d = 1024, that is 32.
#
# **Predict:** what does softmax do with scores of about ±32? And what does that do to the slope of
# the top weight along its own score, which chapter 5 found to be $p (1 - p)$?

# %%
sizes, measures = [4, 16, 64, 256, 1024], {"unscaled": [], "scaled": []}
for d in sizes:
    dots = (rng.normal(size=(400, 10, d)) * rng.normal(size=(400, 1, d))).sum(-1)  # 10 keys a query
    for name, s in {"unscaled": dots, "scaled": dots / np.sqrt(d)}.items():
        top = my.softmax(s).max(-1)
        measures[name].append([s.std(), np.median(top), np.median(top * (1 - top))])

figure, axes = subplots(3, width=10, height=2.9)
for i, title in enumerate(["standard deviation of the scores", "top weight", "its slope"]):
    for name, rows in measures.items():
        axes[i].plot(list(map(str, sizes)), np.array(rows)[:, i], "o-", label=name)
    axes[i].set(title=title, xlabel="d", yscale="log" if i == 2 else "linear")
axes[0].legend()
show(figure, "For the median of 400 random queries, unscaled scores leave softmax almost no slope.")
slopes = {name: rows[-1][2] for name, rows in measures.items()}
expect(slopes["unscaled"] < 0.001 and slopes["scaled"] > 0.15, "scaling keeps the slope")

# %% [markdown]
# Without the division, wide vectors put nearly all the weight on one key, chosen by accident before
# any learning. The softmax is then **saturated**: there is almost no slope by which to correct it.
# With the division, the scores have a standard deviation of 1, whatever d is.
#
# ## Masks
#
# Some keys must not be seen. A **mask** is an array that is True where a query may see a key, and
# False where it may not. The model needs two.
#
# The **padding mask** hides the padding, which is no part of the sentence. Without it, a sentence's
# translation would depend on the length of the other sentences in its batch.
#
# The **causal mask** hides the future. Our translator is **autoregressive**: it writes one token at
# a time, each from the tokens before it, as the bigram model did. To save time, we train it on all
# the positions of a finished sentence at once. A position that could see the next token would
# simply copy it. So query $i$ may see key $j$ only if $j \le i$.

# %%
words, ids = ["the", "dog", "runs", "(pad)"], np.array([[5, 8, 6, my.PAD]])
masks = {
    "no mask": np.ones((4, 4), bool),
    "padding mask": np.broadcast_to(ours.padding_mask(ids)[0, 0], (4, 4)),
    "causal mask": ours.causal_mask(4),
}
figure, axes = subplots(3, width=10, height=2.9)
for panel, (name, mask) in zip(axes, masks.items(), strict=True):
    heatmap(panel, mask, name, "query i", "key j", words, words, digits=0, top=1.3)
show(figure, "A mask holds True, shown as 1, where the row's query may see the column's key.")

# %% [markdown]
# ### Exercise: `padding_mask`
#
# In the model, the scores will have the shape (B, H, T, S): B sentences, each with H attentions
# side by side, which chapter 7 explains. All H attentions and all T queries of a sentence hide the
# same keys. So the mask has the shape (B, 1, 1, S), and broadcasting does the rest. For the ids
# `[[5, 8, 0]]` it is `[[[[True, True, False]]]]`. Each `None` in an index adds an axis of size 1.

# %%
check("padding_mask")

# %% [markdown]
# ### Exercise: `causal_mask`
#
# Return the third picture, for any T. `np.arange(T)` is a row of positions, and indexing it with
# `[:, None]` makes a column. Comparing a column with a row broadcasts both to (T, T).

# %%
check("causal_mask")

# %% [markdown]
# ### How to hide a key
#
# Let us hide "runs" from the query (1, 0), whose scores were (0, 0.71, 0). Of these three ways,
# only the last is right.
#
# | Method | Exponentials | Weights | Verdict |
# |---|---|---|---|
# | Set its score to 0 | 1, 2.03, 1 | 0.25, 0.50, 0.25 | The key is still seen, since $e^0 = 1$. |
# | Set its weight to 0 | 1, 2.03, 1 | 0.25, 0.50, 0 | The hidden key is still in the total. |
# | Set its score to $-\infty$ | 1, 2.03, 0 | 0.33, 0.67, 0 | It is as if the key were not there. |
#
# ### Exercise: `attention_weights`
#
# Find the scaled scores, hide the masked ones, and call your `softmax`. Every query sees at least
# one key. d is the size of the last axis of `q`, and `d ** 0.5` keeps float32 as it is. You need
# three pieces of NumPy:
#
# - `q` and `k` may have more axes in front. Then `@` multiplies each pair of matrices separately.
# - `k.mT` swaps only the last two axes. (`k.T` would reverse them all.)
# - `np.where(mask, a, b)` takes `a` where the mask is True, and `b` elsewhere. Infinity is
#   `np.inf`.

# %%
check("attention_weights")

# %% [markdown]
# **Predict:** if all the queries are zero, all the scores are 0. What are the weights under each
# mask?

# %%
yours = {"padding mask": my.padding_mask(ids), "causal mask": my.causal_mask(4)}
zeros, keys = np.zeros((1, 1, 4, 2)), rng.normal(size=(1, 1, 4, 2))  # B and H are 1
figure, axes = subplots(2, width=7, height=2.9)
for panel, (name, mask) in zip(axes, yours.items(), strict=True):
    p = my.attention_weights(zeros, keys, mask)[0, 0]
    heatmap(panel, p, name, "query i", "key j", words, words, digits=2, top=1)
    shares = masks[name] / masks[name].sum(-1, keepdims=True)
    expect(np.allclose(p, shares), "the visible keys share the weight equally")
show(figure, "Hidden keys get no weight, and each row still adds up to 1.")

# %% [markdown]
# ### Exercise: `attention`
#
# Get the weights from `attention_weights`, and take the third step.

# %%
check("attention")

# %%
q, everything = np.array([[1.0, 0.0], [0.0, 1.0]]), np.ones((2, 3), bool)
y = my.attention(q, k, v, everything)
print(y.round(1))
expect(np.allclose(y, [[2, 2], [1, 4]], atol=0.05), "the results are those that we found by hand")

# %% [markdown]
# ## Attention, backwards
#
# We are given `dy`, and want `dq`, `dk` and `dv`. We go back through the three steps, the last one
# first. Each time we ask the same question: where was this number used, and what was it multiplied
# by there? The picture shows the route, and we then derive each of its formulas.

# %%
show(drawings.attention_gradients(), "The gradient flows back through each step of attention.")

# %% [markdown]
# We continue our example with both queries, (1, 0) and (0, 1), and choose a simple `dy`.
#
# | Query | Weights $p$ of the, dog, runs | $dy$ |
# |---|---|---|
# | 0, which is (1, 0) | 0.25, 0.50, 0.25 | (1, 0) |
# | 1, which is (0, 1) | 0.25, 0.25, 0.50 | (1, 1) |
#
# **The values.** In $y_{if} = \sum_j p_{ij} v_{jf}$, the number $v_{jf}$ is used once by each query
# $i$, where it is multiplied by $p_{ij}$. The gradients from those uses add up:
#
# $$dv_{jf} = \sum_i p_{ij} dy_{if} \qquad \text{so} \qquad dv = p^T dy$$
#
# The transpose is there because the sum runs down a column of $p$. The value of "dog" had the
# weights 0.50 and 0.25, so its gradient is 0.50 × (1, 0) + 0.25 × (1, 1) = (0.75, 0.25).
#
# **The weights.** In the same sum, $p_{ij}$ is used once for each feature $f$, where it is
# multiplied by $v_{jf}$:
#
# $$dp_{ij} = \sum_f dy_{if} v_{jf} \qquad \text{so} \qquad dp = dy \ v^T$$
#
# That is the dot product of a query's $dy$ with each of the values (0, 0), (4, 0) and (0, 8). Query
# 0 gets (0, 4, 0), and query 1 gets (0, 4, 8). A large $dp$ means that giving that value more
# weight would raise the loss quickly.
#
# **The scores.** Each row of $p$ is a softmax, so this step is your `softmax_backward`:
#
# $$ds_{ij} = p_{ij} (dp_{ij} - a_i), \quad \text{where } a_i = \sum_j dp_{ij} p_{ij}$$
#
# | Query | $dp$ | $a$ | $dp - a$ | $ds$ |
# |---|---|---|---|---|
# | 0 | 0, 4, 0 | 2 | -2, 2, -2 | -0.5, 1, -0.5 |
# | 1 | 0, 4, 8 | 5 | -5, -1, 3 | -1.25, -0.25, 1.5 |
#
# The mask needs no step of its own. A hidden key has $p = 0$, so its $ds$ is 0 too.
#
# **The queries.** In $s_{ij} = \sum_f q_{if} k_{jf} / \sqrt{d}$, the number $q_{if}$ is used once
# for each key $j$, where it is multiplied by $k_{jf} / \sqrt{d}$:
#
# $$dq_{if} = \frac{1}{\sqrt{d}} \sum_j ds_{ij} k_{jf} \qquad \text{so} \qquad
# dq = \frac{ds \ k}{\sqrt{d}}$$
#
# For query 0, the sum is -0.5 × (0, 0) + 1 × (1, 0) - 0.5 × (0, 1) = (1, -0.5), and dividing by
# $\sqrt{2}$ gives (0.71, -0.35). Gradient descent subtracts this, and so it turns the query away
# from "dog", whose value raised the loss.
#
# **The keys.** In the same sum, $k_{jf}$ is used once by each query $i$, where it is multiplied by
# $q_{if} / \sqrt{d}$. This sum runs down a column of $ds$, so we need a transpose again:
#
# $$dk_{jf} = \frac{1}{\sqrt{d}} \sum_i ds_{ij} q_{if} \qquad \text{so} \qquad
# dk = \frac{ds^T q}{\sqrt{d}}$$
#
# For "dog", the sum is 1 × (1, 0) - 0.25 × (0, 1), and dividing by $\sqrt{2}$ gives (0.71, -0.18).
#
# ### Exercise: `attention_backward`
#
# Return `dq`, `dk` and `dv`, in that order. You are not given `p`, so calculate it again first. The
# arrays may have more axes in front, so transpose with `.mT`.

# %%
check("attention_backward")

# %%
dy = np.array([[1.0, 0.0], [1.0, 1.0]])
dq, dk, dv = my.attention_backward(q, k, v, dy, everything)
print("dv of dog:", dv[1], " dq of query 0:", dq[0], " dk of dog:", dk[1])
measured = measured_gradients(lambda q, k, v: my.attention(q, k, v, everything), (q, k, v), dy)
for gradient, slow in zip((dq, dk, dv), measured, strict=True):
    expect(np.allclose(gradient, slow, atol=1e-6), "each gradient agrees with finite differences")

# %% [markdown]
# ## Learning where to look
#
# So far we have chosen the queries and keys by hand. Now gradient descent will choose them. Each
# example is a short list of animals, each with a random digit, and a question in German. The label
# is the digit of the animal that was asked for. The digits change from list to list, so the model
# cannot memorise them. It has to look them up, and nobody tells it which German word means which
# animal.

# %%
english = ["(pad)", "dog", "cat", "horse", "bird", "fish", "cow"]
german = ["(pad)", "Hund", "Katze", "Pferd", "Vogel", "Fisch", "Kuh"]


def lookups(B):
    """The ids of the queries (B, 1), keys and values (B, 4), then the mask and the labels."""
    animals = rng.permuted(np.tile(np.arange(1, 7), (B, 1)), axis=1)[:, :4]  # four different ones
    digits = rng.integers(1, 10, (B, 4))  # 1 to 9, because 0 is PAD
    animals[::2, 3] = digits[::2, 3] = my.PAD  # every other list has only three
    asked = np.arange(B)[:, None], rng.integers(3, size=(B, 1))  # one place in each list
    mask = my.padding_mask(animals)[:, 0]  # (B, 1, S), as we have no axis H yet
    return animals[asked], animals, digits, mask, digits[asked]


for question, animals, digits, _, label in zip(*lookups(4), strict=True):
    pairs = ", ".join(f"{english[a]} {digit}" for a, digit in zip(animals, digits, strict=True))
    print(f"{pairs:35} {german[question[0]]}? -> {label[0]}")

# %% [markdown]
# The model is three embedding tables, for the queries, keys and values, and one attention. With
# d = 10, we can read its result as the logits of the ten digits. Its answer is the digit with the
# highest logit, which `argmax` finds.


# %%
def predict(tables, query_ids, key_ids, value_ids, mask):
    q, k, v = (
        my.apply(my.embedding, my.embedding_backward, table, ids=ids)
        for table, ids in zip(tables, (query_ids, key_ids, value_ids), strict=True)
    )
    return my.apply(my.attention, my.attention_backward, q, k, v, mask=mask)


def train(examples, steps=300):
    """The trained tables. Every step has a fresh batch of 64 examples."""
    tables = [my.Tensor(0.1 * rng.normal(size=(10, 10))) for _ in range(3)]
    for _ in range(steps):
        *inputs, labels = examples(64)
        y = predict(tables, *inputs)
        loss = my.apply(my.cross_entropy, my.cross_entropy_backward, y, labels=labels, smoothing=0)
        my.backpropagate(loss)
        for table in tables:
            table.data = table.data - 1.0 * table.grad
    return tables


def accuracy(tables, examples):
    *inputs, labels = examples(1000)
    return np.mean((predict(tables, *inputs).data.argmax(-1) == labels)[labels != my.PAD])


figure, axes = subplots(2, width=9, height=3.2)
for panel, steps in zip(axes, (0, 300), strict=True):
    tables = train(lookups, steps)
    right = accuracy(tables, lookups)
    print(f"After {steps} steps, {right:.0%} of the answers are right.")
    queries, keys = (my.embedding(table.data, np.arange(1, 7)) for table in tables[:2])
    p = my.attention_weights(queries, keys, np.ones((6, 6), bool))
    heatmap(panel, p, f"after {steps} steps", "query", "key", german[1:], english[1:], 2, top=1)
show(figure, "After training, each German query gives its weight to the key of its translation.")
expect(right > 0.95 and p.diagonal().min() > 0.5, "attention learns the lookup")

# %% [markdown]
# Your gradients have taught it a small dictionary. The translator will find the source word that it
# needs in the same way.
#
# ## What a leaking mask does
#
# We train the same model to predict the next digit in a row of *random* digits. This time the
# queries and keys are looked up by position, 0 to 5, so the model can learn which position to look
# at.
#
# **Predict:** an honest model can only guess, and is right one time in nine. How well does the
# model do without the causal mask? And how well does that model do when the future is really
# unknown?


# %%
def next_digits(mask):
    def examples(B):
        digits, positions = rng.integers(1, 10, (B, 6)), np.tile(np.arange(6), (B, 1))
        labels = np.roll(digits, -1, axis=1)  # each label is the next digit,
        labels[:, -1] = my.PAD  # and the last position has none
        return positions, positions, digits, mask, labels

    return examples


honest, leaking = next_digits(my.causal_mask(6)), next_digits(np.ones((6, 6), bool))
cheat = train(leaking)
results = {
    "trained and tested with the causal mask": accuracy(train(honest), honest),
    "trained and tested without it": accuracy(cheat, leaking),
    "trained without it, tested with it": accuracy(cheat, honest),
}
for name, right in results.items():
    print(f"{name:40} {right:4.0%}")
expect([right > 0.15 for right in results.values()] == [False, True, False], "only a leak helps")

# %% [markdown]
# Without the mask, each position learns to look one step ahead and copy. Training looks perfect,
# and the model is useless. If a language model's loss ever seems too good to be true, check its
# mask.
#
# ## Recap
#
# - Attention scores each key against a query, and returns the values' average, weighted by the
#   softmax of the scores.
# - Dividing the scores by $\sqrt{d}$ keeps the softmax from saturating.
# - A mask sets scores to $-\infty$ before the softmax. One hides padding, and one hides the future.
# - The backward pass goes from `dy` to `dv` and `dp`, from `dp` to `ds`, and from `ds` to `dq` and
#   `dk`.
#
# ## In PyTorch
#
# In this function, as in ours, True marks a key that may be seen.
#
# ```python
# import torch
# import torch.nn.functional as F
#
# q, k, v = (torch.randn(2, 3, 5, 4, dtype=torch.float64, requires_grad=True) for _ in range(3))
# mask = my.causal_mask(5)
# y = F.scaled_dot_product_attention(q, k, v, attn_mask=torch.tensor(mask))
# dy = torch.randn_like(y)
# y.backward(dy)
#
# arrays = [x.detach().numpy() for x in (q, k, v)]
# assert torch.allclose(y, torch.tensor(my.attention(*arrays, mask)))
# for x, dx in zip((q, k, v), my.attention_backward(*arrays, dy.numpy(), mask)):
#     assert torch.allclose(x.grad, torch.tensor(dx))
# ```
#
# ## Questions
#
# 1. In the worked example, what are the weights and the result for the query (1, 1)?
# 2. Under the causal mask, what is the result at position 0, and what is that position's `dq`?
# 3. What would happen to a query whose keys were all hidden? Why does neither of our masks cause
#    that?
# 4. A sentence of 1,000 tokens attends to itself. How many scores are there, and how many for
#    2,000?
#
# **Read next:** the library's [`ops/attention.py`](../minitransformer/ops/attention.py). Its `Mask`
# usually holds only the sentences' lengths and a causal flag, from which `visible_keys` builds the
# array of True and False.

# %%
finish()
