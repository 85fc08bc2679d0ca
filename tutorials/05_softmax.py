# %% [markdown]
# # 5. Softmax and cross-entropy
#
# Chapter 4's network chose between two answers. A translator must choose its next token from a
# whole vocabulary. In this chapter you write the last step of the model, and the loss that trains
# all the rest. You will be able to:
#
# - turn scores into probabilities with softmax, without overflow;
# - derive the gradients of softmax and of the cross-entropy loss;
# - explain label smoothing, and leave padding out of a loss;
# - train a model that predicts the next word.

# %%
import numpy as np
from course import begin, check, drawings, expect, finish, heatmap, show, subplots
from course.slopes import measured_gradient

my = begin(5)
rng = np.random.default_rng(0)
np.set_printoptions(precision=3, suppress=True)
show(drawings.architecture("output"), "This chapter turns the model's word scores into a loss.")

# %% [markdown]
# ## From scores to probabilities
#
# The model's last layer gives one score to each of the V tokens in the vocabulary. These scores are
# called **logits**, and they can be any real numbers. We want probabilities, which are never
# negative and add up to 1. **Softmax** makes them in two steps. It takes the exponential of each
# score $s_i$, which is always positive, and then divides each by their total:
#
# $$p_i = \frac{e^{s_i}}{\sum_k e^{s_k}}$$
#
# We will use one small example throughout, with a vocabulary of three words.
#
# | | dog | cat | ball | Total |
# |---|---|---|---|---|
# | Score $s$ | 2 | 1 | 0 | |
# | $e^s$ | 7.389 | 2.718 | 1 | 11.107 |
# | $p = e^s / 11.107$ | 0.665 | 0.245 | 0.090 | 1 |

# %%
words, s = ["dog", "cat", "ball"], np.array([2.0, 1.0, 0.0])
e = np.exp(s)
stages = {"scores": s, "their exponentials": e, "divided by the total": e / e.sum()}
figure, axes = subplots(3, width=8, height=2.5)
for panel, (title, values) in zip(axes, stages.items(), strict=True):
    panel.bar_label(panel.bar(words, values, color=drawings.COLOURS["output"]), fmt="%.3f")
    panel.set(title=title, ylim=(0, 1.2 * values.max()))
show(figure, "Softmax keeps the order of the scores, and makes them positive with a total of 1.")

# %% [markdown]
# The highest score gets the most probability, but not all of it, which is why this maximum is
# called soft.
#
# **Predict:** what happens to the probabilities if we add 10 to every score? And 1,000?

# %%
with np.errstate(all="ignore"):  # this hides NumPy's warnings
    for shift in (0, 10, 1000):
        e = np.exp(s + shift)
        print(f"+{shift:<5}", e / e.sum())

# %% [markdown]
# Adding a constant $c$ changes nothing, because $e^{s + c} = e^s e^c$, and the factor $e^c$
# cancels:
#
# $$\frac{e^{s_i} e^c}{\sum_k e^{s_k} e^c} = \frac{e^{s_i}}{\sum_k e^{s_k}}$$
#
# But the largest float is about $e^{709}$, so $e^{1000}$ **overflows** to infinity. Infinity
# divided by infinity is `nan`, "not a number", and any calculation with a `nan` in it gives `nan`.
#
# We are free to choose the shift, so we subtract the largest score. That turns (1002, 1001, 1000)
# into (0, -1, -2). No exponential is then above 1, and the total is at least 1.
#
# ### Exercise: `softmax`
#
# `s` may have any number of axes. Each row, along the last axis, gets its own shift and its own
# total. `max` takes an axis and `keepdims` just as `sum` does. With `keepdims=True`, the maxima of
# a (2, 3) array have the shape (2, 1), and so each is broadcast along its own row.

# %%
check("softmax")

# %% [markdown]
# ## The slopes of softmax
#
# Raising one score takes probability from all the others, so every output depends on every input.
# The table of the slopes of each output along each input is called the **Jacobian**. Let us measure
# it. Each row of `np.eye(3)` is a single 1 among zeros, so as a `dy` it picks out one probability.

