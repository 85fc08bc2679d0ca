# %% [markdown]
# # 10. Train your translator
#
# Your model can turn a batch of sentences into a loss, and your autograd can find that loss's
# gradient. In this chapter you use the gradient to train the model, until it translates sentences
# that it has never seen. You will be able to:
#
# - turn text into batches of ids, and say what subwords add;
# - build the Adam optimiser from momentum, scaling and bias correction;
# - write the paper's learning-rate schedule and the training step;
# - read a loss curve, and recognise one that a wrong backward has spoiled;
# - say why Muon, a newer optimiser, learns in fewer steps.

# %%
from collections import Counter
from itertools import pairwise

import numpy as np
from course import begin, check, drawings, expect, finish, show, subplots, toy
from threadpoolctl import threadpool_limits

my = begin(10)
rng = np.random.default_rng(0)
threadpool_limits(1)  # our matrices are too small to gain from more threads
show(drawings.architecture(), "The model is complete, and training changes all its weights.")
show(drawings.training_loop(), "Training repeats these four stages, which make one step.")

# %% [markdown]
# ## From text to ids
#
# Our **corpus**, or body of examples, comes from a small grammar that makes English sentences with
# their German translations. It is far easier than real text, which is why seconds of training are
# enough. But it cannot be translated word for word: verbs move, and articles change with their
# nouns. We hold out 200 pairs, which training never sees.
#
# Two functions in your file are written already. `words_of` cuts a line into words and punctuation
# marks, which are our tokens. `new_vocabulary` makes a dictionary from each word to its id. Both
# languages share it, since they share one embedding table. Its first four ids are reserved.

# %%
pairs, held_out = toy.word_pairs(my)
for source, target in pairs[:3]:
    print(*source, "->", *target)
vocabulary = my.new_vocabulary([words for pair in pairs for words in pair])
V = len(vocabulary)
print(f"{len(pairs)} pairs and {V} ids:", list(vocabulary.items())[:7])

# %% [markdown]
# `UNK`, which is 1, stands for any word that is not in the vocabulary. `EOS`, which is 3, follows
# each sentence's last word. An array has to be a rectangle, so `PAD`, which is 0, fills up the
# shorter rows. If "a" is 4, "dog" is 5 and "runs" is 6, two sentences become this array:
#
# | Sentence | | | | |
# |---|---|---|---|---|
# | a zebra runs | 4 | 1 | 6 | 3 |
# | a dog | 4 | 5 | 3 | 0 |
#
# ### Exercise: `to_ids`
#
# Write `to_ids` in your file. `sentences` holds a list of words for each row. Start from
# `np.full(shape, PAD)`, and fill in the beginning of each row. A dictionary's `get(key, default)`
# returns the default if the key is missing. Add no `BOS`, because `shift_right` does that.

# %%
check("to_ids")

# %%
print(my.to_ids([my.words_of("The dog sees the doghouse."), my.words_of("We sleep.")], vocabulary))

# %% [markdown]
# ## Subwords
#
# "doghouse" became `UNK`, although the corpus has both "dog" and "house". Real text is full of such
# words. With letters as tokens no word would be unknown, but sentences would be very long. The
# paper uses **subwords**, or pieces of words, which it finds by **byte-pair encoding** (BPE). Start
# with letters. Find the most frequent pair of neighbours, merge it into one token, and repeat.
#
# ### Exercise: `merge_pair`
#
# Write this one here in the chapter. `pieces` is a word, as a list of strings. Return a list in
# which, from left to right, each occurrence of the two neighbours in the tuple `pair` is joined.
# Merging `("e", "n")` turns `["e", "n", "t", "e", "n"]` into `["en", "t", "en"]`.


# %%
def merge_pair(pieces, pair):
    raise NotImplementedError


merge_pair = check(merge_pair)

# %% [markdown]
# We learn the merges from the English half of the corpus, and apply each to a sentence as well.
#
# **Predict:** which word will be the first to become a single token?

