# %% [markdown]
# # 9. The encoder-decoder
#
# You have written every part of the Transformer. In this chapter you join them into the model of
# the paper's Figure 1. By the end you will be able to:
#
# - write the encoder and the decoder, and say which mask each attention needs;
# - explain how teacher forcing trains every position of a sentence in one pass;
# - say what attention gains, and what it costs, compared with a recurrent network;
# - show that your model gives the same loss and gradients as the library's.

# %%
import numpy as np
from course import begin, check, drawings, expect, finish, heatmap, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt

my = begin(9)
threadpool_limits(1)
rng = np.random.default_rng(0)
np.set_printoptions(precision=3, suppress=True)
show(drawings.architecture("encoder"), "The encoder turns the source sentence into the memory.")

# %% [markdown]
# The model has two halves. The **encoder** reads the **source**, the sentence to be translated, and
# leaves a vector for each of its S tokens. These vectors are called the **memory**. The **decoder**
# reads as much of the **target**, the translation, as has been written. It consults the memory, and
# scores every word of the vocabulary as the next token.
#
# ## Sentences and weights
#
# Four token ids are reserved. Id 0 is `PAD`, the padding that fills out a short sentence. Id 1 is
# `UNK`, for an unknown word. Id 2 is `BOS`, the beginning of a sentence, and id 3 is `EOS`, the end
# of a sentence. The model writes `EOS` to say that it has finished. Both languages share one
# vocabulary. Here is a batch of two pairs, which we will follow through the chapter.

# %%
words = ["PAD", "UNK", "BOS", "EOS", "the", "dog", "sees", "cat", "runs"]
words += ["der", "Hund", "sieht", "die", "Katze", "rennt"]
V, D = len(words), 32


def ids_of(*sentences):
    return np.array([[words.index(word) for word in sentence.split()] for sentence in sentences])


source = ids_of("the dog runs EOS PAD PAD", "the dog sees the cat EOS")
labels = ids_of("der Hund rennt EOS PAD PAD", "der Hund sieht die Katze EOS")
print(f"source\n{source}\nlabels\n{labels}")

# %% [markdown]
# Your file already has `new_model`, which makes all the weights. `model.encoder` and
# `model.decoder` are lists of layers. A layer holds its sublayers by name. Each sublayer has two
# parts: `.layer` holds the weights of the attention or feed-forward, and `.norm` those of its layer
# norm. `parameters` lists every tensor under its full name.

# %%
model = my.new_model(V, rng, D, layers=2, heads=4)
for name, tensor in my.parameters(model).items():
    if name.startswith(("embedding", "encoder.0.")):
        print(f"{name:46} {tensor.data.shape}")
print(f"{sum(w.data.size for w in my.parameters(model).values()):,} numbers in the whole model")

# %% [markdown]
# ## The encoder
#
# Your file also has `embed(ids, model, rng)`. It looks up each id's vector (chapter 2), adds the
# sinusoids (chapter 7) and applies dropout (chapter 8). The result starts the residual stream, `x`.
# Then each layer `w` of `model.encoder` updates the stream twice.
#
# | Step | What it does | Its weights | Result in our example |
# |---|---|---|---|
# | 1 | Self-attention: `x` attends to `x` | `w.self_attention.layer` | an update (2, 6, 32) |
# | 2 | Add & Norm | `w.self_attention.norm` | the next `x` (2, 6, 32) |
# | 3 | Feed-forward on that `x` | `w.feed_forward.layer` | an update (2, 6, 32) |
# | 4 | Add & Norm | `w.feed_forward.norm` | the next `x` (2, 6, 32) |
#
# The two sublayers share out the work. Attention moves information between tokens, but it only
# averages their values. The feed-forward network of chapter 4 then works on each token by itself.
# The shape (B, S, D) never changes, which is why any number of layers can be stacked.
#
# The whole source is known from the start, so a token may look both left and right. The only keys
# to hide are the padding.
#
# ### Exercise: `encode`
#
# Write `encode` in your file, from `embed`, `padding_mask`, `multi_head_attention`, `feed_forward`
# and `add_and_norm`. Return the last `x`. Pass `rng` on to every function that takes one. It is
# `None` outside training, and that is what switches dropout off.

