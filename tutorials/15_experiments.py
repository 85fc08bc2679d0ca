# %% [markdown]
# # 15. The paper's experiments, in miniature
#
# The paper ends with two questions. Which parts of the model matter (Table 3)? And can it do
# anything but translate (Table 4)? This chapter asks both, of models that train in seconds. It
# needs chapters 1 to 11, and none of the CUDA ones.

# %%
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from course import check, show
from threadpoolctl import threadpool_limits

import minitransformer as mt
from minitransformer.data.grammar import generate
from minitransformer.data.trees import Tree

threadpool_limits(1)
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
small = {"layers": 1, "d_model": 32, "d_ff": 64, "vocab_size": 400, "batch_tokens": 768}
recipe = {"lr": 0.015, "warmup": 40, "dropout": 0.0, "threads": 1, "quiet": True}

# %% [markdown]
# ## An ablation
#
# An **ablation** trains a base setting, and then variations that each change one thing, all for
# the same number of steps. The paper reports BLEU and **perplexity**, which is $e$ to the power of
# the loss per token, without smoothing. A perplexity of 5 means that the model is as unsure as if
# it were choosing evenly among 5 tokens.
#
# ### Exercise: perplexity
#
# `p` holds the probability that the model gave to each right token.


# %%
def perplexity(p):
    raise NotImplementedError


check(perplexity)

# %% [markdown]
# One thing is missing from the paper's table. Two runs of the *same* setting differ too, because
# the **seed** decides the first weights and the order of the batches. So we train the base with
# three seeds, and trust only differences that are well beyond their spread.
#
# `mt.ablate` knows the rows of Table 3, and scales them to our base. We take three: one head in
# place of four (A1), half the width (C4), and no label smoothing (D3).
#
# **Predict:** which of them *lowers* the perplexity?

# %%
corpus = folder / "pairs.tsv"
corpus.write_text("".join(f"{en}\t{de}\n" for en, de in generate(3000)), encoding="utf-8")
plan = {"rows": ["A1", "C4", "D3"], "base_seeds": 3, "max_steps": 250}
rows = mt.ablate(train=corpus, out=folder / "ablation", **plan, **small, **recipe)

for row in rows:
    perplexities, scores = np.round(row["perplexity"], 2), np.round(row["bleu"])
    print(f"{row['name']:5}{row['change']:21} perplexity {perplexities!s:17} BLEU {scores}")
show(mt.plots.ablation(rows), "Three variations and three seeds of the base, beside the paper")

base, one_head, narrow, unsmoothed = rows
for worse in (one_head, narrow):
    assert worse["perplexity"][0] > max(base["perplexity"]) and worse["bleu"][0] < min(base["bleu"])
assert unsmoothed["perplexity"][0] < np.mean(base["perplexity"])

# %% [markdown]
# One head and half the width both hurt, as in the paper, and by more than the seeds differ. They
# hurt far more here, because our base is already too small. Leaving out label smoothing lowers the
# perplexity, again as in the paper: smoothing teaches the model to be less sure than it could be,
# and perplexity punishes just that.
#
# Does it change the BLEU? A variation that lands in or near the shaded band tells us nothing, in
# either direction. It would take more seeds. And a result on a toy grammar need not hold for real
# text: [the manual](../docs/ablation.md) has a Multi30k table.
#
# ## Parsing as translation
#
# A **parse tree** groups a sentence's words into phrases: noun phrases (NP), verb phrases (VP),
# phrases that start with a preposition (PP), and whole sentences (S). A **treebank** is a corpus of
# such trees, written in brackets, with a tag on each word.
#
# Ours is made up, and has one difficulty. In "the girl sees a bird with a telescope", the PP says
# how she sees, so it belongs to the VP. In "... a bird with a hat" it belongs to the bird.

# %%
pick = random.Random(0).choice


def noun_phrase(nouns=("girl", "boy", "bird", "dog", "horse", "farmer")):
    adjective = pick(["", "", "(JJ small)", "(JJ red)", "(JJ tall)"])
    return f"(NP (DT {pick(['the', 'a'])}) {adjective} (NN {pick(nouns)}))"


def with_a(*nouns):
    return f"(PP (IN with) {noun_phrase(nouns)})"


def sentence():
    verb, thing = f"(VBZ {pick(['sees', 'finds', 'watches'])})", noun_phrase()
    how, which = with_a("telescope", "lamp"), with_a("hat", "scarf")
    rest = pick([thing, f"{thing} {how}", f"(NP {thing} {which})"])
    return f"(S {noun_phrase()} (VP {verb} {rest}) (. .))"