# %%
counts = Counter(word for source, _ in pairs for word in source)
spelling = {word: list(word) for word in counts}
sentence = [list(word) for word in my.words_of("The dog sees the doghouse")]
for merges in range(1, 201):
    neighbours = Counter()
    for word, pieces in spelling.items():
        for pair in pairwise(pieces):
            neighbours[pair] += counts[word]
    best = max(neighbours, key=neighbours.get, default=("", ""))  # all words may be whole
    spelling = {word: merge_pair(pieces, best) for word, pieces in spelling.items()}
    sentence = [merge_pair(pieces, best) for pieces in sentence]
    if merges in (2, 50, 200):
        print(f"{merges:3} merges:", *("|".join(pieces) for pieces in sentence))
expect(sentence[-1] == ["dog", "house"], "BPE cuts doghouse into dog and house")

# %% [markdown]
# Frequent words become single tokens, and a word that the corpus lacks is spelled out of pieces.
# The library's `Tokenizer` works in this way. Our grammar has so few words that your file can do
# without subwords.
#
# ## Batches and epochs
#
# The loss that we want to lower is the mean over all 12,000 pairs, but it would take seconds to
# compute its gradient just once. So each **step**, or update of the weights, uses only a random
# **batch** of 32 pairs. Gradient descent on random batches is called **stochastic gradient
# descent** (SGD).
#
# Suppose that four pairs give one weight the gradients 3, -1, 2 and 4, whose mean is 2. A batch of
# the first two gives 1, and a batch of the last two gives 3. Each batch is wrong, but they are
# right on average, and for the same work we get two steps instead of one.
#
# One pass through the whole corpus is an **epoch**. Ours has 12,000 / 32 = 375 steps. Work that is
# spent on padding is wasted, so it pays to put sentences of similar length in the same batch.


# %%
def epoch(by_length=True):
    """Every pair once, in batches of the form [source, labels]."""
    order = [pairs[i] for i in rng.permutation(len(pairs))]
    if by_length:
        order.sort(key=lambda pair: len(pair[1]))
    for start in rng.permutation(range(0, len(order), my.BATCH)):
        sources, targets = zip(*order[start : start + my.BATCH], strict=True)
        yield [my.to_ids(sources, vocabulary), my.to_ids(targets, vocabulary)]


for by_length in (False, True):
    ids = np.concatenate([side.ravel() for batch in epoch(by_length) for side in batch])
    print(f"{by_length = }: {np.mean(ids == my.PAD):.0%} of the ids are padding")

