# %% [markdown]
# # 16. After the paper: positions and grouped queries
#
# Today's models read far longer texts than the paper's, and two things changed to allow it: how
# they are told the order of the words, and how much they must remember of each one. This chapter
# builds both. It needs chapters 1 to 11. By the end you will be able to:
#
# - give attention the distance between two tokens in two ways, called RoPE and ALiBi;
# - test whether a model works on longer texts than it was trained on;
# - work out the size of a KV cache, and shrink it by sharing keys and values.
#
# Your file is the paper's model, and the library is the same model with settings for later ideas.
# Each idea here would change a few lines of your `multi_head_attention`. You write the arithmetic
# as a small function in this chapter and try it with parts of your file. Then the library, which
# has the same change built in, does the training.

# %%
import numpy as np
from course import begin, check, expect, finish, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt
from minitransformer.data.grammar import generate

my = begin(16)
threadpool_limits(1)
rng = np.random.default_rng(0)

# %% [markdown]
# ## RoPE: rotating queries and keys
#
# In chapter 7 we added a vector for "position 7" to the embedding. But what attention usually
# wants to know is "two words back", wherever in the text that is.
#
# Take a query and a key with just two features, as arrows in a plane. Their dot product depends on
# their lengths and on the angle between them. Turn the query at position $t$ by $t\omega$, and the
# key at position $s$ by $s\omega$. The angle between them changes by $(t - s)\omega$, so the score
# knows the distance and nothing else about the positions. That is **RoPE**, the rotary position
# embedding.
#
# A real head has $d$ features. We pair feature $i$ with $i + d/2$, and turn each pair at its own
# speed: those of the paper's sinusoids, from fast to very slow.
#
# ### Exercise: `rotate`
#
# `x` is (T, d) and `angles` is (T, d / 2). Return an array (T, d) in which each pair $(a, b)$ has
# become $(a \cos - b \sin,\; a \sin + b \cos)$, in the same two places. For example, a quarter turn
# has a cosine of 0 and a sine of 1, so it takes (3, 1) to (-1, 3).


# %%
def rotate(x, angles):
    raise NotImplementedError


rotate = check(rotate)

# %% [markdown]
# Now put the same query and the same key at every position, and take all the dot products. We
# compare adding your sinusoids with turning by your `rotate`.
#
# **Predict:** what pattern will the scores make?

# %%
T, d = 24, 16
angles = np.arange(T)[:, None] * 10000.0 ** (-np.arange(0, d, 2) / d)  # (T, d / 2)
query, key = (np.tile(rng.normal(size=d), (T, 1)) for _ in range(2))

waves = my.sinusoids(T, d)
added, rotary = (query + waves) @ (key + waves).T, rotate(query, angles) @ rotate(key, angles).T
figure, panels = subplots(2)
for axes, scores, title in zip(panels, (added, rotary), ("added", "RoPE"), strict=True):
    axes.imshow(scores, cmap="Blues")
    axes.set(title=title, xlabel="key's position", ylabel="query's position")
show(figure, "With RoPE, the score of a query and a key depends only on their distance.")

expect(np.allclose(rotary[1:, 1:], rotary[:-1, :-1]), "moving both tokens changes no RoPE score")
expect(not np.allclose(added[1:, 1:], added[:-1, :-1]), "with added positions the scores change")
turned = mt.ops.rotate(mt.Tensor(query[None, :, None]), np.cos(angles), np.sin(angles))
expect(np.allclose(turned.data[0, :, 0], rotate(query, angles)), "the library's rotation agrees")

# %% [markdown]
# With RoPE, every diagonal has one colour. The picture is not symmetric, because $t - s$ has a
# sign: two words back differs from two words ahead. The backward pass is simple too: a rotation's
# transpose is the opposite rotation, so `dx` is `dy` turned back.
#
# ## ALiBi: a penalty for distance
#
# **ALiBi** (attention with linear biases) is simpler still. It leaves the vectors alone, and
# subtracts `slope * distance` from each score. With a slope of 1/4, a key that is 4 places away
# loses 1 from its score, which divides its weight by $e$ compared with a key at distance 0. Each
# head has a fixed slope, so a head with a steep one looks only nearby.
#
# ### Exercise: `alibi`
#
# `slopes` has one number for each head. Return what is *added* to the scores, as (heads, queries,
# keys), for `length` positions. Distance counts the same in both directions.


