"""A Tensor on the card does what one on the CPU does, errors included."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.backend import device_of, to_host

pytestmark = pytest.mark.gpu
_X = np.arange(6, dtype=np.float32).reshape(3, 2)
_ROW = np.float32([1, 4])


def _updated(x, host):
    with mt.no_grad():
        x += _ROW
        x -= host
    return x


# Each takes a tensor on the device under test, and one that stays on the CPU.
_CALLS = {
    "x > ndarray": lambda x, host: x > _ROW,
    "ndarray >= x": lambda x, host: np.float32([1, 4]) >= x,
    "x == list": lambda x, host: x == [2, 3],
    "host != x": lambda x, host: host != x,
    "concatenate": lambda x, host: mt.concatenate([x, _X]),
    "concatenate, host first": lambda x, host: mt.concatenate([_X, host.reshape(1, 2), x]),
    "x + scalar tensor": lambda x, host: x + mt.Tensor(np.float32(2)),
    "arithmetic": lambda x, host: (host - x) * host / (host + x),
    "product": lambda x, host: x @ host,
    "host * array": lambda x, host: host * x.data + x,
    "stack": lambda x, host: mt.stack([host, x[0], [1, 2]]),
    "where": lambda x, host: mt.where([True, False], host, x),
    "where, by a mask on the card": lambda x, host: mt.where(x > 2, host, 0) + x,
    "clip": lambda x, host: x.clip(host) + host.clip(None, x),
    "einsum": lambda x, host: mt.einsum("j,ij", host, x),
    "in place": _updated,
    "negative index": lambda x, host: x[[-3, 2, 2]],
    "tensor indices": lambda x, host: x[mt.Tensor(np.array([2, 0])), mt.Tensor(np.array([1, 1]))],
    "mask": lambda x, host: x[x > 2],
}


@pytest.mark.parametrize("name", _CALLS)
def test_host_values_meet_a_tensor_on_the_card(card, name):
    def results(xp):
        x, host = mt.Tensor(xp.array(_X), True), mt.Tensor(_ROW, True)
        y = _CALLS[name](x, host)
        if isinstance(y, mt.Tensor):
            y.sum().backward()
            y = y.data
        assert isinstance(y, xp.ndarray) and device_of(host.grad) == "cpu"
        return [None if a is None else to_host(a) for a in (y, x.grad, host.grad)]

    for got, want in zip(results(card), results(np), strict=True):
        assert getattr(got, "dtype", None) == getattr(want, "dtype", None)
        assert want is None or np.allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(
    "index",
    [
        lambda xp: [7],
        lambda xp: [-4],
        lambda xp: np.array([[0], [3]]),
        lambda xp: xp.array([0, 3]),
        lambda xp: mt.Tensor(xp.array([3])),
        lambda xp: (slice(None), [2]),
        lambda xp: (..., xp.array(2)),
        lambda xp: ([0, 1], xp.array([0, 2])),
        lambda xp: xp.array([True, False]),
        lambda xp: 3,
    ],
)
def test_an_index_out_of_range_is_an_error(card, index):
    for xp in (np, card):
        with pytest.raises(IndexError):
            mt.Tensor(xp.array(_X))[index(xp)]


def test_ids_on_the_card_are_checked_and_may_be_reused(card):
    table = mt.Tensor(card.ones((3, 2)), requires_grad=True)
    with pytest.raises(IndexError, match="0 to 2"):
        mt.ops.embedding(table, card.asarray([1, 3]))
    with pytest.raises(IndexError, match="0 to 1"):
        mt.ops.cross_entropy(table, card.asarray([1, 0, -100]))
    ids = card.asarray([1, 1])
    y = mt.ops.embedding(table, ids)
    ids[:] = 0
    y.sum().backward()
    assert table.grad[:, 0].tolist() == [0, 2, 0]


def test_an_update_on_the_card_before_backward_is_refused(card):
    w, other = (mt.Tensor(card.ones((2, 2)), requires_grad=True) for _ in range(2))
    mt.optim.Adam([w, other])
    harmless, spoiled = (w.T * w.T).sum(), (other.T * other.T).sum()
    with mt.no_grad():
        other *= 2
    harmless.backward()
    with pytest.raises(RuntimeError, match="Multiply saved"):
        spoiled.backward()
