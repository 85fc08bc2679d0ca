"""Odd arguments on a card, and bad ids that the host cannot see."""

import numpy as np
import pytest
from minitransformer_kernels.cuda import TWINS

import minitransformer as mt
from minitransformer.backend import to_host
from minitransformer.ops import Mask
from tests.cuda.cards import require
from tests.cuda.cases import normal
from tests.odd_calls import assert_same_outcome, changes

_BAD = [(-1, "i4"), (4, "i4"), (10**9, "i4"), (2**32 + 1, "i8"), (2**32 + 1, "u8")]


@pytest.mark.gpu
@pytest.mark.parametrize("name", TWINS)
def test_an_ordinary_call_takes_the_twin_whatever_dy_is(unpooled, name):
    for dy in (None, "strided", "broadcast", "off 16 bytes", "f8"):
        assert assert_same_outcome(name, [], unpooled, dy) is TWINS[name]


@pytest.mark.gpu
@pytest.mark.parametrize("name", TWINS)
def test_one_odd_argument(unpooled, name):
    for change in changes(name):
        assert_same_outcome(name, [change], unpooled)


@pytest.mark.parametrize(("bad", "dtype"), _BAD)
def test_a_bad_id_gives_nan(xp, bad, dtype):
    twin = TWINS["Embedding"]()
    y = twin.forward(xp.ones((4, 3), "f4"), ids=xp.asarray(np.array([2, bad], dtype)))
    np.testing.assert_array_equal(to_host(y), [[1] * 3, [np.nan] * 3])
    assert np.isnan(to_host(twin.backward(xp.ones_like(y)))).any()


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(("bad", "dtype"), _BAD)
def test_a_bad_target_gives_nan(xp, bad, dtype, smoothing):
    twin, targets = TWINS["CrossEntropy"](), xp.asarray(np.array([2, bad], dtype))
    loss = twin.forward(xp.ones((2, 3), "f4"), targets=targets, smoothing=smoothing, ignore=0)
    dlogits = to_host(twin.backward(xp.ones((), "f4")))
    assert np.isnan(to_host(loss)) and np.isnan(dlogits[1]).all() and np.isfinite(dlogits[0]).all()


@pytest.mark.parametrize(("bad", "dtype"), _BAD)
def test_a_bad_slot_gives_nan(xp, bad, dtype):
    q, keys, slots = xp.ones((2, 1, 1, 8), "f4"), xp.ones((4, 1, 8), "f4"), [[0, 3], [1, bad]]
    y = TWINS["attend_to_slots"](
        q, keys, keys, slots=xp.asarray(np.array(slots, dtype)), mask=Mask()
    )
    np.testing.assert_array_equal(to_host(y).reshape(2, 8), [[1] * 8, [np.nan] * 8])


@pytest.mark.parametrize("precision", ["f4", "fp16"])
def test_lengths_out_of_range_mean_all_or_none_as_in_the_plain_op(xp, precision):
    require(xp, precision)
    x = xp.asarray(normal(2, 3, 1, 32).astype(precision.replace("fp16", "f2")))
    results = []
    for lengths in ([2**32 + 1, -(2**40)], [3, 0]):
        twin, lengths = TWINS["Attention"](), xp.asarray(np.array(lengths))
        y = twin.forward(x, x, x, mask=Mask(lengths, lengths))
        results.append([to_host(array) for array in (y, *twin.backward(x))])
    np.testing.assert_array_equal(*results)


@pytest.mark.gpu
def test_a_cache_refuses_a_row_that_cupy_would_wrap(card):
    layer, cache = mt.nn.MultiHeadAttention(8, 2, np.random.default_rng(0)), mt.nn.KVCache()
    with mt.no_grad():
        layer.to("cuda")(mt.Tensor(card.ones((2, 1, 8), "f4")), cache=cache)
    with pytest.raises(IndexError):
        cache.select(card.asarray([0, 2]))
