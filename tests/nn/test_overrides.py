"""A user's change to any layer takes effect, whatever would have been fused."""

from dataclasses import replace

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.autograd.engine import Node, count_users

TOKENIZER = mt.Tokenizer.train_on_stream(["a dog runs", "ein Hund rennt"], 40, ["[MASK]"])
PAIRS = mt.Batch.of([[5, 6, 7], [8]], [[8, 9], [4, 5, 6]])
BATCHES = {mt.BERT: mt.Batch.blanks([[5, 6, 7], [8, 4]], [[0, 2], [1]], [[4, 9], [5]])}
MODELS = pytest.mark.parametrize("kind", [mt.Transformer, mt.T5, mt.GPT, mt.BERT])


def build(kind=mt.Transformer, **changes):
    config = mt.ModelConfig(
        vocab_size=len(TOKENIZER), layers=1, d_model=8, d_ff=8, heads=2, **changes
    )
    return kind(config, np.random.default_rng(0))


def on_a_subclass(layer, method, change, monkeypatch):
    old = getattr(type(layer), method)
    layer.__class__ = type("Own", (type(layer),), {method: lambda *a, **k: change(old(*a, **k))})


def on_the_object(layer, method, change, monkeypatch):
    old = getattr(layer, method)
    setattr(layer, method, lambda *a, **k: change(old(*a, **k)))


def on_the_class(layer, method, change, monkeypatch):
    old = getattr(type(layer), method)

    def new(self, *a, **k):
        return change(old(self, *a, **k)) if self is layer else old(self, *a, **k)

    monkeypatch.setattr(type(layer), method, new)


def on_the_call(layer, method, change, monkeypatch):
    on_a_subclass(layer, "__call__" if method == "forward" else method, change, monkeypatch)


WAYS = pytest.mark.parametrize("way", [on_a_subclass, on_the_object, on_the_class, on_the_call])


@MODELS
@WAYS
@pytest.mark.parametrize("norm", ["pre", "post"])
def test_the_loss_runs_every_layers_override(kind, way, norm, monkeypatch):
    model, skipped = build(kind, norm=norm), set()
    layers = model.named_modules()
    places = [(name, "forward") for name in layers] + [("", "logits"), ("embedding", "scores")]
    for place in places:  # one at a time, so that none turns the fusion off for another
        model = build(kind, norm=norm)
        layer = model.named_modules()[place[0]]
        skipped.add(place)
        way(layer, place[1], lambda y, place=place: skipped.discard(place) or y, monkeypatch)
        model.loss(BATCHES.get(kind, PAIRS))
        monkeypatch.undo()
    assert len(places) > 15 and not skipped


def favour_one_token(logits):
    return logits + 100 * (np.arange(len(TOKENIZER)) == TOKENIZER.encode(["a"])[0][-1])


@WAYS
@pytest.mark.parametrize("method", ["scores", "logits", "forward"])
@pytest.mark.parametrize("beam", [1, 3])
def test_the_search_runs_an_override(way, method, beam, monkeypatch):
    model = build(max_length=6)
    way(model.embedding if method == "scores" else model, method, favour_one_token, monkeypatch)
    found = mt.Translator(model, TOKENIZER).translate(["dog", "a dog"], beam=beam)
    assert [text.replace(" ", "") for text in found] == ["aaaaaa"] * 2


@WAYS
@pytest.mark.parametrize("method", ["scores", "logits", "forward"])
def test_generate_and_fill_run_an_override(way, method, monkeypatch):
    gpt, bert = build(mt.GPT), build(mt.BERT)
    for model in (gpt, bert):
        way(model.embedding if method == "scores" else model, method, favour_one_token, monkeypatch)
    assert mt.TextGenerator(gpt, TOKENIZER).generate("dog", 3).replace(" ", "") == "aaa"
    assert mt.MaskFiller(bert, TOKENIZER).fill("dog [MASK]", 1) == [[("a", pytest.approx(1))]]


def test_fill_needs_a_vocabulary_with_a_blank():
    with pytest.raises(mt.UserError, match=r"no \[MASK\]"):
        mt.MaskFiller(build(mt.BERT), mt.Tokenizer.train(["a dog"], 20)).fill("a [MASK]")


def test_translate_runs_an_override_of_n_best():
    class Shouting(mt.Translator):
        def n_best(self, sentences, n=4, beam=4, alpha=0.6, batch_size=128):
            return [[f._replace(text="HUND") for f in own] for own in super().n_best(sentences)]

    assert Shouting(build(), TOKENIZER).translate(["dog"]) == ["HUND"]


def test_a_forward_that_reorders_the_source_is_used_even_if_it_comes_late():
    model, texts = build(max_length=12), ["a dog", "dog a"]
    translator, stock = mt.Translator(model, TOKENIZER), model.forward
    before = translator.n_best(texts, 1)

    def backwards(batch):
        source = batch.source.copy()
        for row, length in zip(source, batch.source_lengths, strict=True):
            row[: length - 1] = row[: length - 1][::-1]
        return stock(replace(batch, source=source))

    model.forward = backwards
    assert abs(translator.n_best(texts, 1)[0][0].score - before[0][0].score) > 1e-4


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, ids, lengths=None: self.encode(ids, lengths),
        lambda self, ids, lengths=None: self.encode(ids, lengths)[:, 0],
        lambda self, ids: self.encode(ids),
    ],
)
def test_berts_loss_ignores_a_forward_that_has_another_job(forward):
    own = build(type("Own", (mt.BERT,), {"forward": forward}))
    assert own.loss(BATCHES[mt.BERT]).item() == build(mt.BERT).loss(BATCHES[mt.BERT]).item()


def test_a_forward_that_adds_noise_is_left_to_training():
    model, rng = build(), np.random.default_rng(0)
    before = mt.Translator(model, TOKENIZER).translate(["a dog"])
    on_the_object(model, "forward", lambda y: y + 100 * rng.normal(size=y.shape), None)
    assert mt.Translator(model, TOKENIZER).translate(["a dog"]) == before


@pytest.mark.parametrize("name", ["relu", "layer_norm", "dropout", "linear", "cross_entropy"])
def test_a_replaced_op_is_used(name, monkeypatch):
    model, old = build(norm="post"), getattr(mt.ops, name)
    monkeypatch.setattr(mt.ops, name, lambda *a, **k: old(*a, **k) * 0.5)
    assert model.loss(PAIRS).item() == pytest.approx(
        mt.ops.cross_entropy(model(PAIRS), PAIRS.labels, ignore=0).item()
    )
    assert not fused_ops(model)


def fused_ops(model):
    nodes = [node for node in count_users(model.loss(PAIRS).node) if isinstance(node, Node)]
    names = {type(node.op).__name__ for node in nodes}
    return names & {"LinearReLU", "Linears", "ResidualNorm", "LinearCrossEntropy"}


def test_a_subclass_that_overrides_nothing_stays_fused():
    model = build(type("Own", (mt.Transformer,), {}), norm="post")
    for layer in model.named_modules().values():
        layer.__class__ = type("Own", (type(layer),), {})
    assert len(fused_ops(model)) == 4
