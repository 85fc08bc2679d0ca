# %% [markdown]
# # 4. A neural network
#
# You can find the gradient of any calculation. In this chapter you use it to train a neural
# network, on a problem that is small enough to draw. That network turns out to be one of the two
# main parts of a Transformer. You will be able to:
#
# - train a model by gradient descent;
# - explain why a network needs a non-linearity, and build a multilayer perceptron;
# - choose the size of the initial weights;
# - detect overfitting with held-out data.

# %%
import copy

import numpy as np
from course import begin, check, drawings, expect, finish, plots, show

import minitransformer as mt

my = begin(4)
rng = np.random.default_rng(0)

# %% [markdown]
# ## The problem
#
# Each **example** is a point with two features, its coordinates. Its **label** is the answer that
# we want: +1 inside a circle, and -1 outside. The model is told nothing about circles. It sees only
# 200 examples with their labels, which are its **training set**.


# %%
def examples(N, seed, noise=0.0):
    """Points (N, 2) and their labels (N, 1). A label is wrong with the probability `noise`."""
    data_rng = np.random.default_rng(seed)
    points = data_rng.uniform(-2, 2, (N, 2))
    labels = np.where((points**2).sum(-1, keepdims=True) < 1.6**2, 1.0, -1.0)
    return points, np.where(data_rng.random((N, 1)) < noise, -labels, labels)


training = examples(200, seed=2)
show(plots.regions({"": (None, training)}), "About half of the 200 points are inside the circle.")

# %% [markdown]
# ## A model that is too simple
#
# A **neuron** multiplies each input by a weight, adds up the results, and adds one more parameter,
# its **bias**. With the weights (3, -1) and the bias 0.5, the point (1, 2) gives
# $1 \times 3 - 2 \times 1 + 0.5 = 1.5$. We read a positive output as the prediction "inside".
#
# A **linear layer** is O neurons side by side, which all read the same I inputs. Each has one
# column of a matrix $W$ of shape (I, O), and one entry of a vector $b$. The layer computes
# $y = xW + b$.
#
# ### Exercise: `linear`
#
# In your file, `x`, `w.weight` and `w.bias` are tensors, and you return a tensor. Tensors have no
# `@`, so record the product with `apply`, using `np.matmul` and your `matmul_backward`, as at the
# end of chapter 2. They do have `+`. (`w` is a `Weights`, which only holds named parts.)

# %%
check("linear")

# %% [markdown]
# ## The loss
#
# The share of the predictions that have the right sign is the **accuracy**. We cannot train on it,
# because a tiny change to a weight flips no sign, so its gradient is 0. Our loss is the **mean
# squared error** between the N outputs $y_n$ and their labels $t_n$:
#
# $$L = \frac{1}{N} \sum_n (y_n - t_n)^2$$
#
# The outputs (0.5, 1) with the labels (1, -1) give $L = (0.25 + 4) / 2 = 2.125$. Only one term of
# the sum contains $y_n$, and the derivative of $(y_n - t_n)^2$ is $2 (y_n - t_n)$. With the factor
# $1 / N$, the two slopes in our example are -0.5 and 2.
#
# ### Exercise: `squared_error_backward`
#
# Here in the chapter, return the gradient of `outputs`. N is `outputs.size`, and `dy` is one
# number.


# %%
def squared_error(outputs, labels):
    return np.mean((outputs - labels) ** 2)


def squared_error_backward(outputs, dy, labels):
    raise NotImplementedError


squared_error_backward = check(squared_error_backward)

# %% [markdown]
# ## Gradient descent
#
# An **optimiser** is a rule that uses the gradients to update the parameters. The simplest is
# **gradient descent**. It moves each parameter against its gradient, by the gradient times a small
# number, the **learning rate**. With the rate 0.1, a weight of 3 whose gradient is 2 becomes 2.8,
# and one whose gradient is -2 becomes 3.2. If the rate is too small, training is slow. If it is too
# large, each step overshoots, and the loss grows.
#
# ### Exercise: `descent_step`
#
# Here in the chapter, return the weights after one step. Leave the array that you are given as it
# is.


# %%
def descent_step(weight, grad, rate):
    raise NotImplementedError


descent_step = check(descent_step)

