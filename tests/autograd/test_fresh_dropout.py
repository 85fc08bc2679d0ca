"""A second forward pass draws new dropout masks, and they repeat wherever the first pass's do."""

import itertools

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.runs.tensor_files import read_tensors

LAYER = mt.nn.Dropout(0.5, np.random.default_rng(0))


def mask(sentences=8):
    return LAYER(mt.Tensor(np.ones((sentences, 10, 100), np.float32))).data != 0


def fresh_mask(sentences=8):
    with mt.fresh_dropout():
        return mask(sentences)


def passes(step, seed=0, sentences=8, first_sentence=0):
    with mt.dropout_on(step, seed, first_sentence=first_sentence):
        masks = [mask(sentences), fresh_mask(sentences)]
        with mt.fresh_dropout():
            masks += [fresh_mask(sentences), mask(sentences), fresh_mask(sentences)]
        with mt.dropout_on(99):
            fresh_mask()
        masks.append(fresh_mask(sentences))
        assert (mask(sentences) == masks[0]).all()
    return np.array(masks)


def test_every_block_step_and_seed_has_independent_masks():
    for a, b in itertools.combinations([*passes(1), *passes(2), *passes(1, seed=1)], 2):
        assert (a == b).mean() == pytest.approx(0.5, abs=0.025)


def test_the_masks_depend_on_neither_earlier_steps_nor_kernels_nor_how_a_batch_is_split():
    first = passes(7)
    passes(8)
    with mt.use_kernels("plain"):
        np.testing.assert_array_equal(passes(7), first)
    np.testing.assert_array_equal(passes(7, sentences=3, first_sentence=5), first[:, 5:])


def test_it_does_not_turn_dropout_on():
    assert fresh_mask().all()


def test_backward_outside_the_block_uses_the_mask_of_its_own_pass():
    def twice(x):
        with mt.fresh_dropout():
            second = LAYER(x)
        return LAYER(x) * 3 + second

    assert mt.gradcheck(twice, np.random.default_rng(0).normal(size=(2, 3, 4)))


class SecondPass(mt.Transformer):
    def loss(self, batch, smoothing=0.0):
        with mt.fresh_dropout():
            return super().loss(batch, smoothing)


def test_a_resumed_run_draws_the_same_masks(train):
    settings = {"dropout": 0.3, "schedule": "paper", "max_steps": 4, "quiet": True}
    whole = train("whole", model=SecondPass, **settings)
    halves = train("halves", model=SecondPass, **settings | {"max_steps": 2})
    mt.train(out=halves, resume=True, model=SecondPass, max_steps=4, quiet=True)
    last = "checkpoints/step-00000004.safetensors"
    weights = [read_tensors(run / last)[0] for run in (whole, halves, train("stock", **settings))]
    np.testing.assert_equal(weights[0], weights[1])
    assert any((x != weights[2][name]).any() for name, x in weights[0].items())