# %%
check("encode")

# %% [markdown]
# **Predict:** both sentences begin with "the dog". Will "dog" get the same vector in both? And will
# it change if we take the padding off the first sentence?

# %%
memory = my.encode(source, model)
unpadded = my.encode(source[:1, :4], model)
dogs = memory.data[0, 1], memory.data[1, 1], unpadded.data[0, 1]
for name, dog in zip(["the dog runs", "the dog sees the cat", "no padding"], dogs, strict=True):
    print(f"{name:21} the first features of 'dog': {dog[:5]}")
expect(not np.allclose(dogs[0], dogs[1]), "a word's vector depends on its sentence")
expect(np.allclose(dogs[0], dogs[2]), "padding changes nothing")

# %% [markdown]
# An embedding stands for a word. A vector in the memory stands for a word *in its sentence*.
#
# ## What the decoder reads
#
# The model writes one token at a time, and reads its own output to choose the next. Such a model is
# called **autoregressive**. The probability that it gives to a whole translation is the product of
# the probabilities of its tokens:
#
# | The decoder has read | The right next token | Suppose its probability is | Its loss, -log p |
# |---|---|---|---|
# | BOS | der | 0.5 | 0.69 |
# | BOS der | Hund | 0.8 | 0.22 |
# | BOS der Hund | rennt | 0.25 | 1.39 |
# | BOS der Hund rennt | EOS | 1 | 0 |
# | The whole sentence | | 0.5 × 0.8 × 0.25 × 1 = 0.1 | 2.30 |
#
# The logarithm turns the product into a sum. So to make the right translation likely, we can lower
# the cross-entropy of each next token, which you wrote in chapter 5.
#
# In training we do not let the decoder write. An untrained model would go wrong at the first word,
# and the later rows would teach it little. We give it the *right* earlier tokens, whatever it would
# have chosen. This is called **teacher forcing**.
#
# Now all four rows are known in advance, and each is the start of the last one. So we feed in only
# the last row, and the causal mask of chapter 6 lets position $t$ see just the tokens up to $t$.
# One pass then makes all the predictions. The input is the labels, moved one place to the right.

# %%
show(
    drawings.teacher_forcing(["BOS", "der", "Hund", "rennt"], ["der", "Hund", "rennt", "EOS"]),
    "Each position reads the right tokens so far, and is asked for the next one.",
)

# %% [markdown]
# ### Exercise: `shift_right`
#
# Write `shift_right` in your file. `labels` is an array of integers (B, T), and so is the result.
# The row `[9, 10, 14, 3]` becomes `[2, 9, 10, 14]`. Leave `labels` itself unchanged: start from
# `labels.copy()`, and assign to slices of that, as in chapter 2.

# %%
check("shift_right")

# %%
target = my.shift_right(labels)
for name, row in {"reads": target[0], "is asked for": labels[0]}.items():
    print(f"{name:13}", *(f"{words[i]:6}" for i in row))

# %% [markdown]
# In this padded sentence the decoder also reads `EOS` and `PAD`. That does no harm, because the
# labels at those positions are `PAD`, and your `cross_entropy` skips them.
#
# ## The decoder

# %%
show(drawings.architecture("decoder"), "The decoder reads the target so far, and the memory.")

