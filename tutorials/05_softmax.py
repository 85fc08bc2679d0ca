# %% [markdown]
# # 5. Softmax, cross-entropy and label smoothing
#
# A translator writes one token at a time. At each step it gives a score to every token in its
# vocabulary. These scores, called **logits**, can be any real numbers. In this chapter we turn them
# into probabilities, turn the probabilities into a loss, and find that the two together have the
# simplest gradient in the course.
#
# ## From scores to probabilities
#
# Probabilities must be positive and add up to 1. `exp` makes the scores positive, and dividing by
# the total does the rest. This is **softmax**:
#
# $$p_i = \frac{e^{s_i}}{\sum_j e^{s_j}}$$
#
# **Predict:** what happens to the probabilities if we add 10 to every score? And 1,000?

# %%
import numpy as np
from course import check, heatmap, measured_gradient, show, subplots

import minitransformer as mt

np.set_printoptions(precision=3, suppress=True)


def softmax(s):
    e = np.exp(s)
    return e / e.sum(-1, keepdims=True)


words, s = ["dog", "cat", "ball", "the"], np.array([2.0, 1.0, 0.0, -1.0])
with np.errstate(all="ignore"):
    for shift in (0, 10, 1000):
        print(f"+{shift:<5}", softmax(s + shift))
assert np.allclose(softmax(s), mt.ops.softmax(mt.Tensor(s)).data)

# %% [markdown]
# Adding a constant multiplies the top and the bottom of the fraction by the same factor, so only
# the differences between scores matter. But $e^{1000}$ overflows to infinity, and infinity over
# infinity is `nan`, "not a number", which spreads to everything that it touches.
#
# ### Exercise: a softmax that cannot overflow
#
# Since a shift changes nothing, you are free to choose a helpful one. `s` is (N, V): a row of
# scores for each of N predictions. Each row gets its own softmax.


# %%
def stable_softmax(s):
    raise NotImplementedError


check(stable_softmax)

# %% [markdown]
# ## Softmax, backwards
#
# Raising one score takes probability from all the others, so every output depends on every input.
# The table of all those slopes is called the **Jacobian**. Let us measure it. Each row of
# `np.eye(4)` is a single 1 among zeros, so as a `dy` it picks out one probability.

# %%
jacobian = np.array([measured_gradient(softmax, s, dy) for dy in np.eye(4)])  # row i: p_i's slopes
figure, axes = subplots(width=4.8)
heatmap(axes, jacobian, "slopes of softmax", "probability of", "score of", words, words, digits=3)
show(figure, "Raising a score raises its own probability and lowers the others")

# %% [markdown]
# To derive it, take logarithms: $\log p_i = s_i - \log \sum_k e^{s_k}$. Along $s_j$, the first term
# has slope 1 if $i = j$ and 0 otherwise, which we write $[i = j]$. The second has slope
# $e^{s_j} / \sum_k e^{s_k}$, which is $p_j$. And a change in $p_i$ is $p_i$ times the change in its
# logarithm, so
#
# $$\frac{\partial p_i}{\partial s_j} = p_i ([i = j] - p_j)$$
#
# (The curly $\partial$ marks a slope along one input with the others held still.) The score $s_j$
# is used by every $p_i$, so its gradient is a sum over them:
#
# $$ds_j = \sum_i dp_i \cdot p_i ([i = j] - p_j)$$

# %%
p = softmax(s)
assert np.allclose(jacobian, np.diag(p) - np.outer(p, p))
print("with dp all ones, ds is", abs(np.ones(4) @ jacobian))

# %% [markdown]
# With `dp` all ones the gradient is zero, since the probabilities add up to 1 whatever the scores
# are. Chapter 3's naive check would pass a backward that always returned zeros.
#
# ### Exercise: softmax, backwards
#
# With a vocabulary of 37,000, a Jacobian has over a billion entries. Split the sum above into its
# two terms, and return `ds` without building one. `p` and `dp` are (N, V). One line is enough.


# %%
def softmax_backward(p, dp):
    raise NotImplementedError


check(softmax_backward)

