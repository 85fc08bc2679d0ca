# %% [markdown]
# # 17. One block, four models
#
# GPT, BERT, ViT and T5 are four well-known models, and each is a stack of the layers that you wrote
# in chapter 9. Such a layer is also called a **block**, which has nothing to do with CUDA's blocks
# of threads. By the end you will be able to:
#
# - say what a token is in each model, which tokens it may see, and what the model predicts;
# - sample text from a model, with a temperature and top-p;
# - prepare the training data for BERT, and the patches for ViT;
# - test a claim about an attention head on sentences that played no part in choosing it.
#
# We use the library. Its `EncoderLayer` is the body of the loop in your `encode`, with settings for
# the choices that your file fixes. We train the first three models in seconds, and then load
# published weights into the same code.
#
# | Model | A token is | It sees | It predicts |
# |---|---|---|---|
# | GPT | a subword | those before it | the next subword |
# | BERT | a subword | all | subwords that were hidden |
# | ViT | a square of pixels | all | the picture's class |
# | T5, and the paper | a subword | all of the source, and the target so far | the next subword |

# %%
import os
import tempfile
from pathlib import Path

import numpy as np
from course import begin, check, expect, finish, heatmap, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt
from minitransformer.data.grammar import generate

my = begin(17)
threadpool_limits(1)
rng = np.random.default_rng(0)

# %% [markdown]
# ## One block, two masks
#
# Take a single encoder layer, and ask the gradient which inputs reach each output.

# %%
block = mt.nn.EncoderLayer(mt.ModelConfig(d_model=16, d_ff=32), rng)


def reach(mask):
    rows = []
    for position in range(6):
        x = mt.Tensor(rng.standard_normal((1, 6, 16), "float32"), requires_grad=True)
        (block(x, mask)[0, position] ** 2).sum().backward()
        rows.append(abs(x.grad[0]).sum(1) > 0)
    return np.array(rows)


causal, free = reach(mt.ops.Mask(causal=True)), reach(mt.ops.Mask())
figure, (left, right) = subplots(2)
heatmap(left, causal, "causal: GPT", "output", "input", digits=0)
heatmap(right, free, "no mask: BERT and ViT", "output", "input", digits=0)
show(figure, "The mask alone decides which inputs reach each output of a block.")
assert (causal == np.tri(6)).all() and free.all()

# %% [markdown]
# ## GPT: continue the text
#
# Drop the encoder, and with it the decoder's cross-attention. What remains is that block under the
# causal mask, and it is **GPT**, the generative pre-trained Transformer. A model that predicts the
# next token of a text is called a **language model**. It needs no pairs of sentences, since any
# text supplies its own labels. That is why it could be trained on so much.

# %%
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
text = folder / "text.txt"
lines = [english for english, _ in generate(3000)]
text.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
small = {"layers": 2, "d_model": 32, "d_ff": 64, "vocab_size": 400, "max_length": 24}
recipe = {"batch_tokens": 512, "lr": 0.015, "warmup": 40, "dropout": 0.0, "threads": 1}
settings = {"train": text, "quiet": True, **small, **recipe}

writer = mt.train_lm(out=folder / "gpt", kind="llama", max_steps=250, **settings)
scratch.cleanup()
print("The dog" + writer.generate("The dog", max_tokens=16, temperature=0))

# %% [markdown]
# `kind="llama"` is the same class as `"gpt"`, with four settings that many later models use.
#
# | Setting | What it changes in your model |
# |---|---|
# | RoPE | It rotates queries and keys, in place of adding sinusoids (chapter 16). |
# | **RMS norm** | Layer norm with no mean or bias: it divides x by its root mean square. |
# | **SwiGLU** | Two linear layers widen x. One result, after an activation, multiplies the other. |
# | No biases | Each linear layer is just a matrix. |
#
# That text took the likeliest token each time. But there is no one right continuation, so it is
# usual to **sample**: to draw each token at random, with the model's probabilities. The logits are
# first divided by a **temperature**. Near 0 the likeliest token always wins, and at 3 almost
# anything can.
#
# Many unlikely tokens add up to a real chance of nonsense. So **top-p** sampling, also called
# **nucleus** sampling, keeps only the fewest tokens that together hold a probability of `top_p` or
# more. With (0.5, 0.3, 0.15, 0.05) and a `top_p` of 0.7, it keeps the first two. They hold 0.8, so
# it divides by that, and draws from (0.625, 0.375, 0, 0).
#
# ### Exercise: `nucleus`
#
# `p` is sorted, likeliest first. Return it with the other tokens at zero, and summing to 1 again.
# A `top_p` of 1 must keep every token, even if rounding leaves their sum just under 1.