# %% [markdown]
# A decoder layer is an encoder layer with a third sublayer in the middle. This is
# **cross-attention**: its queries come from the target, and its keys and values come from the
# memory. It is the only place where the two sentences meet. Every decoder layer reads the same
# memory, the output of the encoder's last layer.
#
# | Sublayer | Queries | Keys and values | Attention weights | The mask hides |
# |---|---|---|---|---|
# | `w.self_attention` | `x` | `x` | (B, H, T, T) | later positions of the target |
# | `w.cross_attention` | `x` | `memory` | (B, H, T, S) | the padding of the source |
# | `w.feed_forward` | | | | |
#
# Add & Norm follows each of the three. A mask is always about the *keys*, so the mask for
# cross-attention is made from the source. The target's own padding needs no mask. It comes last, so
# the causal mask already hides it from every real token.
#
# ### Exercise: `decode`
#
# Write `decode` in your file. Embed `target` (B, T), which is already shifted, and take it through
# each layer of `model.decoder`. Return the last `x`, whose vectors we call the decoder's
# **states**.

# %%
check("decode")

# %% [markdown]
# A wrong mask raises no error, so it is worth testing the masks directly. We change one token at
# a time, and measure how far each state moves.
#
# **Predict:** which states move when we change target token 2? And source token 2?


# %%
def states_for(source, target):
    return my.decode(target, my.encode(source, model), source, model).data[0]


def changed(ids, position):
    return np.where(np.arange(ids.shape[1]) == position, my.UNK, ids)


read, written = source[1:], target[1:]
usual = states_for(read, written)
by_target = np.array([abs(states_for(read, changed(written, t)) - usual).max(1) for t in range(6)])
by_source = np.array([abs(states_for(changed(read, s), written) - usual).max(1) for s in range(6)])

figure, (left, right) = subplots(2)
names = [words[i] for i in written[0]]
heatmap(left, by_target.T, "changing the target", "state at", "token changed", names, names, 2)
columns = [words[i] for i in read[0]]
heatmap(right, by_source.T, "changing the source", "state at", "token changed", names, columns, 2)
show(figure, "A target token moves no earlier state, but a source token moves every state.")
expect(np.array_equal(by_target.T > 1e-9, np.tri(6)), "no state depends on a later target token")
expect((by_source > 1e-9).all(), "every state depends on every source token")

# %% [markdown]
# ## From states to the loss
#
# One step remains: each state must become a score for every word. Your file's `to_logits` takes the
# dot product of the state with each word's row of the embedding table. Suppose that D is 2, and the
# state is (2, 1).
#
# | Word | Its row of the table | Logit | Probability, after softmax |
# |---|---|---|---|
# | Hund | (1, 0) | 2 × 1 + 1 × 0 = 2 | 0.72 |
# | Katze | (0, 1) | 2 × 0 + 1 × 1 = 1 | 0.27 |
# | rennt | (-1, 0) | 2 × -1 + 1 × 0 = -2 | 0.01 |
#
# So the decoder chooses a word by making a state that points the same way as that word's embedding.
# One table now reads the source, reads the target and scores the output, which is called **weight
# tying**. Its three gradients add up, and your `backpropagate` sees to that.
#
# The table's entries start small, so that the first logits are small too. That is why `embedding`
# multiplies by $\sqrt{D}$ on the way in: otherwise the sinusoids would drown out the words.
#
# ### Exercise: `batch_loss`
#
# Write `batch_loss` in your file. It goes through these shapes:
#
# ```text
# source (B, S) ───> memory (B, S, D) ───┐
#                                        ↓
# labels (B, T) ───> target (B, T) ───> states (B, T, D) ───> logits (B, T, V) ───> loss
# ```
#
# The last arrow is `cross_entropy`, which works on arrays, so it needs `apply`. Only the logits are
# a tensor. Give the labels and the smoothing by keyword, as you did with attention's mask, and use
# the constant `SMOOTHING`. Both halves of the model need the `rng`.

# %%
check("batch_loss")

# %%
plain = [float(my.batch_loss(source, labels, model, None).data) for _ in range(3)]
noisy = [float(my.batch_loss(source, labels, model, rng).data) for _ in range(3)]
print(f"without dropout {np.array(plain)}\nwith dropout    {np.array(noisy)}")
print(f"guessing evenly  {np.log(V):.3f}")
expect(len(set(plain)) == 1 and len(set(noisy)) == 3, "only dropout makes the loss vary")

