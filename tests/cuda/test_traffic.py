"""What the compiled kernels move through global memory, by ptxsim's counters."""

from functools import partial

import mockcard
import numpy as np
import pytest
from minitransformer_kernels.cuda import KERNELS, TWINS, scaling
from minitransformer_kernels.cuda.variants import numpy_dtype

from tests.cuda.cards import needs_mock, require
from tests.cuda.cases import NOISE, normal

pytestmark = [pytest.mark.gpu, needs_mock]
in_every_dtype = pytest.mark.parametrize("precision", ["f32", "bf16", "fp16"])
N = 256


def _arrays(card, precision, *shapes):
    require(card, precision)
    return [card.asarray(normal(*shape).astype(numpy_dtype(precision))) for shape in shapes]


def _launches(call):
    """The counters of our kernels, not CuPy's. Each must use 90% of the bytes that it fetches."""
    with mockcard.recording() as launches:
        call()
    ours = [stats for stats in launches if stats.kernel in KERNELS]
    assert ours
    for stats in ours:
        if not stats.kernel.endswith("_factor"):  # one warp, which writes a number or two
            assert stats.coalescing >= 0.9, stats.kernel
    return ours


def _bytes(launches):
    return sum(32 * stats.global_sectors for stats in launches)  # a sector is fetched whole


def _moved(call):
    return _bytes(_launches(call))


def _at_most_a_tenth_more(call, needed, arrays):
    launches = _launches(call)
    excess, least_used = _bytes(launches) / needed, min(stats.coalescing for stats in launches)
    print(f"{arrays}: {excess:.3f}x the bytes needed, {least_used:.0%} of them used")
    assert 1 <= excess <= 1.1, arrays


@in_every_dtype
@pytest.mark.parametrize("D", [128, 512, 1024])
def test_layer_norm_reads_and_writes_each_array_once(card, precision, D):
    x, update, dy, gain, bias = _arrays(card, precision, *[(4, N // 4, D)] * 3, (D,), (D,))
    alone, fused = TWINS["LayerNorm"](), TWINS["ResidualNorm"]()
    noise = NOISE._replace(draw=card.asarray(NOISE.draw))
    for call, arrays in [
        (lambda: alone.forward(x, gain, bias), "x y"),
        (lambda: alone.backward(dy), "dy x dx"),
        (lambda: fused.forward(x, update, gain, bias, noise=noise), "x update y sum"),
        (lambda: fused.backward(dy), "dy sum dx dupdate"),
    ]:
        _at_most_a_tenth_more(call, len(arrays.split()) * x.nbytes, arrays)


@in_every_dtype
@pytest.mark.parametrize("V", [8000, 37003])
def test_cross_entropy_reads_twice_and_writes_once(card, precision, V):
    (logits,), targets = _arrays(card, precision, (8, V)), card.arange(8)
    call = partial(TWINS["CrossEntropy"]().forward, logits, targets=targets, smoothing=0.1)
    _at_most_a_tenth_more(call, 3 * logits.nbytes, "logits logits dlogits")


@in_every_dtype
def test_the_other_layers_waste_no_sectors(card, precision):
    x, weight, bias = _arrays(card, precision, (N, 128), (128, 128), (128,))
    noise, ids = NOISE._replace(draw=card.asarray(NOISE.draw)), card.arange(N) % 128
    for name, inputs, options in [
        ("Residual", (x, x), {"noise": noise}),
        ("Linear", (x, weight, bias), {}),
        ("LinearReLU", (x, weight, bias), {}),
        ("Embedding", (weight,), {"ids": ids}),
    ]:
        twin = TWINS[name]()
        assert _moved(lambda: twin.backward(twin.forward(*inputs, **options))) > x.nbytes  # noqa: B023


def test_the_optimiser_and_top_k_waste_no_sectors(card):
    weights, grads, m, v, settings = _arrays(card, "f32", *[(50_001,)] * 4, (6,))
    state, size = card.asarray(np.float32([4, 0])), grads.nbytes
    assert _moved(lambda: TWINS["adam_update"](weights, grads, m, v, settings)) < 1.1 * 7 * size
    assert _moved(lambda: TWINS["clip_gradient"](grads, max_norm=1e9)) < 1.1 * size
    assert _moved(lambda: scaling.unscale(grads, state)) < 1.1 * 3 * size
    assert _moved(lambda: TWINS["likeliest"](grads[:8000].reshape(1, -1), k=4)) < 1.1 * 5 * 32000
