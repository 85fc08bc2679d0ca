# %% [markdown]
# # 11. Decode and judge
#
# A trained model does not give you a translation. It gives probabilities for the next token, and to
# **decode** is to search among them for a good sentence. In this chapter we search, make the search
# cheap, put a number on the result, and look at what the model looked at.
#
# ## Greedy search
#
# The probability of a sentence is the product of its tokens' probabilities. We add their logarithms
# instead, because a long product would round to zero. The obvious search takes the likeliest token
# at every step, until that token is `EOS`.
#
# Here is a toy model, small enough to search by eye. Each row is a **prefix**, the tokens so far.
#
# **Predict:** which sentence does greedy search write? Which is the likeliest?

# %%
import math
from collections import Counter

import numpy as np
from course import check, show, subplots
from course.grammar_model import train_translator

import minitransformer as mt
from minitransformer.data.grammar import generate
from minitransformer.data.lexicon import NOUNS
from minitransformer.scoring.bleu_chrf import score

BOS, EOS = 2, 3
WORDS = {EOS: ".", 4: "the", 5: "a", 6: "dog", 7: "cat", 8: "bird"}
TOY = {
    (): {4: 0.6, 5: 0.4},  # the, a
    (4,): {6: 0.4, 7: 0.35, 8: 0.25},  # the dog, the cat, the bird
    (5,): {6: 0.1, 7: 0.9},  # a dog, a cat
}


def toy(prefix):
    """log P of each next token. After two words, the sentence ends."""
    log_p = np.full(9, -np.inf)
    for token, p in TOY.get(tuple(prefix), {EOS: 1.0}).items():
        log_p[token] = np.log(p)
    return log_p


# %% [markdown]
# ### Exercise: greedy search
#
# `next_log_p(prefix)` is a function like `toy`. Return the list of tokens, with the `EOS`. A model
# may never choose to end, so stop at `limit` tokens in any case.


# %%
def greedy(next_log_p, limit):
    raise NotImplementedError


check(greedy)

# %% [markdown]
# ## Beam search
#
# Greedy search commits to "the", and never learns that "a" had a better future. We cannot try every
# sentence, but we can keep the best few prefixes alive. Their number is the **beam**, and a beam of
# 1 is greedy search.


# %%
def beam_search(next_log_p, beam, limit):
    alive, finished = [(0.0, ())], []
    while alive:
        candidates = [
            (log_p + more, (*prefix, token))
            for log_p, prefix in alive
            for token, more in enumerate(next_log_p(prefix))
            if more > -np.inf
        ]
        alive = []
        for log_p, tokens in sorted(candidates, reverse=True)[:beam]:
            ended = tokens[-1] == EOS or len(tokens) == limit
            (finished if ended else alive).append((log_p, tokens))
    return max(finished)


def toy_batch(prefixes, parents):  # the library asks about many at once; a cache needs `parents`
    return np.array([toy(prefix) for prefix in prefixes])


for beam, expected in ((1, 0.24), (2, 0.36)):
    log_p, tokens = beam_search(toy, beam, limit=5)
    print(f"beam {beam}:", *(WORDS[token] for token in tokens), f" P = {np.exp(log_p):.2f}")
    theirs = mt.beam_search(toy_batch, [5], EOS, beam, alpha=0)[0][0]
    assert theirs.tokens == tokens and np.isclose(np.exp(log_p), expected)

# %% [markdown]
# ## The length penalty
#
# Every token lowers a sentence's probability, so a thorough search favours sentences that stop too
# soon. The paper therefore ranks the finished ones by
#
# $$\text{score} = \frac{\log P}{((5 + \text{length}) / 6)^\alpha}$$
#
# Since $\log P$ is negative, a larger divisor makes a better score. With $\alpha = 0$ nothing
# changes, and the paper uses 0.6.
#
# ### Exercise: choose among the finished
#
# `finished` is a list of `(log_p, tokens)`. The length counts all the tokens. Return the best
# entry's tokens.


# %%
def best_finished(finished, alpha):
    raise NotImplementedError


check(best_finished)

# %% [markdown]
# ## BLEU
#
# To compare searches we need a score. **BLEU** compares the outputs with **references**,
# translations that are known to be good. An **n-gram** is a run of n words. For n from 1 to 4, BLEU
# finds the **precision**: the share of the output's n-grams that are in the reference. It takes the
# geometric mean of the four (the fourth root of their product), and then closes two loopholes.
#
# - "the the the the" would have a perfect precision for single words. So an n-gram counts only as
#   often as the reference has it. This is called **clipping**.
# - A few safe words would score well too. So an output of $c$ words, for a reference of $r > c$,
#   has its score multiplied by $e^{1 - r/c}$, the **brevity penalty**.


