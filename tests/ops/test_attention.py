"""`ops.attention` with every mix of options, against a loop over each query."""

import itertools

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.ops import Mask

B, T, S, H = 2, 3, 5, 4


def by_loops(q, k, v, mask, slopes, bias):
    y = np.zeros((B, T, H, v.shape[3]))
    allowed = np.broadcast_to(True if mask.allowed is None else mask.allowed, (B, H, T, S))
    bias = np.broadcast_to(0 if bias is None else bias, (B, H, T, S))
    for b, t, h in np.ndindex(B, T, H):
        at, g = t + mask.offset, h // (H // k.shape[2])
        keys = [
            j
            for j in range(mask.k_lengths[b])
            if allowed[b, h, t, j]
            and (not mask.causal or j <= at)
            and (mask.window is None or abs(at - j) < mask.window)
        ]
        slope = 0 if slopes is None else slopes[h]
        s = [q[b, t, h] @ k[b, j, g] / 2 + bias[b, h, t, j] - slope * abs(at - j) for j in keys]
        if keys:
            y[b, t, h] = np.exp(s) / np.exp(s).sum() @ v[b, keys, g]
    return y


def arrays(kv_heads=H, dtype="f8"):
    rng = np.random.default_rng(0)
    shapes = (B, T, H, 4), (B, S, kv_heads, 4), (B, S, kv_heads, 3)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_mix_of_options(dtype):
    rng = np.random.default_rng(1)
    for kv_heads, causal, window, allowed, slopes, bias in itertools.product(
        (H, 2),
        (False, True),
        (None, 2),
        (None, rng.random((B, H, T, S)) < 0.6, rng.random((T, S)) < 0.6),
        (None, np.arange(H) / 4),
        (None, rng.normal(size=(B, 1, 1, S))),
    ):
        mask, qkv = (
            Mask(None, np.array([5, 3]), causal, 1, allowed, window),
            arrays(kv_heads, dtype),
        )
        y = mt.ops.attention(*map(mt.Tensor, qkv), mask, slopes, bias)
        assert y.dtype == dtype
        np.testing.assert_allclose(y.data, by_loops(*qkv, mask, slopes, bias), atol=1e-5)


@pytest.mark.parametrize("shape", [(), (S,), (T, 1), (H, T, S), (B, 1, 1, S), (B, H, T, S)])
def test_the_gradient_of_a_bias_of_any_shape(shape):
    rng = np.random.default_rng(2)
    mask = Mask(causal=True, offset=1, allowed=rng.random((B, 1, T, S)) < 0.7, window=3)

    def attend(q, k, v, bias):
        return mt.ops.attention(q, k, v, mask, np.arange(H) / 4, bias) + bias.sum()

    assert mt.gradcheck(attend, *arrays(2), np.array(rng.normal(size=shape)))


def test_a_bias_of_minus_infinity_hides_a_key_as_a_mask_does():
    allowed, found = np.tri(T, S, -1, dtype=bool), []  # the first query sees nothing
    for how in ({"mask": Mask(allowed=allowed)}, {"bias": np.where(allowed, 0, -np.inf)}):
        q, k, v = (mt.Tensor(x, requires_grad=True) for x in arrays())
        y = mt.ops.attention(q, k, v, **how)
        (y * y).sum().backward()
        found.append(np.concatenate([x.ravel() for x in (y.data, q.grad, k.grad, v.grad)]))
    assert np.isfinite(found).all() and found[0].any()
    np.testing.assert_allclose(*found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((T, S), bool)}, "allowed=booleans"),
        ({"mask": Mask(allowed=np.ones((T, S)))}, "allowed must be booleans"),
        ({"mask": Mask(allowed=np.ones((B, T, S), bool))}, r"allowed has shape \(2, 3, 5\)"),
        ({"mask": Mask(window=0)}, "window must be"),
        ({"mask": Mask(window=2.5)}, "window must be"),
        ({"bias": np.ones((T, S), bool)}, "Give booleans as Mask"),
        ({"bias": np.ones((1, B, H, T, S))}, "does not broadcast"),
        ({"bias": np.ones((S, T))}, "does not broadcast"),
    ],
)
def test_a_wrong_mask_or_bias_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mt.ops.attention(*map(mt.Tensor, arrays()), **options)
