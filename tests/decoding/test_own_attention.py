"""A user's attention layer: decoding it with a cache, and showing its weights."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.decoding.attention_maps import attention_weights
from minitransformer.decoding.next_token import cache_is_sound
from tests.nn.test_overrides import TOKENIZER, build


class Wrapped(mt.nn.Module):
    def __init__(self, inner):
        self.inner = inner

    def forward(self, *inputs, **options):
        return self.inner.forward(*inputs, **options)


class Windowed(mt.nn.MultiHeadAttention):
    def attend_heads(self, q, k, v, mask):
        return super().attend_heads(q, k, v, mask.replace(window=3))


class WindowedRotary(Windowed, mt.nn.RotaryAttention):
    pass


class ForgetsTheOffset(mt.nn.MultiHeadAttention):
    """Right in training. With a cache its one query seems to be the first, and sees every key."""

    def attend_heads(self, q, k, v, mask):
        near = np.arange(q.shape[1])[:, None] - np.arange(k.shape[1]) < 20
        return mt.ops.attention(q, k, v, mask.replace(allowed=near))


class Rewritten(mt.nn.MultiHeadAttention):
    def forward(self, x, memory=None, mask=None, cache=None):
        memory = x if memory is None else memory
        parts = self.query(x), self.key(memory), self.value(memory)
        q, k, v = (part.reshape(*part.shape[:2], self.heads, -1) for part in parts)
        return self.output(mt.ops.attention(q, k, v, mask).reshape(x.shape))


def with_self_attention(kind, model):
    layers = model.decoder if isinstance(model, mt.Transformer) else model.layers
    for block in layers:
        block.self_attention.layer.__class__ = kind
    return model


@pytest.mark.parametrize(
    ("kind", "positions"), [(Windowed, "sinusoidal"), (WindowedRotary, "rope")]
)
def test_an_overridden_attend_heads_works_with_the_cache(kind, positions):
    model, ids = (
        with_self_attention(kind, build(mt.GPT, positions=positions)),
        np.arange(4, 14)[None],
    )
    with mt.no_grad():
        cache = mt.nn.KVCache()
        steps = [model.decode(ids[:, t : t + 1], cache).data for t in range(10)]
        whole, stock = model.decode(ids).data, build(mt.GPT, positions=positions).decode(ids).data
        assert cache_is_sound(with_self_attention(kind, build(positions=positions)))
    np.testing.assert_allclose(np.concatenate(steps, 1), whole, atol=1e-5)
    assert np.allclose(whole[:, :3], stock[:, :3], atol=1e-5) and abs(whole - stock).max() > 1e-2


def test_a_mask_that_is_wrong_only_for_late_tokens_turns_the_cache_off(capsys):
    with mt.no_grad():
        assert not cache_is_sound(with_self_attention(ForgetsTheOffset, build()))
    gpt = with_self_attention(ForgetsTheOffset, build(mt.GPT))
    mt.TextGenerator(gpt, TOKENIZER).generate("dog", 1)
    assert "ignores the KV cache" in capsys.readouterr().err


def change_all_attention(model, change):
    for layer in model.named_modules().values():
        if isinstance(getattr(layer, "layer", None), mt.nn.MultiHeadAttention):
            layer.layer = change(layer.layer)
    return model


def rewritten(layer):
    layer.__class__ = Rewritten
    return layer


@pytest.mark.parametrize("change", [Wrapped, rewritten])
def test_translator_shows_the_weights_of_wrapped_and_rewritten_attention(change):
    stock, own = build(max_length=9), change_all_attention(build(max_length=9), change)
    want, got = (mt.Translator(model, TOKENIZER).attention("a dog") for model in (stock, own))
    assert got.target == want.target
    for kind in ("encoder", "decoder", "cross"):
        np.testing.assert_allclose(getattr(got, kind), getattr(want, kind), atol=1e-5)


@pytest.mark.parametrize(("S", "T"), [(4, 4), (1, 1), (2, 5), (5, 1)])
def test_self_and_cross_attention_are_told_apart_at_any_length(S, T):
    model, source, target = build(), np.arange(4, 4 + S)[None], np.arange(5, 5 + T)[None]
    with mt.no_grad():
        found = attention_weights(model, source, np.array([S]), target)
        with mt.nn.record_attention() as weights:
            model.decode(target, model.encode(source, np.array([S])), np.array([S]))
    decoder = model.decoder[0]
    sublayers = model.encoder[0].self_attention, decoder.self_attention, decoder.cross_attention
    for got, sublayer in zip(found, sublayers, strict=True):
        np.testing.assert_array_equal(got, weights[sublayer.layer])


def test_record_attention_names_the_innermost_layer_and_skips_cached_calls():
    layer = Wrapped(Windowed(8, 2, np.random.default_rng(0)))
    x = mt.Tensor(np.ones((1, 5, 8), "f4"))
    with mt.no_grad(), mt.nn.record_attention() as weights:
        layer(x, cache=mt.nn.KVCache())
        assert not weights
        layer(x)
    assert list(weights) == [layer.inner]
    np.testing.assert_allclose(weights[layer.inner][0, 0, 0], [1 / 3, 1 / 3, 1 / 3, 0, 0], 1e-5)


def test_a_model_without_attention_is_told_so():
    class Nothing(mt.nn.Module):
        def forward(self, x, *_, **__):
            return x

    model = change_all_attention(build(max_length=5), lambda _: Nothing())
    with pytest.raises(mt.UserError, match=r"calls mt\.ops\.attention"):
        mt.Translator(model, TOKENIZER).attention("a dog")

    model.encoder = build().encoder
    maps = mt.Translator(model, TOKENIZER).attention("a dog")
    assert (len(maps.encoder), len(maps.decoder), len(maps.cross)) == (1, 0, 0)
    with pytest.raises(mt.UserError, match="no cross attention"):
        mt.plots.attention(maps)
