# %% [markdown]
# # 11. Translate and score
#
# A trained model does not give you a translation. It gives probabilities for the next token, and
# **decoding** is the search among them for a good sentence. In this chapter you write the last
# three functions of your file, and then run it by itself. You will be able to:
#
# - write greedy search and beam search, and explain the length penalty;
# - compute BLEU, and say what it cannot tell you;
# - make decoding cheaper with a KV cache;
# - translate a sentence of your own with your own Transformer.

# %%
import textwrap

import numpy as np
import sacrebleu
from course import begin, check, drawings, expect, finish, ours, show, subplots, toy
from course.searches import steps_of
from threadpoolctl import threadpool_limits

my = begin(11)
threadpool_limits(1)
show(drawings.architecture("output"), "Decoding turns the output's probabilities into a sentence.")

# %% [markdown]
# ## Greedy search
#
# The tokens that have been written so far are a **prefix**, and the first prefix is just `BOS`. A
# search needs only one function of the model, which we call `predict`. It takes an array of n
# prefixes of one length. For each, it returns a row with the log-probability of every next token.
#
# Here is a `predict` that is small enough to search by hand. A sentence's probability is the
# product of its tokens' probabilities, so "the cat" has 0.6 × 0.35 × 1 = 0.21. A long product would
# round to zero, so we add logarithms instead, and call the sum the **total**: -0.51 - 1.05 + 0 =
# -1.56.

# %%
WORDS = ["(pad)", "(unknown)", "(start)", "(end)", "the", "a", "dog", "cat", "bird"]
NEXT = {
    "(start)": {"the": 0.6, "a": 0.4},
    "the": {"dog": 0.4, "cat": 0.35, "bird": 0.25},
    "a": {"dog": 0.1, "cat": 0.9},
}


def tiny_predict(prefixes):
    log_p = np.full((len(prefixes), len(WORDS)), -np.inf)
    for row, ids in zip(log_p, prefixes, strict=True):
        for word, p in NEXT.get(WORDS[ids[-1]], {"(end)": 1}).items():
            row[WORDS.index(word)] = np.log(p)
    return log_p


print(tiny_predict(np.array([[my.BOS]])).round(2))

# %% [markdown]
# **Greedy search**, as in chapter 9, takes the likeliest token, the row's `argmax()`, at each step.
#
# ### Exercise: `greedy`
#
# Write this one here in the chapter. Start from `[my.BOS]`, and keep appending the likeliest id
# until that is `my.EOS`. A model may never choose to end, so append at most `limit` ids. Return the
# list, without `BOS` or `EOS`. `np.array([ids])` makes an array that holds one prefix.


# %%
def greedy(predict, limit):
    raise NotImplementedError


greedy = check(greedy)

# %% [markdown]
# **Predict:** which sentence does greedy search write? Which sentence is the likeliest?

# %%
print(*(WORDS[i] for i in greedy(tiny_predict, limit=5)))

# %% [markdown]
# ## Beam search
#
# "the dog" has the probability 0.6 × 0.4 = 0.24, but "a cat" has 0.4 × 0.9 = 0.36. Greedy search
# committed itself to "the", and never saw that. We cannot try every sentence, since 267 words make
# over $10^{24}$ sentences of ten words. **Beam search** keeps the best few prefixes, and their
# number is the **beam width**, or `beam`. A beam of 1 is greedy search.

# %%
tree = steps_of(ours.beam_search, tiny_predict, WORDS, beam=2, limit=5, pruned=3)
show(drawings.beam_tree(tree), 'A beam of 2 keeps "a" for one more step, and so finds "a cat".')