# %%
jacobian = np.array([measured_gradient(my.softmax, s, dy) for dy in np.eye(3)])
figure, axes = subplots(width=4.4, height=3)
heatmap(axes, jacobian, "the Jacobian", "probability of", "score of", words, words, digits=3)
show(figure, "Raising a score raises its own probability, and lowers the others.")

# %% [markdown]
# We derive these numbers in three steps. Logarithms make it easier, and ours are all natural ones.
#
# **Step 1: take the logarithm.** Call the total $Z = \sum_k e^{s_k}$. The logarithm of a fraction
# is a difference, and $\log e^s = s$, so
#
# $$\log p_i = s_i - \log Z$$
#
# **Step 2: differentiate it along one score $s_j$,** holding the others constant. That is a partial
# derivative, which is written with $\partial$ in place of $d$. The first term, $s_i$, has the slope
# 1 if $i$ is $j$, and 0 otherwise. We write that as $[i = j]$. In the second term, the slope of
# $\log Z$ is $1 / Z$ times the slope of $Z$, by the chain rule. Only one term of $Z$ contains
# $s_j$, and its slope is $e^{s_j}$. So
#
# $$\frac{\partial \log p_i}{\partial s_j} = [i = j] - \frac{e^{s_j}}{Z} = [i = j] - p_j$$
#
# Along the score of "dog", $\log p_{dog}$ has the slope 1 - 0.665 = 0.335, and $\log p_{cat}$ has
# the slope 0 - 0.665.
#
# **Step 3: undo the logarithm.** We have the slope of $\log p_i$, and want that of $p_i$. Since
# $p_i = \exp(\log p_i)$, and exp is its own derivative, the chain rule says to multiply by $p_i$:
#
# $$\frac{\partial p_i}{\partial s_j} = p_i ([i = j] - p_j)$$
#
# For "dog" that is 0.665 × 0.335 = 0.223, and for "cat" it is 0.245 × -0.665 = -0.163. You will
# find both in the first column of the figure.
#
# ## Softmax, backwards
#
# The backward function is given $dp$, the slope of the loss along each probability, and must return
# $ds$. The score $s_j$ is used by every $p_i$, and the gradients from a value's uses add up:
#
# $$ds_j = \sum_i dp_i \cdot p_i ([i = j] - p_j)$$
#
# A vocabulary of 37,000 has a Jacobian of over a billion entries, so we simplify this sum instead
# of building one. Multiply out the bracket:
#
# $$ds_j = \sum_i dp_i p_i [i = j] - \sum_i dp_i p_i p_j$$
#
# In the first sum, every term is 0 except the one with $i = j$. In the second, $p_j$ is the same in
# every term, so it moves in front:
#
# $$ds_j = dp_j p_j - p_j \sum_i dp_i p_i = p_j (dp_j - a)$$
#
# Here $a$ stands for $\sum_i dp_i p_i$. It is the average of $dp$, weighted by $p$, and it is the
# same for every $j$. With $dp = (3, 1, 0)$ it is 3 × 0.665 + 1 × 0.245 + 0 × 0.090 = 2.240.
#
# | | dog | cat | ball |
# |---|---|---|---|
# | $dp - a$ | 0.760 | -1.240 | -2.240 |
# | $ds = p (dp - a)$ | 0.505 | -0.304 | -0.202 |
#
# ### Exercise: `softmax_backward`
#
# `p` and `dp` have the same shape, and each row has its own $a$. Attention will use this function.

# %%
check("softmax_backward")

# %%
p, dp = my.softmax(s), np.array([3.0, 1.0, 0.0])
print("from the formula:", my.softmax_backward(p, dp), " from the Jacobian:", dp @ jacobian)
expect(np.allclose(my.softmax_backward(p, dp), dp @ jacobian), "the two gradients agree")

# %% [markdown]
# ## The loss
#
# The label is now the id of the right token. A good model gives that token a high probability, so
# our loss is $-\log p$ of the label. It is 0 for a probability of 1, and grows without limit as the
# probability falls.