# %% [markdown]
# Here is the **training loop**: forward pass, backward pass, update. Every training run in this
# course has this form. A model is a function of `x` and `w`, and `my.parameters` finds the tensors
# in `w`. We also write a function that scores a model, and one that wraps a matrix as a layer.


# %%
def train(model, w, data, steps, rate=0.1):
    (points, labels), weights, losses = data, my.parameters(w).values(), []
    for _ in range(steps):
        outputs = model(my.Tensor(points), w)
        loss = my.apply(squared_error, squared_error_backward, outputs, labels=labels)
        my.backpropagate(loss)
        for weight in weights:
            weight.data = descent_step(weight.data, weight.grad, rate)
        losses.append(float(loss.data))
    return losses


def predictor(model, w):
    return lambda points: model(my.Tensor(points), w).data


def score(model, w, data):
    """The loss and the accuracy."""
    outputs, labels = predictor(model, w)(data[0]), data[1]
    return squared_error(outputs, labels), np.mean(np.sign(outputs) == labels)


def layer(weight):
    return my.Weights(weight=my.Tensor(weight), bias=my.Tensor(np.zeros(weight.shape[1])))


one = layer(rng.normal(size=(2, 1)))
losses = train(my.linear, one, training, steps=200)
loss, accuracy = score(my.linear, one, training)
print(f"The loss went from {losses[0]:.2f} to {loss:.2f}. The accuracy is {accuracy:.0%}.")
expect(loss > 0.9 and accuracy < 0.65, "a linear model does little better than guessing")

# %% [markdown]
# A model that always said 0 would have a loss of 1, and guessing would be right half of the time.
# Ours is hardly better. Its **decision boundary**, where the output changes sign, is a straight
# line, and no line separates the inside of a circle from the outside. A model that cannot even fit
# its training set is **underfitting**.
#
# Let us add a layer. The first widens the 2 features to 16, and the second narrows those to 1. The
# 16 numbers in between are neither inputs nor outputs, so they are called a **hidden layer**.
#
# **Predict:** this model has 65 parameters, and the first had 3. How much better will it be?


# %%
def two_linear_layers(x, w):
    return my.linear(my.linear(x, w.widen), w.narrow)


def network(H, draw):
    """Weights for H hidden neurons. `draw(d_in, d_out, rng)` makes each matrix."""
    return my.Weights(widen=layer(draw(2, H, rng)), narrow=layer(draw(H, 1, rng)))


def normal(size):
    return lambda d_in, d_out, rng: size * rng.normal(size=(d_in, d_out))


two = network(16, normal(0.3))
train(two_linear_layers, two, training, steps=200)
print(
    f"One layer has the loss {loss:.4f}, and two {score(two_linear_layers, two, training)[0]:.4f}."
)
expect(abs(score(two_linear_layers, two, training)[0] - loss) < 1e-3, "two layers are no better")

# %% [markdown]
# It is no better at all. With single numbers, $h = 2x + 1$ followed by $y = 3h - 4$ is just
# $y = 6x - 1$. The same holds for matrices:
#
# $$y = (x W_1 + b_1) W_2 + b_2 = x (W_1 W_2) + (b_1 W_2 + b_2)$$
#
# That is one linear layer, with the weight $W_1 W_2$ and the bias $b_1 W_2 + b_2$. **Two linear
# layers are one linear layer**, and so are a hundred.
#
# ## One more idea: a non-linearity
#
# To stop the layers from merging, we put a function that is not a straight line between them, and
# apply it to each entry. It is called a **non-linearity** or an **activation function**, and its
# outputs are **activations**. The Transformer uses the **ReLU**, or rectified linear unit, which
# keeps a positive number and replaces a negative one by 0. So (-2, 0.5, 3) becomes (0, 0.5, 3).

# %%
show(plots.kinks(), "One ReLU has one kink. A sum of shifted and scaled ReLUs can follow a curve.")

# %% [markdown]
# The slope of a ReLU is 1 where its input is positive, and 0 where it is negative. At the kink we
# take it to be 0. So for the input above, `dy` = (5, 6, 7) gives `dx` = (0, 6, 7).
#
# ### Exercises: `relu` and `relu_backward`
#
# Both work on arrays, in your file. `np.maximum(a, b)` takes the larger of each pair of entries. A
# comparison such as `a > b` gives an array of `True` and `False`, which multiply as 1 and 0.

# %%
check("relu")

# %%
check("relu_backward")

