"""The gradients of many slices are added into one array."""

import itertools
import tracemalloc

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.autograd import engine

RNG = np.random.default_rng(0)


def allocated_by(function):
    """The bytes allocated, in all: the rise in memory from each op's backward to the next."""
    total, start, step = 0, 0, engine._backward

    def lap(*arguments):
        nonlocal total, start
        now, peak = tracemalloc.get_traced_memory()
        total, start = total + peak - start, now
        tracemalloc.reset_peak()
        return step(*arguments) if arguments else None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "_backward", lap)
        tracemalloc.start()
        try:
            function()
            lap()
        finally:
            tracemalloc.stop()
    return total


@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize("index", [lambda t: np.s_[:, t], lambda t: np.s_[np.arange(8), t]])
def test_a_recurrent_nets_backward_allocates_a_few_times_its_input(index, is_leaf):
    T = 200
    leaf = mt.Tensor(RNG.normal(size=(8, T, 128)), requires_grad=True)
    x, states = leaf if is_leaf else leaf + 1, [0]
    for t in range(T):
        states.append(x[index(t)] + states[-1])
    loss = (mt.stack(states[1:], 1) + x).sum()
    assert leaf.data.nbytes < allocated_by(loss.backward) < 10 * leaf.data.nbytes  # not T times
    assert (leaf.grad == 1 + np.arange(T, 0, -1)[:, None]).all()


def test_overlapping_slices_are_not_all_held_at_once():
    x = mt.Tensor(np.ones(20_000), requires_grad=True)
    loss = sum((x[t:] * 2).sum() for t in range(50))
    tracemalloc.start()
    loss.backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * x.data.nbytes and x.grad[[0, 1, -1]].tolist() == [2, 4, 100]


USES = [
    lambda x: x,
    lambda x: x[::-1, None][:, 0],
    lambda x: x[[0, 0, 2]],
    lambda x: x[np.int64(1), ...] + x[-1, 0],
    lambda x: x[np.eye(3, dtype=bool)],
]


def test_sparse_and_dense_gradients_add_in_any_order_and_change_no_shared_array():
    dy = RNG.normal(size=(3, 3))
    dy.flags.writeable = False

    def gradient(*uses):
        x = mt.Tensor(np.ones((3, 3)), requires_grad=True)
        ((_, dx),) = sum((use(x) for use in uses), np.zeros((3, 3))).gradients(dy)
        assert type(dx) is np.ndarray
        return dx

    assert all(mt.gradcheck(use, dy) for use in USES)
    for uses in itertools.product(USES, repeat=3):
        np.testing.assert_allclose(gradient(*uses), sum(map(gradient, uses)), atol=1e-12)


def test_a_narrow_gradient_does_not_round_a_wide_one():
    class Narrow(mt.Function):
        def forward(self, x):
            return x

        def backward(self, dy):
            return dy.astype(np.float32)

    for order in (1, -1):
        x = mt.Tensor(np.ones(1), requires_grad=True)
        sum([Narrow.apply(x[0]), x[0] * 1e-12][::order]).backward()
        assert x.grad[0] == 1 + 1e-12