# %% [markdown]
# At each step, every **live** prefix is extended by every token. That gives the **candidates**.
# The best of them are kept, and the rest are **pruned**, or dropped. A kept candidate that ends in
# `EOS` is **finished**, and the other kept ones are the next step's live prefixes.
#
# | Step | Candidates, with the kept ones in bold | Finished |
# |---|---|---|
# | 1 | **the** -0.51, **a** -0.92 | |
# | 2 | **a cat** -0.92 - 0.11 = -1.02, **the dog** -0.51 - 0.92 = -1.43, the cat -1.56, ... | |
# | 3 | **a cat (end)** -1.02 + 0, **the dog (end)** -1.43 + 0 | both |
#
# ### The length penalty
#
# Every token lowers the total, so a thorough search favours sentences that stop too soon. The paper
# therefore ranks the finished ones by a score, whose divisor is called the **length penalty**:
#
# $$\text{score} = \frac{\text{total}}{((5 + \text{length}) / 6)^\alpha}$$
#
# The length counts `EOS` but not `BOS`, so it is the number of the step. With $\alpha = 0$ the
# divisor is 1, and the paper uses 0.6. Totals are negative, so a larger divisor gives a better
# score. Here the longer translation has the lower total, and still wins:
#
# | Total | Length | Penalty | Score |
# |---|---|---|---|
# | -2.0 | 3 | $(8 / 6)^{0.6}$ = 1.19 | -1.68 |
# | -2.4 | 7 | $(12 / 6)^{0.6}$ = 1.52 | -1.58 |
#
# ### Exercise: `beam_search`
#
# This is the longest function in your file, at about 15 lines. Keep two lists of pairs. `live`
# starts as `[(0.0, [BOS])]`, which is a total and its ids, and `finished` starts empty. Then, for
# each `length` from 1 to `limit`:
#
# 1. Put the live prefixes' ids in one array, and call `predict` on it. Row i of the result belongs
#    to live prefix i.
# 2. List the candidates. Each live prefix and each word make one, whose total is the prefix's total
#    plus the word's log-probability, and whose ids are `ids + [word]`.
# 3. Keep the `beam - len(finished)` candidates with the highest totals. A finished translation
#    holds on to its place, so the beam narrows, and the search ends once `beam` have finished.
# 4. Add each kept candidate that ends in `EOS` to `finished`, with its score in place of its total.
#    The other kept candidates replace `live`.
# 5. If nothing is live, leave the loop.
#
# Return the ids of the finished translation with the highest score, without `BOS` or `EOS`. If none
# has finished, use the live prefix with the highest total.
#
# Python compares pairs by their first item, so `sorted(pairs, reverse=True)` puts the best first,
# and `max(pairs)` finds it. Once that works, you can make part 2 quicker. Only a prefix's `beam`
# likeliest words can be kept, and `np.argsort(row)[-beam:]` lists their ids.

# %%
check("beam_search")

# %%
for beam, expected in (1, "the dog"), (2, "a cat"):
    found = " ".join(WORDS[i] for i in my.beam_search(tiny_predict, beam, limit=5))
    print(f"beam {beam}: {found}")
    expect(found == expected, f"a beam of {beam} finds '{expected}'")

# %% [markdown]
# ### A real search
#
# `toy.train_translator` trains a model with your functions, much as chapter 10 did.
# Then `predictor` makes the model's `predict` for one source sentence, as `translate` does in your
# file. It runs the encoder once. At each call it runs the decoder on the prefixes, and keeps only
# the last position, which is the one that predicts the next token.

# %%
translator = toy.train_translator(my)
model, vocabulary, held_out = translator.model, translator.vocabulary, translator.held_out
names = list(vocabulary)  # the word for each id


def predictor(words, model):
    source = my.to_ids([words], vocabulary)
    memory = my.encode(source, model)

    def predict(prefixes):
        states = my.decode(prefixes, memory, source, model)  # (n, length, D)
        return my.log_softmax(my.to_logits(states, model).data[:, -1])

    return predict


predict = predictor(my.words_of("Now the dog sleeps."), model)
tree = steps_of(my.beam_search, predict, names, beam=3, limit=6, pruned=1)
show(drawings.beam_tree(tree), 'This is your search for "Now the dog sleeps.", with a beam of 3.')