# %% [markdown]
# Linear layers with activation functions between them make a **multilayer perceptron** (MLP), which
# is also called a **feed-forward network**. It is the plainest kind of neural network.

# %%
show(
    drawings.neural_network([2, 6, 1]),
    "This multilayer perceptron has 6 hidden neurons. Each line is one weight.",
)

# %% [markdown]
# ### Exercise: `feed_forward`
#
# In your file, pass the tensor `x` through the linear layer `w.widen`, a ReLU, and the linear layer
# `w.narrow`. Your `relu` works on arrays, so it joins the graph through `apply`, with its backward.

# %%
check("feed_forward")

# %%
mlp = network(16, normal(0.3))
train(my.feed_forward, mlp, training, steps=1000)
loss, accuracy = score(my.feed_forward, mlp, training)
print(f"The loss is {loss:.2f}, and the accuracy is {accuracy:.0%}.")
expect(accuracy > 0.93, "the network with a ReLU learns the circle")
panels = {
    "one linear layer": (predictor(my.linear, one), training),
    "two linear layers": (predictor(two_linear_layers, two), training),
    "two layers and a ReLU": (predictor(my.feed_forward, mlp), training),
}
show(plots.regions(panels), "The shading is each model's prediction. Only a ReLU lets it bend.")

# %% [markdown]
# Each hidden neuron is 0 on one side of a straight line, and rises on the other side. Gradient
# descent has placed those lines so that the weighted sum of the 16 neurons makes a ring.
#
# ## Initialisation
#
# We started from random weights of about the size 0.3, and gave no reason. The choice of the
# starting values is called **initialisation**.
#
# **Predict:** what happens if all the weights start at 0? What if they are about 3 in size?

# %%
runs = {}
for size in (0, 0.3, 3):
    with np.errstate(all="ignore"):  # do not warn when the numbers overflow
        runs[size] = train(my.feed_forward, network(16, normal(size)), training, steps=300)
    print(f"size {size:<3}", *[f"  step {i}: {runs[size][i]:<8.3g}" for i in (0, 1, 2, 299)])
expect(runs[0][-1] > 0.95 and runs[0.3][-1] < 0.5, "zeros do not learn, and small weights do")
expect(runs[3][2] > runs[3][0], "large weights make the loss grow")

# %% [markdown]
# **Zeros never learn.** The second layer's gradient is proportional to the activations, which are
# 0. The first layer's is proportional to the second layer's weights, which are 0 too. Only the last
# bias can move. Any other constant is bad as well, because neurons that start equal get equal
# gradients, and stay equal. Random values **break the symmetry**.
#
# **Large weights diverge.** They give large outputs and large gradients, so each step overshoots by
# more than the last. (`nan`, "not a number", is what is left when the numbers have overflowed.)
#
# To find the right size, we need a measure of size. For random numbers whose mean is 0, the
# **variance** is the mean of their squares. Its square root is their typical size, the **standard
# deviation**. `rng.normal` draws numbers with the mean 0 and the variance 1. Multiplying them by
# $s$ multiplies the standard deviation by $s$, and the variance by $s^2$.
#
# A neuron with $d_{in}$ inputs computes $y = \sum_i x_i w_i$. For two inputs, its square is
#
# $$y^2 = x_1^2 w_1^2 + x_2^2 w_2^2 + 2 x_1 x_2 w_1 w_2$$
#
# The weights are drawn independently, so the last term is as often negative as positive, and its
# mean is 0. Each other term has the mean $\text{Var}(x) \text{Var}(w)$, and there is one for each
# input. So
#
# $$\text{Var}(y) = d_{in} \cdot \text{Var}(w) \cdot \text{Var}(x)$$
#
# | Var(w), with 100 inputs | Var(y) / Var(x) | Size after one layer | Size after ten layers |
# |---|---|---|---|
# | 1 | 100 | 10 | $10^{10}$ |
# | 0.01 | 1 | 1 | 1 |
# | 0.0001 | 0.01 | 0.1 | $10^{-10}$ |
#
# So the forward pass keeps its size if $\text{Var}(w) = 1 / d_{in}$. The backward pass multiplies
# by the transposed matrix, which has $d_{out}$ inputs, so it needs $1 / d_{out}$. Otherwise we get
# **exploding** or **vanishing gradients**. **Glorot initialisation**, also called Xavier
# initialisation, compromises by using the mean of the two widths:
#
# $$\text{Var}(w) = \frac{2}{d_{in} + d_{out}}$$
#
# For our first layer that is $2 / 18 = 0.111$, a standard deviation of 0.33.
#
# ### Exercise: `initial_weight`
#
# In your file, return a random array of shape `(d_in, d_out)` with the mean 0 and that variance.
# Draw it from the `rng` that you are given, for example by scaling `rng.normal(size=...)`.