# %% [markdown]
# ## From SGD to Adam
#
# An **optimiser** is the rule that turns gradients into updates. For a weight $w$ with the gradient
# $g$, SGD's rule is $w \leftarrow w - \text{rate} \cdot g$, where the arrow means "becomes".
#
# Its weakness shows in a narrow valley, such as the loss $(w_1^2 + 100 w_2^2) / 2$. The gradients
# are $w_1$ and $100 w_2$. With the rate 0.019, a step takes $w_2$ from 1 to $1 - 1.9 = -0.9$, which
# is across the valley. Any rate above 0.02 would land higher up each time. Yet that same step takes
# $w_1$ only from -10 to -9.81. The paper's optimiser, **Adam**, mends this with two ideas.
#
# ### Momentum
#
# Step along an average of the recent gradients, which is called the **momentum** $m$. Gradients
# that keep changing sign cancel in it, and those that agree survive. It is a **moving average**:
# each step keeps a share $\beta_1 = 0.9$ of the old average, and takes the rest from the gradient.
#
# $$m \leftarrow \beta_1 m + (1 - \beta_1) g$$
#
# From $m = 0$, the gradients 2, 2, 2 give $m$ = 0.2, 0.38, 0.542, which is on its way to 2. The
# gradients 2, -2, 2 give 0.2, -0.02, 0.182, which stays small. The average also smooths out the
# noise of the random batches.
#
# ### A scale for each weight
#
# Keep a second moving average $v$, of the gradient's square, with $\beta_2 = 0.98$:
#
# $$v \leftarrow \beta_2 v + (1 - \beta_2) g^2$$
#
# Then $\sqrt{v}$ is the typical size of this weight's gradient, and Adam steps along
# $m / \sqrt{v}$. If all of a weight's gradients were 100 times larger, $m$ and $\sqrt{v}$ would
# both be, and the step would not change. $m$ and $v$ are called the first and second **moments**.
#
# ### Bias correction
#
# Both averages start at 0, and that drags them down at first. Let every gradient be the same $g$.
# After one step, $m = 0.1 g$. After two, $m = 0.9 \times 0.1 g + 0.1 g = 0.19 g$. The starting zero
# still has a share of $0.9^t$ after $t$ steps, so $m = (1 - 0.9^t) g$. Adam divides that factor
# out, and does the same for $v$. This is called **bias correction**.
#
# $$\hat m = \frac{m}{1 - \beta_1^t} \qquad \hat v = \frac{v}{1 - \beta_2^t}$$
#
# ### Epsilon
#
# If a weight's gradients have all been 0, as behind a ReLU that has never been positive, then
# $\hat m / \sqrt{\hat v}$ is 0 / 0. That is NaN, and a single NaN spreads through the whole model
# in one step. So Adam adds a tiny number, **epsilon**, to the denominator. The paper's is
# $10^{-9}$.
#
# $$w \leftarrow w - \text{rate} \cdot \frac{\hat m}{\sqrt{\hat v} + \epsilon}$$
#
# Here are two steps with the rate 0.1, for a weight that starts at 1 and has the gradients 2 and
# -1.
#
# | | $t = 1$, $g = 2$ | $t = 2$, $g = -1$ |
# |---|---|---|
# | $m$ | 0.9 × 0 + 0.1 × 2 = 0.2 | 0.9 × 0.2 + 0.1 × -1 = 0.08 |
# | $v$ | 0.98 × 0 + 0.02 × 4 = 0.08 | 0.98 × 0.08 + 0.02 × 1 = 0.0984 |
# | $\hat m$ | 0.2 / 0.1 = 2 | 0.08 / 0.19 = 0.421 |
# | $\hat v$ | 0.08 / 0.02 = 4 | 0.0984 / 0.0396 = 2.485 |
# | $w$ | 1 - 0.1 × 2 / 2 = 0.9 | 0.9 - 0.1 × 0.421 / 1.576 = 0.873 |
#
# In the second step the weight still falls, against its latest gradient, because of its momentum.
#
# ### Exercise: `adam`
#
# Write one column of that table, for whole arrays at once. `step` is $t$. Return the new weight,
# $m$ and $v$. The next step needs $m$ and $v$ themselves, and not $\hat m$ and $\hat v$.

# %%
check("adam")

# %% [markdown]
# Let us send three optimisers down the valley. Momentum lets us use a rate at which SGD would
# diverge, and Adam treats both directions alike. The plots are stretched across the valley.


# %%
def sgd(w, g, m, v, t, rate):
    return w - rate * g, m, v


def momentum(w, g, m, v, t, rate):
    m = 0.9 * m + 0.1 * g
    return w - rate * m, m, v


figure, panels = subplots(3, width=9, height=2.8)
across, up = np.meshgrid(np.linspace(-11, 4, 100), np.linspace(-1.3, 1.3, 100))
runs = [("SGD", sgd, 0.019), ("Momentum", momentum, 0.05), ("Adam", my.adam, 0.3)]
for axes, (name, optimiser, rate) in zip(panels, runs, strict=True):
    path, m, v = [np.array([-10.0, 1.0])], np.zeros(2), np.zeros(2)
    for t in range(1, 51):
        w, m, v = optimiser(path[-1], path[-1] * [1, 100], m, v, t, rate)
        path.append(w)
    axes.contour(across, up, np.hypot(across, 10 * up), 6, colors="lightgrey", linewidths=0.8)
    axes.plot(*np.transpose(path), ".-", linewidth=0.8)
    axes.plot(0, 0, "k+", markersize=12)
    axes.set(title=f"{name}: loss {w**2 @ [1, 100] / 2:.2f}", xlabel="$w_1$", ylabel="$w_2$")
show(figure, "In 50 steps from the top left, SGD gets only part of the way to the lowest point, +.")

# %% [markdown]
# **Predict:** four weights at 0 have the gradients 1000, 1, -0.001 and 0. How far does Adam's first
# step move each, with the rate 0.1?