# %%
figure, axes = subplots(width=5.5, height=2.8)
grid = np.linspace(0.02, 1, 100)
axes.plot(grid, -np.log(grid), color="grey")
for word, x, y in zip(words, p, -np.log(p), strict=True):
    axes.plot(x, y, "o", color=drawings.COLOURS["output"])
    axes.text(x + 0.02, y + 0.1, f"{y:.3f} if the label is {word}")
axes.set(xlabel="probability given to the label", ylabel="loss", xlim=(0, 1.1))
show(figure, "The less probability the model gives to the right word, the greater is its loss.")

# %% [markdown]
# A model that guesses evenly gives each token $1 / V$, so its loss is $\log V$. That is the number
# to compare with when you watch training start.
#
# We must not calculate $p$ and then take its logarithm. For the scores (0, -1000), the second
# probability rounds to 0, whose logarithm is minus infinity, although the true answer is -1000.
# Step 1 gave us a safe route, $\log p_i = s_i - \log Z$, which is called **log-softmax**. We shift
# first, as before. Our scores become (0, -1, -2), with $Z$ = 1 + 0.368 + 0.135 = 1.503 and
# $\log Z$ = 0.408. So $\log p$ is (-0.408, -1.408, -2.408), as in the figure.
#
# ### Exercise: `log_softmax`
#
# Follow that calculation for each row of `s`. The natural logarithm is `np.log`.

# %%
check("log_softmax")

# %% [markdown]
# ## Cross-entropy and its gradient
#
# Write the label as the probabilities $q$ that we want: 1 for the right token, and 0 for the
# others. Such a vector is called **one-hot**. For "cat" it is (0, 1, 0). Our loss is then the
# **cross-entropy** between $q$ and $p$:
#
# $$L = -\sum_i q_i \log p_i$$
#
# For "cat" that is 0 × 0.408 + 1 × 1.408 + 0 × 2.408 = 1.408, as before. To find its gradient, we
# put in the slope of $\log p_i$ from step 2, and multiply out the bracket again:
#
# $$ds_j = -\sum_i q_i ([i = j] - p_j) = -\sum_i q_i [i = j] + p_j \sum_i q_i$$
#
# The first sum keeps only $q_j$. The second sum is 1, because $q$ holds probabilities. So
#
# $$ds_j = p_j - q_j$$
#
# The gradient is **the prediction minus the target**. For "cat" it is (0.665, 0.245 - 1, 0.090).
# Gradient descent subtracts it, which raises the score of "cat" and lowers the other two.

# %%
q = np.array([0.0, 1.0, 0.0])
measured = measured_gradient(lambda s: -q @ my.log_softmax(s), s, dy=1.0)
print("p - q:", p - q, " measured:", measured)
expect(np.allclose(p - q, measured), "the gradient of the cross-entropy is p - q")

# %% [markdown]
# ## Label smoothing
#
# With a one-hot $q$ the gradient never reaches zero, because softmax never reaches 1. The model is
# pushed for ever towards greater certainty, although a sentence often has several good
# translations. **Label smoothing** takes a share $\epsilon$ of the target, and spreads it evenly
# over all V tokens, the right one included:
#
# $$q = (1 - \epsilon) \cdot \text{one-hot} + \epsilon / V$$
#
# The paper uses $\epsilon = 0.1$. For "cat", (0, 0.9, 0) plus 0.1 / 3 gives (0.033, 0.933, 0.033).
# This $q$ still adds up to 1, which is all that our derivation needed, so the gradient is $p - q$.
#
# ### Exercise: `smoothed_labels`
#
# `labels` holds ids, in any shape, and `smoothing` is $\epsilon$. You need `logits` only for V, the
# size of its last axis. For one label, `1 == np.arange(3)` gives (False, True, False), which counts
# as (0, 1, 0) in arithmetic. To compare many labels at once, first give them a last axis of size 1,
# with `labels[..., None]`. In an index, the three dots stand for all the axes that an array has.

# %%
check("smoothed_labels")

# %% [markdown]
# **Predict:** we run gradient descent on the three scores themselves. With smoothing, where does
# the probability of "cat" settle? (Where is $p - q$ zero?)

