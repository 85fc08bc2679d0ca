# %% [markdown]
# # 9. The encoder-decoder
#
# You now have all the parts but one small one. In this chapter we put them together into the model
# of the paper's Figure 1, and show that it is the library's model, number for number. Then we set
# it against the kind of network that it replaced.
#
# The model has two halves. The **encoder** reads the **source** sentence, S tokens long, and leaves
# a vector for each token: the **memory**. The **decoder** reads as much of the **target** sentence
# as has been written, consults the memory, and scores the next token.
#
# ## The last part: feed-forward
#
# Attention moves information between tokens, but all it does with values is average them. So after
# it comes a small network that works on each token by itself: a linear layer that widens D features
# to $d_{ff}$, a ReLU, and a linear layer that narrows them again.
#
# ### Exercise: feed-forward
#
# Return the result for `x` (B, T, D), in NumPy. The two layers are `w1, b1` and `w2, b2`.

# %%
import time

import numpy as np
from course import check, heatmap, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt
from minitransformer import nn

threadpool_limits(1)
rng = np.random.default_rng(0)


def feed_forward(x, w1, b1, w2, b2):
    raise NotImplementedError


check(feed_forward)

# %% [markdown]
# ## What the decoder reads
#
# Four token ids are special: 0 is padding (`PAD`), 1 an unknown character, 2 the beginning of a
# sentence (`BOS`) and 3 its end (`EOS`). The model has to write `EOS` to say that it has finished.
#
# In training we do not let the decoder write. We show it the right translation, shifted one place
# to the right, and ask at every position for the token that comes next. With a causal mask, one
# pass then trains all T predictions at once.
#
# | Position | 0 | 1 | 2 | 3 |
# |---|---|---|---|---|
# | The decoder reads `target` | BOS | Der | Hund | rennt |
# | and should answer `labels` | Der | Hund | rennt | EOS |
#
# ### Exercise: shift right
#
# Given `labels` (B, T), with no padding, return what the decoder reads. It has the same shape.

# %%
PAD, BOS, EOS = 0, 2, 3


def shift_right(labels):
    raise NotImplementedError


check(shift_right)

# %% [markdown]
# ## The layers
#
# From here on we use the library's version of each part that you have built. `AddNorm` is chapter
# 8's post-norm wrapper, without the dropout. An encoder layer wraps two parts. A decoder layer has
# a third between them, **cross-attention**, whose queries come from the target and whose keys and
# values come from the memory. That is the only place where the two languages meet.

# %%
V, D, H, D_FF, LAYERS = 14, 32, 2, 64, 2


class AddNorm(nn.Module):
    def __init__(self, part):
        self.part, self.norm = part, nn.LayerNorm(D)

    def forward(self, x, **options):
        return self.norm(x + self.part(x, **options))


class EncoderLayer(nn.Module):
    def __init__(self):
        self.self_attention = AddNorm(nn.MultiHeadAttention(D, H, rng))
        self.feed_forward = AddNorm(nn.FeedForward(D, D_FF, rng))

    def forward(self, x, hide_padding):  # (B, S, D)
        return self.feed_forward(self.self_attention(x, mask=hide_padding))


class DecoderLayer(nn.Module):
    def __init__(self):
        self.self_attention = AddNorm(nn.MultiHeadAttention(D, H, rng))
        self.cross_attention = AddNorm(nn.MultiHeadAttention(D, H, rng))
        self.feed_forward = AddNorm(nn.FeedForward(D, D_FF, rng))

    def forward(self, y, memory, hide_padding):  # (B, T, D)
        y = self.self_attention(y, mask=mt.ops.Mask(causal=True))
        y = self.cross_attention(y, memory=memory, mask=hide_padding)
        return self.feed_forward(y)


# %% [markdown]
# ### Exercise: the same layer, with pre-norm
#
# Wire up a decoder layer with chapter 8's other formula. The parts are given as functions, with
# their masks built in: `attend(y)`, `consult(y, memory)`, `think(y)` for the feed-forward, and
# `norm(y)`, which may be used three times. The memory arrives already normalised.