trees = list(dict.fromkeys(sentence() for _ in range(2000)))  # no two alike
(folder / "test.mrg").write_text("\n".join(trees[:100]))
(folder / "train.mrg").write_text("\n".join(trees[100:]))

gold = Tree.read(next(tree for tree in trees if "hat" in tree))
print(*gold.linearised())

# %% [markdown]
# That line is the tree **linearised**: flattened into a sequence, with a token for each bracket.
# Now parsing is translation from the words into that sequence, and the model needs no change.
#
# The search needs one. A translation with a mistake is still a sentence, but a tree with a missing
# bracket or word is not a tree. So at each step we forbid every token that would spoil it, by
# setting its logit to $-\infty$, as a mask does.
#
# ### Exercise: what may come next
#
# `written` is the list of tokens so far, and `length` is the number of words in the sentence.
# Return three truth values: may a phrase open, may the next word come, and may a phrase close?
# Every phrase needs at least one word.


# %%
def may_follow(written, length):
    raise NotImplementedError


check(may_follow)

# %% [markdown]
# With those rules even a model that has taken a single step writes a well-formed tree over the
# right words, though with silly phrases or none. Then we train one properly.

# %%
data = {"train": folder / "train.mrg", "max_length": 32}
words = " ".join(word.text for word in gold.words())
for steps in (1, 400):
    parser = mt.train_parser(out=folder / f"{steps}", max_steps=steps, **data, **small, **recipe)
    (written,) = parser.parse([words])
    guess = Tree.read(written)
    print(f"after {steps} step(s):", *guess.linearised())
    assert [word.text for word in guess.words()] == words.split()

how, which = parser.parse([f"the girl sees a bird with a {noun} ." for noun in ("lamp", "hat")])
show(mt.plots.tree(how), "With a lamp: the PP belongs to the verb phrase")
show(mt.plots.tree(which), "With a hat: the PP belongs to the bird")
assert (how.count("(NP (NP"), which.count("(NP (NP")) == (0, 1)

# %% [markdown]
# To get these right, the decoder must open the outer NP *before* it writes "a bird", because of a
# word that comes later. It can, since cross-attention sees the whole sentence.
#
# ## Scoring trees
#
# Describe each phrase by its label, its first word and the word after its last. A predicted phrase
# is right if the true tree has the same one. **Precision** is the share of predicted phrases that
# are right, and **recall** the share of true phrases that were found. **F1** is their harmonic
# mean, $2PR / (P + R)$, which is high only if both are. Punctuation is not counted as a word.


# %%
def phrases(tree):
    found, starts, position = [], [], 0
    for token in tree.linearised():
        if token.startswith("("):
            starts.append(position)
        elif token.startswith(")"):
            found.append((token[1:], starts.pop(), position))
        elif token != ".":
            position += 1
    return found


print(phrases(Tree.read(which)))

# %% [markdown]
# ### Exercise: F1
#
# Both arguments are lists of such phrases. Return a number from 0 to 1. A phrase that is predicted
# twice but true only once is right only once.


# %%
def bracket_f1(predicted, true):
    raise NotImplementedError


check(bracket_f1)

# %% [markdown]
# Over a test set, the counts are added up before dividing. The library does the same, and also
# scores a **baseline** that has learned nothing: it just nests phrases to the right.

# %%
test = [Tree.read(tree) for tree in trees[:100]]
guesses = parser.parse(" ".join(word.text for word in tree.words()) for tree in test)
right = total = 0
for tree, written in zip(test, guesses, strict=True):
    predicted, true = Counter(phrases(Tree.read(written))), Counter(phrases(tree))
    right, total = right + (predicted & true).total(), total + predicted.total() + true.total()

scores = parser.evaluate(folder / "test.mrg")
print(f"F1: ours {200 * right / total:.1f}, the library's {scores.f1:.1f}")
print(f"baseline {scores.baseline_f1:.1f}")
assert np.isclose(200 * right / total, scores.f1) and scores.f1 > 95 > 60 > scores.baseline_f1
scratch.cleanup()

# %% [markdown]
# Real sentences are much harder. [The manual](../docs/parsing.md) trains on a real treebank.
#
# **Read next:** [`tasks/parsing/next_bracket.py`](../minitransformer/tasks/parsing/next_bracket.py)
# for the rules of the search, [`scoring/brackets.py`](../minitransformer/scoring/brackets.py) for
# the score, and [`tasks/ablation/variations.py`](../minitransformer/tasks/ablation/variations.py)
# for Table 3.