# %% [markdown]
# That is the whole Transformer. With random weights it does worse than an even guess, since it has
# preferences and they are wrong.
#
# ## Does it learn?
#
# Chapter 10 trains it to translate. For a quick test, we train one layer to reverse five words,
# with the plain gradient descent of chapter 4. Then we let it write by itself, with no teacher. It
# starts from `BOS`, and each time it appends the token with the highest logit. This is called
# **greedy search**.


# %%
def reversals(count):
    tokens, end = rng.integers(4, V, size=(count, 5)), np.full((count, 1), my.EOS)
    return np.hstack([tokens, end]), np.hstack([tokens[:, ::-1], end])


reverser = my.new_model(V, rng, D, layers=1, heads=2)
for step in range(1, 301):
    loss = my.batch_loss(*reversals(32), reverser, None)
    my.backpropagate(loss)
    for w in my.parameters(reverser).values():
        w.data = w.data - 0.4 * min(1, (301 - step) / 100) * w.grad  # smaller steps at the end
    if step % 75 == 0:
        print(f"step {step}: loss {loss.data:.3f}")

questions, answers = reversals(200)
memory, written = my.encode(questions, reverser), np.full((200, 1), my.BOS)
for _ in range(6):
    states = my.decode(written, memory, questions, reverser)
    written = np.column_stack([written, my.to_logits(states, reverser).data[:, -1].argmax(-1)])

solved = (written[:, 1:] == answers).all(1).mean()
print(*(words[i] for i in questions[0]), "->", *(words[i] for i in written[0]))
print(f"{solved:.0%} of the sequences are exactly right")
expect(solved > 0.9, "the model reverses over 90% of the sequences")

# %% [markdown]
# The loss stops well above 0 because of label smoothing. With our 15 words, even a perfect model
# pays 0.56.
#
# The tensor `states` remembers how it was made, so we can look inside. Attention is the only op
# with three inputs of four axes, and the last one in the graph is the cross-attention.
#
# **Predict:** where in the source does it look, as the decoder writes each token?

# %%
ops = [y.inputs for y in my.topological_order(states)]
q, k, v = [inputs for inputs in ops if len(inputs) == 3 and inputs[0].data.ndim == 4][-1]
across = my.attention_weights(q.data, k.data, my.padding_mask(questions)).mean((0, 1))
figure, axes = subplots(width=5)
places = [0, 1, 2, 3, 4, "EOS"]
heatmap(axes, across, "cross-attention", "token written", "source token", places, places, 2)
show(figure, "Averaged over heads and sequences, the decoder reads the source backwards.")
expect(across[:5].argmax(1).tolist() == [4, 3, 2, 1, 0], "cross-attention runs backwards")

# %% [markdown]
# ## What came before
#
# Before 2017, the usual translator was a **recurrent network**, or RNN. It reads one token at a
# time, and keeps all that it knows in one vector $h$, its **hidden state**. The simplest kind uses
# two matrices, $U$ for the token and $W$ for the state before it:
#
# $$h_t = \tanh(x_t U + h_{t-1} W)$$
#
# ```text
# h0 ───> h1 ───> h2 ───> h3 ───> ... ───> hT
#         ↑       ↑       ↑                ↑
#         x1      x2      x3               xT
# ```
#
# Seen from its first token, this is a stack that is T layers deep, with no residual connections. To
# be fair to it, we start $W$ as a rotation, which neither grows nor shrinks a vector.
#
# A network can learn that a distant word matters only if a gradient reaches that word. So we send a
# gradient back from the last of 64 positions, and see how much arrives at each token.
#
# **Predict:** how many steps lie between the last output and a token 50 places back, in the
# recurrent network? And in attention?

# %%
T, zero = 64, my.Tensor(np.zeros(D))
tokens, dy = rng.normal(size=(32, T, D)), rng.normal(size=(32, D))
U = my.Weights(weight=my.Tensor(my.initial_weight(D, D, rng)), bias=zero)
W = my.Weights(weight=my.Tensor(np.linalg.qr(rng.normal(size=(D, D))).Q), bias=zero)