# %%
def ngrams(words, n):
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


output = ["der", "Mann", "hat", "dem", "Kind", "den", "Ball", "gegeben"]
reference = ["der", "Mann", "hat", "dem", "Kind", "einen", "roten", "Ball", "gegeben"]

precisions = []
for n in (1, 2, 3, 4):
    matches = ngrams(output, n) & ngrams(reference, n)  # & keeps the lower of the two counts
    precisions.append(matches.total() / ngrams(output, n).total())
    print(f"{n}-grams: {matches.total()} of {ngrams(output, n).total()}")
ours = 100 * math.exp(1 - len(reference) / len(output)) * math.prod(precisions) ** (1 / 4)

theirs = score([" ".join(output)], [" ".join(reference)])
print(f"BLEU: ours {ours:.2f}, the library's {theirs.bleu:.2f}")
assert np.isclose(ours, theirs.bleu)

# %% [markdown]
# ### Exercise: BLEU for a corpus
#
# BLEU is meant for a whole test set, and is not the average of its sentences' scores. Add up the
# matches, the n-grams and the lengths over all the sentences first, and apply the formula once.
# `outputs` and `references` are lists of lists of words. Return a number from 0 to 100.


# %%
def corpus_bleu(outputs, references):
    raise NotImplementedError


check(corpus_bleu)

# %% [markdown]
# ### Three traps
#
# **Predict:** which scores higher, a translation that says the opposite, or one that says the same
# in other words?

# %%
truth = ["Der Mann hat dem Kind heute im Garten einen Ball gegeben."]
opposite = score(["Der Mann hat dem Kind heute im Garten keinen Ball gegeben."], truth)
reworded = score(["Heute gab der Mann dem Kind einen Ball im Garten."], truth)
print(f"1. the opposite {opposite.bleu:.0f}, the same in other words {reworded.bleu:.0f}")

as_words = score(["Der Mann hat dem Kind heute im Garten einen Hut gegeben."], truth)
as_pieces = score(
    ["Der M ann hat dem K ind he ute im G art en ein en Hut ge geb en ."],
    ["Der M ann hat dem K ind he ute im G art en ein en Ball ge geb en ."],
)
print(f"2. one output, as words {as_words.bleu:.0f}, as subwords {as_pieces.bleu:.0f}")

short = score(["Geh heim."], ["Geh heim."])
print(f"3. a perfect short sentence: BLEU {short.bleu:.0f}, chrF {short.chrf:.0f}")
print(short.bleu_signature)
assert opposite.bleu > 2 * reworded.bleu and as_pieces.bleu > as_words.bleu + 5 and short.bleu == 0

# %% [markdown]
# 1. BLEU counts words, and knows nothing of meaning. Read some of your outputs.
# 2. It depends on how the text is cut up. Score plain text, and quote the **signature**, the last
#    line above, which records how it was done. Scores with different signatures or test sets cannot
#    be compared.
# 3. With no 4-grams, it is 0. So the library also reports **chrF**, which counts runs of
#    characters.
#
# ## The search, measured
#
# A model that is sure of every token leaves a search nothing to do. So we run chapter 10's loop for
# only 150 steps. `n_best` runs the library's beam search, and returns the translations with their
# scores.
#
# **Predict:** beam search finds likelier sentences. Will they be longer or shorter? Will they be
# better?

# %%
corpus = generate(6200)
sources, references = zip(*corpus[:200], strict=True)
novice = train_translator(corpus[200:], steps=150)

results = {}
print("beam  alpha  mean score  length / reference  BLEU")
for beam, alpha in [(1, 0), (4, 0), (4, 0.6), (4, 1), (4, 2)]:
    found = [best for (best,) in novice.n_best(sources, 1, beam, alpha)]
    texts = [best.text for best in found]
    mean = np.mean([best.score for best in found])  # with alpha 0, this is log P
    length = len(" ".join(texts).split()) / len(" ".join(references).split())
    bleu = score(texts, references).bleu
    results[beam, alpha] = {"score": mean, "length": length, "bleu": bleu}
    print(f"{beam:4}  {alpha:5}  {mean:10.2f}  {length:18.2f}  {bleu:4.1f}")

narrow, wide, stretched = results[1, 0], results[4, 0], results[4, 2]
assert wide["score"] > narrow["score"] and wide["length"] < narrow["length"]
assert abs(wide["bleu"] - narrow["bleu"]) < 6
assert abs(results[4, 0.6]["length"] - wide["length"]) < 0.1 and stretched["length"] > 1
assert stretched["bleu"] < results[4, 1]["bleu"]

