from itertools import pairwise

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.hardware.threads import workers
from minitransformer.training.parallel import Stepper
from minitransformer.training.step import train_step

RNG = np.random.default_rng(0)
SOURCES, TARGETS = ([RNG.integers(4, 20, RNG.integers(1, 20)) for _ in range(48)] for _ in "st")


def cut(cuts):
    return [mt.Batch.of(SOURCES[a:b], TARGETS[a:b]) for a, b in pairwise(cuts)]


def transformer(dtype):
    config = mt.ModelConfig(vocab_size=20, layers=1, d_model=8, d_ff=8, heads=2, dropout=0.2)
    return mt.Transformer(config, np.random.default_rng(0)).astype(dtype)


def gradient(cuts=(0, 48), threads=1, kernels="plain", dtype=np.float64):
    model, batches = transformer(dtype), cut(cuts)
    optimizer = mt.optim.Adam(model.parameters())
    with mt.use_kernels(kernels), workers(threads) as pool:
        stepper = Stepper(model, optimizer, pool, smoothing=0.1, seed=3)
        stepper.gradients(batches, step=1)  # must leave nothing behind
        loss = stepper.gradients(batches, step=2)
    return np.append(optimizer.grads, loss)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("cuts", [(0, 48), (0, 1, 48), (0, 30, 32, 48)])
def test_uneven_micro_batches_and_threads_equal_one_batch_even_with_dropout(cuts, threads):
    np.testing.assert_allclose(gradient(cuts, threads), gradient(), atol=1e-13)


def test_fused_kernels_follow_the_plain_ops_and_repeat_exactly():
    first, second = (gradient(threads=3, kernels="fused", dtype=np.float32) for _ in range(2))
    np.testing.assert_allclose(first, gradient(), atol=2e-6)
    assert np.array_equal(first, second)


@pytest.fixture
def numbers(monkeypatch):
    """Of the steps that `train_step` takes."""
    numbers = []
    monkeypatch.setattr(
        "minitransformer.training.parallel.stepper.train_step",
        lambda *arguments: numbers.append(arguments[3]) or train_step(*arguments),
    )
    return numbers


def test_one_thread_runs_the_textbook_step_and_shared_steps_agree_with_it(numbers):
    def weights(threads):
        model = transformer(np.float64)
        optimizer = mt.optim.SGD(model.parameters())
        with workers(threads) as pool:
            stepper = Stepper(model, optimizer, pool, smoothing=0.1, seed=3)
            results = [stepper(cut((0, 30, 48)), step, 0.5, 0.1) for step in (1, 2)]
        return np.append(optimizer.weights, results)

    np.testing.assert_allclose(weights(threads=1), weights(threads=3), atol=1e-13)
    assert numbers == [1, 2]


def test_a_run_on_one_thread_calls_it_for_every_step(train, numbers):
    train(threads=1, max_steps=3)
    assert numbers == [1, 2, 3]