# %%
def alibi(slopes, length):
    raise NotImplementedError


alibi = check(alibi)

# %% [markdown]
# If all the scores were equal, the penalty alone would decide the weights. With H heads the slopes
# are the powers of $2^{-8/H}$, so four heads have 1/4, 1/16, 1/64 and 1/256.

# %%
slopes = 0.25 ** np.arange(1, 5)
weights = my.softmax(np.where(my.causal_mask(T), alibi(slopes, T), -np.inf))  # (H, T, T)
figure, axes = subplots()
for slope, head in zip(slopes, weights, strict=True):
    axes.plot(head[-1, ::-1], "o-", ms=3, label=f"slope 1/{1 / slope:.0f}")
axes.set(xlabel="distance back from the last token", ylabel="attention weight")
axes.legend()
show(figure, "A steep slope favours the nearest keys, and a gentle one treats all keys alike.")

q, k, v = (mt.Tensor(x) for x in (*np.zeros((2, 1, T, 4, d)), rng.normal(size=(1, T, 4, d))))
y = mt.ops.attention(q, k, v, mt.ops.Mask(causal=True), slopes=slopes)  # (B, T, H, d)
mixed = weights @ v.data[0].swapaxes(0, 1)  # (H, T, d)
expect(np.allclose(y.data[0].swapaxes(0, 1), mixed), "the library's ALiBi agrees")

# %% [markdown]
# ## Train short, test long
#
# Attention's cost grows with the square of the length, so it would be good to train on short texts
# and then use long ones. Let us try. The model is a decoder alone, `mt.GPT`, which the next chapter
# explains. It predicts each next word of a stream of German sentences, 16 words at a time.
#
# The loop is your `train_step` in the library's words, which are PyTorch's: `zero_grad` clears the
# old gradients, `backward` is your `backpropagate`, and `adam.step` updates the weights. Inside
# `mt.no_grad()`, nothing is recorded for a backward pass.

# %%
words = " ".join(german for _, german in generate(3000)).split()
vocabulary, ids = np.unique(words, return_inverse=True)
ids += 4  # after the four special ids
training, held_out = ids[:-4000], ids[-4000:]
SHORT, LONG = 16, 96


def stretches(stream, count, length, rng):
    starts = rng.integers(len(stream) - length, size=count)
    return mt.Batch.continuing([stream[start : start + length] for start in starts])


def trained(steps=250, **settings):
    sizes = {"layers": 2, "d_model": 32, "d_ff": 64, "vocab_size": len(vocabulary) + 4}
    rng = np.random.default_rng(0)
    model = mt.GPT(mt.ModelConfig(**sizes, **settings), rng)
    adam = mt.optim.Adam(model.parameters())
    for step in range(1, steps + 1):
        batch = stretches(training, 24, SHORT, rng)
        adam.zero_grad()
        (model.loss(batch) / batch.tokens).backward()
        adam.step(mt.optim.linear_rate(step, 0.02, 30, step / (steps + 1)))
    return model


def loss_by_position(model):
    batch = stretches(held_out, 150, LONG, np.random.default_rng(1))
    with mt.no_grad():
        log_p = mt.ops.log_softmax(model(batch.target)).data  # (B, T, V)
    return -np.take_along_axis(log_p, batch.labels[..., None], 2).mean((0, 2))


# %% [markdown]
# Then we test it on 96 words. Some models use **learned positions**: a second embedding table, with
# one trained vector for each position. They cannot take this test, since no vector was ever trained
# for position 17. Sinusoids, RoPE and ALiBi each have a formula for any position.
#
# **Predict:** which of them still work at position 90?

# %%
figure, axes = subplots(width=7)
models, losses = {}, {}
for positions in ("sinusoidal", "rope", "alibi"):
    models[positions] = trained(positions=positions)
    loss = losses[positions] = loss_by_position(models[positions])
    axes.plot(np.arange(2, LONG, 4), loss.reshape(-1, 4).mean(1), "o-", ms=3, label=positions)
    print(
        f"{positions:11} words 9 to 16: {loss[8:16].mean():.2f}   last 32: {loss[-32:].mean():.2f}"
    )
axes.axvspan(0, SHORT, alpha=0.1, label="seen in training")
axes.set(xlabel="position", ylabel="loss per word")
axes.legend()
show(figure, "Beyond the 16 words seen in training, ALiBi's loss rises least.")

