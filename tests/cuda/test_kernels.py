"""Each kernel against its plain op: as source on the emulator, and compiled on a card."""

import numpy as np
import pytest
from minitransformer_kernels import emulator
from minitransformer_kernels.cuda import KERNELS, TWINS, loss, scaling

from minitransformer import backend
from minitransformer.backend import to_host
from minitransformer.decoding.top_k import likeliest
from minitransformer.diagnostics import kernel_check
from minitransformer.ops.attention import Mask
from minitransformer.ops.attention_variants import Attention
from minitransformer.ops.dropout_mask import keep_mask
from minitransformer.ops.norm import LayerNorm
from tests.cuda.cards import device_for, require
from tests.cuda.cases import CASES, HALF_CASES, NOISE, normal

# These start thousands of threads, each of which costs the emulator a greenlet.
_WIDE = ["norm, widest", "linear, several bands and stretches"]
_WIDE += ["projections, several bands and stretches"]
_WIDE += [name for name in CASES if name.startswith("first use")]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in _WIDE)) for name in CASES]
)
def test_source_agrees_with_plain_op(name):
    assert kernel_check.disagreement(CASES[name], "cpu") is None


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_twin_agrees_with_plain_op(unpooled, name):
    assert kernel_check.disagreement(CASES[name], "cuda") is None


def _in_16_bits(name, precision):
    return kernel_check.in_precision(CASES[name], precision, tolerance=1e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", HALF_CASES)
def test_twin_agrees_in_16_bits(unpooled, name, precision):
    require(unpooled, precision)
    assert kernel_check.disagreement(_in_16_bits(name, precision), "cuda") is None


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    "name",
    [
        "residual, strided",
        "embedding, repeats",
        "linear and relu",
        "add and norm",
        "projected loss",
    ],
)
def test_source_agrees_in_16_bits(name, precision):
    require(np, precision)
    assert kernel_check.disagreement(_in_16_bits(name, precision), "cpu") is None


def test_every_twin_has_a_first_use_case():
    assert {case.op.__name__ for case in kernel_check.cases()} == set(TWINS)


def test_dropout_mask_is_the_plain_one_exactly(xp):
    shape, noise = (3, 5, 67), NOISE._replace(draw=xp.asarray(NOISE.draw))
    y = TWINS["Dropout"]().forward(xp.ones(shape, np.float32), noise=noise)
    np.testing.assert_array_equal(to_host(y) != 0, keep_mask(shape, NOISE))


@pytest.mark.parametrize(
    "name",
    ["attention, shared heads", "norm, strided", "loss, off the block size", "linear and relu"],
)
def test_broadcast_dy_repeats_exactly_and_arguments_are_unchanged(xp, name):
    case = CASES[name]
    inputs = [xp.array(x) for x in case.inputs]
    options = {
        key: kernel_check._moved(value, device_for(xp)) for key, value in case.options.items()
    }
    runs = []
    for layout in (lambda dy: dy, lambda dy: dy.copy()):
        twin = TWINS[case.op.__name__]()
        y = twin.forward(*inputs, **options)
        dxs = twin.backward(layout(xp.broadcast_to(xp.asarray(np.float32(0.7)), y.shape)))
        runs.append([to_host(x) for x in (y, *(dxs if isinstance(dxs, tuple) else [dxs]))])
    for first, second in [*zip(*runs, strict=True), *zip(case.inputs, inputs, strict=True)]:
        np.testing.assert_array_equal(first, to_host(second))


def test_attention_never_reads_padding(xp):
    q, k, v = (normal(1, 6, 1, 4) for _ in "qkv")
    q[:, 4:] = k[:, 3:] = v[:, 3:] = np.nan
    twin, mask = TWINS["Attention"](), Mask(np.array([4]), np.array([3])).to(device_for(xp))
    y = twin.forward(*map(xp.asarray, (q, k, v)), mask=mask)
    assert all(np.isfinite(to_host(x)).all() for x in (y, *twin.backward(xp.ones_like(y))))


def test_a_nan_is_not_hidden(xp):
    x = normal(1, 3, 1, 4)
    x[0, 1, 0, 2] = np.nan
    x, clean = xp.asarray(x), xp.asarray(normal(1, 3, 1, 4))
    assert np.isnan(to_host(TWINS["Attention"]().forward(clean, x, clean, mask=Mask()))).all()
    weight, bias = xp.ones((4, 4), np.float32), xp.ones(4, np.float32)
    assert np.isnan(to_host(TWINS["LinearReLU"]().forward(x, weight, bias))[0, 1]).all()
    targets = xp.zeros((1, 3, 1), np.int64)
    assert np.isnan(to_host(TWINS["CrossEntropy"]().forward(x, targets=targets)))


def test_projected_loss_in_several_bands(xp, monkeypatch):
    monkeypatch.setattr(loss, "_LOGIT_BYTES", 3 * 12 * 4)
    assert kernel_check.disagreement(CASES["projected loss"], device_for(xp)) is None


@pytest.mark.parametrize("name", ["projected loss", "loss, all padding", "loss, large offset"])
def test_loss_without_gradients(xp, name):
    case = CASES[name]
    twin = TWINS[case.op.__name__]()
    twin.needs_grad = False
    options = case.options | {"targets": xp.asarray(case.options["targets"])}
    got = twin.forward(*map(xp.asarray, case.inputs), **options)
    assert float(got) == pytest.approx(case.op().forward(*case.inputs, **case.options), rel=1e-5)


