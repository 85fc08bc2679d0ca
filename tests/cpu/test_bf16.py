"""Products in bfloat16. A processor without the instruction runs a slow equivalent."""

import ml_dtypes
import numpy as np
import pytest
from minitransformer_kernels.cpu import bf16

from minitransformer.errors import UserError
from tests.corpus import metrics, model_bytes


@pytest.mark.parametrize("order_a", "CF")
@pytest.mark.parametrize("order_b", "CF")
@pytest.mark.parametrize(
    ("M", "K", "N"), [(1, 1, 1), (6, 2, 64), (5, 33, 17), (97, 257, 65), (200, 600, 130)]
)
def test_small_whole_numbers_multiply_exactly(M, K, N, order_a, order_b):
    rng = np.random.default_rng(0)
    a = np.array(rng.integers(-100, 100, (M, K)), np.float32, order=order_a)
    b = np.array(rng.integers(-100, 100, (K, N)), np.float32, order=order_b)
    fenced = np.full((M + 2, N), np.nan, np.float32)
    bf16.matmul(a, b, out=fenced[1:-1])
    np.testing.assert_array_equal(fenced[1:-1], a.astype(int) @ b.astype(int))
    assert np.isnan(fenced[[0, -1]]).all()


@pytest.mark.parametrize("order", "CF")
def test_factors_are_rounded_to_nearest(order):
    x = np.array(np.random.default_rng(0).normal(size=(37, 37)), np.float32, order=order)
    rounded, eye = x.astype(ml_dtypes.bfloat16).astype(np.float32), np.eye(37, dtype=np.float32)
    np.testing.assert_array_equal(bf16.matmul(x, eye), rounded)
    np.testing.assert_array_equal(bf16.matmul(eye, x), rounded)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF])  # a GPU makes the second
def test_a_nan_spoils_its_own_row_only(bits, order):
    a = np.ones((20, 5), np.float32, order)
    a.view(np.uint32)[2, 3] = bits
    spoiled = np.isnan(bf16.matmul(a, np.ones((5, 3), np.float32)))
    assert spoiled[2].all() and spoiled.sum() == 3


def test_training_follows_float32_and_repeats_exactly(train, monkeypatch):
    monkeypatch.setattr(bf16, "is_native", lambda: True)
    exact, first, second = train("a"), train("b", precision="bf16"), train("c", precision="bf16")
    assert model_bytes(first) == model_bytes(second) != model_bytes(exact)
    assert metrics(first)[0]["loss"] == pytest.approx(metrics(exact)[0]["loss"], rel=1e-3)


def test_training_is_refused_where_it_would_be_slower(train, monkeypatch):
    monkeypatch.setattr(bf16, "is_native", lambda: False)
    with pytest.raises(UserError, match="AVX512-BF16"):
        train(precision="bf16")