# %% [markdown]
# This model is sure of itself, so one path stays far ahead. Even that path loses about 0.1 a token,
# because label smoothing has taught the model to give the right word only 90%.
#
# ## BLEU
#
# **BLEU** scores outputs by comparing them with **references**, which are translations that are
# known to be good. It counts **n-grams**, or runs of n words. The 2-grams of "der Hund sieht die
# Katze" are "der Hund", "Hund sieht", "sieht die" and "die Katze". Five words have 5 - n + 1 of
# them.
#
# ### Exercise: `ngrams`
#
# Return a `Counter`, which is a dictionary of counts: `Counter(["a", "b", "a"])` is
# `{"a": 2, "b": 1}`. A list cannot be a key, so turn each slice of `words` into a tuple.

# %%
check("ngrams")

# %% [markdown]
# The **precision** is the share of the output's n-grams that match one in the reference. "the the
# the" must not get a perfect precision, so an n-gram can match only as often as the reference has
# it. This is called **clipping**. For two counters, `a & b` keeps the lower of each key's counts,
# which does just that, and `.total()` adds up a counter's counts.

# %%
output = my.words_of("der Mann hat dem Kind den Ball gegeben")
reference = my.words_of("der Mann hat dem Kind einen roten Ball gegeben")
for n in (1, 2, 3, 4):
    written, wanted = my.ngrams(output, n), my.ngrams(reference, n)
    print(f"{n}-grams: {(written & wanted).total()} of {written.total()} match")

# %% [markdown]
# BLEU takes the **geometric mean** of these four precisions, which is the fourth root of their
# product. Here the product is 7/8 × 5/7 × 3/6 × 2/5 = 0.125, and its fourth root is 0.595.
#
# A system could raise its precision by writing only the few words that it is sure of. So if the
# output has $c$ words and the reference has $r$, the result is multiplied by the **brevity
# penalty**, $\min(1, e^{1 - r/c})$. Here that is $e^{1 - 9/8} = 0.882$. On a scale from 0 to 100,
#
# $$\text{BLEU} = 100 \times 0.882 \times 0.595 = 52.5$$
#
# ### Exercise: `bleu`
#
# BLEU is meant for a whole test set, and is not the mean of its sentences' scores. `outputs` and
# `references` are lists of sentences, and each sentence is a list of words. For each n, add up the
# matches of every output with its own reference, and divide by the number of n-grams in all the
# outputs. Likewise, $c$ and $r$ count the words of all the sentences. If there is no match for some
# n, BLEU is 0. Take care not to divide by zero when the outputs are very short or empty.

# %%
check("bleu")

# %% [markdown]
# Let us check that example against sacreBLEU, the standard scoring package, and then score your
# translator on 100 held-out sentences.

# %%
metric = sacrebleu.BLEU()
standard = metric.corpus_score([" ".join(output)], [[" ".join(reference)]]).score
print(f"the example: yours {my.bleu([output], [reference]):.2f}, sacreBLEU's {standard:.2f}")
expect(np.isclose(my.bleu([output], [reference]), standard), "your BLEU equals sacreBLEU's")

sources, references = map(list, zip(*held_out[:100], strict=True))
outputs = [my.translate(source, vocabulary, model) for source in sources]
print(f"held-out BLEU: {my.bleu(outputs, references):.1f}")
expect(my.bleu(outputs, references) > 90, "the held-out BLEU is over 90")

# %% [markdown]
# The paper's best English-German model scores 28.4. Yours is not the better translator: each
# sentence of our grammar has exactly one translation, and a sentence from a newspaper has many.
#
# ### Three traps
#
# **Predict:** which scores higher, a translation that says the opposite, or one that says the same
# in other words?


# %%
def score(output, reference, cut=my.words_of):
    return my.bleu([cut(output)], [cut(reference)])


