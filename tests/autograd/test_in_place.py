"""What changes between forward and backward gives the right gradient, or an error."""

import gc

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.autograd.in_place import updates

RNG = np.random.default_rng(0)
KERNELS = pytest.mark.parametrize("kernels", ["fused", "plain"])


def weight(*shape):
    return mt.nn.parameter(np.random.default_rng(1).normal(size=shape))


class Gather(mt.Function):
    def forward(self, x, factor, *, rows):
        self.saved = x.shape, factor, rows
        return x[rows] * factor

    def backward(self, dy):
        shape, factor, rows = self.saved
        dx = np.zeros(shape)
        np.add.at(dx, rows, dy * factor)
        return dx, None


def attend(w, mask=None, **options):
    q = w.reshape(2, 3, 1, 2)
    return mt.ops.attention(q, q, q, mask, **options)


USES = {  # of a (4, 3) weight and an array that the caller goes on to overwrite
    "ids": (lambda w, a: mt.ops.embedding(w, a), np.array([1, 2, 2], np.int32)),
    "targets": (lambda w, a: mt.ops.cross_entropy(w, a), np.array([1, 2, 2, 1], np.int32)),
    "fused targets": (
        lambda w, a: mt.ops.linear_cross_entropy(w, w, a),
        np.array([1, 2, 2, 3], np.int32),
    ),
    "lengths": (lambda w, a: attend(w, mt.ops.Mask(a, a)), np.array([3, 2], np.int32)),
    "slopes": (lambda w, a: attend(w, slopes=a), np.array([0.5], np.float32)),
    "angles": (
        lambda w, a: mt.ops.rotate(w.reshape(2, 3, 1, 2), a, a),
        np.full((3, 1), 0.7, np.float32),
    ),
    "noise": (
        lambda w, a: mt.ops.dropout(w, mt.ops.Noise(0.5, 1, a)),
        np.array([7, 1], np.uint32),
    ),
    "index": (lambda w, a: w[a], np.array([1, 3])),
    "index in a tuple": (lambda w, a: w[:, a], np.array([1, 2])),
    "index in a list": (lambda w, a: w[a], [1, 3]),
    "index in a tensor": (lambda w, a: w[mt.Tensor(a)], np.array([1, 3])),
    "mask": (lambda w, a: w[a], np.array([True, False, True, True])),
    "factor": (lambda w, a: w * a, np.ones(3, np.float32)),
    "condition": (lambda w, a: mt.where(a, w, 0), np.array([True, False, True])),
    "condition in a tensor": (lambda w, a: mt.where(mt.Tensor(a), w, 0), np.ones(3, bool)),
    "bound": (lambda w, a: w.clip(None, a), np.ones(3, np.float32)),
    "stacked": (lambda w, a: mt.stack([w[0], a]).var(0), np.ones(3, np.float32)),
    "einsum": (lambda w, a: mt.einsum("ij,j", w, a), np.ones(3, np.float32)),
    "token targets": (
        lambda w, a: mt.ops.cross_entropy(w, a, per_token=True),
        np.array([1, 2, 2, 1]),
    ),
    "divisor": (lambda w, a: w / a, np.ones(3, np.float32)),
    "matrix": (lambda w, a: a @ w, np.ones((2, 4), np.float32)),
    "rows of a layer": (lambda w, a: mt.ops.linear(a, w, weight(3)), np.ones((2, 4), np.float32)),
    "a user's setting": (lambda w, a: Gather.apply(w, 2.0, rows=a), np.array([1, 3])),
    "a user's input": (lambda w, a: Gather.apply(w, a, rows=[1]), np.ones(3)),
}


@KERNELS
@pytest.mark.parametrize("name", USES)
def test_an_array_may_be_reused_before_backward(name, kernels):
    use, values = USES[name]
    gradients = []
    for reuse in (False, True):
        w, array = weight(4, 3), values.copy()
        with mt.use_kernels(kernels):
            loss = (use(w, array) ** 2).sum()
        if reuse:
            array[:] = [0 * value for value in array]
        loss.backward()
        gradients.append(w.grad)
    assert gradients[0].any()
    np.testing.assert_array_equal(*gradients)


def by_operator(layer, adam):
    with mt.no_grad():
        layer.weight -= 1


