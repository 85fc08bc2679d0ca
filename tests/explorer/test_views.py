"""Each view's numbers are the library's."""

import shutil
from itertools import pairwise

import numpy as np
import pytest
from safetensors.numpy import load_file

import minitransformer as mt
from minitransformer.autograd import engine
from minitransformer.decoding.beam import length_penalty
from minitransformer.explorer.example import Example
from minitransformer.explorer.opening import open_subject
from minitransformer.explorer.views import answer, every_question
from minitransformer.ops.attention import ScaledDotProductAttention
from tests.corpus import metrics
from tests.explorer import oracle
from tests.explorer.oracle import SENTENCE, TARGET


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


@pytest.fixture
def example(deep):
    return Example(open_subject(deep), SENTENCE, TARGET)


def switch(example, kind, name, heads=()):
    blocks = [block["name"] for block in answer(example, "overview")["blocks"]]
    switches = answer(example, "what_if")["switches"]
    places = [(s["kind"], blocks[s["block"]], s["heads"]) for s in switches]
    number = places.index((kind, name, heads))
    return number, switches[number]["cost"]


def test_the_map_has_figure_1_and_each_blocks_output(example, translator):
    overview, (seen, _) = answer(example, "overview"), oracle.recorded(translator, 0)
    encoder = [f"encoder.{i}.{part}" for i in (0, 1) for part in ("self_attention", "feed_forward")]
    source = [block for block in overview["blocks"] if block["side"] == "source"]
    assert [b["name"] for b in source] == [
        "embedding",
        "source_positions",
        *encoder,
        "encoder_norm",
    ]
    assert [b["layer"] for b in source] == [None, None, 0, 0, 1, 1, None]
    assert len(overview["blocks"]) == 7 + 9
    for block in overview["blocks"]:
        close(block["output"], seen.calls(block["name"])[-(block["side"] == "target")].data[0])
    assert overview["output"] == translator.translate([SENTENCE])[0]
    close(overview["log_p"], translator.score([SENTENCE], [TARGET])[0])


def test_attention_is_the_translators(deep, translator):
    calls = answer(Example(open_subject(deep), SENTENCE), "attention")["calls"]
    maps = translator.attention(SENTENCE)
    for kind in ("encoder", "decoder", "cross"):
        close([call["weights"] for call in calls if call["kind"] == kind], getattr(maps, kind))
    assert all(call["textbook"] for call in calls)


def test_a_target_as_long_as_its_source_is_told_apart(deep, translator):
    example = Example(open_subject(deep), SENTENCE, SENTENCE)
    overview, calls = answer(example, "overview"), answer(example, "attention")["calls"]
    assert len(overview["source"]) == len(overview["labels"])
    assert [call["kind"] for call in calls] == ["encoder"] * 2 + ["decoder", "cross"] * 2
    assert {call["weights"].shape[1:] for call in calls} == {(len(overview["source"]),) * 2}
    close(overview["log_p"], translator.score([SENTENCE], [SENTENCE])[0])
    seen, _ = oracle.recorded(translator, 2, SENTENCE)
    wanted = np.linalg.norm(seen.calls("embedding")[0].grad[0], axis=-1)
    close(answer(example, "backward/2")["sizes"][0], wanted)


def test_the_steps_of_an_edited_attention_op_are_not_made_up(translator, monkeypatch):
    forward = ScaledDotProductAttention.forward
    edited = lambda op, q, k, v, mask: forward(op, 3 * q, k, v, mask=mask)  # noqa: E731
    monkeypatch.setattr(ScaledDotProductAttention, "forward", edited)
    calls = answer(Example(open_subject(translator), SENTENCE), "attention")["calls"]
    assert calls and not any(call["textbook"] for call in calls)


def test_the_prediction_after_each_layer(example, translator):
    stages, labels = answer(example, "prediction")["stages"], oracle.batch_of(translator).labels[0]
    assert [stage["layer"] for stage in stages] == [0, 1]
    for layer, stage in enumerate(stages):
        p = oracle.lens(translator, layer)
        close(stage["p"], np.sort(p)[:, :-5:-1])
        close(np.exp(stage["label_log_p"]), p[np.arange(len(p)), labels])
        ranks = [list(np.argsort(-row)).index(x) + 1 for row, x in zip(p, labels, strict=True)]
        assert stage["label_rank"] == ranks


def test_the_tree_is_the_search_of_translate(example, translator):
    steps = answer(example, "beam")["steps"]
    finished = [
        node | {"score": node["log_p"] / length_penalty(length, 0.6)}
        for length, step in enumerate(steps, 1)
        for node in step
        if node["fate"] == "finished"
    ]
    (best,), winner = translator.n_best([SENTENCE], 1)[0], max(finished, key=lambda n: n["score"])
    assert winner["best"] and winner["text"] == best.text
    close(winner["score"], best.score)
    for before, step in pairwise(steps):
        assert [n["fate"] == "pruned" for n in step] == [i >= 4 for i in range(len(step))]
        for node in step:
            parent = before[node["parent"]]
            assert parent["fate"] == "kept" and node["log_p"] <= parent["log_p"]
            assert node["text"].startswith(parent["text"])
    assert "kept" not in {node["fate"] for node in steps[-1]}