# %%
def pre_norm_decoder_layer(y, memory, attend, consult, think, norm):
    raise NotImplementedError


check(pre_norm_decoder_layer)

# %% [markdown]
# ## The whole model
#
# One embedding table does three jobs. It reads the source, it reads the target, and at the end it
# scores each token of the vocabulary, by the dot product of that token's row with the decoder's
# output. The table is a value used three times, so its gradients add, and the backward walk sees to
# that.
#
# The table's entries start small, to keep those scores small. On the way in, `nn.Embedding`
# multiplies them by $\sqrt{D}$, so that the positions do not drown them.


# %%
class Transformer(nn.Module):
    def __init__(self):
        self.embedding = nn.Embedding(V, D, rng)
        self.encoder = [EncoderLayer() for _ in range(LAYERS)]
        self.decoder = [DecoderLayer() for _ in range(LAYERS)]

    def embed(self, ids):
        return self.embedding(ids) + nn.sinusoids(ids.shape[1], D)

    def forward(self, batch):
        hide_padding = mt.ops.Mask(k_lengths=batch.source_lengths)
        memory = self.embed(batch.source)  # (B, S, D)
        for layer in self.encoder:
            memory = layer(memory, hide_padding)
        y = self.embed(batch.target)  # (B, T, D)
        for layer in self.decoder:
            y = layer(y, memory, hide_padding)
        return y @ self.embedding.table.T  # logits (B, T, V)


# %% [markdown]
# That is the Transformer. To compare it with the library's, we give both the same weights and the
# same batch. `Batch.of` adds the special tokens, pads and shifts. It ends each source with `EOS`
# too. `ignore=PAD` leaves the padding out of the loss, as you did in chapter 5.

# %%
ours = Transformer()
config = mt.ModelConfig(vocab_size=V, d_model=D, heads=H, d_ff=D_FF, layers=LAYERS, norm="post")
theirs = mt.Transformer(config, rng)
pairs = list(zip(ours.parameters(), theirs.parameters(), strict=True))
for mine, other in pairs:
    other.data[...] = mine.data

batch = mt.Batch.of(sources=[[4, 5, 6, 7], [8, 9]], targets=[[10, 11, 12], [13]])
print("source:", batch.source.tolist())
print("target:", batch.target.tolist())
print("labels:", batch.labels.tolist())

for model in (ours, theirs):
    loss = mt.ops.cross_entropy(model(batch), batch.labels, ignore=PAD)
    loss.backward()
    print(f"loss {loss.item():.4f}")
assert np.allclose(ours(batch).data, theirs(batch).data, atol=1e-4)
assert all(np.allclose(mine.grad, other.grad, atol=1e-4) for mine, other in pairs)
print(f"and all {sum(mine.data.size for mine, _ in pairs):,} gradients agree")

# %% [markdown]
# Now train it, to reverse six tokens. `batch.tokens` counts the labels that are not padding, so
# dividing by it gives the loss per token.
#
# **Predict:** where will cross-attention look as the decoder writes each one? (Position 6 of the
# source and of the labels is `EOS`.)


# %%
def reversals(count):
    tokens = rng.integers(4, V, size=(count, 6))
    return mt.Batch.of(tokens, tokens[:, ::-1])


adam = mt.optim.Adam(ours.parameters())
for step in range(1, 401):
    batch = reversals(32)
    adam.zero_grad()
    (mt.ops.cross_entropy(ours(batch), batch.labels) / batch.tokens).backward()
    adam.step(rate=0.005 * min(step / 100, (401 - step) / 300))  # warm up, then cool down

batch = reversals(200)
with nn.record_attention() as weights:
    right = (ours(batch).data.argmax(-1) == batch.labels).mean()
print(f"{right:.1%} of next tokens are right")

last = ours.decoder[-1]
looking_back = weights[last.self_attention.part].mean((0, 1))  # over sentences and heads
looking_across = weights[last.cross_attention.part].mean((0, 1))
figure, axes = subplots(2)
heatmap(axes[0], looking_back, "decoder self-attention", "writing", "target position", top=1)
heatmap(axes[1], looking_across, "cross-attention", "writing", "source position", top=1)
show(figure, "The decoder never looks ahead and reads the source backwards")
assert right > 0.98 and not np.triu(looking_back, 1).any()
assert looking_across[:6].argmax(-1).tolist() == [5, 4, 3, 2, 1, 0]