def by_data(layer, adam):
    layer.weight.data *= 2


def by_detached_data(layer, adam):
    layer.weight.detach().data += 1


@KERNELS
@pytest.mark.parametrize(
    "use", [lambda layer, x: layer(x), lambda layer, x: layer.weight.T[1:] @ x.T]
)
@pytest.mark.parametrize(
    ("update", "cause"),
    [
        (by_operator, "`-=` on a parameter"),
        (by_data, r"\.data"),
        (by_detached_data, r"\.data"),
        (lambda layer, adam: adam.step(0.1), r"Adam\.step"),
        (lambda layer, adam: layer.load_weights(layer.weights()), "load_weights"),
    ],
)
def test_an_update_before_backward_is_named_and_leaves_no_gradient(use, update, cause, kernels):
    layer, x, last = mt.nn.Linear(3, 2, RNG), weight(4, 3), weight()
    adam = mt.optim.Adam(layer.parameters())
    with mt.use_kernels(kernels):
        loss = use(layer, x).sum() + last
    update(layer, adam)
    with pytest.raises(RuntimeError, match=f"(Linear|MatMul) saved an array of shape .*{cause}"):
        loss.backward()
    assert x.grad is None and last.grad is None


def test_an_update_of_an_ops_result_is_refused_too():
    y = weight(3).exp()
    y.data += 1
    with pytest.raises(RuntimeError, match="Exp saved"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("use", "saver"),
    [
        (lambda w: mt.einsum("ij,kj", w, w.T.T), "Einsum"),
        (lambda w: w.min(0), "Min"),
        (lambda w: w.var(0), None),
        (lambda w: w.clip(0, w[0]), None),
        (lambda w: mt.where(w > 0, w, 0), None),
        (lambda w: w.sigmoid().cumsum(), None),
    ],
)
def test_an_op_that_saves_its_input_refuses_an_update_and_the_others_do_not_mind(use, saver):
    w = weight(4, 3)
    want, loss = dict(use(w).sum().gradients())[w], use(w).sum()
    w.data *= -2
    if saver:
        with pytest.raises(RuntimeError, match=f"{saver} saved"):
            loss.backward()
    else:
        np.testing.assert_array_equal(dict(loss.gradients())[w], want)


def test_updates_that_do_no_harm_are_allowed():
    used, added, other, replaced = (mt.nn.parameter([3.0]) for _ in range(4))
    adam = mt.optim.Adam([used, added, other, replaced])  # so all four lie in one array
    with mt.no_grad():
        used += 1
    loss = (used * used + added + replaced * replaced).sum()
    adam.zero_grad()
    with mt.no_grad():
        added -= 1
        other *= 2
    replaced.data = replaced.data + 1
    loss.backward()
    assert [p.grad[0] for p in adam.parameters] == [8, 1, 0, 6]


@pytest.mark.parametrize("freeze", [False, True])
def test_adam_counts_only_the_weights_that_it_moved_even_once_it_is_gone(freeze):
    first, second, x = weight(3), weight(3), weight(3)
    adam = mt.optim.Adam([first, second])
    second.requires_grad = not freeze
    uses_first, uses_second = (first * x).sum(), (second * x).sum()
    adam.step(0.1)
    del adam
    gc.collect()
    for stale in [uses_first] if freeze else [uses_first, uses_second]:
        with pytest.raises(RuntimeError, match=r"Adam\.step"):
            stale.backward()
    if freeze:
        uses_second.backward()
        np.testing.assert_array_equal(x.grad, second.data)


def test_the_record_of_updates_keeps_no_array_alive():
    gc.collect()
    before = len(updates._latest)
    for _ in range(10):
        weight(3).data += 1
    assert len(updates._latest) <= before


def test_gradients_are_the_callers_own():
    a, b = weight(2), weight(2)
    found = []
    for _, gradient in (a + b).gradients(np.ones(2)):
        gradient *= 2
        found.append(gradient.tolist())
    assert found == [[2, 2], [2, 2]]
    a.grad, b.grad = np.ones(2, np.float32), np.ones(2, np.float32)
    (a + b).backward(b.grad)
    assert a.grad.tolist() == b.grad.tolist() == [2, 2]
