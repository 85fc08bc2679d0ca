"""A sub-layer's form for fixed weights gives what the textbook's does, or steps aside."""

import numpy as np
import pytest
from minitransformer_kernels.fixed_weights import fixed

import minitransformer as mt
from minitransformer.decoding.next_token import NextToken
from minitransformer.nn.inference import fixed_weights
from tests.corpus import PAIRS

SOURCES = [[4, 5, 6, 7, 8], [9], [10, 11]]
BATCH = mt.Batch.of(SOURCES, SOURCES[::-1])


def model(kind=mt.Transformer, **changes):
    shape = {"vocab_size": 300, "layers": 1, "d_model": 64, "d_ff": 128, "heads": 2} | changes
    made, rng = kind(mt.ModelConfig(**shape), np.random.default_rng(0)), np.random.default_rng(1)
    for p in made.parameters():  # the first biases and gains would hide a mistake
        p.data += rng.normal(0, 0.1, p.shape).astype(np.float32)
    return made


def search(net):
    with mt.no_grad():
        found = mt.beam_search(NextToken(net, SOURCES, [4]), [6, 3, 5], 3, beam=3, n_best=3)
    return zip(*((h.tokens, h.log_p) for own in found for h in own), strict=True)


def forms():
    return sum(
        type(made).__module__ == fixed_weights.__module__ for _, made in fixed.get().values()
    )


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 5),
        ({"norm": "post", "positions": "rope", "kv_heads": 1, "decoder_layers": 2}, 8),
        ({"positions": "alibi", "d_model": 24, "d_ff": 7, "d_v": 5}, 5),
        ({"activation": "gelu"}, 3),
        ({"norm_type": "rms"}, 0),
    ],
)
def test_a_search_finds_what_the_plain_ops_find(changes, count):
    net = model(**changes)
    with fixed_weights():
        tokens, log_p = search(net)
        assert forms() == count
    want_tokens, want_log_p = search(net.astype(np.float64))
    assert tokens == want_tokens and log_p == pytest.approx(want_log_p, abs=1e-4)


def test_it_steps_aside_for_gradients_dropout_and_hooks():
    net = model()
    with fixed_weights():
        assert net(BATCH).requires_grad
        with mt.no_grad(), mt.dropout_on(1):
            net(BATCH)
        assert forms() == 0
    change = {"decoder.0.feed_forward.layer.widen": lambda y: y * 0}
    with mt.no_grad(), mt.intervene(net, change):
        want = net(BATCH).data
        with fixed_weights():
            np.testing.assert_allclose(net(BATCH).data, want, atol=1e-4)
            assert forms() == 4


def test_each_translation_sees_the_weights_of_its_time(run):
    translator, sentences = mt.Translator.load(run, device="cpu"), [PAIRS[0][0]]
    before = translator.n_best(sentences, 1)[0][0].score
    for p in translator.model.parameters():
        p.data *= 0.9
    plain = mt.Translator(translator.model, translator.tokenizer, kernels="plain")
    got, want = (t.n_best(sentences, 1)[0][0].score for t in (translator, plain))
    assert got == pytest.approx(want, abs=1e-4) and abs(got - before) > 0.01
