"""Other kinds of model get the views that apply to them."""

import numpy as np
import pytest

import minitransformer as mt
from examples.gated_attention import GatedTransformer
from examples.sliding_window import WindowedTransformer
from minitransformer.data.labels import spelled_in_bytes
from minitransformer.explorer.example import Example
from minitransformer.explorer.opening import open_subject
from minitransformer.explorer.switches import switched_off, switches_of
from minitransformer.explorer.views import answer, every_question
from tests.explorer.oracle import SENTENCE, TARGET
from tests.manual import ROOT, blocks
from tests.stored.squashed import Squashed

STORED, PUBLISHED = ROOT / "tests/stored", ROOT / "tests/pretrained/stored"
ALL = ["attention", "prediction", "beam", "backward", "what_if", "training"]


def everything(subject, sentence=SENTENCE, target=""):
    example = Example(subject, sentence, target)
    return {question: answer(example, question) for question in every_question(example)}


def untrained(run, kind=mt.Transformer, **settings):
    tokenizer = mt.Translator.load(run).tokenizer
    shape = {"layers": 2, "d_model": 16, "d_ff": 16, "heads": 4, "max_length": 16} | settings
    model = kind(mt.ModelConfig(vocab_size=len(tokenizer), **shape), np.random.default_rng(0))
    return mt.Translator(model, tokenizer, quiet=True)


@pytest.mark.parametrize("name", ["t5", "flan", "marian"])
def test_a_published_translator(name):
    translator = mt.Translator.load(PUBLISHED / name, device="cpu")
    example = Example(open_subject(PUBLISHED / name), "The dog.", "Der Hund")
    overview = answer(example, "overview")
    assert overview["views"] == ALL[:-1] and example.subject.title == name
    assert overview["output"] == translator.translate(["The dog."])[0]
    assert overview["log_p"] == pytest.approx(translator.score(["The dog."], ["Der Hund"])[0], 1e-4)
    assert all(call["textbook"] for call in answer(example, "attention")["calls"])
    tokens = translator.score_tokens(["The dog."], ["Der Hund"])[0]
    assert answer(example, "backward/0")["loss"] == pytest.approx(-tokens[0].log_p, 1e-4)


@pytest.mark.parametrize("run", [STORED / "format-1-gpt", PUBLISHED / "gpt2", PUBLISHED / "llama"])
def test_a_language_model(run):
    found, generator = everything(open_subject(run), "The dog"), mt.TextGenerator.load(run)
    views = [
        view for view in ALL if view != "beam" and (view != "training" or run.parent == STORED)
    ]
    assert found["overview"]["views"] == views
    count = len(found["overview"]["scored"])
    assert found["overview"]["output"] == generator.generate("The dog", count, temperature=0)
    assert {call["kind"] for call in found["attention"]["calls"]} == {"decoder"}


@pytest.mark.parametrize(
    ("target", "whole"), [("sees it", "The dog sees it"), (".", "The dog."), (" (a", "The dog (a")]
)
def test_a_continuation_of_ones_own_is_scored(target, whole):
    generator = mt.TextGenerator.load(STORED / "format-1-gpt")
    prompt, ids = (generator.running_text.prompt(text) for text in ("The dog", whole))
    log_p = mt.ops.log_softmax(generator.model(np.array([ids]))).numpy()[0]
    wanted = sum(log_p[i - 1, ids[i]] for i in range(len(prompt), len(ids)))
    found = answer(Example(open_subject(generator), "The dog", target), "overview")
    assert found["log_p"] == pytest.approx(wanted, 1e-4)


@pytest.mark.parametrize("run", [STORED / "format-1-bert", PUBLISHED / "bert"])
def test_bert(run):
    filler, text = mt.MaskFiller.load(run), "The [MASK] sees."
    found = everything(open_subject(run), text)
    assert "beam" not in found and found["overview"]["output"] == filler.fill(text)[0][0][0]
    weights = [call["weights"] for call in found["attention"]["calls"]]
    np.testing.assert_allclose(weights, filler.attention(text)[1], atol=1e-5)
    assert "no blank" in everything(open_subject(run), "The dog")["overview"]["notes"][-1]


def test_words_that_do_not_fit_the_blanks_are_refused():
    for target, why in ("a b", "one word for each"), ("dog,dog", "one subword"):
        with pytest.raises(mt.UserError, match=why):
            mt.explore(STORED / "format-1-bert", "The [MASK] sees.", target)


def test_runs_of_the_first_release():
    for subject in (
        open_subject(STORED / "format-1"),
        open_subject(STORED / "format-1-custom", Squashed),
    ):
        found = everything(subject, "The dog")
        assert found["overview"]["views"] == ALL and not found["training"]["unread"]