def test_the_gradients_are_those_of_one_tokens_loss(example, translator):
    found, (seen, loss) = answer(example, "backward/3"), oracle.recorded(translator, 3)
    close(found["loss"], loss)
    for block, size in zip(answer(example, "overview")["blocks"], found["sizes"], strict=True):
        gradient = seen.calls(block["name"])[-(block["side"] == "target")].grad[0]
        close(size, np.linalg.norm(gradient, axis=-1))
        assert block["side"] == "source" or not size[4:].any()
    assert all(p.grad is None for p in example.subject.model.parameters())


def test_the_ops_come_in_the_engines_order(example, translator, monkeypatch):
    found, walked = answer(example, "backward/3"), []
    step = engine._backward
    spy = lambda node, dy: walked.append(type(node.op).__name__) or step(node, dy)  # noqa: E731
    monkeypatch.setattr(engine, "_backward", spy)
    with mt.use_kernels("plain"):
        translator.model.loss(oracle.batch_of(translator)).backward()
    assert [s["op"] for s in found["steps"] if s["op"] != "Index"] == walked
    assert "dlogits = p - q" in found["formulas"]["CrossEntropy"]
    for number, first in enumerate(found["reached"]):  # its first op gets the block's gradient
        assert found["steps"][first]["block"] == number
        close(found["steps"][first]["size"], np.linalg.norm(found["sizes"][number]))


def test_frozen_weights_and_no_grad_change_no_gradient(example, translator):
    for parameter in translator.model.parameters():
        parameter.requires_grad = False
    translator.model.decoder_norm.gain.requires_grad = True
    with mt.no_grad():
        found = answer(Example(open_subject(translator), SENTENCE, TARGET), "backward/1")
    for size, wanted in zip(found["sizes"], answer(example, "backward/1")["sizes"], strict=True):
        close(size, wanted)


def test_each_kind_of_switch_and_several_at_once(example, translator):
    head, layer = "decoder.1.cross_attention", ("self_attention", "feed_forward")
    cases = {
        ("head", head, (1,)): oracle.without_head(translator, head, 1),
        ("block", "decoder.0.feed_forward"): {"decoder.0.feed_forward.layer": lambda y: y * 0},
        ("layer", "encoder.1.self_attention"): {
            f"encoder.1.{part}.layer": lambda y: y * 0 for part in layer
        },
        ("positions", "embedding"): {
            "source_positions": lambda y: y - mt.nn.sinusoids(*y.shape[1:])
        },
    }
    whole, numbers, together = translator.score([SENTENCE], [TARGET])[0], [], {}
    for which, changes in cases.items():
        (number, cost), (text, log_p) = switch(example, *which), oracle.outcome(translator, changes)
        found = answer(example, f"what_if/{number}")
        assert found["output"] == text and abs(cost) > 0.01
        close([found["log_p"], cost], [log_p, whole - log_p])
        numbers, together = [*numbers, number], together | changes
    found = answer(example, "what_if/" + "/".join(map(str, numbers)))
    text, log_p = oracle.outcome(translator, together)
    assert found["output"] == text
    close(found["log_p"], log_p)


def test_training_shows_the_log_and_each_checkpoint(example, deep, translator):
    found = answer(example, "training")
    assert found["curves"]["loss"] == [(r["step"], r["loss"]) for r in metrics(deep) if "loss" in r]
    assert [one["step"] for one in found["checkpoints"]] == [80, 160, None]
    translator.model.load_weights(load_file(deep / "checkpoints/weights-00000080.safetensors"))
    text, log_p = oracle.outcome(translator, {})
    assert found["checkpoints"][0]["output"] == text
    close(found["checkpoints"][0]["log_p"], log_p)


def test_a_damaged_checkpoint_is_named_and_the_rest_are_shown(deep, tmp_path):
    run = shutil.copytree(deep, tmp_path / "run")
    (run / "checkpoints/weights-00000080.safetensors").write_bytes(b"half")
    (run / "metrics.jsonl").unlink()
    found = answer(Example(open_subject(run), SENTENCE), "training")
    assert (found["unread"], found["curves"], len(found["checkpoints"])) == ([80], {}, 2)


def test_looking_leaves_the_model_as_it_was(translator):
    def state():
        layers = translator.model.named_modules().values()
        return [[*vars(layer)] for layer in layers], translator.score([SENTENCE], [TARGET])

    before, example = state(), Example(open_subject(translator), SENTENCE)
    for question in every_question(example):
        answer(example, question)
    assert state() == before


@pytest.mark.parametrize(
    "question", ["", "nothing", "backward", "backward/99", "backward/-1", "what_if/999", "beam/1"]
)
def test_a_question_with_no_answer_is_refused(example, question):
    with pytest.raises(mt.UserError, match="no such view"):
        answer(example, question)
