"""Each fused CPU kernel against its plain op in float64."""

import numpy as np
import pytest
from minitransformer_kernels.cpu import TWINS, loss, packed, top_k

from minitransformer import backend, ops
from minitransformer.autograd import Function, Tensor
from minitransformer.decoding.shortlist import listed_logits
from minitransformer.decoding.top_k import likeliest, likeliest_projected
from minitransformer.nn.inference import fixed_weights
from minitransformer.ops.consistency import ConsistentCrossEntropy
from minitransformer.ops.norm import LayerNorm
from minitransformer.ops.sampled_loss import SampledCrossEntropy
from minitransformer.optim import Adam

NOISE = ops.Noise(0.3, 4_000_000_000, np.array([3_999_999_999, 7], np.uint32))


def run(function, arrays, dtype):
    tensors = [Tensor(a.astype(dtype), requires_grad=True) for a in arrays]
    y = function(*tensors)
    module = type(y.node.op).__module__
    y.backward(np.random.default_rng(1).normal(size=y.shape))
    return module, [y.data, *(t.grad for t in tensors)]


def agree(function, *shapes, scale=1.0, tolerance=2e-5):
    rng = np.random.default_rng(0)
    arrays = [(scale * rng.normal(size=shape)).astype(np.float32) for shape in shapes]
    (ran, fused), (spec, plain) = run(function, arrays, "f4"), run(function, arrays, "f8")
    assert ran.startswith("minitransformer_kernels.cpu")
    assert spec.startswith("minitransformer.ops")
    for got, want in zip(fused, plain, strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(abs(want).max(), 1))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("T", "S", "d_k", "d_v"),
    [(1, 1, 1, 1), (1, 17, 32, 32), (15, 13, 32, 16), (16, 64, 5, 37), (131, 200, 24, 8)],
)
def test_attention_ragged_with_a_fully_masked_row(T, S, d_k, d_v, causal):
    mask = ops.Mask(np.array([T, T // 2, T]), np.array([S, (S + 1) // 2, 0]), causal)
    shapes = (3, T, 2, d_k), (3, S, 2, d_k), (3, S, 2, d_v)
    agree(lambda q, k, v: ops.attention(q, k, v, mask), *shapes)


@pytest.mark.parametrize("offset", [-3, 0, 70])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_offset_shared_heads_and_slopes(offset, causal):
    mask, slopes = ops.Mask(causal=causal, offset=offset), np.array([0.5, 0.1, 0.0, 0.02])
    shapes = (2, 9, 4, 16), (2, 79, 2, 16), (2, 79, 2, 16)
    agree(lambda q, k, v: ops.attention(q, k, v, mask, slopes), *shapes)


def test_attention_with_large_scores():
    agree(ops.attention, *[(2, 70, 2, 16)] * 3, scale=12, tolerance=2e-4)


@pytest.mark.parametrize("shape", [(1,), (7,), (3, 33), (2, 5, 128), (2, 3, 2, 40)])
@pytest.mark.parametrize("noise", [None, NOISE])
def test_row_wise_ops(shape, noise):
    D = shape[-1]
    agree(ops.layer_norm, shape, (D,), (D,))
    agree(ops.linear, shape, (D, 9), (9,))
    agree(ops.linear_relu, shape, (D, 9), (9,))
    agree(lambda x: ops.dropout(x, NOISE), shape)
    agree(lambda x, u: ops.residual(x, u, noise), shape, shape)
    agree(lambda *xs: ops.residual_norm(*xs, noise), shape, shape, (D,), (D,))


@pytest.mark.parametrize("shape", [(1,), (3, 33), (2, 5, 128)])
@pytest.mark.parametrize("scale", [1, 4, 200])
def test_activations_and_rms_norm(shape, scale):
    agree(ops.gelu, shape, scale=scale, tolerance=2e-6)
    agree(lambda x: ops.gelu(x, tanh=True), shape, scale=scale, tolerance=2e-6)
    agree(ops.swiglu, shape, shape, scale=scale)
    agree(lambda x, gain: ops.rms_norm(x, gain, 0.1), shape, shape[-1:], scale=scale)


def test_exp_is_right_to_a_few_digits_in_the_last_place():
    """With one logit far above the rest, their gradient is the kernel's exp itself."""
    logits = np.append(0, np.linspace(-25, -68, 999)).astype(np.float32)
    twin = TWINS["CrossEntropy"]()
    twin.forward(logits, targets=np.array(0))
    got = twin.backward(np.float32(1))
    np.testing.assert_allclose(got[1:], np.exp(logits[1:].astype(float)), rtol=5e-7)


@pytest.mark.parametrize("D", [3, 7, 49, 100])
def test_layer_norm_of_a_constant_row_is_its_bias(D):
    """The sums are exact. A reciprocal, or x * r - mean * r, would leave rounding, times 316."""
    x = np.arange(30_000, 30_020, dtype=np.float32)[:, None].repeat(D, 1)
    assert not TWINS["LayerNorm"]().forward(x, np.ones(D, "f4"), np.zeros(D, "f4")).any()


def test_the_lowest_float_is_a_score_like_any_other():
    logits = np.full((1, 4), np.finfo(np.float32).min)
    np.testing.assert_allclose(TWINS["likeliest"](logits, k=2)[1], -np.log(4), rtol=1e-6)


@pytest.mark.parametrize("d", [2, 10, 64])
def test_rotate(d):
    angles = np.arange(5 * d // 2).reshape(5, -1)
    agree(lambda x: ops.rotate(x, np.cos(angles), np.sin(angles)), (2, 5, 3, d))


def test_embedding_with_repeated_ids():
    agree(lambda table: ops.embedding(table, np.array([[5, 5, 5], [0, 2, 5]]), 3.0), (6, 20))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize(("V", "scale"), [(2, 1), (37, 1), (500, 40)])
def test_losses(V, scale, smoothing, monkeypatch):
    monkeypatch.setattr(loss, "_PIECE", 1)  # 600 rows then take several pieces
    targets = np.random.default_rng(0).integers(V, size=(3, 200))
    agree(lambda s: ops.cross_entropy(s, targets, smoothing, 0), (3, 200, V), scale=scale)
    fused = lambda x, table: ops.linear_cross_entropy(x, table, targets, smoothing, 0)  # noqa: E731
    agree(fused, (3, 200, 8), (V, 8), scale=scale**0.5)


def test_a_batch_of_padding_has_no_loss():
    agree(lambda x, t: ops.linear_cross_entropy(x, t, np.zeros(3, int), 0.1, 0), (3, 4), (5, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.attention(x, x, x),
        ops.gelu,
        lambda x: ops.gelu(x, tanh=True),
        lambda x: ops.swiglu(x, Tensor(np.ones_like(x.data))),
        lambda x: ops.cross_entropy(x, np.zeros((1, 3, 1), int)),
        lambda x: ops.linear_relu(x, Tensor(np.eye(20, dtype="f4")), Tensor(np.zeros(20, "f4"))),
    ],
)
def test_a_nan_is_not_hidden(function):
    x = np.ones((1, 3, 1, 20), np.float32)
    x[0, 1, 0, 4] = np.nan
    assert np.isnan(function(Tensor(x)).data).any()


@pytest.mark.parametrize(("V", "k"), [(1, 1), (5, 5), (100, 4), (1000, 21)])
def test_top_k_with_ties_and_forbidden_tokens(V, k):
    logits = (10 * np.random.default_rng(0).normal(size=(37, V))).round().astype(np.float32)
    logits[:, 1::3] = -np.inf
    (tokens, log_p), (want, want_log_p) = TWINS["likeliest"](logits, k=k), likeliest(logits, k=k)
    np.testing.assert_allclose(log_p, want_log_p, atol=1e-5)
    allowed = np.isfinite(want_log_p)
    np.testing.assert_array_equal(tokens[allowed], want[allowed])


@pytest.fixture(params=[False, True], ids=["by BLAS", "packed"])
def packing(request, monkeypatch):
    """Either way, whichever this processor would take."""
    for module in (packed, top_k):
        monkeypatch.setattr(module, "can_pack", lambda *_: request.param)
    with fixed_weights():
        yield


@pytest.mark.parametrize(("N", "D", "width"), [(1, 1, 64), (6, 40, 128), (13, 128, 192), (5, 3, 7)])
@pytest.mark.parametrize(("G", "normed"), [(1, False), (3, True)])
def test_packed_weights(N, D, width, G, normed, packing):
    rng = np.random.default_rng(0)
    shapes = (N, D), (G, D, width), (G, width), (N, width), (D,), (D,)
    x, weight, bias, onto, gain, shift = (rng.standard_normal(shape, "f4") for shape in shapes)
    x[3:4] = np.nan
    z = x.astype("f8")
    if normed:
        z = gain * (z - z.mean(1)[:, None]) / np.sqrt(z.var(1)[:, None] + 0.1) + shift
    linear = packed.Packed([*weight], [*bias], (gain, shift, 0.1) if normed else ())
    want = z @ weight + bias[:, None]
    np.testing.assert_allclose(linear(x), want, atol=1e-4)
    np.testing.assert_allclose(linear(x.T.copy().T, onto, 0), np.maximum(want + onto, 0), atol=1e-4)
    for wrong in ((x[:, 1:],), (x, onto[:, 1:])):
        with pytest.raises(ValueError, match="does not fit"):
            linear(*wrong)


def test_logits_of_lists_that_any_number_of_neighbours_share():
    rng = np.random.default_rng(0)
    owners, lists = np.repeat([2, 0, 1, 3, 0], [1, 2, 3, 4, 9]), rng.integers(-1, 9, (4, 21))
    arrays = [rng.standard_normal(shape, "f4") for shape in ((len(owners), 48), (9, 48))]
    got, want = (
        f(*arrays, lists=lists, owners=owners) for f in (TWINS["listed_logits"], listed_logits)
    )
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("op", [SampledCrossEntropy, ConsistentCrossEntropy])
def test_sampled_losses_in_pieces(op, monkeypatch):
    monkeypatch.setattr(loss, "_PIECE", 1)
    rng = np.random.default_rng(0)
    options = {"targets": rng.integers(-1, 37, (3, 143)), "smoothing": 0.1}
    options["counts"], shape = rng.uniform(1, 9, 37).astype("f4"), (3, 143, 8)
    if op is ConsistentCrossEntropy:
        options["weight"], shape = 2.0, (2, *shape)
    agree(lambda x, table: op.apply(x, table, **options), shape, (37, 8))


@pytest.mark.parametrize(("N", "V"), [(1, 5), (37, 100), (16, 1111)])
def test_top_k_of_logits_that_are_made_in_pieces(N, V, monkeypatch, packing):
    monkeypatch.setattr(top_k, "_PIECE", 1)
    rng = np.random.default_rng(0)
    states, table = (rng.standard_normal(shape, "f4") for shape in ((N, 8), (V, 8)))
    options = {"banned": (np.arange(N), (states @ table.T).argmax(1)), "k": 4}
    tokens, log_p = TWINS["likeliest_projected"](states, table, **options)
    want, want_log_p = likeliest_projected(states.astype("f8"), table.astype("f8"), **options)
    np.testing.assert_array_equal(tokens, want)
    np.testing.assert_allclose(log_p, want_log_p, atol=1e-5)
    assert not (tokens == options["banned"][1][:, None]).any()


def test_adam():
    def train(dtype):
        p = Tensor(np.linspace(-1, 1, 37).astype(dtype), requires_grad=True)
        adam = Adam([p])
        for _ in range(10):
            adam.zero_grad()
            (p.exp() * np.arange(37)).sum().backward()
            adam.step(0.01)
        return p.data

    np.testing.assert_allclose(train("f4"), train("f8"), atol=1e-6)


def test_the_seam_swaps_only_marked_float32_ops():
    class Mine(LayerNorm):
        pass

    x = np.ones(3, np.float32)
    assert backend.choose(LayerNorm, x, x, x) is TWINS["LayerNorm"]
    assert backend.choose(LayerNorm, x, x, x.astype(float)) is LayerNorm
    assert backend.choose(Mine, x, x, x) is Mine
    namesake = type("LayerNorm", (Function,), {})
    assert backend.choose(namesake, x, x, x) is namesake
    with backend.use_kernels("plain"):
        assert backend.choose(LayerNorm, x, x, x) is LayerNorm
