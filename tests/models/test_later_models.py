"""What RoPE, ALiBi, shared heads, GPT, BERT, ViT and T5 are each meant to do."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.config import KINDS
from minitransformer.models.size import parameter_count
from minitransformer.nn.relative import alibi_slopes

IDS = np.array([[4, 5, 6, 7, 8, 9], [9, 4, 4, 10, 0, 0]])
DECODERS = [KINDS["gpt"], KINDS["llama"] | {"kv_heads": 1}, {"positions": "alibi", "kv_heads": 1}]


def small(kind, *options, **changes):
    shape = {"vocab_size": 11, "layers": 2, "d_model": 32, "d_ff": 12, "heads": 2} | changes
    return kind(mt.ModelConfig(**shape), np.random.default_rng(0), *options)


@pytest.mark.parametrize("changes", DECODERS)
@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_gpt_with_a_cache_equals_the_whole_pass(changes, kernels):
    model, cache = small(mt.GPT, **changes), mt.nn.KVCache()
    with mt.no_grad(), mt.use_kernels(kernels):
        parts = [model(part, cache) for part in np.split(IDS, [2, 3, 4], axis=1)]
    np.testing.assert_allclose(mt.concatenate(parts, 1).data, model(IDS).data, atol=1e-5)
    assert parameter_count(model.config, 11, 1) == sum(p.data.size for p in model.parameters())


def test_gpts_loss_is_that_of_each_next_token():
    model, batch = small(mt.GPT), mt.Batch.continuing([[4, 5, 3], [6]])
    log_p = mt.ops.log_softmax(model(np.array([[2, 4, 5], [2, 0, 0]]))).data
    want = -(log_p[0, 0, 4] + log_p[0, 1, 5] + log_p[0, 2, 3] + log_p[1, 0, 6])
    assert batch.tokens == 4 and model.loss(batch).item() == pytest.approx(want, rel=1e-5)


def test_berts_loss_is_that_of_the_blanks_however_the_batch_is_split():
    model = small(mt.BERT)
    batch = mt.Batch.blanks([IDS[0], IDS[1, :4]], [[5], [0, 3]], [[6], [7, 8]])
    log_p = mt.ops.log_softmax(model(IDS, np.array([6, 4]))).data
    want = pytest.approx(-(log_p[0, 5, 6] + log_p[1, 0, 7] + log_p[1, 3, 8]), rel=1e-5)
    assert batch.tokens == 3 and model.loss(batch).item() == want
    assert sum(model.loss(batch.rows(i, i + 1)).item() for i in range(2)) == want


@pytest.mark.parametrize("kind", [mt.nn.RotaryAttention, mt.nn.AlibiAttention])
def test_only_distances_matter(kind):
    """A query far along a sentence weighs its neighbours as it would near the start."""
    rng = np.random.default_rng(0)
    layer, x = kind(8, 2, rng).astype(np.float64), rng.normal(size=(1, 45, 8))
    x[:, 40:] = x[:, :5]
    with mt.nn.record_attention() as weights:
        layer(mt.Tensor(x))
    squares = (0, 0), (40, 40), (40, 0)
    early, late, apart = (weights[layer][0, :, t : t + 5, s : s + 5] for t, s in squares)

    def shares(w):
        return w / w.sum(-1, keepdims=True)

    np.testing.assert_allclose(shares(early), shares(late), atol=1e-12)
    assert abs(shares(early) - shares(apart)).max() > 0.01


def test_shared_heads_are_copies_and_shrink_the_cache():
    rng = np.random.default_rng(0)
    few, full = (mt.nn.MultiHeadAttention(8, 4, rng, kv_heads=n) for n in (2, 4))
    weights = few.weights()
    for name in ("key.weight", "key.bias", "value.weight", "value.bias"):
        w = weights[name]
        weights[name] = w.reshape(-1, 2, 2).repeat(2, 1).reshape(*w.shape[:-1], 8)
    full.load_weights(weights)
    x, cache = mt.Tensor(rng.standard_normal((2, 5, 8), "f4")), mt.nn.KVCache()
    with mt.no_grad():
        np.testing.assert_allclose(few(x, cache=cache).data, full(x, cache=cache).data, atol=1e-6)
    assert 2 * cache.past_of(few).keys.size == cache.past_of(full).keys.size


def test_alibis_slopes():
    np.testing.assert_allclose(-np.log2(alibi_slopes(8)), range(1, 9))
    np.testing.assert_allclose(-np.log2(alibi_slopes(6)), [2, 4, 6, 8, 1, 3])
    assert alibi_slopes(1) == [2**-8]


def test_a_layer_without_bias_never_gains_one():
    model = small(mt.GPT, bias=False, norm_type="rms")
    assert not [name for name in model.named_parameters() if "bias" in name]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"kv_heads": 3}, "--kv-heads 3 does not divide --heads 4"),
        ({"positions": "rope", "d_k": 5}, "must be even, not 5"),
    ],
)
def test_impossible_settings(changes, complaint):
    with pytest.raises(mt.UserError, match=complaint):
        mt.ModelConfig(**changes)


def test_vit_refuses_pictures_of_another_shape():
    config, rng = mt.ModelConfig(layers=1), np.random.default_rng(0)
    with pytest.raises(ValueError, match="do not tile"):
        mt.ViT(config, rng, side=5, patch=2, classes=2)
    with pytest.raises(ValueError, match=r"batch of \(3, 4, 4\) pictures"):
        mt.ViT(config, rng, side=4, patch=2, classes=2)(np.zeros((1, 4, 4, 3)))
