"""What the plain ops compute. Their gradients are checked through the catalogue."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.ops.dropout_mask import keep_mask


def tensor(*shape, seed=0):
    return mt.Tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=True)


def noise(site=1, key=2, first=0):
    return mt.ops.Noise(0.25, site, np.array([key, first], np.uint32))


def test_a_repeated_token_collects_every_gradient():
    table = tensor(6, 2)
    mt.ops.embedding(table, [5, 5, 5]).sum().backward()
    assert table.grad[:, 0].tolist() == [0, 0, 0, 0, 0, 3]


def test_dropout_keeps_the_right_share_with_no_pattern():
    masks = [keep_mask((40, 50, 64), n) for n in (noise(), noise(site=2), noise(key=3))]
    first = masks[0]
    assert first.mean() == pytest.approx(0.75, abs=0.005)
    for other in [*masks[1:], *(np.roll(first, 1, axis) for axis in range(3))]:
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.012
    assert mt.ops.dropout(mt.Tensor(np.ones(3000)), noise()).data.max() == pytest.approx(4 / 3)


def test_padding_and_splitting_a_batch_change_no_mask():
    whole = keep_mask((6, 9, 8), noise())
    assert np.array_equal(keep_mask((2, 5, 8), noise(first=4)), whole[4:, :5])


def test_a_fully_masked_row_is_zero_and_leaves_the_others_alone():
    q, k, v = (tensor(2, 3, 2, 4, seed=seed) for seed in range(3))
    y = mt.ops.attention(q, k, v, mt.ops.Mask(k_lengths=[3, 0]))
    y.sum().backward()
    assert not y.data[1].any() and not any(x.grad[1].any() for x in (q, k, v))
    np.testing.assert_allclose(y.data[:1], mt.ops.attention(q[:1], k[:1], v[:1]).data)


def test_shared_heads_and_slopes_against_a_loop():
    q, k, v, slopes = (
        tensor(1, 2, 4, 3),
        tensor(1, 5, 2, 3, seed=1),
        tensor(1, 5, 2, 6),
        [1, 2, 3, 4],
    )
    y = mt.ops.attention(q, k, v, mt.ops.Mask(causal=True, offset=2), np.array(slopes, float))
    for t, h in np.ndindex(2, 4):
        seen = np.arange(t + 3)
        e = np.exp(k.data[0, seen, h // 2] @ q.data[0, t, h] / 3**0.5 - slopes[h] * (t + 2 - seen))
        np.testing.assert_allclose(y.data[0, t, h], e @ v.data[0, seen, h // 2] / e.sum())


def test_cross_entropy_by_hand():
    p = np.array([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]])
    loss = mt.ops.cross_entropy(mt.Tensor(np.log(p) + 1e4), [0, -1], smoothing=0.3)
    assert loss.item() == pytest.approx(-np.log(p[0]) @ [0.8, 0.1, 0.1])


def test_the_per_token_loss_by_hand():
    p, weights = np.array([[[0.5, 0.25, 0.25], [0.1, 0.1, 0.8], [0.2, 0.3, 0.5]]]), [[2, 3, 4]]
    logits, q = mt.Tensor(np.log(p), requires_grad=True), 0.1 + 0.7 * np.eye(3)
    losses = mt.ops.cross_entropy(logits, [[0, 1, 2]], 0.3, ignore=1, per_token=True)
    np.testing.assert_allclose(losses.data, -(q * np.log(p)).sum(-1) * [1, 0, 1], strict=True)
    total = mt.ops.cross_entropy(logits, [[0, 1, 2]], 0.3, ignore=1)
    assert losses.sum().item() == pytest.approx(total.item())
    (losses * weights).sum().backward()
    np.testing.assert_allclose(logits.grad, (p - q) * [[2], [0], [4]], atol=1e-12)


@pytest.mark.parametrize("axis", [0, 1, -1, -2, (0, 2)])
def test_softmax_along_any_axis(axis):
    x = tensor(3, 3, 3)
    p = np.exp(x.data) / np.exp(x.data).sum(axis, keepdims=True)
    np.testing.assert_allclose(mt.ops.softmax(x + 1e3, axis).data, p)
    np.testing.assert_allclose(mt.ops.log_softmax(x + 1e3, axis).data, np.log(p))
    assert mt.gradcheck(mt.ops.softmax, x, axis) and mt.gradcheck(mt.ops.log_softmax, x, axis)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mt.ops.embedding(tensor(4, 2), [-1]), "must be 0 to 3"),
        (lambda: mt.ops.embedding(tensor(4, 2), [1.0]), "must be integers"),
        (lambda: mt.ops.cross_entropy(tensor(2, 3), [0, 3]), "must be 0 to 2"),
        (lambda: mt.ops.cross_entropy(tensor(2, 3), [0]), "targets to have shape"),
        (lambda: mt.ops.layer_norm(tensor(2, 3), tensor(2), tensor(3)), "gain to have shape"),
        (lambda: mt.ops.linear(tensor(2, 3), tensor(3, 4), tensor(1)), "to have shape"),
        (lambda: mt.ops.attention(*[tensor(1, 2, 1, 2)] * 3, mt.ops.Mask([3])), "must be 0 to 2"),
        (lambda: mt.ops.attention(tensor(1, 2, 3, 2), *[tensor(1, 2, 2, 2)] * 2), "evenly"),
    ],
)
def test_what_would_overrun_a_kernel_is_refused(call, message):
    with pytest.raises((ValueError, IndexError, TypeError), match=message):
        call()