truth = "The man has given the child a ball in the garden today."
opposite = "The man has given the child no ball in the garden today."
reworded = "Today the man gave a ball to the child in the garden."
print(f"1. the opposite {score(opposite, truth):.0f}, other words {score(reworded, truth):.0f}")
print(f"2. the opposite, cut into letters {score(opposite, truth, cut=list):.0f}")
print(f"3. a perfect short sentence {score('Go home.', 'Go home.'):.0f}")
print(metric.get_signature())
expect(score(opposite, truth) > score(reworded, truth), "the opposite scores higher")

# %% [markdown]
# 1. BLEU counts words, and knows nothing of meaning. Always read some of your outputs.
# 2. BLEU depends on how the text is cut into tokens. To publish a score, use sacreBLEU and quote
#    its **signature**, the last line above, which records how it was computed. Scores with
#    different signatures or test sets cannot be compared.
# 3. With no matching 4-gram, BLEU is 0. So the library also reports **chrF**, which counts runs of
#    characters.
#
# ### Does the beam help?
#
# A model that is sure of every token leaves a search nothing to do. So we try the searches on a
# smaller model that has had only 200 steps.
#
# **Predict:** beam search finds likelier sentences. Will they be longer or shorter than greedy
# search's? Will they be better?

# %%
novice, lengths = toy.train_translator(my, steps=200, D=32, layers=1).model, {}
predictors, wanted = [predictor(source, novice) for source in sources[:60]], references[:60]
print("beam  alpha  length / reference's  BLEU")
for beam, alpha in (1, 0), (4, 0), (4, 0.6), (4, 3):
    found = [[names[i] for i in my.beam_search(p, beam, 20, alpha)] for p in predictors]
    lengths[beam, alpha] = sum(map(len, found)) / sum(map(len, wanted))
    print(f"{beam:4}  {alpha:5}  {lengths[beam, alpha]:20.2f}  {my.bleu(found, wanted):4.1f}")
expect(lengths[4, 0] < min(lengths[1, 0], lengths[4, 3]), "an unpenalised beam writes the least")

# %% [markdown]
# With no length penalty, the beam's likelier sentences are shorter than greedy search's. The
# paper's $\alpha$ changes their length only a little, and an $\alpha$ of 3 rewards longer ones.
# BLEU moves by a few points, so the search matters far less than the model does. Choose `beam` and
# `alpha` on a validation set, and never on the test set.
#
# ## The KV cache
#
# To write token 20, `predict` runs the decoder on the whole prefix, nearly all of which it ran on a
# moment ago. But under the causal mask, a new token changes nothing at the earlier positions. All
# that it needs from them is their keys and values. So each self-attention layer can keep those in a
# **KV cache**, and only the newest token has to pass through the decoder. For 20 tokens, that is 20
# positions in place of 1 + 2 + ... + 20 = 210.

# %%
prefix = ["(start)", "Jetzt", "schläft", "der", "Hund"]
show(drawings.kv_cache(prefix), "With a cache, each step computes only one key and one value.")

# %% [markdown]
# ### Exercise: `cached_attention`
#
# Write this one here in the chapter. `q`, `k` and `v` (1, H, 1, d) belong to the newest token, and
# `keys` and `values` (1, H, t, d) to the t earlier ones. Add `k` and `v` at the end of the cache,
# with `np.concatenate([a, b], axis)`. Return that token's `my.attention` (1, H, 1, d), and the
# longer `keys` and `values`. No key lies in the future, so the mask can be `np.array(True)`.


# %%
def cached_attention(q, k, v, keys, values):
    raise NotImplementedError


cached_attention = check(cached_attention)

# %% [markdown]
# This `predict` runs the decoder's layers on the last token alone. It serves one prefix that grows
# by a token at each call, so it suits your `greedy`.


