# %% [markdown]
# # 15. The paper's experiments, in miniature
#
# The paper ends with two questions. Which parts of the model matter (Table 3)? And can it do
# anything but translate (Table 4)? This chapter asks both, of models that train in seconds. It
# needs chapters 1 to 11, and none of the CUDA ones. By the end you will be able to:
#
# - compute a perplexity, and say what it measures;
# - compare variations of a model, and tell a real difference from chance;
# - turn another task, parsing, into translation, and score the result.
#
# From here on we use the library, `minitransformer`, in place of your file. Chapter 9 showed that
# the two give the same loss and gradients from the same weights. The library adds what experiments
# need: a setting for each choice that your file fixes, a vocabulary of subwords, faster ops, and
# saved runs. The exercises are small functions that you write here, in the chapter itself.
#
# In the settings below, `d_model` is your D, `d_ff` is the width inside the feed-forward layer,
# `batch_tokens` is a batch's size in tokens, and `lr` is the highest learning rate.

# %%
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from course import check, expect, show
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
# ## Perplexity
#
# Besides BLEU, the paper reports **perplexity**, which is $e$ to the power of the mean loss per
# token, without label smoothing. Suppose that a model gives two right tokens the probabilities 1/2
# and 1/8. Their losses are 0.69 and 2.08, the mean is 1.39, and the perplexity is $e^{1.39} = 4$.
# The model is as unsure as if it were choosing evenly among 4 tokens. Lower is better.
#
# ### Exercise: `perplexity`
#
# The array `p` holds the probability that the model gave to each right token. Return one number.


# %%
def perplexity(p):
    raise NotImplementedError


perplexity = check(perplexity)

# %% [markdown]
# A **baseline** is a simple method that shows what a score is worth. Here are two for the German
# side of our toy corpus. One guesses evenly among the words. The other gives each word its share of
# the training text, whatever the context.

# %%
pairs = generate(3000)
german = [word for _, sentence in pairs for word in sentence.split()]
counts, held_out = Counter(german[:-2000]), german[-2000:]
shares = np.array([counts[word] / counts.total() for word in held_out if word in counts])
evenly, by_share = perplexity(np.full(len(shares), 1 / len(counts))), perplexity(shares)
print(f"{len(counts)} words. Perplexity: guessing evenly {evenly:.1f}, by share {by_share:.1f}")
expect(np.isclose(evenly, len(counts)) and 1 < by_share < evenly, "knowing the shares helps")

# %% [markdown]
# ## An ablation
#
# An **ablation** trains a base setting, and then variations that each change one thing, all for
# the same number of steps.
#
# One thing is missing from the paper's table. Two runs of the *same* setting differ too, because
# the **seed** of the random numbers decides the first weights and the order of the batches. So we
# train the base with three seeds, and trust only differences that are well beyond their spread.
#
# `mt.ablate` knows the rows of Table 3, and scales them to our base. We take three: one head in
# place of four (A1), half the width (C4), and no label smoothing (D3).
#
# A model that has trained so briefly may repeat itself and never write its end token. The library
# then warns that a translation was cut at its length limit, and scores what was written. Whether
# you see that warning here depends on how your processor rounds.
#
# **Predict:** which of them *lowers* the perplexity?

# %%
corpus = folder / "pairs.tsv"
corpus.write_text("".join(f"{en}\t{de}\n" for en, de in pairs), encoding="utf-8")
plan = {"rows": ["A1", "C4", "D3"], "base_seeds": 3, "max_steps": 250}
rows = mt.ablate(train=corpus, out=folder / "ablation", **plan, **small, **recipe)

for row in rows:
    perplexities, scores = np.round(row["perplexity"], 2), np.round(row["bleu"])
    print(f"{row['name']:5}{row['change']:21} perplexity {perplexities!s:17} BLEU {scores}")
show(mt.plots.ablation(rows), "A variation counts only if it lies well outside the seeds' band.")

base, one_head, narrow, unsmoothed = rows
for worse in (one_head, narrow):
    assert worse["perplexity"][0] > max(base["perplexity"]) and worse["bleu"][0] < min(base["bleu"])
assert unsmoothed["perplexity"][0] < np.mean(base["perplexity"])

# %% [markdown]
# One head and half the width both hurt, as in the paper, and by more than the seeds differ. They
# hurt far more here, because our base is already too small. Leaving out label smoothing lowers the
# perplexity, again as in the paper: smoothing teaches the model to be less sure than it could be,
# and perplexity counts that against it.
#
# Does it change the BLEU? A variation that lands in or near the shaded band tells us nothing, in
# either direction. It would take more seeds. And a result on a toy grammar need not hold for real
# text: [the manual](../docs/ablation.md) has a Multi30k table.
#
# ## Parsing as translation
#
# A **parse tree** groups a sentence's words into phrases: noun phrases (NP), verb phrases (VP),
# phrases that start with a preposition (PP), and whole sentences (S). A **treebank** is a corpus of
# such trees, written in brackets. Each word has a **tag** for its part of speech, such as NN for a
# noun. **Parsing** is the task of finding a sentence's tree.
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
# That line is the tree **linearised**: flattened into a sequence, with a token for each bracket and
# without the tags. Now parsing is translation from the words into that sequence, and the model
# needs no change.
#
# The search needs one. A translation with a mistake is still a sentence, but a tree with a missing
# bracket or word is not a tree. So at each step we forbid every token that would spoil it, by
# setting its logit to $-\infty$, as a mask does.
#
# ### Exercise: `may_follow`
#
# `written` is the list of tokens so far, such as `["(S", "(NP", "dogs", ")NP"]`, and `length` is
# the number of words in the whole sentence. A token that starts with `(` opens a phrase, one that
# starts with `)` closes one, and any other is a word. Return three truth values: may a phrase open,
# may the next word come, and may a phrase close? Every phrase needs at least one word.
#
# An unwritten phrase, the **root**, encloses the whole sentence. So a word may stand outside all
# the brackets, and the last open phrase may close while words remain.