# %%
moved, _, _ = my.adam(np.zeros(4), np.array([1000, 1, -0.001, 0]), np.zeros(4), np.zeros(4), 1, 0.1)
print(moved.round(4))
expect(np.allclose(moved, [-0.1, -0.1, 0.1, 0]), "Adam's first step is as long as the rate")

# %% [markdown]
# ## The learning-rate schedule
#
# Adam's first step moves every weight that has a gradient by the full rate, on the evidence of a
# single batch. So we begin with a small rate and raise it gradually, which is called **warm-up**.
# Late in training, large steps only bounce around the best weights, so the rate should fall again.
# A rule that gives the rate for each step is a **schedule**. The paper's is its equation 3:
#
# $$\text{rate} = D^{-0.5} \cdot \min(\text{step}^{-0.5}, \text{step} \cdot \text{warmup}^{-1.5})$$
#
# That is the lower of a falling curve and a rising line, which meet where the step equals `warmup`.
# The first factor gives a wider model a lower rate. With $D$ = 64 it is 1/8, and with a warm-up of
# 100 steps, $\text{warmup}^{-1.5}$ is 0.001.
#
# | Step | Falling curve | Rising line | Rate |
# |---|---|---|---|
# | 25 | 0.2 | 0.025 | 0.025 / 8 = 0.003125 |
# | 100 | 0.1 | 0.1 | 0.1 / 8 = 0.0125 |
# | 400 | 0.05 | 0.4 | 0.05 / 8 = 0.00625 |
#
# ### Exercise: `learning_rate`
#
# Write equation 3. Steps count from 1.

# %%
check("learning_rate")

# %% [markdown]
# The paper warms up for 4,000 steps out of 100,000, on batches of about 25,000 target tokens. Ours
# have about 350, so their gradients are noisier, and we depart from the paper in three ways. We
# warm up for 100 steps. We multiply the rate by 0.4. And since we know when we will stop, we bring
# the rate down towards 0 over the last third of the run. `train` in your file does the same.


# %%
def rate_at(t, steps, D):
    return 0.4 * float(my.learning_rate(t, D, my.WARMUP)) * min(1, 3 * (steps + 1 - t) / steps)


# %% [markdown]
# ## The training step
#
# ### Exercise: `train_step`
#
# This function joins everything that you have written.
#
# 1. **Forward.** `batch` is `[source, labels]`. Get its loss from `batch_loss`, and pass `rng` on,
#    so that dropout is applied.
# 2. **Backward.** Backpropagate from the loss. Every parameter then has its `grad`.
# 3. **Update.** `parameters(model).values()` gives the tensors to train. For each such `w`, the
#    dictionary `moments` holds the pair `(m, v)` under the key `w`. Give `adam` the arrays, with
#    `t` as its step. Store its three results in `w.data` and `moments[w]`.
#
# The loss is a tensor. Return its `data`, as a Python `float`.

# %%
check("train_step")

# %% [markdown]
# ## Train it
#
# The loop makes a model, and calls your `train_step` on one batch after another. It keeps the
# weights in float32, which is precise enough for training and faster than float64. Every 100 steps
# it translates one sentence, with the `translate` that chapter 11 explains. The right answer is
# *Ich weiß, dass der Mann dem Kind einen Ball gegeben hat.* This cell takes about half a minute.
#
# **Predict:** which will the model learn first: what German looks like, or what this sentence says?


# %%
def train(batches, example=None, **shape):
    rng = np.random.default_rng(0)
    model, moments, losses = my.new_model(V, rng, **shape), {}, []
    for w in my.parameters(model).values():
        w.data = w.data.astype(np.float32)
        moments[w] = np.zeros_like(w.data), np.zeros_like(w.data)
    for t, batch in enumerate(batches, start=1):
        rate = rate_at(t, len(batches), shape["D"])
        losses.append(my.train_step(batch, model, moments, t, rate, rng))
        if example and t % 100 == 0:
            words = my.translate(example, vocabulary, model, beam=1)
            print(f"step {t}  loss {np.mean(losses[-20:]):.2f} ", *words[:14])
    return model, losses


STEPS = 550
batches = [*epoch(), *epoch()][:STEPS]
model, losses = train(batches, my.words_of("I know that the man has given the child a ball."), D=64)