# %%
check("initial_weight")

# %%
draws = {"variance 1": normal(1), "Glorot": my.initial_weight, "variance 0.0001": normal(0.01)}
sizes = {}
for name, draw in draws.items():
    x = rng.normal(size=(200, 100))
    sizes[name] = [x.std()]  # std is the standard deviation
    for _ in range(10):
        x = x @ draw(100, 100, rng)
        sizes[name].append(x.std())
show(
    plots.curves(sizes, "layers passed", "standard deviation", log=True),
    "Through ten linear layers of width 100, only Glorot initialisation keeps the values' size.",
)
expect(0.5 < sizes["Glorot"][-1] < 2, "Glorot initialisation keeps the size")

# %% [markdown]
# ## Overfitting and held-out data
#
# So far we have scored each model on the examples that it was trained on. What we really want is
# **generalisation**: good predictions for examples that it has never seen. To measure that, we keep
# some data out of training. This **held-out data** has two parts.
#
# - We use the **validation set** to choose the **hyperparameters**. These are the settings that
#   gradient descent does not learn, such as the width, the learning rate and the number of steps.
# - We use the **test set** once, at the end, to report how good the chosen model is.
#
# Real data is scarce, and has mistakes in it. So we take only 30 training examples, give every
# label a 10% chance of being wrong, and widen the network to 64 hidden neurons, or 257 parameters.
#
# **Predict:** the training loss will keep falling. What will the validation loss do?

# %%
few, validation, test = (examples(N, seed, noise=0.1) for N, seed in [(30, 4), (500, 5), (500, 6)])
w, checkpoints, curves = network(64, my.initial_weight), [], {"training": [], "validation": []}
for _ in range(121):
    checkpoints.append(copy.deepcopy(w))  # a checkpoint is a saved copy of the weights
    curves["training"].append(score(my.feed_forward, w, few)[0])
    curves["validation"].append(score(my.feed_forward, w, validation)[0])
    train(my.feed_forward, w, few, steps=50)

best = np.argmin(curves["validation"])
show(
    plots.curves(curves, "step", "mean squared error", every=50),
    "The training loss keeps falling, but the validation loss soon turns and rises.",
)
expect(min(curves["training"][-20:]) < curves["training"][best], "the training loss falls further")
expect(curves["validation"][-1] > curves["validation"][best] + 0.05, "the validation loss rises")

# %% [markdown]
# This is **overfitting**. The network first learns the rough shape. Then it bends to fit the
# accidents of its 30 examples, wrong labels included, and gets worse everywhere else. The training
# loss gives no sign of that.
#
# One remedy is **early stopping**, which keeps the checkpoint with the lowest validation loss.
# Another is more data. We compare them on the validation set, and test only the winner.

# %%
many, fed = examples(300, seed=7, noise=0.1), network(64, my.initial_weight)
train(my.feed_forward, fed, many, steps=1500)
candidates = {
    "30 examples, 6000 steps": (checkpoints[-1], few),
    f"30 examples, {50 * best} steps": (checkpoints[best], few),
    "300 examples, 1500 steps": (fed, many),
}
panels, results = {}, {}
for name, (w, data) in candidates.items():
    panels[name] = predictor(my.feed_forward, w), data
    results[name] = score(my.feed_forward, w, validation)[0]
    print(f"{name:25} training loss {score(my.feed_forward, w, data)[0]:.2f}", end="")
    print(f"   validation loss {results[name]:.2f}")
show(
    plots.regions(panels), "The same network finds the dashed circle only when it has enough data."
)

winner = min(results, key=results.get)
loss, accuracy = score(my.feed_forward, candidates[winner][0], test)
print(f"We choose {winner}. Its test loss is {loss:.2f}, and its test accuracy {accuracy:.0%}.")
expect(candidates[winner][0] is fed and accuracy > 0.78, "more data generalises best")

