"""The KV cache against attention that is worked out afresh."""

import numpy as np
import pytest
from minitransformer_kernels.cpu import TWINS

import minitransformer as mt
from minitransformer import backend
from minitransformer.nn.cache import attend_to_slots
from minitransformer.ops import Mask


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize("sizes", [(16, 32), (5, 3)])
def test_rows_may_branch_swap_and_end(kernels, sizes):
    rng, cache = np.random.default_rng(0), mt.nn.KVCache()
    own, cross = (mt.nn.MultiHeadAttention(8, 2, rng, *sizes) for _ in range(2))
    memory, lengths = rng.standard_normal((3, 20, 8), "f4"), np.array([20, 1, 7])
    seen = np.empty((3, 0, 8), "f4")
    with mt.no_grad(), mt.use_kernels(kernels):
        for step in range(20):
            seen = np.concatenate([seen, rng.standard_normal((len(seen), 1, 8), "f4")], 1)
            new, mask = mt.Tensor(seen[:, -1:]), Mask(k_lengths=lengths)
            got = own(new, mask=Mask(causal=True, offset=step), cache=cache)
            want = own(mt.Tensor(seen), mask=Mask(causal=True))
            np.testing.assert_allclose(got.data, want.data[:, -1:], atol=1e-5)
            got, want = (cross(new, mt.Tensor(memory), mask, c) for c in (cache, None))
            np.testing.assert_allclose(got.data, want.data, atol=1e-5)

            rows = rng.integers(len(seen), size=rng.integers(2, 7))
            cache.select(rows)
            seen, memory, lengths = seen[rows], memory[rows], lengths[rows]


@pytest.mark.parametrize("scale", [1, 12])
@pytest.mark.parametrize(
    "mask",
    [
        Mask(),
        Mask(k_lengths=np.array([37, 0, 16])),
        Mask(causal=True, offset=20),
        Mask(causal=True, offset=-2),
    ],
)
@pytest.mark.parametrize(("H", "slopes"), [(2, None), (6, np.linspace(0, 0.5, 6))])
def test_the_twin_matches_the_plain_function_in_float64(mask, scale, H, slopes):
    rng = np.random.default_rng(0)
    shapes = (3, 1, H, 32), (50, 2, 32), (50, 2, 16)
    arrays = [scale * rng.standard_normal(shape, "f4") for shape in shapes]
    options = {"slots": rng.integers(50, size=(3, 37)), "mask": mask, "slopes": slopes}
    twin = backend.choose(attend_to_slots, *arrays, **options)
    assert twin is TWINS["attend_to_slots"]
    want = attend_to_slots(*(array.astype("f8") for array in arrays), **options)
    np.testing.assert_allclose(twin(*arrays, **options), want, atol=1e-5 * scale**2)


def test_a_cache_refuses_to_lose_gradients_silently():
    layer = mt.nn.MultiHeadAttention(8, 2, np.random.default_rng(0))
    with pytest.raises(RuntimeError, match="no_grad"):
        layer(mt.Tensor(np.ones((1, 1, 8), "f4")), cache=mt.nn.KVCache())


def _model(seed=0):
    config = mt.ModelConfig(vocab_size=9, layers=2, d_model=32, d_ff=8, heads=2)
    return mt.Transformer(config, np.random.default_rng(seed))


@pytest.fixture(params=["fused", "plain"])
def decoding(request):
    """A cache with a token in each of two rows, and a function that decodes one more."""
    ours, cache = _model(), mt.nn.KVCache()
    memory = mt.Tensor(np.ones((2, 3, 32), "f4"))

    def step(lengths, rows=2, model=ours):
        return model.decode(np.full((rows, 1), 4), memory, np.array(lengths), cache).data

    with mt.no_grad(), mt.use_kernels(request.param):
        step([3, 1])
        yield cache, step


@pytest.mark.parametrize("lengths", [[3, 1], [4], [-1], [1.5]])
def test_lengths_must_fit_the_selected_rows(decoding, lengths):
    cache, step = decoding
    cache.select([1])
    with pytest.raises((ValueError, IndexError, TypeError), match="k_lengths"):
        step(lengths, rows=1)
    with pytest.raises(ValueError, match="after a failed call"):  # one layer is a token ahead
        step([1], rows=1)


@pytest.mark.parametrize("rows", [[0, 2], [-3], [0.5], [True], [[0, 1]], 0])
def test_bad_rows_are_refused_and_change_nothing(decoding, rows):
    cache, step = decoding
    with pytest.raises((ValueError, IndexError)):
        cache.select(np.array(rows))
    assert step([3, 1]).shape == (2, 1, 32)


@pytest.mark.parametrize("rows", [[-1], np.array([False, True]), slice(1, None)])
def test_rows_may_be_picked_as_in_numpy(decoding, rows):
    cache, step = decoding
    cache.select(rows)
    assert step([1], rows=1).shape == (1, 1, 32)


def test_a_cache_serves_one_batch_and_one_model(decoding):
    _, step = decoding
    with pytest.raises(ValueError, match="holds 2 rows, but this batch has 3"):
        step([3, 1, 1], rows=3)
    with pytest.raises(ValueError, match="serves one model"):
        step([3, 1], model=_model(1))


@pytest.mark.parametrize("learns", ["query", "value"])
def test_a_cache_loses_no_gradient_behind_frozen_keys(learns):
    layer = mt.nn.MultiHeadAttention(8, 2, np.random.default_rng(0))
    for parameter in layer.parameters():
        parameter.requires_grad = parameter is getattr(layer, learns).weight
    with pytest.raises(RuntimeError, match="no_grad"):
        layer(mt.Tensor(np.ones((1, 1, 8), "f4")), cache=mt.nn.KVCache())