# %%
figure, axes = subplots(width=5.5, height=2.8)
for smoothing in (0.0, 0.1):
    scores, leads = np.zeros(3), []
    q = my.smoothed_labels(scores, np.array(1), smoothing)
    for _ in range(2000):
        scores = scores - (my.softmax(scores) - q)
        leads.append(scores[1] - scores[0])
    axes.semilogx(range(1, 2001), leads, label=f"smoothing {smoothing}")
    loss = -q @ my.log_softmax(scores)
    print(f"smoothing {smoothing}: p = {my.softmax(scores)}, loss {loss:.3f}")
    expect((leads[-1] - leads[999] < 0.5) == (smoothing > 0), "only smoothing stops the scores")
axes.set(xlabel="step", ylabel="score of cat - score of dog")
axes.legend()
show(figure, "Without smoothing, the scores move apart for ever. With it, they stop where p = q.")

# %% [markdown]
# With smoothing, even a perfect model has a loss well above zero. Remember that in chapter 10.
#
# ## The loss of a batch
#
# A batch has a label at each position of each sentence, so the labels are (B, T) and the logits
# (B, T, V). Sentences differ in length, so the short ones are filled out with **padding**, a token
# whose id is `PAD`, or 0. There is nothing to learn there. The batch's loss is the average over the
# N positions whose label is not `PAD`.
#
# Here are three positions, without smoothing. All have the scores (2, 1, 0), and id 0 is now
# padding.
#
# | Label | Its loss | $p - q$ | Gradient of the average, with N = 2 |
# |---|---|---|---|
# | 1 | 1.408 | (0.665, -0.755, 0.090) | (0.333, -0.378, 0.045) |
# | 2 | 2.408 | (0.665, 0.245, -0.910) | (0.333, 0.122, -0.455) |
# | `PAD` | left out | | (0, 0, 0) |
#
# The average is (1.408 + 2.408) / 2 = 1.908. Each real position enters it with the factor $1 / N$,
# so its gradient is $(p - q) / N$.
#
# ### Exercise: `cross_entropy`
#
# Use `smoothed_labels` and `log_softmax` to find the loss at every position, and then average the
# real ones. `labels != PAD` is an array of True and False. As an index, such an array picks out the
# entries where it is True, and its `sum()` counts them.

# %%
check("cross_entropy")

# %% [markdown]
# ### Exercise: `cross_entropy_backward`
#
# Return the table's last column, times `dy` as the chain rule requires. Multiplying by False gives
# 0, but `labels != PAD` needs a last axis of size 1 before it can multiply the rows.

# %%
check("cross_entropy_backward")

# %%
logits, labels = np.array([s, s, s]), np.array([1, 2, my.PAD])
print(f"loss {my.cross_entropy(logits, labels, 0.0):.3f}, and its gradient:")
print(my.cross_entropy_backward(logits, np.array(1.0), labels, 0.0))

# %% [markdown]
# ## Predict the next word
#
# A model that gives probabilities for the next token is a **language model**. The simplest, a
# **bigram model**, looks only at the previous token. Ours is an embedding table of shape (V, V), in
# which each word's row gives the logits for the word after it. Two more special tokens mark where a
# sentence starts and ends.

# %%
text = ["the dog sees the cat", "the dog runs", "the cat sleeps", "the dog sees the ball"]
names = ["(pad)", "(start)", "(end)", "the", "dog", "cat", "ball", "sees", "runs", "sleeps"]
ids = np.full((4, 7), my.PAD)
for row, sentence in zip(ids, text, strict=True):
    tokens = ["(start)", *sentence.split(), "(end)"]
    row[: len(tokens)] = [names.index(token) for token in tokens]
inputs, labels = ids[:, :-1], ids[:, 1:]  # each label is the token after its input
print("inputs:", *(f"{names[i]:8}" for i in inputs[1]))
print("labels:", *(f"{names[i]:8}" for i in labels[1]))