# %%
def may_follow(written, length):
    raise NotImplementedError


may_follow = check(may_follow)

# %% [markdown]
# To test your rules, we let chance choose among the moves that they allow, until none is left.
# Whatever it chooses, the brackets should match, with every word in its place.


# %%
def random_tree(words):
    written, unread, unclosed = [], list(words), []
    while len(written) < 200 and any(allowed := may_follow(written, len(words))):
        move = pick([move for move, may in enumerate(allowed) if may])
        if move == 0:
            unclosed.append(pick(["S", "NP", "VP", "PP"]))
            written.append(f"({unclosed[-1]}")
        elif move == 1:
            written.append(unread.pop(0) if unread else "?")
        else:
            written.append(f"){unclosed.pop() if unclosed else '?'}")
    return written


def is_tree(written, words):
    depths = np.cumsum([0] + [(token[0] == "(") - (token[0] == ")") for token in written])
    in_order = [token for token in written if token[0] not in "()"] == words
    return in_order and depths.min() == depths[-1] == 0


words = ["the", "dog", "sees", "a", "bird"]
attempts = [random_tree(words) for _ in range(100)]
for written in attempts[:3]:
    print(*written)
expect(all(is_tree(written, words) for written in attempts), "all 100 attempts are trees")

# %% [markdown]
# These are trees, though their phrases make no sense. The library's parser searches under the same
# rules, and a trained model makes the choices.

# %%
data = {"train": folder / "train.mrg", "max_length": 32}
parser = mt.train_parser(out=folder / "parser", max_steps=400, **data, **small, **recipe)
how, which = parser.parse([f"the girl sees a bird with a {noun} ." for noun in ("lamp", "hat")])
show(mt.plots.tree(how), "The model attaches 'with a lamp' to the verb phrase.")
show(mt.plots.tree(which), "The model attaches 'with a hat' to the bird.")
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
# mean, $2PR / (P + R)$, which is high only if both are. If 2 of 3 predicted phrases are right,
# and the true tree has 4, then P is 2/3, R is 1/2 and F1 is 4/7. Punctuation is not counted as a
# word.


# %%
def phrases(written):
    found, starts, position = [], [], 0
    for token in written:
        if token.startswith("("):
            starts.append(position)
        elif token.startswith(")"):
            found.append((token[1:], starts.pop(), position))
        elif token != ".":
            position += 1
    return found


print(phrases(Tree.read(which).linearised()))

# %% [markdown]
# ### Exercise: `bracket_f1`
#
# Both arguments are lists of such phrases, and `true` is never empty. Return a number from 0 to 1.
# A phrase that is predicted twice but true only once is right only once.


# %%
def bracket_f1(predicted, true):
    raise NotImplementedError


bracket_f1 = check(bracket_f1)

# %% [markdown]
# Over a test set, the counts are added up before dividing. So we put every sentence's phrases into
# one list, each marked with its sentence's number. Your random trees serve as a baseline. The
# library has another, the **right-branching** tree, in which a phrase runs from each word to the
# end: (the (dog (sees (a bird)))).


# %%
def pooled(trees):
    return [(number, *phrase) for number, tree in enumerate(trees) for phrase in phrases(tree)]


test = [Tree.read(tree) for tree in trees[:100]]
sentences = [[word.text for word in tree.words()] for tree in test]
true = pooled(tree.linearised() for tree in test)
parsed = [Tree.read(tree).linearised() for tree in parser.parse(map(" ".join, sentences))]
by_chance = [tree for words in sentences if is_tree(tree := random_tree(words), words)]
f1, chance_f1 = (100 * bracket_f1(pooled(guesses), true) for guesses in (parsed, by_chance))

scores = parser.evaluate(folder / "test.mrg")
print(f"the parser's F1: {f1:.1f} by your function, {scores.f1:.1f} by the library's")
print(f"baselines: random trees {chance_f1:.1f}, right-branching {scores.baseline_f1:.1f}")
expect(np.isclose(f1, scores.f1) and chance_f1 < 20, "the two F1s agree, and chance scores little")
assert scores.f1 > 95 > 60 > scores.baseline_f1
scratch.cleanup()

# %% [markdown]
# Real sentences are much harder. [The manual](../docs/parsing.md) trains on a real treebank.
#
# ## Recap
#
# - Perplexity is the exponential of the mean loss: the number of equally likely choices that would
#   leave a model as unsure.
# - An ablation changes one thing at a time. Several seeds show how much of a difference is chance.
# - A task whose answer can be written as a sequence can be treated as translation. Rules in the
#   search keep the answer well formed.
# - A score means little until it stands beside a baseline.
#
# ## Questions
#
# 1. One model reads whole words and has a perplexity of 20. Another reads single letters and has a
#    perplexity of 3. Is the second one better?
# 2. Three seeds of a base model score 60, 61 and 63 BLEU. One run of your variation scores 64. What
#    can you conclude, and what would you do next?
# 3. A parser predicts only one phrase, an S over the whole sentence, and it is right. The true tree
#    has 7 phrases. What are its precision, recall and F1?
#
# **Read next:** [`tasks/parsing/next_bracket.py`](../minitransformer/tasks/parsing/next_bracket.py)
# for the rules of the search, [`scoring/brackets.py`](../minitransformer/scoring/brackets.py) for
# the score, and [`tasks/ablation/variations.py`](../minitransformer/tasks/ablation/variations.py)
# for Table 3.
