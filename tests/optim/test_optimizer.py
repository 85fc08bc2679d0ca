import copy

import numpy as np
import pytest

import minitransformer as mt
from tests.training.line import Lion


def parameters():
    rng = np.random.default_rng(0)
    return [mt.nn.parameter(rng.normal(size=shape)) for shape in ((3, 5), (7,), ())]


def steps(optimizer, numbers=range(4)):
    for number in numbers:
        optimizer.grads[...] = np.random.default_rng(number).normal(size=optimizer.grads.size)
        optimizer.step(0.1)
    return optimizer.weights


def test_update_gets_each_trained_parameter_in_its_shape_with_its_own_state_and_count():
    seen = []

    class Mine(mt.optim.Optimizer):
        def update(self, weight, grad, state, rate):
            seen.append((weight.shape, dict(state), self.update_count))
            state["size"] = grad.size
            weight -= rate * grad

    a, b = mt.nn.parameter(np.ones((2, 3))), mt.nn.parameter([1.0])
    mine = Mine([a, b], weight_decay=1.0)
    for b.requires_grad in (False, True):
        mine.grads.fill(1)
        mine.step(0.25)
    assert seen == [((2, 3), {}, 1), ((2, 3), {"size": 6}, 2), ((1,), {}, 1)]
    assert (a.data == 0.125).all() and b.data == 0.5


@pytest.mark.parametrize("stock", [mt.optim.Adam, mt.optim.SGD])
def test_an_override_takes_effect_and_super_gives_the_stock_result(stock):
    class Same(stock):
        def update(self, weight, grad, state, rate):
            super().update(weight, grad, state, rate)

    class OnlyMatrices(stock):
        def update(self, weight, grad, state, rate):
            if weight.ndim == 2:
                super().update(weight.T, grad.T, state, rate)  # which no flat view can cover

    start, want = stock(parameters()).weights, steps(stock(parameters()))
    np.testing.assert_allclose(steps(Same(parameters())), want, 1e-6)
    np.testing.assert_allclose(steps(OnlyMatrices(parameters())), [*want[:15], *start[15:]], 1e-5)


def test_an_update_that_is_replaced_midway_inherits_the_moments():
    adam, shapes = mt.optim.Adam(parameters()), set()
    steps(adam, range(2))
    adam.update = lambda w, *rest: shapes.add(w.shape) or mt.optim.Adam.update(adam, w, *rest)
    np.testing.assert_allclose(steps(adam, range(2, 4)), steps(mt.optim.Adam(parameters())), 1e-6)
    assert shapes == {(3, 5), (7,), ()}


@pytest.mark.parametrize(("momentum", "moved"), [(0.0, 3.0), (0.5, 1 + 1.5 + 1.75)])
def test_sgd_adds_up_its_gradients(momentum, moved):
    p = mt.nn.parameter([0.0])
    sgd = mt.optim.SGD([p], momentum)
    for _ in range(3):
        p.grad = np.float32([2])
        sgd.step(0.5)
    assert p.data == -moved


def test_lion_follows_the_sign_of_its_mean():
    p, path = mt.nn.parameter([0.0]), []
    lion = Lion([p])
    for gradient in (100, -1, -20):  # the mean is 0, 1, then 0.98
        p.grad = np.float32([gradient])
        lion.step(1.0)
        path.append(p.item())
    assert path == [-1, -2, -1]


def test_a_copy_goes_on_as_the_original_does():
    lion = Lion(parameters())
    steps(lion)
    twin = copy.deepcopy(lion)
    assert np.array_equal(steps(twin), steps(lion))


def test_a_subclass_of_adam_may_use_the_names_t_and_update_for_itself():
    class Own(mt.optim.Adam):
        t = 0

        def update(self, loss):
            self.t += 10
            self.zero_grad()
            loss.backward()
            self.step(0.1)

    ours, theirs = mt.nn.parameter([1.0, 2.0]), mt.nn.parameter([1.0, 2.0])
    with pytest.warns(match="will use Adam.update"):
        own, adam = Own([theirs]), mt.optim.Adam([ours])
    for _ in range(3):
        own.update((theirs * theirs).sum())
        adam.zero_grad()
        (ours * ours).sum().backward()
        adam.step(0.1)
    assert own.t == 30 and theirs.data.tolist() == ours.data.tolist() != [1, 2]
