"""Fusing changes no result, and steps aside for a user's code."""

from contextlib import nullcontext

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.autograd.accumulation import gradients_into
from minitransformer.autograd.engine import Node, count_users
from minitransformer.ops.deferred import fusing
from minitransformer.ops.functions import linears

NOISE = mt.ops.Noise(0.3, 1, np.array([2, 0], np.uint32))
BATCH = mt.Batch.of([[4, 5, 6], [7]], [[8], [9, 10]])


def tensors(*shapes):
    rng = np.random.default_rng(0)
    return [mt.nn.parameter(rng.normal(size=shape)) for shape in shapes]


def ops_in(y):
    return [type(node.op).__name__ for node in count_users(y.node) if isinstance(node, Node)]


def transformer():
    config = mt.ModelConfig(vocab_size=11, layers=2, d_model=8, d_ff=8, heads=2, norm="pre")
    return mt.Transformer(config, np.random.default_rng(0))


def _norm_without_a_graph(s, norm):
    with mt.no_grad():
        constant = norm(s)
    return s * constant


def _sum_without_a_graph(s, norm):
    with mt.no_grad():
        constant = s * 2
    return norm(s) * constant


def _replaced(s, norm):
    s.data = np.arange(24, dtype="f4").reshape(2, 3, 4)
    return norm(s) + s.detach()


def _changed_in_place(s, norm):
    s.data[..., 0] = 0
    return norm(s)


@pytest.mark.parametrize(
    ("use", "fused"),
    [
        (lambda s, norm: norm(s) * s, True),
        (lambda s, norm: norm(s), True),
        (lambda s, norm: [norm(s), s][1], True),
        (lambda s, norm: norm(s) * norm(s), True),
        (lambda s, norm: s.tanh() * norm(s), False),
        (_norm_without_a_graph, False),
        (_sum_without_a_graph, False),
        (_replaced, False),
        (_changed_in_place, False),
    ],
)
def test_a_deferred_sum_acts_as_an_ordinary_one(use, fused):
    def results(block):
        x, update, gain, bias = inputs = tensors((2, 3, 4), (2, 3, 4), 4, 4)
        with block:
            y = use(mt.ops.residual(x, update, NOISE), lambda s: mt.ops.layer_norm(s, gain, bias))
        names = ops_in(y)
        y.backward(np.cos(np.arange(24)).reshape(y.shape))
        return names, [y.data, *(0 * t.data if t.grad is None else t.grad for t in inputs)]

    (names, got), (_, want) = results(fusing()), results(nullcontext())
    assert ("ResidualPreNorm" in names) == fused
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_every_pre_norm_residual_fuses_with_the_next_norm():
    with fusing():
        names = ops_in(transformer().loss(BATCH))
    counts = [names.count(op) for op in ("ResidualPreNorm", "Residual", "LayerNorm", "Linears")]
    assert counts == [10, 0, 2, 6]


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize("used", [(0,), (1, 2), (2, 0, 0)])
def test_outputs_may_go_unused_or_be_used_twice(kernels, used):
    def gradients(project):
        x, *rest = inputs = tensors((2, 4), (4, 3), 3, (4, 3), 3, (4, 3), 3)
        with mt.use_kernels(kernels):
            ys = project(x, *zip(rest[::2], rest[1::2], strict=True))
            sum((ys[i] ** 2).sum() for i in used).backward()
        return np.concatenate([np.ravel(0 * t.data if t.grad is None else t.grad) for t in inputs])

    want = gradients(lambda x, *pairs: [mt.ops.linear(x, *pair) for pair in pairs])
    np.testing.assert_allclose(gradients(linears), want, rtol=1e-5, atol=1e-5)


class Silent(mt.nn.Linear):
    def forward(self, x):
        return super().forward(x) * 0


@pytest.mark.parametrize("change", ["subclass", "attribute", "function", "class"])
@pytest.mark.parametrize("cross", [False, True])
def test_a_changed_projection_is_called(change, cross, monkeypatch):
    rng, (x,) = np.random.default_rng(0), tensors((1, 3, 4))
    layer = mt.nn.MultiHeadAttention(4, 2, rng)
    assert layer(x, x if cross else None).data.any()
    if change == "attribute":
        layer.value.forward = lambda x: x * 0
    elif change == "class":
        stock = mt.nn.Linear.forward
        monkeypatch.setattr(
            mt.nn.Linear, "forward", lambda s, x: stock(s, x) * (s is not layer.value)
        )
    else:
        layer.value = Silent(4, 4, rng) if change == "subclass" else lambda x: x * 0
    assert not layer(x, x if cross else None).data.any()


def test_kernels_add_to_the_totals_what_backward_would():
    model = transformer()
    totals = {p: np.ones_like(p.data) for p in model.parameters()}
    with gradients_into(totals):
        model.loss(BATCH).backward(np.float32(0.5))
    model.loss(BATCH).backward()
    for p, total in totals.items():
        np.testing.assert_allclose(total, 1 + p.grad / 2, atol=1e-5)