# %%
def nucleus(p, top_p):
    raise NotImplementedError


nucleus = check(nucleus)

# %% [markdown]
# Here is the whole sampling loop, with your `softmax` and your `nucleus`. We count how many of the
# words that it writes occur in the training text.
#
# **Predict:** can top-p repair the damage that a high temperature does?


# %%
def sample(prompt, temperature, top_p):
    ids = [my.BOS, *writer.tokenizer.encode([prompt])[0]]
    while len(ids) < 16 and ids[-1] != my.EOS:
        with mt.no_grad():
            logits = writer.model(np.array([ids])).data[0, -1].astype(float)
        p = my.softmax(logits / temperature)
        order = np.argsort(-p)
        ids.append(order[rng.multinomial(1, nucleus(p[order], top_p)).argmax()])
    return writer.tokenizer.decode(ids)


known, real = set(my.words_of(" ".join(lines))), []
for temperature, top_p in [(0.8, 1.0), (2, 1.0), (2, 0.3)]:
    texts = [sample("The dog", temperature, top_p) for _ in range(10)]
    real.append(np.mean([word in known for text in texts for word in my.words_of(text)[2:]]))
    print(f"temperature {temperature:3}, top-p {top_p}: {real[-1]:4.0%} real words. {texts[0]}")
expect(real[1] < min(real[0], real[2]), "a high temperature invents words, and top-p curbs that")

# %% [markdown]
# ## BERT: fill in the blanks
#
# Now keep only the encoder. That is **BERT** (bidirectional encoder representations from
# Transformers). Each token sees the next one, so predicting that would be copying. Instead we hide
# 15% of the tokens behind a special one, `[MASK]`, and ask for them back. A model that is trained
# in this way is called a **masked language model**.
#
# | | | | | | |
# |---|---|---|---|---|---|
# | The text | The | dog | has | seen | it |
# | The model's input | The | dog | [MASK] | seen | it |
# | The labels | PAD | PAD | has | PAD | PAD |
#
# ### Exercise: `hide`
#
# `hidden` has the shape of `ids`, and is true where a token is to be hidden. Return two arrays of
# integers: the model's input, with `mask_id` at those places, and the labels. `PAD` is 0, and the
# loss skips it.


# %%
def hide(ids, hidden, mask_id):
    raise NotImplementedError


hide = check(hide)

# %% [markdown]
# We train with your `hide`, on short sentences, with your own `to_ids` and whole words for tokens.
# The published BERT has learned positions, but RoPE lets our small one learn sooner. Only the
# hidden 15% teach the model anything, so it needs more steps than GPT. In return it can use what
# comes *after* a word, which GPT never can.

# %%
sentences = [words for words in map(my.words_of, lines) if len(words) < 10]
vocabulary = my.new_vocabulary([*sentences, ["[MASK]"]])
config = mt.ModelConfig(vocab_size=len(vocabulary), layers=2, d_model=32, d_ff=64, positions="rope")
filler, corpus = mt.BERT(config, np.random.default_rng(0)), my.to_ids(sentences, vocabulary)
adam, steps = mt.optim.Adam(filler.parameters()), 600
for step in range(1, steps + 1):
    ids = corpus[rng.integers(len(corpus), size=48)]
    hidden = (rng.random(ids.shape) < 0.15) & (ids > my.EOS)
    inputs, labels = hide(ids, hidden, vocabulary["[MASK]"])
    logits = filler(inputs, lengths=(ids != my.PAD).sum(1))
    adam.zero_grad()
    (mt.ops.cross_entropy(logits, labels, ignore=my.PAD) / hidden.sum()).backward()
    adam.step(mt.optim.linear_rate(step, 0.01, 40, step / (steps + 1)))

names, p_has = list(vocabulary), []
for ending in ("seen the cat.", "the cat."):
    ids = my.to_ids([my.words_of(f"The dog [MASK] {ending}")], vocabulary)
    p = my.softmax(filler(ids).data[0, 2])
    print(f"The dog [MASK] {ending:14}", *(f"{names[i]} {p[i]:.2f} " for i in np.argsort(-p)[:3]))
    p_has.append(p[vocabulary["has"]])
expect(p_has[0] > 2 * p_has[1], "'has' is far likelier when 'seen' follows the blank")