# %% [markdown]
# The model first learns what German looks like, and only later what the source says.
#
# Chapter 5 gives us two landmarks for the loss. A model that guesses evenly among the V words has
# the loss $\log V$. A perfect model does not reach 0, because label smoothing sets a floor, where
# the model's probabilities equal the smoothed labels $q$.

# %%
q = np.full(V, my.SMOOTHING / V)
q[0] += 1 - my.SMOOTHING
floor, steps = -(q * np.log(q)).sum(), range(1, STEPS + 1)

figure, (left, right) = subplots(2)
left.plot(steps, losses, label="training")
left.axhline(np.log(V), color="grey", linestyle=":", label="even guessing")
left.axhline(floor, color="grey", linestyle="--", label="floor")
left.set(xlabel="step", ylabel="loss per token", ylim=(0, None))
left.legend(loc="center right")
right.plot(steps, [my.learning_rate(t, 64, my.WARMUP) for t in steps], "C1", label="equation 3")
right.plot(steps, [rate_at(t, STEPS, 64) for t in steps], "C0", label="this run")
right.set(xlabel="step", ylabel="learning rate")
right.legend()
show(figure, "The loss falls almost to its floor, while the learning rate rises and falls.")
expect(np.mean(losses[-20:]) < floor + 0.4, "the loss ends near its floor")

# %% [markdown]
# A low training loss could come from learning the corpus by heart, so the real test is on held-out
# sentences. We count the translations that are exactly right. We also give their BLEU, the usual
# score for translation, which runs from 0 to 100 and which you will write in chapter 11.

# %%
references = [target for _, target in held_out[:100]]
outputs = [my.translate(source, vocabulary, model, beam=1) for source, _ in held_out[:100]]
exact = sum(output == target for output, target in zip(outputs, references, strict=True))
bleu = my.bleu(outputs, references)
print(f"{exact} of 100 held-out sentences are exactly right, and BLEU is {bleu:.1f}")
expect(bleu > 80, "the held-out BLEU is over 80")

# %% [markdown]
# You have trained a Transformer, and you know where every gradient in it comes from.
#
# ## When a backward is wrong
#
# A wrong backward seldom raises an error. The shapes fit, and training runs. To see what happens,
# we train a smaller model twice. The second time, `attention_backward` sends no gradient to the
# queries and keys. We also call `gradients_agree` from your file, which applies chapter 3's
# gradient check to a whole model, with your `measured_slope`.
#
# **Predict:** will the loss rise, stay where it is, or fall?

# %%
yours, ends, agree = my.attention_backward, [], []


def broken(q, k, v, dy, mask):
    dq, dk, dv = yours(q, k, v, dy, mask)
    return 0 * dq, 0 * dk, dv


figure, axes = subplots()
for name, backward in ("as it is", yours), ("broken", broken):
    my.attention_backward = backward
    try:
        _, curve = train(batches[:200], D=32, layers=1)
        agree.append(my.gradients_agree(np.random.default_rng(0)))
    finally:
        my.attention_backward = yours
    ends.append(np.mean(curve[-20:]))
    print(f"{name}: loss {ends[-1]:.2f}, gradients agree: {agree[-1]}")
    axes.plot(range(10, 201, 10), np.reshape(curve, (-1, 10)).mean(1), label=name)
axes.set(xlabel="step", ylabel="loss, mean of 10 steps", ylim=(0, None))
axes.legend(title="attention_backward")
show(figure, "With a broken backward the loss still falls, but it stays higher.")
expect(agree == [True, False], "the gradient check passes until we break a backward")
expect(ends[0] < ends[1], "the broken backward ends at a higher loss")