# %% [markdown]
# **Predict:** "the" occurs six times. What probability will "dog" have after it? And what is the
# loss at the first step, when the table is all zeros?

# %%
table, losses = my.Tensor(np.zeros((10, 10))), []
for _ in range(500):
    logits = my.apply(my.embedding, my.embedding_backward, table, ids=inputs)  # (B, T, V)
    loss = my.apply(my.cross_entropy, my.cross_entropy_backward, logits, labels=labels, smoothing=0)
    my.backpropagate(loss)
    table.data = table.data - 1.0 * table.grad
    losses.append(float(loss.data))
print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}. log V is {np.log(10):.3f}.")

learned = my.softmax(my.embedding(table.data, np.arange(10)))  # (V, V)
seen = [1, *range(3, 10)]  # no word ever follows (pad) or (end)
figure, axes = subplots(width=7.5, height=3.6)
rows = [names[i] for i in seen]
heatmap(axes, learned[seen], "", "previous token", "next token", rows, names, digits=2, top=1)
show(figure, "Each row holds the probabilities that the model has learned for the next token.")
expect(np.allclose(learned[3, 4:7], [3 / 6, 2 / 6, 1 / 6], atol=0.01), "it learns the frequencies")

# %% [markdown]
# After "the", the text has "dog" three times, "cat" twice and "ball" once, and the model has
# learned 3/6, 2/6 and 1/6. It never counted anything. That row's gradient is the sum of $p - q$
# over the six positions, which is zero just when $p$ is the average of their six one-hot vectors.
#
# The model can write, too. We draw a token at random with its probabilities, and feed it back in.

# %%
for _ in range(5):
    written = [1]  # the id of (start)
    while written[-1] != 2 and len(written) < 12:  # until (end)
        chances = learned[written[-1]]
        written.append(np.argmax(chances.cumsum() > rng.random()))  # a draw with these chances
    print(*(names[i] for i in written))

# %% [markdown]
# Each pair of neighbours is plausible, but a whole sentence need not be, because the model sees
# only one word back. To do better, a position must be able to look at all the others. That is
# attention.
#
# ## Recap
#
# - Softmax turns logits into probabilities. Subtracting the largest logit prevents overflow.
# - Its backward is $ds = p (dp - a)$, where $a$ is the average of $dp$, weighted by $p$.
# - The cross-entropy is $-\sum q \log p$, and its gradient along the logits is $p - q$.
# - Label smoothing mixes the one-hot $q$ with a uniform one. Padding is left out of the average.
#
# ## In PyTorch
#
# `cross_entropy` takes logits, never probabilities. It wants them as (N, V), with a row for each
# position.
#
# ```python
# import torch
# import torch.nn.functional as F
#
# logits = torch.randn(4, 5, dtype=torch.float64, requires_grad=True)
# labels = torch.tensor([2, 4, 1, 0])
# loss = F.cross_entropy(logits, labels, ignore_index=0, label_smoothing=0.1)
# loss.backward()
#
# s, ids = logits.detach().numpy(), labels.numpy()
# assert torch.allclose(logits.softmax(-1), torch.tensor(my.softmax(s)))
# assert torch.allclose(loss, torch.tensor(my.cross_entropy(s, ids, 0.1)))
# assert torch.allclose(logits.grad, torch.tensor(my.cross_entropy_backward(s, 1.0, ids, 0.1)))
# ```
#
# ## Questions
#
# 1. What is the softmax of (0, 0, log 2)? Find the loss and its gradient if the label is the first
#    token, without smoothing.
# 2. Why do the entries of `ds` always add up to 0, whatever `dp` is?
# 3. A model gives the right token a probability of 0.0001. Compare the gradient of that token's
#    logit under the cross-entropy with its gradient under the loss 1 - p.
# 4. The bigram model's loss stops well above 0, even without smoothing. Why? Would more steps help?
#
# **Read next:** the library's [`ops/softmax.py`](../minitransformer/ops/softmax.py) and
# [`ops/loss.py`](../minitransformer/ops/loss.py). Its `cross_entropy` returns the sum of the
# losses, and leaves the division to its caller.

# %%
finish()
