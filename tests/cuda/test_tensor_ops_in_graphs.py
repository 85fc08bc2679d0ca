"""Fresh dropout masks and the tensor ops, in a replayed step and in 16 bits."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.backend.precision import Plan
from tests.cuda.cards import require
from tests.cuda.toys import Bigram, assert_same, batch, train

pytestmark = pytest.mark.gpu


class ThreePasses(Bigram):
    def loss(self, batch, smoothing):
        total = super().loss(batch, smoothing)
        for weight in (2, 4):
            with mt.fresh_dropout():
                total = total + weight * super().loss(batch, smoothing)
        return total / 7


def test_a_replayed_step_draws_the_fresh_masks_of_that_step(card):
    steps = [[batch(0), batch(0)]] * 3
    run = train(ThreePasses(), "cuda", steps, Plan(graphs=True))
    assert (len(run.stepper.card.graphs.captured), run.said) == (1, [])
    assert_same(run, train(ThreePasses(), "cpu", steps))
    assert (abs(run.losses - train(Bigram(), "cpu", steps).losses) > 1e-3).all()


def _recurrent(x, gate, batch):
    states = [gate[0]]
    for t in range(x.shape[1]):
        states.append((x[:, t] + states[-1]).sigmoid())
    y = mt.ops.residual(x, mt.stack(states[1:], 1))  # its gradient for x can have 16 bits
    y = mt.where(batch.target[..., None] != 0, y, 0).clip(-50, gate[1] + 50)
    y = y + mt.stack([x, x]).cumsum(0)[1]
    return (y + x.var(-1, keepdims=True) + gate.min(0)) / 4


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bf16", 3e-2)])
def test_a_recurrent_layer_is_captured(card, precision, tolerance):
    require(card, precision)
    steps = [[batch(seed)] for seed in range(3)]
    run = train(Bigram(_recurrent), "cuda", steps, Plan(precision, graphs=True))
    assert (len(run.stepper.card.graphs.captured), run.said) == (1, [])
    assert_same(run, train(Bigram(_recurrent), "cpu", steps), tolerance, tolerance / 3)


def test_einsum_in_16_bits(card):
    require(card, "fp16")

    def layer(x, gate, batch):
        return mt.einsum("btd,de,e->bte", x, gate, np.arange(8) / 8)

    steps = [[batch(0)]]
    run = train(Bigram(layer), "cuda", steps, Plan("fp16"))
    assert_same(run, train(Bigram(layer), "cpu", steps), rtol=2e-2, atol=1e-2)