# %% [markdown]
# The loss still falls, because the other weights make up for some of the damage. Without the first
# curve beside it, you might blame the data or the learning rate. So a falling loss does not show
# that your gradients are right, and your file runs the gradient check before it trains.
#
# ## After the paper: Muon
#
# Adam gives each weight a scale of its own, which mends a valley that runs along one weight's axis.
# But a valley can run at a slant. The inputs of a linear layer tend to rise and fall together, and
# then it is a *combination* of weights that is steep, while other combinations are nearly flat.
#
# To see those combinations, use the **singular value decomposition**. It writes any matrix as a sum
# of patterns, $G = s_1 u_1 v_1^T + s_2 u_2 v_2^T + \dots$, where the vectors $u_i$ have length 1
# and are at right angles to each other, and so are the $v_i$. Pattern $i$ connects one mixture of
# the layer's inputs, $u_i$, to one mixture of its outputs, $v_i$. The **singular value** $s_i$ is
# its strength. For example,
#
# $$G = \begin{pmatrix} 5.1 & 4.9 \\ 4.9 & 5.1 \end{pmatrix}
# = 10 \begin{pmatrix} 0.5 & 0.5 \\ 0.5 & 0.5 \end{pmatrix}
# + 0.2 \begin{pmatrix} 0.5 & -0.5 \\ -0.5 & 0.5 \end{pmatrix}$$
#
# If this is a gradient, SGD moves 50 times as far along the first pattern as along the second. Adam
# is no help, since all four entries have about the same size. **Muon** sets every singular value to
# 1 before it steps, which is called **orthogonalising**. Here that adds the two patterns in equal
# parts, and gives the identity matrix.
#
# The decomposition is slow to compute, but we can do without it. In the product $G G^T G$, the
# vectors of different patterns cancel, because they are at right angles. What is left has the same
# patterns as $G$, with the strengths $s_i^3$. So $1.5 G - 0.5 G G^T G$ turns each $s$ into
# $1.5 s - 0.5 s^3$. That takes 0.1 to 0.1495, 0.5 to 0.6875, and 1 to 1. If we first shrink $G$ so
# that no $s$ is above 1, and then repeat this, every $s$ climbs to 1. The method is called
# **Newton-Schulz iteration**, and needs only matrix products.


# %%
def orthogonalised(g, rounds=15):
    g = g / np.linalg.norm(g)  # the root of the sum of every s^2, so no s is now above 1
    for _ in range(rounds):
        g = 1.5 * g - 0.5 * g @ g.T @ g
    return g


identity = orthogonalised(np.array([[5.1, 4.9], [4.9, 5.1]]))
print(identity.round(2))
expect(np.allclose(identity, np.eye(2), atol=0.01), "both patterns now have the strength 1")

# %% [markdown]
# Are real gradients so lopsided? On the left below is the last gradient of a matrix in the model
# that you trained. On the right, each optimiser fits one linear layer whose inputs rise and fall
# together. Each gets the best of several rates. Muon is momentum, orthogonalised.
#
# **Predict:** how many times larger is the matrix's first singular value than its fiftieth?


# %%
def muon(w, g, m, v, t, rate):
    m = 0.9 * m + 0.1 * g
    return w - rate * orthogonalised(m), m, v


def fitted(optimiser, rate, steps=200):
    """How far w is from `wanted` at each step, as x @ w learns to match x @ wanted."""
    w, m, v, curve = np.zeros((32, 32)), 0, 0, []
    for t in range(1, steps + 1):
        error = x @ (w - wanted)
        w, m, v = optimiser(w, x.T @ error / len(x), m, v, t, rate * (1 - (t - 1) / steps))
        curve.append(np.mean((w - wanted) ** 2))
    return curve


turn, _ = np.linalg.qr(rng.normal(size=(32, 32)))  # a rotation, to put the valley at a slant
x = (rng.normal(size=(256, 32)) * np.geomspace(1, 0.01, 32)) @ turn
wanted, ends = rng.normal(size=(32, 32)), {}

figure, (left, right) = subplots(2)
gradient = model.encoder[0].feed_forward.layer.widen.weight.grad
for rounds in 0, 5, 15:
    strengths = np.linalg.svd(orthogonalised(gradient, rounds), compute_uv=False)
    left.semilogy(range(1, 65), strengths, label=f"{rounds} rounds")
left.set(xlabel="pattern", ylabel="singular value", ylim=(1e-4, 2))
left.legend()
for name, optimiser in ("Momentum", momentum), ("Adam", my.adam), ("Muon", muon):
    curve = min((fitted(optimiser, rate) for rate in (0.1, 0.3, 1, 3, 10, 30)), key=lambda c: c[-1])
    right.semilogy(curve, label=name)
    ends[name] = curve[-1]
