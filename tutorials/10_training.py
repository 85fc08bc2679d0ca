# %% [markdown]
# # 10. Train a translator
#
# The model is ready. Between it and a working translator stand three practical matters: turning
# text into tokens, packing sentences into batches, and choosing each step. We take them in turn,
# and then train.
#
# Our **corpus**, or body of examples, is built in. A small grammar makes English sentences with
# their German translations. It is far easier than real text, which is why seconds are enough, but
# it cannot be translated word for word: verbs move, and articles change with their nouns. We set
# some pairs aside, to test on sentences that the model has never seen.

# %%
import json
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
from course import check, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt
from minitransformer.data.batching import group_by_length
from minitransformer.data.grammar import generate

threadpool_limits(1)
rng = np.random.default_rng(0)
corpus = generate(6200)
test, training = corpus[:200], corpus[200:]
english, german = zip(*training, strict=True)
for source, target in training[:3]:
    print(f"{source}\n    {target}")

# %% [markdown]
# ## Subwords
#
# With whole words as tokens, any word missing from the corpus could be neither read nor written.
# With letters, sentences become very long. **Byte-pair encoding** finds a middle way. Start with
# letters. Find the pair of neighbours that is most frequent, and merge it into a new token. Repeat
# until the vocabulary is as large as you want. The mark ▁ stands for the space before a word.
#
# **Predict:** which pair is the most frequent in German?

# %%
words = Counter("▁" + word for sentence in german for word in sentence.split())
neighbours = Counter()
for word, count in words.items():
    for pair in pairwise(word):
        neighbours[pair] += count
print(neighbours.most_common(3))

# %% [markdown]
# ### Exercise: one merge
#
# `pieces` is a word, as a list of strings. Return a new list in which, from left to right, each
# occurrence of the two neighbours `pair` is joined. Merging `("e", "n")` turns
# `["e", "n", "t", "e", "n"]` into `["en", "t", "en"]`.


# %%
def merge(pieces, pair):
    raise NotImplementedError


check(merge)

# %% [markdown]
# The library leaves the repeating to the SentencePiece package. Both languages share one
# vocabulary, since they share one embedding table. As it grows, frequent words become single
# tokens, while a word that the corpus lacks can still be spelled out.

# %%
for size in (60, 150, 400):
    tokenizer = mt.Tokenizer.train(english + german, vocab_size=size)
    (ids,) = tokenizer.encode(["The dog sees the doghouse."])
    print(f"{size:3}:", " ".join(tokenizer.pieces(ids)))
    assert tokenizer.decode(ids) == "The dog sees the doghouse."
sources, targets = tokenizer.encode(english), tokenizer.encode(german)

# %% [markdown]
# ## Batches
#
# A batch is a rectangle, so every sentence is padded to the length of the longest, and the work
# spent on padding is wasted. The remedy is to put sentences of similar length together.
# `group_by_length` sorts them, cuts the list into batches of at most a given number of tokens, and
# shuffles the batches.

# %%
# Each side gets one more token, its EOS.
lengths = np.array([[len(s) + 1, len(t) + 1] for s, t in zip(sources, targets, strict=True)])


def make_batch(rows):
    return mt.Batch.of([sources[i] for i in rows], [targets[i] for i in rows])


def padding(groups):
    return np.concatenate([make_batch(rows).labels.ravel() == 0 for rows in groups]).mean()


by_length = group_by_length(lengths, 1024, rng)
at_random = np.array_split(rng.permutation(len(lengths)), len(by_length))
print(f"padding: {padding(at_random):.0%} at random, {padding(by_length):.0%} by length")
assert padding(by_length) < padding(at_random) / 3

