# %% [markdown]
# # 16. After the paper: positions and grouped queries
#
# Today's models read far longer texts than the paper's, and two things changed to allow it: how
# they are told the order of the words, and how much they must remember of each one. This chapter
# builds both. It needs chapters 1 to 11.

# %%
import numpy as np
from course import check, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt
from minitransformer.data.grammar import generate
from minitransformer.nn.relative import alibi_slopes

threadpool_limits(1)
rng = np.random.default_rng(0)

# %% [markdown]
# ## RoPE: turn, do not add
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
# ### Exercise: rotate
#
# `x` is (T, d) and `angles` is (T, d / 2). A pair $(a, b)$ becomes
# $(a \cos - b \sin,\; a \sin + b \cos)$.


# %%
def rotate(x, angles):
    raise NotImplementedError


check(rotate)

# %% [markdown]
# Now put one query and one key at every position, turn them with the library's op, and take all
# the dot products.
#
# **Predict:** what pattern will the scores make?

# %%
T, d = 24, 16
angles = np.arange(T)[:, None] * 10000.0 ** (-np.arange(0, d, 2) / d)  # (T, d / 2)
query, key = (np.tile(rng.normal(size=d), (T, 1)) for _ in range(2))


def turned(x):
    return mt.ops.rotate(mt.Tensor(x[None, :, None]), np.cos(angles), np.sin(angles)).data[0, :, 0]


waves = mt.nn.sinusoids(T, d)
added, rotary = (query + waves) @ (key + waves).T, turned(query) @ turned(key).T
figure, panels = subplots(2)
for axes, scores, title in zip(panels, (added, rotary), ("added", "RoPE"), strict=True):
    axes.imshow(scores, cmap="Blues")
    axes.set(title=title, xlabel="key's position", ylabel="query's position")
show(figure, "The scores of one query and one key, wherever they stand")

assert np.allclose(rotary[1:, 1:], rotary[:-1, :-1])  # move both, and nothing changes
assert not np.allclose(added[1:, 1:], added[:-1, :-1])

# %% [markdown]
# Every diagonal has one colour. The backward pass is just as tidy: a rotation's transpose is the
# opposite rotation, so `dx` is `dy` turned back.
#
# ## ALiBi: a toll on distance
#
# **ALiBi** is simpler still. It leaves the vectors alone, and subtracts `slope * distance` from
# each score. Each head has a fixed slope: steep ones look only nearby, and gentle ones see far.
#
# ### Exercise: the penalty
#
# Return what is *added* to the scores, as (heads, queries, keys), for `length` positions. Distance
# counts the same in both directions.


# %%
def alibi(slopes, length):
    raise NotImplementedError


check(alibi)

# %%
print("slopes of 4 heads:", alibi_slopes(4))

# %% [markdown]
# ## Train short, test long
#
# Attention's cost grows with the square of the length, so it would be good to train on short
# texts and then use long ones. Let us try. The model is a decoder alone, `mt.GPT`, which the next
# chapter opens up. It predicts each next word of a stream of German sentences, 16 words at a time.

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
# Then we test it on 96 words. Learned positions cannot even enter: they have no vector for
# position 17. The other three have a formula for any position.
#
# **Predict:** which of them still work at position 90?

# %%
figure, axes = subplots(width=7)
losses = {}
for positions in ("sinusoidal", "rope", "alibi"):
    loss = losses[positions] = loss_by_position(trained(positions=positions))
    axes.plot(np.arange(2, LONG, 4), loss.reshape(-1, 4).mean(1), "o-", ms=3, label=positions)
    print(
        f"{positions:11} words 9 to 16: {loss[8:16].mean():.2f}   last 32: {loss[-32:].mean():.2f}"
    )
axes.axvspan(0, SHORT, alpha=0.1, label="seen in training")
axes.set(xlabel="position", ylabel="loss per word")
axes.legend()
show(figure, "Trained on 16 words, tested on 96")

worse = {name: loss[-32:].mean() - loss[8:16].mean() for name, loss in losses.items()}
assert worse["alibi"] < min(worse["sinusoidal"], worse["rope"]) / 2

# %% [markdown]
# The paper hoped that its sinusoids would carry over to longer texts. They give the model vectors
# that it has never seen, and it stumbles. RoPE stumbles too: only distances matter to it, but a
# distance of 60 is as new as a position of 60. ALiBi loses far less, because its far keys are
# pushed down until they hardly count.
#
# That is also its limit. It does not *use* the longer text; it is only less confused by it. Most
# large models take RoPE, and pay for some training at the full length.
#
# ## Grouped queries: a smaller cache
#
# While writing, a model keeps the key and the value of every token, in every layer and head
# (chapter 11). It reads all of them for each new token, so for a long text that cache is what
# fills the memory and takes the time. Queries are not kept. So let a *group* of query heads share
# one key head and one value head. With one group in all, this is called multi-query attention.
#
# In the forward pass each shared head is simply repeated, so in the backward pass the gradients of
# its copies add.
#
# ### Exercise: the size of the cache
#
# Return its bytes in float32. Keys and values both have `d` features a head.


# %%
def cache_bytes(tokens, layers, kv_heads, d):
    raise NotImplementedError


check(cache_bytes)

# %% [markdown]
# We can weigh a real cache, and see what sharing costs in loss.

# %%
sizes = {}
for kv_heads in (4, 1):
    model, cache = trained(positions="rope", kv_heads=kv_heads), mt.nn.KVCache()
    with mt.no_grad():
        model(held_out[None, :1000], cache)
    sizes[kv_heads] = sum(past.keys.nbytes + past.values.nbytes for past in cache._layers.values())
    loss = loss_by_position(model)[8:16].mean()
    print(f"{kv_heads} key head(s): {sizes[kv_heads]:7,} bytes for 1,000 words, loss {loss:.2f}")
assert sizes == {4: 512_000, 1: 128_000} and loss < losses["rope"][8:16].mean() + 0.15

# %% [markdown]
# A quarter of the memory, for little or no loss on this easy text. SmolLM2-135M, which the library
# can load, has 30 layers, and 9 query heads of 64 features that share 3 key heads. At 8,192 tokens
# its cache takes 377 MB. Without sharing it would take 1,132 MB, twice as much as the weights.
#
# All of this works for the translator too: give `train` the flags `--positions rope` or
# `--positions alibi`, and `--kv-heads`.
#
# **Read next:** [`nn/relative.py`](../minitransformer/nn/relative.py) for the layers,
# [`ops/rotary.py`](../minitransformer/ops/rotary.py) for the rotation, and `_share` and
# `_distances` in [`ops/attention_variants.py`](../minitransformer/ops/attention_variants.py).