# %%
def cached_predictor(words, model):
    source = my.to_ids([words], vocabulary)
    memory, mask = my.encode(source, model), my.padding_mask(source)
    D, H = memory.data.shape[-1], model.decoder[0].self_attention.layer.heads
    caches = [[np.zeros((1, H, 0, D // H))] * 2 for _ in model.decoder]  # no keys or values yet

    def predict(prefix):
        x = my.Tensor(my.embed(prefix, model, None).data[:, -1:])  # (1, 1, D)
        for w, cache in zip(model.decoder, caches, strict=True):
            own = w.self_attention.layer
            q, k, v = (my.split(my.linear(x, p), H).data for p in (own.query, own.key, own.value))
            y, cache[0], cache[1] = cached_attention(q, k, v, *cache)
            update = my.linear(my.merge(my.Tensor(y)), own.output)
            x = my.add_and_norm(x, update, w.self_attention.norm, None)
            update = my.multi_head_attention(x, memory, mask, w.cross_attention.layer)
            x = my.add_and_norm(x, update, w.cross_attention.norm, None)
            update = my.feed_forward(x, w.feed_forward.layer)
            x = my.add_and_norm(x, update, w.feed_forward.norm, None)
        return my.log_softmax(my.to_logits(x, model).data[:, -1])

    return predict


english = my.words_of("I know that the man has given the child a ball.")
ids = greedy(cached_predictor(english, model), limit=30)
print(*(names[i] for i in ids))
expect(ids == greedy(predictor(english, model), limit=30), "the cache changes no token")

# %% [markdown]
# The library also caches cross-attention's keys and values, which depend only on the source.
#
# ## Where did it look?
#
# The graph that your autograd records holds every op's inputs, so we can take the queries and keys
# from it, and compute the attention weights again. Each panel below is one head of the last layer's
# cross-attention. A row is a German word being written, and its dark cells are the English words
# that the head drew on. Find "Mann", "Kind" and "Ball", and then the two verbs, which German puts
# last.


# %%
def cross_attention(english, german):
    """The weights (layers, H, T, S) while the model writes `german`."""
    source, labels = my.to_ids([english], vocabulary), my.to_ids([german], vocabulary)
    states = my.decode(my.shift_right(labels), my.encode(source, model), source, model)
    graph = sorted(my.topological_order(states), key=lambda y: y.number)
    ops = [y.inputs for y in graph if len(y.inputs) == 3 and y.data.ndim == 4]  # each is q, k, v
    ops = ops[len(model.encoder) + 1 :: 2]  # after the encoder's, self and cross take turns
    mask = my.padding_mask(source)
    return np.concatenate([my.attention_weights(q.data, k.data, mask) for q, k, _ in ops])


german = my.words_of("Ich weiß, dass der Mann dem Kind einen Ball gegeben hat.")
figure, panels = subplots(4, width=10, height=3.6)
for head, weights in enumerate(cross_attention(english, german)[-1]):
    axes = panels[head]
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(english) + 1), [*english, "(end)"], rotation=90)
    axes.set(title=f"head {head + 1}", yticks=[])
panels[0].set_yticks(range(len(german) + 1), [*german, "(end)"])
show(figure, "Cross-attention's weights run from 0, which is white, to 1, which is dark blue.")

# %% [markdown]
# It is easy to see what you hope to see in one picture, so let us count. When the model writes a
# German noun in a held-out sentence, how often is a head's largest weight on the English noun?

# %%
NOUNS = {"dog": "Hund", "cat": "Katze", "man": "Mann", "child": "Kind", "book": "Buch"}
hits = []
for source, target in held_out:
    for noun, translation in NOUNS.items():
        if source.count(noun) == target.count(translation) == 1:
            weights = cross_attention(source, target)[:, :, target.index(translation)]
            hits.append(weights.argmax(-1) == source.index(noun))
shares = np.mean(hits, axis=0)  # (layers, H)
for layer, row in enumerate(shares, start=1):
    print(f"layer {layer}, of {len(hits)} nouns:", *(f"{share:4.0%}" for share in row))
expect(shares.max() > 0.6, "some head finds most of the nouns")

# %% [markdown]
# The best heads have learned to line up the nouns of the two languages, although no one told them
# which words go together. Do not expect every row of every head to make such sense. The encoder has
# already mixed each word into its neighbours' vectors, so a head can fetch a word from somewhere
# else. A map shows where a head looked, and not why the model answered as it did.
#
# ## Your own sentence
#
# The cell below lists the English words that your model knows. Make a sentence of them, and add it
# to the cell. Capitals matter, and so does the full stop. Then try to make the model fail: use a
# word that it does not know, or a kind of sentence that the grammar never makes.

# %%
known = {word for source, _ in toy.word_pairs(my)[0] for word in source}
print(textwrap.fill(" ".join(sorted(known)), 96), end="\n\n")
for sentence in ["Today my old dog wants to play in the garden.", "The zebra sleeps."]:
    print(sentence, "->", translator.translate(sentence))

# %% [markdown]
# ## Run your file by itself
#
# Your file needs nothing from this course or its library, only NumPy and two files of text. The
# first command below runs the library's demo, which leaves its training files in `runs/demo/data`.
# (If that run exists already, you can skip it.) The second checks every function of yours, because
# no function of ours stands in for a blank when the file runs alone.
#
# ```sh
# minitransformer demo
# python tutorials/grade.py my_transformer.py
# python my_transformer.py runs/demo/data/train.en runs/demo/data/train.de "The dog sees the cat."
# ```
#
# It checks its gradients, trains for about a minute, and translates your sentence. Its last line is
# the held-out BLEU, which should be over 90. You wrote the autograd, the layers, the optimiser and
# the search that earned it. Any other two files of aligned lines will do as well, but real text
# needs far more `--steps`, and for that the library is much faster.
#
# ## Recap
#
# - Greedy search takes the likeliest token. Beam search keeps several prefixes, and ranks the
#   finished ones with a length penalty.
# - BLEU is the geometric mean of four clipped n-gram precisions, times a brevity penalty.
# - A KV cache keeps the earlier keys and values, so each token passes through the decoder once.
#
# ## In PyTorch
#
# PyTorch has no beam search or BLEU of its own, and a search needs no gradients, so it runs under
# `torch.no_grad()`. One step takes the `topk` of all the candidates' totals, and `divmod` tells
# which prefix and word each came from. Here is a search of two steps, in which nothing finishes.
#
# ```python
# import torch
#
# table = torch.randn(9, 9, dtype=torch.float64)  # the next word depends only on the last one
# table[:, my.EOS] = -torch.inf
# table = table.log_softmax(-1)
# with torch.no_grad():
#     totals, firsts = table[my.BOS].topk(3)
#     best = (totals[:, None] + table[firsts]).flatten().topk(3).indices
# row, word = divmod(best[0].item(), 9)
#
# ids = my.beam_search(lambda prefixes: table.numpy()[prefixes[:, -1]], beam=3, limit=2)
# assert ids == [firsts[row].item(), word]
# ```
#
# ## Questions
#
# 1. Is beam search sure to find the likeliest sentence? Change `NEXT` so that a beam of 2 misses
#    it.
# 2. Why is the length penalty not needed to compare the candidates within one step?
# 3. The reference is "the cat sees the dog", and the output is "the the the the". What is the
#    precision for single words, with clipping and without? What is BLEU?
# 4. The paper's base model has 6 decoder layers and D = 512. How many numbers does the KV cache of
#    its self-attention hold after 50 tokens? Why are the queries not kept?
#
# The answers are in [answers/11_decoding.md](answers/11_decoding.md).
#
# **Read next:** [`decoding/beam.py`](../minitransformer/decoding/beam.py), which searches many
# sentences at once and stops each as early as it can; `NextToken` in
# [`decoding/next_token.py`](../minitransformer/decoding/next_token.py), which is the library's
# `predict`, with a cache; and [`scoring/bleu_chrf.py`](../minitransformer/scoring/bleu_chrf.py).

# %%
finish()