# %% [markdown]
# The beam does its job: compare the scores in the first two rows. But its likelier sentences are
# shorter, and BLEU stays within a few points. Likelier is not the same as better. For this model
# the paper's $\alpha$ hardly changes the length, while an $\alpha$ of 2 rewards rambling. Each
# $\alpha$ has its own scale of scores, so judge it by BLEU, and on validation sentences, never on
# the test set.
#
# ## The KV cache
#
# To write token 20, the decoder reads the 19 before it, as it did a moment ago with 18. But under
# the causal mask a new token changes nothing at earlier positions. So each attention layer can keep
# its keys and values in a **KV cache**, and only the newest token need pass through the model.
#
# ### Exercise: one step with a cache
#
# `q`, `k` and `v` (d,) belong to the newest token, and `keys` and `values` (t, d) to the earlier
# ones. Return the token's attention output (d,), and the new `keys` and `values`.
# `np.vstack([keys, k])` adds a row, and you will need your softmax from chapter 5. Do you need a
# mask?


# %%
def cached_attention(q, k, v, keys, values):
    raise NotImplementedError


check(cached_attention)

# %% [markdown]
# Here is the library's cache, on a fully trained model. We decode greedily, with and without it.
# `no_grad` says that no backward will follow, so no graph is kept.

# %%
translator = train_translator(corpus[200:], steps=400)
model, tokenizer = translator.model, translator.tokenizer
sentence = "I know that the man has given the child a ball."
batch = mt.Batch.of(tokenizer.encode([sentence]), [[]])

with mt.no_grad():
    memory = model.encode(batch.source, batch.source_lengths)
    cache, tokens, work = mt.nn.KVCache(), [BOS], 0
    while tokens[-1] != EOS and len(tokens) < 50:
        afresh = model.decode(np.array([tokens]), memory, batch.source_lengths)
        cached = model.decode(np.array([tokens[-1:]]), memory, batch.source_lengths, cache)
        assert np.allclose(afresh.data[:, -1], cached.data[:, -1], atol=1e-4)
        work += len(tokens)
        tokens.append(int(model.logits(cached).data.argmax()))

print(tokenizer.decode(tokens))
print(f"positions through the decoder: {work} afresh, {cache.length} with the cache")

# %% [markdown]
# ## Where did it look?
#
# Each panel below is one head of cross-attention. A row is a German token being written, and its
# dark cells are the English tokens that the head drew on. (`</s>` is `EOS`.) Find "Mann", "Kind"
# and "Ball", and then the two verbs, which German sends to the end.

# %%
maps = translator.attention(sentence)
show(mt.plots.attention(maps), "Cross-attention of every head for one sentence")

# %% [markdown]
# It is easy to see what you hope to see in one picture, so let us count. Over many sentences, when
# the model writes a German noun, how often is a head's top weight on the English one?

# %%
hits = []
for source in sources:
    maps = translator.attention(source)
    for name, noun in NOUNS.items():
        if maps.source.count(f"▁{name}") == maps.target.count(f"▁{noun.german}") == 1:
            looked_at = maps.cross[:, :, maps.target.index(f"▁{noun.german}")].argmax(-1)
            hits.append(looked_at == maps.source.index(f"▁{name}"))
shares = np.mean(hits, axis=0)  # (layers, heads)

figure, axes = subplots(width=6.4, height=2.8)
axes.bar([f"{layer + 1}, {head + 1}" for layer, head in np.ndindex(shares.shape)], shares.ravel())
axes.set(xlabel="layer, head", ylabel="share of nouns found", ylim=(0, 1.05))
show(figure, "How often each head looks at the noun being translated")
print(f"of {len(hits)} nouns, the best head finds {shares.max():.0%}, the worst {shares.min():.0%}")
assert shares.max() > 0.7

# %% [markdown]
# The best head has learned to line up the nouns of the two languages, although no one told it which
# words go together. Do not expect every row of every head to make such sense. The encoder has
# already mixed each word into its neighbours' vectors, so a head can fetch a word from somewhere
# else. A map shows where a head looked, and not why the model answered as it did.
#
# **Read next:** [`decoding/beam.py`](../minitransformer/decoding/beam.py), which searches many
# sentences at once and stops each as early as it can; `NextToken` in
# [`decoding/next_token.py`](../minitransformer/decoding/next_token.py), which does for a real model
# what `toy_batch` did for ours; and
# [`scoring/bleu_chrf.py`](../minitransformer/scoring/bleu_chrf.py).