worse = {name: loss[-32:].mean() - loss[8:16].mean() for name, loss in losses.items()}
assert worse["alibi"] < min(worse["sinusoidal"], worse["rope"]) / 2

# %% [markdown]
# Every model does badly on the first few words, where it has little to go on. The paper hoped that
# its sinusoids would carry over to longer texts. They give the model vectors that it has never
# seen, and its loss rises. So does RoPE's: only distances matter to it, but a distance of 60 is as
# unfamiliar as a position of 60. ALiBi loses far less, because the penalty makes distant keys count
# for little.
#
# That is also its limit. It does not *use* the longer text; it is only less confused by it. Most
# large models take RoPE, and pay for some training at the full length.
#
# ## Grouped queries: a smaller cache
#
# While writing, a model keeps the key and the value of every token, in every layer and head. This
# is the **KV cache** of chapter 11. The model reads all of it for each new token, so for a long
# text the cache fills the memory and takes the time. Queries are not kept. So we let a group of
# query heads share one key head and one value head, which is called **grouped-query attention**.
# With a single group, it is called **multi-query attention**.
#
# In the forward pass each shared head is simply repeated, so in the backward pass the gradients of
# its copies add.
#
# ### Exercise: `cache_bytes`
#
# Return the size of the cache in bytes, when its numbers are float32. Each layer has `kv_heads` key
# heads and as many value heads, and each head has `d` features.


# %%
def cache_bytes(tokens, layers, kv_heads, d):
    raise NotImplementedError


cache_bytes = check(cache_bytes)

# %% [markdown]
# We can measure the keys and values that a real model makes, and see what sharing costs in loss.
# `mt.record` keeps the output of each of a model's layers, under that layer's name.

# %%
for kv_heads, model in {4: models["rope"], 1: trained(positions="rope", kv_heads=1)}.items():
    with mt.no_grad(), mt.record(model) as seen:
        model(held_out[None, :200])
    names = [name for name in model.named_modules() if name.endswith((".key", ".value"))]
    size, loss = sum(seen[name].data.nbytes for name in names), loss_by_position(model)[8:16].mean()
    print(f"{kv_heads} key head(s): {size:7,} bytes for 200 words, loss {loss:.2f}")
    expect(size == cache_bytes(200, 2, kv_heads, 8), "cache_bytes gives the measured size")
assert loss < losses["rope"][8:16].mean() + 0.15

# %% [markdown]
# Sharing takes a quarter of the memory, for little or no extra loss on this easy text. Now try a
# published model. SmolLM2-135M, which the library can load, has 30 layers, and 9 query heads of 64
# features that share 3 key heads. Its 135 million weights take 540 MB in float32.

# %%
for kv_heads in (9, 3):
    megabytes = cache_bytes(8192, 30, kv_heads, 64) / 1e6
    print(f"{kv_heads} key heads: {megabytes:,.0f} MB for 8,192 tokens")

# %% [markdown]
# Without sharing, the cache for one long text would be twice the size of the model.
#
# All of this works for the translator too: give `minitransformer train` the flags
# `--positions rope` or `--positions alibi`, and `--kv-heads`.
#
# ## Recap
#
# - RoPE rotates each query and key by its position, so that a score depends only on their distance.
# - ALiBi subtracts a multiple of the distance from each score, with a slope for each head.
# - A formula that covers every position does not make a model work at every position. Test it.
# - The KV cache grows with the tokens, the layers and the key heads. Grouped-query attention
#   shrinks it by sharing key and value heads.
#
# ## Questions
#
# 1. RoPE rotates the queries and the keys. Why does it leave the values alone?
# 2. Under a causal mask, ALiBi could add the slope times the key's position to each score, in place
#    of subtracting the slope times the distance. Why would the attention weights be the same?
# 3. A model has 32 layers and 32 query heads of 128 features, and stores each number in 2 bytes.
#    How large is its cache for 4,096 tokens with 32 key heads? And with 8?
#
# **Read next:** [`nn/relative.py`](../minitransformer/nn/relative.py) for the layers,
# [`ops/rotary.py`](../minitransformer/ops/rotary.py) for the rotation, and `_share` and
# `_distances` in [`ops/attention_variants.py`](../minitransformer/ops/attention_variants.py).

# %%
finish()