# %% [markdown]
# ## Cross-entropy
#
# A good model gives the right token a high probability. So we take as the loss $-\log p$ of that
# token: 0 for a probability of 1, and ever larger as the probability falls. (Our logarithms are all
# natural ones.) A model that guesses evenly among V tokens scores $\log V$, which is a useful
# number to know when you watch training start.
#
# Write the right answer as a list of probabilities $q$, with 1 for the right token and 0 elsewhere
# (a **one-hot** vector). Then the loss is the **cross-entropy**
#
# $$L = -\sum_i q_i \log p_i$$
#
# We have just found that the slope of $\log p_i$ along $s_j$ is $[i = j] - p_j$. Since $q$ adds up
# to 1,
#
# $$ds_j = -\sum_i q_i ([i = j] - p_j) = p_j - q_j$$
#
# The gradient is **what the model said, minus what it should have said**.


# %%
def cross_entropy(s, q):
    return -(q * np.log(softmax(s))).sum()


q = np.array([0.0, 1.0, 0.0, 0.0])  # the right word is "cat"
print(f"loss {cross_entropy(s, q):.3f}, gradient {p - q}")
assert np.allclose(p - q, measured_gradient(lambda s: cross_entropy(s, q), s, dy=1.0))

# %% [markdown]
# ## Label smoothing
#
# With a one-hot $q$ the gradient never reaches zero, because softmax never reaches 1. The model is
# pushed for ever towards greater certainty, although a sentence often has several good
# translations.
#
# So the paper that introduced the Transformer, "Attention Is All You Need" (from here on, just "the
# paper"), takes a share $\epsilon = 0.1$ of the target, and spreads it evenly over all V tokens,
# the right one included:
#
# $$q = (1 - \epsilon) \cdot \text{one-hot} + \epsilon / V$$
#
# **Predict:** we run gradient descent on the four scores themselves. With smoothing, where does the
# probability of "cat" settle? (Where is $p - q$ zero?)

# %%
figure, axes = subplots(width=6)
for smoothing in (0.0, 0.1):
    target, scores, leads = (1 - smoothing) * q + smoothing / 4, np.zeros(4), []
    for _ in range(2000):
        scores -= softmax(scores) - target
        leads.append(scores[1] - scores[0])
    axes.semilogx(range(1, 2001), leads, label=f"smoothing {smoothing}")
    print(f"smoothing {smoothing}: p = {softmax(scores)}, loss {cross_entropy(scores, target):.3f}")
    still_growing = leads[-1] - leads[999] > 0.5
    assert still_growing == (smoothing == 0)
assert np.allclose(softmax(scores), target)
axes.set(xlabel="step", ylabel="lead of the right word's score")
axes.legend()
show(figure, "Without smoothing the scores drift apart for ever")

# %% [markdown]
# With smoothing, the scores stop where $p = q$. Notice that the loss stops well above zero. That is
# why a well-trained model's training loss can look disappointing.
#
# ### Exercise: the loss, backwards, for a real batch
#
# Sentences differ in length, so the short ones in a batch are filled out with **padding**, token 0.
# There is nothing to learn at those positions: they add nothing to the loss.
#
# `p` (N, V) holds the softmax of the logits, and `targets` (N,) the right ids. The loss is the sum
# of the smoothed cross-entropies of the rows whose target is not 0. Return the gradient of the
# logits. `np.eye(V)[targets]` makes one-hot rows.


# %%
def cross_entropy_backward(p, targets, smoothing):
    raise NotImplementedError


check(cross_entropy_backward)

# %% [markdown]
# ## The library does the same
#
# Its `cross_entropy` takes the logits and the id of the right token, which for "cat" is 1. Given a
# batch, it returns the sum of the losses.

# %%
logits = mt.Tensor(s, requires_grad=True)
loss = mt.ops.cross_entropy(logits, np.array(1), smoothing=0.1)
loss.backward()

smoothed = 0.9 * q + 0.1 / 4
print(f"ours:        {cross_entropy(s, smoothed):.4f} {p - smoothed}")
print(f"the library: {loss.item():.4f} {logits.grad}")
assert np.isclose(loss.item(), cross_entropy(s, smoothed))
assert np.allclose(logits.grad, p - smoothed)

# %% [markdown]
# **Read next:** [`ops/softmax.py`](../minitransformer/ops/softmax.py) and
# [`ops/loss.py`](../minitransformer/ops/loss.py). The loss computes $\log p$ straight from the
# scores, because a tiny $p$ can round to 0, which has no logarithm.