def test_top_k_of_rows_that_allow_too_little(xp):
    logits = np.float32([[-np.inf, 2, -np.inf], [-np.inf] * 3, [1, np.nan, 0]])
    tokens, log_p = map(to_host, TWINS[likeliest.__name__](xp.asarray(logits), k=2))
    assert (tokens[0, 0], log_p[0, 0]) == (1, 0)
    assert (log_p > -np.inf).sum() == 1  # which is what the search keeps
    assert ((tokens >= 0) & (tokens < 3)).all()


def test_clipping_a_gradient_longer_than_the_grid(xp, monkeypatch):
    monkeypatch.setattr(scaling, "_MOST_BLOCKS", 2)
    assert kernel_check.disagreement(CASES["clip, several blocks"], device_for(xp)) is None


@pytest.mark.parametrize(
    ("before", "first", "after", "expected"),
    [
        ([8, 5], 16, [8, 6], [2, 1]),
        ([8, 1999], 16, [16, 0], [2, 1]),
        ([2**24, 1999], 2**24, [2**24, 0], [1, 2**-21]),
        ([8, 5], np.inf, [4, 0], [0, 0]),
        ([8, 1999], np.nan, [4, 0], [0, 0]),
        ([1, 5], np.inf, [1, 6], [np.inf, 8]),
    ],
    ids=["steady", "grows", "at its ceiling", "overflow", "NaN", "diverged"],
)
def test_the_loss_scale(xp, before, first, after, expected):
    grads, state = xp.asarray(np.float32([first, 8])), xp.asarray(np.float32(before))
    scaling.unscale(grads, state)
    assert (state.tolist(), grads.tolist()) == (after, expected)


def test_fp16_keeps_the_small_gradients_of_a_large_vocabulary(xp):
    logits, V = np.zeros((1, 4000), np.float16), 4000
    logits[0, 0] = 17  # every other p is then 4e-8, which fp16 would round to 6e-8
    twin = TWINS["CrossEntropy"]()
    twin.forward(xp.asarray(logits), targets=xp.zeros(1, np.int32))
    dlogits = to_host(twin.backward(xp.ones((), np.float32)))
    np.testing.assert_allclose(dlogits[0, 1:], 1 / (np.exp(17) + V - 1), rtol=1e-3)


def _attention_traffic(T, mask):
    twin, x = TWINS["Attention"](), normal(1, T, 1, 1)
    with emulator.counting() as traffic:
        twin.backward(twin.forward(x, x, x, mask=mask))
    return traffic


def test_attention_skips_masked_tiles_and_writes_no_score_matrix():
    full, causal = _attention_traffic(48, Mask()), _attention_traffic(48, Mask(causal=True))
    short = _attention_traffic(48, Mask(np.array([16]), np.array([16])))
    # Two kernels stream the keys past each tile of queries, and the third loads them once.
    assert full.reads_of["k"] == 2 * 9 * 16 + 48
    assert causal.reads_of["k"] == 2 * 6 * 16 + 48
    assert short.reads_of["k"] == 2 * 1 * 16 + 16
    assert causal.reads_of["q"] == 2 * 48 + 6 * 16
    assert full.writes == 7 * 48  # y, dq, dk, dv and three numbers for each query


@pytest.mark.gpu
def test_wide_heads_wide_rows_and_strided_weights_take_the_plain_op(card):
    wide, narrow = (card.zeros((1, 1, 1, d), np.float32) for d in (129, 128))
    assert backend.choose(Attention, narrow, narrow, narrow, mask=Mask()) is TWINS["Attention"]
    assert backend.choose(Attention, narrow, narrow, wide, mask=Mask()) is Attention
    for D, op in ((1024, TWINS["LayerNorm"]), (1025, LayerNorm)):
        assert backend.choose(LayerNorm, *[card.zeros(D, np.float32)] * 3) is op
    flat, accepts = card.zeros(8, np.float32), TWINS["adam_update"].accepts
    assert accepts(*[flat[:4]] * 5)
    assert not accepts(flat[::2], *[flat[:4]] * 4)
    assert not accepts(flat[1:5], *[flat[:4]] * 4)  # off a multiple of 16 bytes


@pytest.mark.parametrize(
    ("position", "value", "complaint"),
    [
        (1, np.zeros(4), "`grads`.*expected float32, got float64"),
        (2, np.zeros(8, np.float32)[::2], "`m`.*not contiguous"),
        (3, None, "`v`.*expected a numpy array"),
        (5, 4.0, "`N`.*integer"),
        (5, 2**31, "`N`.*out of bounds"),
    ],
)
def test_launch_checks_arguments(position, value, complaint):
    args = [*(np.zeros(6, np.float32) for _ in range(5)), 4]
    args[position] = value
    with pytest.raises(TypeError, match=complaint):
        KERNELS["adam"][1](*args)


def test_launch_refuses_a_wrong_count():
    with pytest.raises(TypeError, match="takes 6 arguments, not 2"):
        KERNELS["adam"][1](*[np.zeros(6, np.float32)] * 2)


@pytest.mark.gpu
def test_launch_refuses_a_host_array(card):
    x = card.zeros(6, np.float32)
    with pytest.raises(TypeError, match=r"`settings`.*expected a cupy array"):
        KERNELS["adam"][1](x, x, x, x, x.get(), 6)