# %% [markdown]
# ## Adam
#
# Gradient descent has one learning rate for all the parameters, but their gradients differ hugely
# in size. A rate that is safe for the steep ones leaves the rest crawling. **Adam** keeps two
# running averages for each parameter: $m$ of its gradient $g$, and $v$ of the gradient's square.
#
# $$m \leftarrow \beta_1 m + (1 - \beta_1) g \qquad v \leftarrow \beta_2 v + (1 - \beta_2) g^2$$
#
# It steps along $m / \sqrt{v}$, in which the size of the gradient cancels. Both averages start at
# 0, so at step $t = 1, 2, \dots$ they are too small by the factor $1 - \beta^t$, and Adam divides
# that out:
#
# $$\hat m = m / (1 - \beta_1^t) \qquad \hat v = v / (1 - \beta_2^t)$$
#
# $$w \leftarrow w - \text{rate} \cdot \frac{\hat m}{\sqrt{\hat v} + \epsilon}$$
#
# The paper takes $\beta_1 = 0.9$, $\beta_2 = 0.98$ and $\epsilon = 10^{-9}$.
#
# **Predict:** three weights have the gradients 1000, 1 and -0.001. How far does the first step move
# each?

# %%
w = mt.Tensor(np.zeros(3), requires_grad=True)
adam = mt.optim.Adam([w])
w.grad = np.array([1000, 1, -0.001])
adam.step(rate=0.1)
print(w.data.round(4))
assert np.allclose(w.data, [-0.1, -0.1, 0.1])

# %% [markdown]
# All by the same amount, the learning rate, however slight the evidence. That is one reason to warm
# up: Adam's first steps are full-sized, and rest on very few batches.
#
# ### Exercise: Adam
#
# Do step `t`, with the paper's constants, and return the new `w`, `m` and `v`. The check compares
# them with the library's.


# %%
def adam_step(w, g, m, v, t, rate):
    raise NotImplementedError


check(adam_step)

# %% [markdown]
# ## The schedule
#
# Late in training, large steps only bounce around the best weights, so after the warm-up the rate
# should fall. The paper's equation 3 lets it fall as one over the square root of the step:
#
# $$\text{rate} = D^{-0.5} \cdot \min(\text{step}^{-0.5}, \text{step} \cdot \text{warmup}^{-1.5})$$
#
# ### Exercise: the paper's schedule
#
# Steps count from 1.


# %%
def paper_schedule(step, D, warmup):
    raise NotImplementedError


check(paper_schedule)

# %% [markdown]
# The paper warms up for 4,000 steps of 100,000. Our whole run has 400, so copying that number would
# leave the rate near zero throughout. We warm up for 100, and since we know when we will stop, we
# fall in a straight line to zero.
#
# ## The loop
#
# The model is chapter 9's, with the library's defaults of pre-norm and four heads. Three things in
# the loop are new. `model.loss` runs forward and the cross-entropy in one call. Dropout works only
# inside `dropout_on`. And `clip` shrinks the whole gradient if it is unusually long, so that one
# odd batch cannot upset Adam's averages. One pass through the corpus is called an **epoch**.

# %%
config = mt.ModelConfig(vocab_size=len(tokenizer), layers=2, d_model=64, d_ff=128, dropout=0.05)
model = mt.Transformer(config, rng)
adam = mt.optim.Adam(model.parameters())
translator = mt.Translator(model, tokenizer)  # writes a token at a time, as chapter 11 explains
example = "I know that the man has given the child a ball."

STEPS, groups, losses, rates = 400, [], [], []
for step in range(1, STEPS + 1):
    groups = groups or group_by_length(lengths, 1024, rng)  # a new epoch, when one runs out
    batch = make_batch(groups.pop())
    with mt.dropout_on(step):
        loss = model.loss(batch, smoothing=0.1) / batch.tokens
    adam.zero_grad()
    loss.backward()
    adam.clip(1.0)
    rates.append(mt.optim.linear_rate(step, peak=0.008, warmup=100, spent=step / STEPS))
    adam.step(rates[-1])

    losses.append(loss.item())
    if step in (25, 50, 100, 200, 400):
        print(f"step {step:3}  loss {losses[-1]:.2f}  {translator.translate([example])[0][:70]}")