# %% [markdown]
# The model with the lowest training loss is the worst of the three. No model can expect more than
# 90% here, because a tenth of the test labels are wrong too. We need a separate test set because
# choosing is a kind of fitting: the best of many validation scores is partly luck.
#
# ## This network is part of the Transformer

# %%
show(
    drawings.architecture("feed_forward"),
    "Every layer of the Transformer contains the network that you have just trained.",
)

# %% [markdown]
# The Transformer's **feed-forward layer** is $\max(0, x W_1 + b_1) W_2 + b_2$, which is your
# `feed_forward`. Only the sizes differ. Its input is a word's vector of D features, which it widens
# to 4D and narrows to D again. In the original paper, that is 512, 2048 and 512. We can borrow the
# weights of such a layer from this project's library, and run both on a batch of sentences.

# %%
theirs = mt.nn.FeedForward(512, 2048, rng)
w = my.Weights(widen=layer(theirs.widen.weight.data), narrow=layer(theirs.narrow.weight.data))
x = rng.normal(size=(2, 5, 512)).astype(np.float32)  # 2 sentences of 5 words
y = predictor(my.feed_forward, w)(x)
print(
    x.shape,
    "->",
    y.shape,
    "with",
    sum(p.data.size for p in my.parameters(w).values()),
    "parameters",
)
expect(np.allclose(y, theirs(mt.Tensor(x)).data, atol=1e-4), "yours is the library's layer")

x[0, 3] += 1  # change word 3 of sentence 0
changed = abs(predictor(my.feed_forward, w)(x) - y).max(-1) > 1e-4
print("The outputs that changed:", changed, sep="\n")
expect(changed[0, 3] and changed.sum() == 1, "each word is processed by itself")

# %% [markdown]
# The layer treats each word as a separate example, so no word learns anything about its neighbours.
# That is the job of the other main part, attention, in chapter 6. Before that, chapter 5 replaces
# the squared error with a loss that suits a choice among thousands of words.
#
# ## Recap
#
# - Training repeats a forward pass, a backward pass and an optimiser's update.
# - Linear layers merge into one, unless there is an activation function between them.
# - Initial weights must be random, with a variance of about 1 over the layer's width.
# - A falling training loss proves little. Choose on the validation set, and report on the test set.
#
# ## In PyTorch
#
# PyTorch stores each weight transposed, as (O, I). It calls gradient descent `SGD`, and Glorot
# initialisation `torch.nn.init.xavier_normal_`. Here is one training step in both.
#
# ```python
# import numpy as np
# import torch
# from torch import nn
#
# net = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1)).double()
# x, labels = torch.randn(8, 2).double(), torch.randn(8, 1).double()
#
#
# def copied(layer):
#     weight, bias = layer.weight.detach().numpy().T, layer.bias.detach().numpy()
#     return my.Weights(weight=my.Tensor(weight.copy()), bias=my.Tensor(bias.copy()))
#
#
# w = my.Weights(widen=copied(net[0]), narrow=copied(net[2]))
# error = my.feed_forward(my.Tensor(x.numpy()), w) + my.Tensor(-labels.numpy())
# my.backpropagate(my.apply(np.mean, lambda y, dL: np.full(y.shape, dL / y.size), error * error))
#
# optimiser = torch.optim.SGD(net.parameters(), lr=0.1)
# optimiser.zero_grad()
# nn.functional.mse_loss(net(x), labels).backward()
# optimiser.step()
# weight = w.widen.weight
# assert np.allclose(copied(net[0]).weight.data, weight.data - 0.1 * weight.grad)
# ```
#
# ## Questions
#
# 1. Write $|x|$ as a network with one input, two hidden ReLU neurons and one output.
# 2. A hidden neuron's input to its ReLU is negative for every training example. What gradients do
#    its weights get, and can it recover?
# 3. The variance argument left out the ReLU. What does a ReLU do to the mean of the squares, and
#    what variance would make up for that in a deep network?
# 4. You train 50 models, and report the test accuracy of the one that did best on the test set.
#    What is wrong with that number?
#
# The answers are in [answers/04_neural_network.md](answers/04_neural_network.md).
#
# **Read next:** [`nn/layers.py`](../minitransformer/nn/layers.py) for the library's `Linear` and
# `FeedForward`, and [`ops/dense.py`](../minitransformer/ops/dense.py) for `ReLU`.

# %%
finish()