right.set(xlabel="step", ylabel="mean squared error of the weights")
right.legend()
show(figure, "A gradient's patterns differ widely in strength. Muon also learns the weak ones.")
expect(ends["Muon"] < ends["Adam"] / 2, "Muon ends well below Adam in a slanted valley")

# %% [markdown]
# The first pattern is about 30 times as strong as the fiftieth, until the rounds even them out. The
# last is almost missing, because layer norm has taken each input's mean away.
#
# Momentum and Adam soon learn the strong patterns, and then crawl. Muon keeps its pace.
#
# The library's `--optimizer muon` uses steeper polynomials, so that three rounds come near enough.
# It leaves biases and the embedding table to Adam, since those are not linear maps.
#
# ## Real text, with the library
#
# The library's `mt.train` is the same loop, with what a long run needs around it. It learns
# subwords, watches a validation set, and uses a GPU if there is one. It shrinks any unusually large
# gradient, which is called **gradient clipping**. It also saves **checkpoints**: copies of the
# weights and moments, from which an interrupted run can go on.
#
# This cell is optional, and takes 2.5 minutes. Its preset, `quick`, trains with Muon. Multi30k is
# 29,000 picture captions in English and German, which are downloaded on first use. Your own data
# can be two files, in which line $i$ of one translates line $i$ of the other. To borrow a GPU, use
# the [Colab notebook](colab.ipynb).

# %%
DATA = None
# DATA = {"dataset": "multi30k-en-de"}
# DATA = {"train": ("my.en", "my.de")}

if DATA is None:
    print("Skipped: choose DATA above to train on real text.")
else:
    import minitransformer as mt

    real = mt.train(**DATA, out="runs/chapter-10-quick", preset="quick", minutes=2.5, resume=True)
    print(real.translate(["A dog runs through the snow."]))

# %% [markdown]
# ## Recap
#
# - A step is a forward pass, a backward pass and an update, on one batch. An epoch uses every pair.
# - Adam steps along the momentum, divided by the typical size of each weight's gradient. Bias
#   correction makes up for starting at 0, and epsilon prevents 0 / 0.
# - The learning rate warms up, and then falls.
# - Muon gives every pattern in a matrix's momentum the same strength, with matrix products alone.
# - Judge a model on held-out sentences, and judge its gradients with a gradient check.
#
# ## In PyTorch
#
# An optimiser is an object that holds the moments. A training step is `optimiser.zero_grad()`,
# `loss.backward()` and `optimiser.step()`, and a scheduler sets the rate.
#
# ```python
# import numpy as np
# import torch
#
# w = torch.tensor([1.0, -2.0], dtype=torch.float64, requires_grad=True)
# optimiser = torch.optim.Adam([w], lr=1, betas=(0.9, 0.98), eps=1e-9)
# schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda i: my.learning_rate(i + 1, 64, 4))
# weight, m, v = np.array([1.0, -2.0]), np.zeros(2), np.zeros(2)
# for t in range(1, 11):
#     optimiser.zero_grad()
#     (w**2).sum().backward()
#     optimiser.step()
#     schedule.step()
#     weight, m, v = my.adam(weight, 2 * weight, m, v, t, my.learning_rate(t, 64, 4))
# assert np.allclose(w.detach().numpy(), weight)
# ```
#
# ## Questions
#
# 1. A corpus has 29,000 pairs, and a batch holds 50. How many epochs are 2,900 steps?
# 2. A mistake makes every gradient 10 times too large. What happens with SGD, and with Adam?
# 3. Without bias correction, how far would Adam move a weight with a constant gradient at step 1,
#    and at step 10, as a multiple of the rate?
# 4. A model has a million float32 parameters. How much memory do its weights, gradients and moments
#    take? Which of them must a checkpoint keep, so that training can go on?
#
# The answers are in [answers/10_training.md](answers/10_training.md).
#
# **Read next:** [`optim/adam.py`](../minitransformer/optim/adam.py),
# [`optim/muon.py`](../minitransformer/optim/muon.py),
# [`optim/schedules.py`](../minitransformer/optim/schedules.py),
# [`data/batching.py`](../minitransformer/data/batching.py), and `train_step` in
# [`training/step.py`](../minitransformer/training/step.py).

# %%
finish()