# %% [markdown]
# The right answer is *Ich weiß, dass der Mann dem Kind einen Ball gegeben hat.*
#
# Chapter 5 gives us two landmarks for the loss: even guessing, and the floor that label smoothing
# sets, where $p = q$.

# %%
V = len(tokenizer)
q = np.full(V, 0.1 / V)
q[0] += 0.9
floor = -(q * np.log(q)).sum()

figure, axes = subplots(2)
axes[0].plot(losses, label="training")
axes[0].axhline(np.log(V), color="grey", linestyle=":", label="even guessing")
axes[0].axhline(floor, color="grey", linestyle="--", label="floor")
axes[0].set(xlabel="step", ylabel="loss per token", ylim=(0, None))
axes[0].legend(loc="center right")
axes[1].plot(rates)
axes[1].set(xlabel="step", ylabel="learning rate")
show(figure, "The loss falls almost to its floor as the rate rises and falls")

outputs = translator.translate([source for source, _ in test])
share = np.mean([output == target for output, (_, target) in zip(outputs, test, strict=True)])
print(f"{share:.0%} of the unseen sentences are exactly right")
assert share > 0.6 and floor < np.mean(losses[-20:]) < floor + 0.4

# %% [markdown]
# The loss starts above even guessing, because random weights have favourites, and they are mostly
# wrong. It ends near the floor. You have trained a Transformer, and you know where every gradient
# in it comes from.
#
# ## The library does the same
#
# `mt.train` is that loop, with what a long run needs around it. It reads files, sets aside some
# **validation** pairs on which to watch its progress, and uses a GPU if there is one. It keeps the
# run in a folder, with **checkpoints**: saved states, from which a broken run can go on.
#
# Here it repeats our first 100 steps, the warm-up. (We ask for the paper's schedule, since the
# straight-line one would plan to reach zero by the last step.) Its random numbers are not ours, so
# the losses will be close but not equal.

# %%
with tempfile.TemporaryDirectory() as folder:
    files = Path(folder, "train.en"), Path(folder, "train.de")  # line i of each is a pair
    for file, sentences in zip(files, (english, german), strict=True):
        file.write_text("\n".join(sentences), encoding="utf-8")
    run = Path(folder, "run")
    shape = {"vocab_size": 400, "layers": 2, "d_model": 64, "d_ff": 128, "dropout": 0.05}
    recipe = {"batch_tokens": 1024, "lr": 0.008, "warmup": 100, "schedule": "paper"}
    mt.train(train=files, out=run, max_steps=100, quiet=True, **shape, **recipe)
    print(*sorted(path.name for path in run.glob("[!.]*")))
    log = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]

ours, theirs = np.mean(losses[90:100]), [row["loss"] for row in log if "loss" in row][-1]
print(f"loss over steps 91 to 100: ours {ours:.2f}, the library's {theirs:.2f}")
assert abs(ours - theirs) < 0.5

# %% [markdown]
# ## Real text
#
# The one thing that has to change is the data. (Leave out `shape` and `recipe` too: the defaults
# suit a real corpus.) Multi30k is 29,000 picture captions in English and German, downloaded on
# first use. Your own data can be two files as above, or one table with a pair on each line. This
# cell is optional, and takes ten minutes.

# %%
DATA = None
# DATA = {"dataset": "multi30k-en-de"}
# DATA = {"train": ("my.en", "my.de")}

if DATA is None:
    print("Skipped: choose DATA above to train on real text.")
else:
    real = mt.train(**DATA, out="runs/chapter-9", minutes=10, resume=True)
    print(real.translate(["A dog runs through the snow."]))

# %% [markdown]
# To borrow a GPU for a longer run, use the [Colab notebook](colab.ipynb).
#
# **Read next:** [`optim/adam.py`](../minitransformer/optim/adam.py),
# [`optim/schedules.py`](../minitransformer/optim/schedules.py),
# [`data/batching.py`](../minitransformer/data/batching.py), and `train_step` in
# [`training/step.py`](../minitransformer/training/step.py).