xs, h = [my.Tensor(tokens[:, t]) for t in range(T)], my.Tensor(np.zeros((32, D)))
for x in xs:
    total = my.linear(x, U) + my.linear(h, W)
    h = my.apply(np.tanh, lambda x, dy: dy * (1 - np.tanh(x) ** 2), total)
my.backpropagate(h * my.Tensor(dy))
recurrent = np.array([abs(x.grad).mean() for x in reversed(xs)])

last, everything = my.Tensor(tokens[:, -1:]), my.Tensor(tokens)
w = model.encoder[0].self_attention.layer
y = my.multi_head_attention(last, everything, np.ones((1, T), bool), w)
my.backpropagate(y * my.Tensor(dy[:, None]))
attending = abs(everything.grad).mean((0, 2))[::-1]

figure, axes = subplots()
for name, sizes in {"recurrent": recurrent, "attention": attending}.items():
    axes.semilogy(sizes, label=name)
    print(f"{name}: the gradient is {sizes[1]:.0e} at distance 1, and {sizes[50]:.0e} at 50")
axes.set(xlabel="distance from the last token", ylabel="size of the gradient")
axes.legend()
show(figure, "The recurrent network's gradient vanishes with distance, and attention's does not.")
expect(recurrent[50] < recurrent[1] / 1000, "the recurrent gradient vanishes with distance")
expect(attending[50] > attending[1] / 3, "attention's gradient does not depend on distance")

# %% [markdown]
# In the recurrent network the gradient crosses one tanh for each token, and each takes a share. In
# attention every token is one step away, so the curve is flat. Nearby tokens get less than in the
# recurrent network, since the attention weights are shared among all 64.
#
# Both networks are untrained, and the recurrent translators of the time were better than this one.
# They had **gates**: learned factors from 0 to 1 that decide how much of each feature of $h$ to
# keep, and how much to overwrite. A gate near 1 passes the gradient on, much as a residual
# connection does. The best-known gated network is the long short-term memory, or LSTM.
#
# Gates do not cure the second problem, which is speed. Step $t$ cannot begin until step $t - 1$ has
# ended. Attention does a few large matrix products, whose parts can all run at once, and that suits
# a graphics processor (GPU). The price is that it scores every pair of tokens.
#
# | For T tokens | Recurrent network | Self-attention |
# |---|---|---|
# | Steps between the two most distant tokens | T | 1 |
# | Steps that must wait for one another | T | 1 |
# | Multiplications to mix the tokens, roughly | T × D × D | T × T × D |
#
# So attention's mixing is the cheaper one while T is less than D. That is true of most sentences,
# with the paper's D of 512, but not of a book. Chapter 13 returns to that T × T.
#
# ## Your model is the library's model
#
# The library's `Transformer` has its own autograd and its own ops, and shares no code with your
# file. Its weights have the same names as yours, so we can copy yours into it. Then we give both
# models our batch of two sentences. We first add noise to every weight, because gains of 1 and
# biases of 0 could hide a mistake.

# %%
weights = my.parameters(model)
for w in weights.values():
    w.data = w.data + 0.1 * rng.normal(size=w.data.shape)
loss = my.batch_loss(source, labels, model, None)
my.backpropagate(loss)

config = mt.ModelConfig(vocab_size=V, d_model=D, d_ff=4 * D, layers=2, heads=4, norm="post")
library = mt.Transformer(config, rng).astype(np.float64)
library.load_weights({name: w.data for name, w in weights.items()})
batch = mt.Batch.of(*([row[row > my.EOS] for row in ids] for ids in (source, labels)))
its_loss = library.loss(batch, smoothing=my.SMOOTHING) / batch.tokens  # it returns the sum
its_loss.backward()

