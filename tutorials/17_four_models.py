# %% [markdown]
# # 17. One block, four models
#
# GPT, BERT, ViT and T5 are stacks of the block that you built in chapter 9. They differ in three
# things: what a token is, which tokens may see which, and what the model is asked to predict. We
# train the first three in seconds, and then load real weights into the same code.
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
from course import check, heatmap, show, subplots
from threadpoolctl import threadpool_limits

import minitransformer as mt
from minitransformer.data.grammar import generate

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
show(figure, "Which inputs reach each output of one block")
assert (causal == np.tri(6)).all() and free.all()

# %% [markdown]
# ## GPT: continue the text
#
# Drop the encoder, and with it the decoder's cross-attention. What remains is that block under the
# causal mask. It needs no pairs of sentences, since any text is its own answer, one token later.
# That is why it could be trained on so much.

# %%
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
text = folder / "text.txt"
text.write_text("".join(f"{english}\n" for english, _ in generate(3000)), encoding="utf-8")
small = {"layers": 2, "d_model": 32, "d_ff": 64, "vocab_size": 400, "max_length": 24}
recipe = {"batch_tokens": 512, "lr": 0.015, "warmup": 40, "dropout": 0.0, "threads": 1}
settings = {"train": text, "quiet": True, **small, **recipe}

writer = mt.train_lm(out=folder / "gpt", kind="llama", max_steps=250, **settings)
for temperature in (0, 0.8, 3):
    written = writer.generate("The dog", max_tokens=16, temperature=temperature, seed=0)
    print(f"{temperature:3}: The dog{written}".replace("\n", " / "))

# %% [markdown]
# `kind="llama"` is the same class as `"gpt"`, with four settings that most models now use: RoPE,
# RMS norm (layer norm without the mean), a gated feed-forward layer called SwiGLU, and no biases.
#
# There is no one right continuation, so we do not search for the likeliest, but **sample**. The
# logits are divided by a **temperature** first. At 0 the likeliest token always wins; at 3 almost
# anything can. Thousands of unlikely tokens add up to a real chance of nonsense, so **top-p**
# sampling keeps only the fewest tokens that together hold a probability of `top_p` or more.
#
# ### Exercise: top-p
#
# `p` is sorted, likeliest first. Return it with the other tokens at zero, and summing to 1 again.


# %%
def nucleus(p, top_p):
    raise NotImplementedError


check(nucleus)

# %% [markdown]
# ## BERT: fill in the blanks
#
# Now keep only the encoder. Each token sees the next one, so predicting that would be copying.
# Instead we hide 15% of the tokens behind a special one, `[MASK]`, and ask for them back.
#
# ### Exercise: hide some tokens
#
# `hidden` is true where a token is to be hidden. Return the model's input, with `mask_id` at those
# places, and the labels. A label of 0 is padding, which the loss skips.


# %%
def hide(ids, hidden, mask_id):
    raise NotImplementedError


check(hide)

# %% [markdown]
# Only those 15% teach it anything, so it needs more steps. In return it can use what comes *after*
# a word, which GPT never can.

# %%
filler = mt.train_lm(out=folder / "bert", kind="bert", max_steps=700, **settings)
verbs = []
for ending in ("seen the cat.", "the cat."):
    (guesses,) = filler.fill(f"The dog [MASK] {ending}", top=3)
    print(f"The dog [MASK] {ending:14}", *(f"{word} {p:.2f} " for word, p in guesses))
    verbs.append(guesses[0].text)
assert verbs[0] == "has" != verbs[1]
scratch.cleanup()

# %% [markdown]
# ## ViT: a picture is a sentence of patches
#
# Attention never asked what its vectors stand for. Cut a picture into squares, flatten each, and
# let a linear layer take the embedding's place. One extra token, which stands for no patch,
# gathers from the others, and its last state is classified.
#
# ### Exercise: patches
#
# `picture` is (side, side). Return (patches, P * P): the squares of P by P pixels, in reading
# order, each flattened.


# %%
def patches(picture, P):
    raise NotImplementedError


check(patches)

# %% [markdown]
# Our pictures are 12 by 12, with a shape of a random size at a random place.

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
show(figure, "New pictures, and what the model calls them")
print(f"{(answers == labels).mean():.0%} right")
assert (answers == labels).mean() > 0.9

# %% [markdown]
# ## T5, and real weights
#
# T5 keeps both stacks, so it is nearest to the paper. It learns a number for each range of
# distances and adds that to the scores, where ALiBi has a fixed slope. And it is told its task in
# words, such as "translate English to German:", before the sentence.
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
# look among all 144 heads for the one that best picks the right noun in both.

# %%
sentences = {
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
    tired, wide = sentences.values()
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
    show(figure, "The head that best follows the pronoun")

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
# That is the whole family. Every gradient in these models is one that you derived, or one of five
# more that fit on a screen each.
#
# **Read next:** [`models/gpt.py`](../minitransformer/models/gpt.py),
# [`models/bert.py`](../minitransformer/models/bert.py),
# [`models/vit.py`](../minitransformer/models/vit.py) and
# [`models/t5.py`](../minitransformer/models/t5.py); then
# [`ops/activations.py`](../minitransformer/ops/activations.py), and
# [`decoding/sampling.py`](../minitransformer/decoding/sampling.py).
