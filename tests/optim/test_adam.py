import numpy as np
import pytest

import minitransformer as mt


def test_adams_first_step_has_the_size_of_the_rate():
    p = mt.nn.parameter([1.0, 1.0])
    adam = mt.optim.Adam([p, p])
    (p * [1e-3, -50]).sum().backward()
    adam.step(0.1)
    assert p.data == pytest.approx([0.9, 1.1])


def test_replacing_a_tensors_arrays_does_not_lose_it():
    layer = mt.nn.LayerNorm(2)
    adam = mt.optim.Adam(layer.parameters())
    layer.zero_grad()
    layer.gain.data = np.full(2, 5, np.float32)
    layer.gain.sum().backward()
    adam.step(1.0)
    assert (layer.gain.data, layer.bias.data) == (pytest.approx([4, 4]), pytest.approx([0, 0]))


@pytest.mark.parametrize(("limit", "result"), [(1.0, [0.6, 0.8]), (10.0, [3, 4]), (0.0, [3, 4])])
def test_clipping_keeps_the_direction(limit, result):
    a, b = mt.nn.parameter(0.0), mt.nn.parameter(0.0)
    adam = mt.optim.Adam([a, b])
    (3 * a + 4 * b).backward()
    assert adam.clip(limit) == 5
    assert [a.grad, b.grad] == pytest.approx(result)


@pytest.mark.parametrize(("warmup", "top"), [(100, 100), (4000, 300), (0, 0)])
def test_the_linear_schedule_is_a_triangle_that_fits_the_budget(warmup, top):
    steps = np.arange(1, 901)
    rates = [mt.optim.linear_rate(step, 2.0, warmup, step / 900) for step in steps]
    np.testing.assert_allclose(rates, np.interp(steps, [-1e-9, top, 900], [0, 2, 0]), atol=1e-9)


def test_weight_decay_matches_pytorchs_adamw():
    torch = pytest.importorskip("torch")
    ours = mt.Tensor(np.linspace(-1, 1, 5), requires_grad=True)
    theirs = torch.tensor(ours.data, requires_grad=True)
    adam = mt.optim.Adam([ours], weight_decay=0.3)
    adamw = torch.optim.AdamW([theirs], 0.1, (0.9, 0.98), 1e-9, weight_decay=0.3)
    for _ in range(10):
        for optimizer, p in ((adam, ours), (adamw, theirs)):
            optimizer.zero_grad()
            p.exp().sum().backward()
        adam.step(0.1)
        adamw.step()
    np.testing.assert_allclose(ours.data, theirs.detach().numpy(), atol=1e-12)


def test_weight_decay_shrinks_a_weight_that_has_no_gradient():
    p = mt.nn.parameter([2.0])
    mt.optim.Adam([p], weight_decay=0.5).step(0.1)
    assert p.data == pytest.approx([1.9])


def test_a_frozen_parameter_stays_and_later_goes_on_as_if_no_time_had_passed():
    a, b, c, alone = (mt.nn.parameter([1.0, -2.0]) for _ in range(4))
    adam, own = (mt.optim.Adam(ps, weight_decay=0.1) for ps in ([a, b, c], [alone]))
    for step in range(12):
        b.requires_grad = step in (2, 3, 9, 10)
        adam.zero_grad()
        (a * a + b * b + c * c).sum().backward()
        adam.step(0.1)
        if b.requires_grad:
            own.zero_grad()
            (alone * alone).sum().backward()
            own.step(0.1)
        assert b.data == pytest.approx(alone.data, 1e-6)
    assert a.data == pytest.approx(c.data) and abs(a.data[1]) < abs(b.data[1]) < 2


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize("moment", ["m", "v"])
def test_moments_of_another_size_are_refused(moment, size):
    adam = mt.optim.Adam([mt.nn.parameter(np.ones(6))])
    setattr(adam, moment, np.zeros(size, np.float32))
    with pytest.raises(ValueError, match="m and v differ"):
        adam.step(0.1)
    assert adam.steps == 0


@pytest.mark.parametrize("name", ["data", "grad"])
def test_a_replaced_array_of_another_shape_is_not_broadcast(name):
    p = mt.nn.parameter(np.ones((2, 3)))
    adam = mt.optim.Adam([p])
    setattr(p, name, np.ones(3, np.float32))
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        adam.step(0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: mt.optim.Adam(p), r"\[tensor\]"),
        (lambda p: mt.optim.Adam({"p": p}), "tensors of floats"),
        (lambda p: mt.optim.Adam([p * 0.02]), "result of an op"),
        (lambda p: mt.optim.Adam([p], betas=(0.9, 98)), "betas"),
        (lambda p: mt.optim.Adam([p], eps=-1), "eps"),
    ],
)
def test_what_could_not_train_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(mt.nn.parameter([1.0, 2.0]))


def test_a_gradient_that_is_set_by_hand_is_used():
    w = mt.Tensor(np.ones(2, np.float32))
    adam = mt.optim.Adam([w])
    w.grad = np.ones(2, np.float32)
    adam.step(0.1)
    assert w.data == pytest.approx([0.9, 0.9])
