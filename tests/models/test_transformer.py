import numpy as np
import pytest

import minitransformer as mt
from minitransformer.config import Config
from minitransformer.models.size import parameter_count

SOURCES, TARGETS = [[4, 5, 6, 7, 8], [9, 4]], [[5, 5], [6, 7, 8, 9]]
VARIANTS = [{}, {"norm": "post"}, {"positions": "learned"}, {"heads": 3, "d_k": 5, "d_v": 2}]
VARIANTS += [
    {"positions": "rope", "kv_heads": 1, "activation": "swiglu", "norm_type": "rms", "bias": False},
    {"positions": "alibi", "heads": 4, "kv_heads": 2, "activation": "gelu", "norm": "post"},
]


def small(**changes):
    shape = {"vocab_size": 11, "layers": 2, "d_model": 8, "d_ff": 12, "heads": 2} | changes
    return mt.Transformer(mt.ModelConfig(**shape), np.random.default_rng(0)).astype(np.float64)


@pytest.mark.parametrize(("preset", "count"), [("base", 63_082_496), ("big", 214_245_376)])
def test_the_papers_parameter_counts(preset, count):
    model = mt.Transformer(mt.ModelConfig.preset(preset), np.random.default_rng(0))
    assert model.config.vocab_size == 37_000
    assert sum(p.data.size for p in model.parameters()) == count


@pytest.mark.parametrize(("preset", "d_model", "dropout"), [("base", 512, 0.1), ("big", 1024, 0.3)])
def test_the_papers_recipe(preset, d_model, dropout):
    config = Config.preset(preset)
    assert (config.norm, config.dropout, config.d_model // config.heads) == ("post", dropout, 64)
    assert (config.schedule, config.batch_tokens * config.accumulate) == ("paper", 25_000)
    for step in (1, 4000, 100_000):
        equation_3 = d_model**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert mt.optim.paper_rate(step, config.peak_rate, config.warmup) == pytest.approx(
            equation_3
        )


@pytest.mark.parametrize("changes", VARIANTS)
def test_the_size_formula_matches_the_model(changes):
    model = small(**changes)
    assert parameter_count(model.config, 11) == sum(p.data.size for p in model.parameters())


@pytest.mark.parametrize("changes", VARIANTS)
def test_cached_decoding_equals_the_whole_pass(changes):
    model, batch, cache = small(**changes), mt.Batch.of(SOURCES, TARGETS), mt.nn.KVCache()
    memory = model.encode(batch.source, batch.source_lengths)
    parts = [batch.target[:, :2], batch.target[:, 2:3], batch.target[:, 3:]]
    with mt.no_grad():
        states = [model.decode(part, memory, batch.source_lengths, cache) for part in parts]
    logits = model.logits(mt.concatenate(states, axis=1))
    np.testing.assert_allclose(logits.data, model(batch).data, atol=1e-12)


def test_padding_and_later_tokens_change_nothing():
    model = small()
    together = model(mt.Batch.of(SOURCES, TARGETS)).data
    alone = model(mt.Batch.of(SOURCES[1:], [[6, 7, 4]])).data
    np.testing.assert_allclose(together[1, :3], alone[0, :3], atol=1e-12)
    assert abs(together[1, 3] - alone[0, 3]).max() > 1e-3


def test_dropout_is_off_unless_asked_for_and_follows_the_step():
    model, batch = small(dropout=0.3), mt.Batch.of(SOURCES, TARGETS)

    def loss(step):
        with mt.dropout_on(step):
            return model.loss(batch).item()

    assert loss(1) == loss(1) != loss(2)
    assert model.loss(batch).item() == small(dropout=0.0).loss(batch).item()


def test_sinusoids_are_the_papers():
    angle = 7 / 10000 ** (4 / 10)
    assert mt.nn.sinusoids(8, 10)[7, 4:6] == pytest.approx([np.sin(angle), np.cos(angle)])


def test_weights_load_whole_or_not_at_all():
    model, other = small(), small(d_ff=5).weights()
    before = model.weights()
    with pytest.raises(ValueError, match="feed_forward"):
        model.load_weights({name: x + 1 for name, x in other.items()})
    assert all(np.array_equal(x, before[name]) for name, x in model.weights().items())


def test_a_tied_parameter_is_listed_once():
    layer = mt.nn.FeedForward(4, 4, np.random.default_rng(0))
    layer.narrow.weight = layer.widen.weight
    assert list(layer.named_parameters()) == ["widen.weight", "widen.bias", "narrow.bias"]


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_a_subclassed_part_is_really_called_and_equals_the_fused_op(norm):
    calls = []

    def spy(layer, method="forward"):
        original = getattr(type(layer), method)

        def call(self, x):
            calls.append(type(self).__base__.__name__)
            return original(self, x)

        layer.__class__ = type("Spy", (type(layer),), {method: call})

    model, batch = small(norm=norm), mt.Batch.of(SOURCES, TARGETS)
    with mt.dropout_on(1):
        expected, block = model.loss(batch, 0.1).item(), model.encoder[0].feed_forward
        for part in (block.layer.widen, block.norm, model.encoder[1].feed_forward.dropout):
            spy(part)
        spy(model, "logits")
        assert model.loss(batch, 0.1).item() == pytest.approx(expected, abs=1e-12)
    assert sorted(calls) == ["Dropout", "LayerNorm", "Linear", "Transformer"]