# %% [markdown]
# ## What came before
#
# Before 2017, the usual translator was a **recurrent network**. It reads one token at a time, and
# keeps all that it knows in one vector `h`. Here is the simplest kind, on our own autograd. We
# start its matrix as a pure rotation, which by itself neither grows nor shrinks a gradient.


# %%
class Recurrent(nn.Module):
    def __init__(self):
        self.read, self.recall = nn.Linear(D, D, rng), nn.Linear(D, D, rng)
        self.recall.weight.data[...] = np.linalg.qr(rng.normal(size=(D, D))).Q

    def forward(self, tokens):  # a list of T tensors (B, 1, D) -> the last state
        h = mt.Tensor(np.zeros(tokens[0].shape, np.float32))
        for x in tokens:
            h = (self.read(x) + self.recall(h)).tanh()
        return h


recurrent, encoder_layer = Recurrent(), EncoderLayer()
networks = {
    "recurrent": recurrent,
    "attention": lambda tokens: encoder_layer(mt.concatenate(tokens, axis=1), None)[:, -1:],
}

# %% [markdown]
# A network can learn that a distant word matters only if a gradient reaches that word. So we send a
# gradient back from the last position, and see how much arrives at each earlier one. We also time a
# forward and backward pass.
#
# **Predict:** how many ops lie between the last output and a token 50 places back, in each network?


# %%
def one_pass(network, B, T):
    tokens = [nn.parameter(rng.normal(size=(B, 1, D))) for _ in range(T)]  # these want gradients
    start = time.perf_counter()
    network(tokens).backward(rng.normal(size=(B, 1, D)))
    seconds = time.perf_counter() - start
    return np.array([abs(x.grad).mean() for x in reversed(tokens)]), seconds


figure, axes = subplots(2)
lengths, arriving = [8, 32, 128, 512, 2048], {}
for name, network in networks.items():
    arriving[name], _ = one_pass(network, B=32, T=64)
    axes[0].semilogy(arriving[name], label=name)
    times = [1000 * min(one_pass(network, 1, T)[1] for _ in range(3)) for T in lengths]
    axes[1].loglog(lengths, times, "o-", label=name)
    near, far = arriving[name][[1, 50]]
    print(f"{name}: gradient {near:.0e} at distance 1, {far:.0e} at 50; ms a pass:", end=" ")
    print(", ".join(f"{ms:.1f} for {T}" for T, ms in zip(lengths, times, strict=True)))
axes[0].set(xlabel="distance from the last token", ylabel="size of the gradient")
axes[1].set(xlabel="tokens", ylabel="milliseconds for a pass")
axes[0].legend()
show(figure, "Gradient over distance and time for a pass in both networks")

assert arriving["recurrent"][50] < arriving["recurrent"][1] / 1000
assert arriving["attention"][50] > arriving["attention"][1] / 3

# %% [markdown]
# **Distance.** In the recurrent network the gradient crosses one `tanh` for each token, and each
# takes a share. In attention every token is one step away, so the curve is flat. Nearby tokens get
# less than in the recurrent network, since the weights are shared out among all 64. The peak at
# distance 0 is the last token's own residual connection. (Both networks are untrained. The
# recurrent translators of the time had gates, which slow the fading, but their path was just as
# long.)
#
# **Time.** The recurrent network needs T small steps, one after another, and each pays Python's
# overhead. Attention does a few large products, whose parts could all run at once: just what a GPU
# wants. But it scores every pair of tokens, so its work grows as $T^2$ against the recurrent
# network's $T$. Compare the slopes at the right of the plot. The times are those of whichever
# machine ran the chapter. Chapter 13 returns to that $T^2$.
#
# **Read next:** [`nn/blocks.py`](../minitransformer/nn/blocks.py) and
# [`models/transformer.py`](../minitransformer/models/transformer.py). They add dropout, the choice
# of norm, and a cache.