gaps = [abs(w.grad - weights[name].grad).max() for name, w in library.named_parameters().items()]
print(f"your loss     {loss.data:.10f}\nthe library's {its_loss.item():.10f}")
print(f"the gradients of all {len(gaps)} tensors differ by at most {np.max(gaps):.0e}")
expect(abs(loss.data - its_loss.item()) < 1e-8, "the two losses agree")
expect(np.max(gaps) < 1e-8, "every gradient agrees")

# %% [markdown]
# The differences are rounding errors. You have written the Transformer, forwards and backwards.
#
# ## Recap
#
# - The encoder turns the source into the memory, one vector for each token in its context.
# - The decoder attends to the target so far under a causal mask, and to the memory under the
#   source's padding mask.
# - Teacher forcing gives the decoder the right earlier tokens, so one pass trains every position.
#   When it writes by itself, it needs one pass for each token.
# - One embedding table reads both languages and scores the output.
# - Compared with a recurrent network, attention has short paths and parallel work, at a cost that
#   grows with the square of the length.
#
# ## In PyTorch
#
# `nn.TransformerEncoderLayer` and `nn.TransformerDecoderLayer` are your two layers. PyTorch stores
# each weight matrix transposed, and packs those for queries, keys and values into one. In the masks
# of these layers, True means *hidden*, which is the opposite of yours.
#
# ```python
# import numpy as np
# import torch
#
# model = my.new_model(12, np.random.default_rng(0), D=8, layers=1, heads=2)
# sizes = dict(d_model=8, nhead=2, dim_feedforward=32, dropout=0.0, batch_first=True)
# encoder = torch.nn.TransformerEncoderLayer(**sizes).double()
# decoder = torch.nn.TransformerDecoderLayer(**sizes).double()
#
#
# def copy(weight, bias, *linears):
#     weight.data = torch.tensor(np.vstack([w.weight.data.T for w in linears]))
#     bias.data = torch.tensor(np.hstack([w.bias.data for w in linears]))
#
#
# (e,), (d,) = model.encoder, model.decoder  # the norms start alike, so we need not copy them
# for module, w in [
#     (encoder.self_attn, e.self_attention.layer),
#     (decoder.self_attn, d.self_attention.layer),
#     (decoder.multihead_attn, d.cross_attention.layer),
# ]:
#     copy(module.in_proj_weight, module.in_proj_bias, w.query, w.key, w.value)
#     copy(module.out_proj.weight, module.out_proj.bias, w.output)
# for module, w in [(encoder, e.feed_forward.layer), (decoder, d.feed_forward.layer)]:
#     copy(module.linear1.weight, module.linear1.bias, w.widen)
#     copy(module.linear2.weight, module.linear2.bias, w.narrow)
#
# source, target = np.array([[4, 5, 3, 0], [6, 7, 8, 3]]), np.array([[2, 9, 10], [2, 11, 9]])
# x, y = (torch.tensor(my.embed(ids, model, None).data) for ids in (source, target))
# padding, later = torch.tensor(source == my.PAD), torch.ones(3, 3, dtype=torch.bool).triu(1)
# memory = encoder(x, src_key_padding_mask=padding)
# states = decoder(y, memory, tgt_mask=later, memory_key_padding_mask=padding)
#
# yours = my.decode(target, my.encode(source, model), source, model)
# assert np.allclose(yours.data, states.detach().numpy())
# ```
#
# ## Questions
#
# 1. Suppose that the decoder had no causal mask. What would happen to the training loss, and what
#    would happen when the model wrote by itself?
# 2. A source has 7 tokens and its target has 5. With one sentence and 4 heads, what is the shape of
#    the attention weights in each of the three kinds of attention?
# 3. To write a translation of 10 tokens, counting the end token, how many times must the encoder
#    run, and how many times the decoder? How many times does each run to train on that pair?
# 4. With teacher forcing, which situation does the model never meet in training, although it does
#    when it translates?
#
# **Read next:** [`nn/blocks.py`](../minitransformer/nn/blocks.py) and
# [`models/transformer.py`](../minitransformer/models/transformer.py). They add the choice of norm,
# and a cache that chapter 11 explains.

# %%
finish()