@pytest.mark.parametrize("positions", ["sinusoidal", "learned", "rope", "alibi", "t5"])
def test_without_positions_the_order_of_the_source_does_not_matter(run, positions):
    how = {"kind": mt.T5} if positions == "t5" else {"positions": positions}
    translator = untrained(run, **how)
    for parameter in translator.model.parameters():
        parameter.data += np.random.default_rng(1).normal(0, 0.3, parameter.shape)
    example = Example(open_subject(translator), SENTENCE, TARGET)
    source, _ = [one for one in switches_of(example) if one.kind == "positions"]

    def gap():
        return np.subtract(*translator.score(["the dog sees", "sees dog the"], [TARGET] * 2))

    with switched_off(translator.model, [source]):
        assert abs(gap()) < 1e-4
    assert abs(gap()) > 1e-3
    assert all(call["textbook"] for call in answer(example, "attention")["calls"])


def test_heads_that_share_their_values_are_one_switch(run):
    example = Example(open_subject(untrained(run, kv_heads=2)), SENTENCE, TARGET)
    assert {one.heads for one in switches_of(example) if one.kind == "head"} == {(0, 1), (2, 3)}
    assert all(call["textbook"] for call in answer(example, "attention")["calls"])


@pytest.mark.parametrize("kind", [GatedTransformer, WindowedTransformer])
def test_a_changed_transformer_gets_every_view(run, kind):
    translator = untrained(run, kind, norm="post")
    example = Example(open_subject(translator), SENTENCE, TARGET)
    assert answer(example, "overview")["views"] == ALL[:-1]
    assert len([one for one in switches_of(example) if one.kind == "head"]) == 6 * 4
    assert all(call["textbook"] for call in answer(example, "attention")["calls"])
    assert answer(example, "overview")["output"] == translator.translate([SENTENCE])[0]


def test_a_model_from_scratch_gets_what_can_be_recorded(run):
    names = {"mt": mt, "np": np}
    (code,) = [b for b in blocks("docs/howto-model.md", "python") if "class Recurrent" in b]
    exec(code.partition("\nprint(")[0], names)
    translator = untrained(run, names["Recurrent"])
    found = everything(open_subject(translator), target=TARGET)
    assert found["overview"]["views"] == ["prediction", "beam", "backward"]
    assert found["overview"]["log_p"] == pytest.approx(translator.score([SENTENCE], [TARGET])[0])
    sides = [block["side"] for block in found["overview"]["blocks"]]
    assert set(sides) == {"source", "target"} and all(s.any() for s in found["backward/1"]["sizes"])


def test_extra_memory_tokens_are_not_taken_for_the_target(run):
    class WithSlot(mt.Transformer):
        def encode(self, source, lengths):
            return super().encode(np.pad(source, [(0, 0), (1, 0)], constant_values=1), lengths + 1)

        def decode(self, target, memory, source_lengths, cache=None):
            return super().decode(target, memory, source_lengths + 1, cache)

    example = Example(open_subject(untrained(run, WithSlot)), "The dog", "Der Hund.")
    overview, calls = answer(example, "overview"), answer(example, "attention")["calls"]
    assert len(overview["source"]) + 1 == len(overview["inputs"])
    assert [call["name"] for call in calls] == [f"decoder.{i}.self_attention.layer" for i in (0, 1)]
    assert not [block for block in overview["blocks"] if block["name"].startswith("encoder")]
    assert "4 of the model's calls" in overview["notes"][-1]


def test_a_layer_that_runs_twice_is_shown_twice(run):
    translator = untrained(run, norm="post")
    model, (first, second) = translator.model, translator.model.decoder
    model.decoder, model.encoder[1].feed_forward = [first, second, first], first.feed_forward
    example = Example(open_subject(translator), SENTENCE, TARGET)
    layers = [block["layer"] for block in answer(example, "overview")["blocks"]]
    assert [layer for layer in layers if layer is not None] == [
        0,
        0,
        1,
        1,
        *np.repeat([0, 1, 2], 3),
    ]
    shared = {one["shared"] for one in answer(example, "what_if")["switches"]}
    stages = answer(example, "prediction")["stages"]
    assert shared == {True, False} and len(stages) == 3
    for depth, stage in enumerate(stages, 1):
        model.decoder = [first, second, first][:depth]
        wanted = translator.score([SENTENCE], [TARGET])[0]
        assert stage["label_log_p"].sum() == pytest.approx(wanted, 1e-5)


def test_what_cannot_be_explored_is_refused(run):
    translator = mt.Translator.load(run)
    cases = {
        "holds a parser": STORED / "format-1-parser",
        "model of pictures": PUBLISHED / "vit",
        "one of its .members": mt.Translator.ensemble([translator, translator]),
        "not a Transformer": translator.model,
    }
    for why, what in cases.items():
        with pytest.raises(mt.UserError, match=why):
            mt.explore(what, SENTENCE)


def test_a_character_of_several_tokens_is_spelled_out():
    parts = [b" a", b" \xe7", b"\x8c", b"\xab", b"\xff"]

    def decode(ids):
        return b"".join(parts[i] for i in ids).decode(errors="replace")

    labels = spelled_in_bytes([0, 1, 2, 3, 4], ["Ġa", "Ġç", "Į", "«", "ÿ"], decode)
    assert labels == ["▁a", "▁猫 1/3", "▁猫 2/3", "▁猫 3/3", "ÿ"]