# %% [markdown]
# ## ViT: a picture is a sentence of patches
#
# Attention works on any vectors, whatever they stand for. The **vision Transformer**, or ViT, cuts
# a picture into squares, called **patches**. It flattens each into a vector, and a linear layer
# takes the embedding's place. Learned positions tell the model where each patch was. One extra
# token, which stands for no patch, gathers from the others. A last linear layer turns its state
# into a logit for each **class**, or kind of picture.
#
# ### Exercise: `patches`
#
# `picture` is (side, side). Return (patches, P * P): the squares of P by P pixels, in reading
# order, each flattened. If a 4 by 4 picture holds 0 to 15 in reading order and P is 2, the first
# two rows of the result are (0, 1, 4, 5) and (2, 3, 6, 7).


# %%
def patches(picture, P):
    raise NotImplementedError


patches = check(patches)

# %% [markdown]
# Our pictures are 12 by 12, with a shape of a random size at a random place. The published ViT uses
# **GELU** for its activation, which is a ReLU with a smooth bend in place of the corner:
# $x \, P(x)$, where $P(x)$ is the chance that `rng.normal()` is below $x$.

# %%
SHAPES = ["square", "ring", "cross"]


def pictures(count):
    labels, radius = rng.integers(3, size=count), rng.integers(3, 5, (count, 1, 1))
    centre = rng.integers(4, 8, (2, count, 1, 1))
    down, across = abs(np.indices((12, 12))[:, None] - centre)  # each (count, 12, 12)
    edge = np.maximum(down, across)
    ring = abs(np.hypot(down, across) - radius) < 0.6
    cross = (down * across == 0) & (edge <= radius)
    ink = np.choose(labels[:, None, None], [edge == radius, ring, cross])
    return (ink + rng.normal(0, 0.1, ink.shape))[:, None], labels  # (count, 1, 12, 12)


config = mt.ModelConfig(layers=2, d_model=32, d_ff=64, activation="gelu")
vit = mt.ViT(config, rng, side=12, patch=4, classes=3, channels=1)
adam, steps = mt.optim.Adam(vit.parameters()), 300
for step in range(1, steps + 1):
    images, labels = pictures(32)
    adam.zero_grad()
    (mt.ops.cross_entropy(vit(images), labels) / 32).backward()
    adam.step(mt.optim.linear_rate(step, 0.01, 30, step / (steps + 1)))

images, labels = pictures(300)
answers = vit(images).data.argmax(1)
figure, panels = subplots(6, width=8, height=1.7)
two_of_each = [at for shape in range(3) for at in np.flatnonzero(labels == shape)[:2]]
for axes, at in zip(panels, two_of_each, strict=True):
    axes.imshow(images[at, 0], cmap="Blues")
    axes.set(title=SHAPES[answers[at]], xticks=[], yticks=[])
show(figure, "The model names the shape in pictures that it has not seen.")
print(f"{(answers == labels).mean():.0%} right")
assert (answers == labels).mean() > 0.9

# %% [markdown]
# Your `patches` shows one of these pictures as the model reads it. To be sure of that, we put your
# patches through the model's first layer, and compare with what that layer gives inside the model.

# %%
picture = images[two_of_each[2], 0]
tokens = patches(picture, 4)
figure, (left, right) = subplots(2)
heatmap(left, picture.clip(0, 1), "the picture", "row", "column")
left.hlines([3.5, 7.5], -0.5, 11.5, "C1")
left.vlines([3.5, 7.5], -0.5, 11.5, "C1")
heatmap(right, tokens.clip(0, 1), "its nine tokens", "patch", "pixel of the patch")
right.set_xticks([0, 4, 8, 12])
show(figure, "Each square of the picture becomes one row, which is one token.")

with mt.record(vit) as seen:
    vit(picture[None, None])
embedded = tokens @ vit.embedding.weight.data + vit.embedding.bias.data
expect(np.allclose(embedded, seen["embedding"].data[0], atol=1e-4), "the model reads your patches")

# %% [markdown]
# ## T5, and real weights
#
# **T5**, the text-to-text transfer Transformer, keeps both stacks, so it is nearest to the paper.
# It learns a number for each range of distances and adds that to the scores, where ALiBi has a
# fixed slope. And it is told its task in words, such as "translate English to German:", before the
# sentence. The library's translator adds those words for us.
#
# If our layers are right, other people's weights must work in them. The rest of this chapter
# fetches T5, GPT-2 and BERT from Hugging Face, 1.2 GB in all. So it runs only if you ask: install
# with `pip install ".[pretrained]"`, and set `DOWNLOAD` to `True`.

# %%
DOWNLOAD = bool(os.environ.get("COURSE_DOWNLOAD"))
if DOWNLOAD:
    print(mt.Translator.load("google-t5/t5-small").translate(["We built this from scratch."]))
    gpt2, prompt = mt.TextGenerator.load("openai-community/gpt2"), "The best way to learn is"
    print(prompt + gpt2.generate(prompt, max_tokens=12, temperature=0))

# %% [markdown]
# The paper's appendix shows two heads that seem to work out what "its" refers to. Has BERT any?
# In these two sentences one word changes what "it" is. We take the attention *from* "it", and
# look among all 144 heads for the one that best picks the right noun in both. BERT puts a token
# `[CLS]` before each text and `[SEP]` after it, much like your `BOS` and `EOS`.

# %%
examples = {
    "animal": "The animal did not cross the street because it was too tired.",
    "street": "The animal did not cross the street because it was too wide.",
}


def from_it(sentence):
    words, weights = bert.attention(sentence)
    return words, weights[:, :, words.index("it")]  # (layers, heads, keys)


def margin(sentence, right, wrong):
    words, weights = from_it(sentence)
    return weights[..., words.index(right)] - weights[..., words.index(wrong)]


if DOWNLOAD:
    bert = mt.MaskFiller.load("google-bert/bert-base-uncased")
    tired, wide = examples.values()
    both = np.minimum(margin(tired, "animal", "street"), margin(wide, "street", "animal"))
    layer, head = np.unravel_index(both.argmax(), both.shape)
    words, weights = from_it(tired)
    favourites = np.bincount(weights.argmax(-1).ravel())
    for at in np.argsort(-favourites)[:4]:
        print(f"{favourites[at]:3} heads look most at {words[at]}")

    figure, axes = subplots(width=8.5, height=2.2)
    rows = [from_it(sentence)[1][layer, head] for sentence in (tired, wide)]
    title = f'from "it": layer {layer + 1}, head {head + 1}'
    columns = [*words[:-3], "...", *words[-2:]]
    heatmap(axes, rows, title, "", "", ["tired", "wide"], columns, digits=2)
    axes.tick_params("x", labelrotation=45)
    show(figure, "In this head, the attention from 'it' goes to the right noun in both.")

# %% [markdown]
# But we chose that head because it fitted, and among 144 one may fit by luck. As with any choice,
# the test is sentences that played no part in it.

# %%
if DOWNLOAD:
    for start, endings in {
        "The cat did not drink the milk because": {"cat": "it was asleep.", "milk": "it was sour."},
        "The dog did not eat the bread because": {"dog": "it was sick.", "bread": "it was stale."},
        "The car did not cross the bridge because": {
            "car": "it was out of fuel.",
            "bridge": "it was closed.",
        },
    }.items():
        for noun, ending in endings.items():
            words, weights = from_it(f"{start} {ending}")
            chosen = words[weights[layer, head].argmax()]
            print(f"{start + ' ' + ending:62} {noun:7} -> {chosen}")

# %% [markdown]
# It picks the right noun in four of the six, and gets both sentences of only one pair. Once it
# falls back on `[SEP]`, the end mark, which over a third of the heads favoured above. So this head
# has something to do with pronouns, but is no rule for them. A striking attention map is a reason
# to run a test; it is not the result.
#
# ## Recap
#
# - GPT is the block under a causal mask, trained to predict the next token. It writes by sampling.
# - BERT is the block with no causal mask, trained to fill in hidden tokens.
# - ViT is the same encoder with patches for tokens, and T5 is an encoder-decoder like yours.
# - A pattern that was found by searching must be tested on other examples.
#
# ## Questions
#
# 1. What would you remove from your `decode` to make it a GPT, and what would its labels be?
# 2. The probabilities are (0.6, 0.25, 0.1, 0.05). Which tokens does a top-p of 0.9 keep? Does a
#    higher temperature make it keep more tokens or fewer?
# 3. A picture is 224 by 224 pixels. How many patches of 16 by 16 does it have? What happens to the
#    number of attention scores if the patches are 8 by 8?
# 4. Why is the head that we found among 144 weaker evidence than one that was named in advance?
#
# **Read next:** [`models/gpt.py`](../minitransformer/models/gpt.py),
# [`models/bert.py`](../minitransformer/models/bert.py),
# [`models/vit.py`](../minitransformer/models/vit.py) and
# [`models/t5.py`](../minitransformer/models/t5.py); then
# [`ops/activations.py`](../minitransformer/ops/activations.py), and
# [`decoding/sampling.py`](../minitransformer/decoding/sampling.py).

# %%
finish()
