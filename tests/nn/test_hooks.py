"""`named_modules`, `print(model)`, `record` and `intervene`."""

import numpy as np
import pytest

import minitransformer as mt
from tests.nn.test_overrides import (
    BATCHES,
    MODELS,
    PAIRS,
    TOKENIZER,
    build,
    favour_one_token,
    fused_ops,
)


def test_named_modules_has_the_paths_of_the_weights():
    model = build()
    layers = model.named_modules()
    assert layers[""] is model and layers["encoder.0.feed_forward"] is model.encoder[0].feed_forward
    assert {name.rpartition(".")[0] for name in model.weights()} < layers.keys()


def test_print_shows_each_kind_of_layer_once():
    model = mt.Transformer(mt.ModelConfig(vocab_size=8000), np.random.default_rng(0))
    model.encoder[3].feed_forward.layer.owner = model  # a loop
    model.encoder[3].feed_forward.norm.gain.requires_grad = False
    lines = str(model).splitlines()
    assert lines[0] == f"Transformer: {2_349_568 - 128:,} parameters" and len(lines) < 75
    tops = [line.split(":")[0].strip() for line in lines if line[2] != " "]
    assert {"encoder.0-2", "encoder.3", "decoder.0-3"} <= set(tops)
    assert "        widen: Linear(weight=(128, 256), bias=(256,))" in lines
    assert sum("frozen" in line for line in lines) == 1


@MODELS
@pytest.mark.parametrize("norm", ["pre", "post"])
def test_recording_sees_every_layer_and_changes_no_number(kind, norm):
    model, batch = build(kind, norm=norm), BATCHES.get(kind, PAIRS)

    def gradients():
        model.zero_grad()
        with mt.dropout_on(1):
            model.loss(batch).backward()
        return np.concatenate([p.grad.ravel() for p in model.parameters()])

    before = gradients()
    with mt.record(model) as seen:
        np.testing.assert_allclose(gradients(), before, atol=1e-5)
    assert list(seen) == list(model.named_modules())
    assert all(y.grad.shape == y.shape for y in seen.values())


@pytest.mark.parametrize(
    "name",
    [
        "encoder.0.feed_forward",
        "decoder.0.feed_forward.layer.widen",
        "decoder.0.self_attention.dropout",
        "",
    ],
)
def test_a_recorded_gradient_is_the_slope_that_an_intervention_finds(name):
    model = build(norm="post").astype(np.float64)
    with mt.record(model) as seen:
        model.loss(PAIRS).backward()
    nudge, losses = 1e-6 * np.random.default_rng(0).normal(size=seen[name].shape), []
    for step in (nudge, -nudge):
        with mt.intervene(model, {name: lambda y, step=step: y + step}):
            losses.append(model.loss(PAIRS).item())
    assert losses[0] - losses[1] == pytest.approx(2 * (seen[name].grad * nudge).sum(), rel=1e-5)
    assert losses[0] != losses[1]


def test_a_recorded_output_can_be_part_of_the_loss():
    layer = mt.nn.Linear(2, 2, np.random.default_rng(0))
    with mt.record(layer) as seen:
        y = layer(mt.Tensor(np.ones((1, 2), "f4")))
    (y.sum() + 2 * seen[""].sum()).backward()
    assert layer.bias.grad.tolist() == [3, 3] == seen[""].grad[0].tolist()


def test_every_call_is_kept_and_a_wrong_name_is_named():
    model = build()
    with mt.no_grad(), mt.record(model) as seen:
        model.encode(PAIRS.source, PAIRS.source_lengths)
        model.encode(PAIRS.source[:1], PAIRS.source_lengths[:1])
    assert [len(y.data) for y in seen.calls("embedding")] == [2, 1] and seen[
        "embedding"
    ].grad is None
    with pytest.raises(KeyError, match="was not called"):
        seen["decoder.0"]
    with pytest.raises(KeyError, match=r"Did you mean 'encoder\.0'"):
        seen["encoder0"]


def test_only_the_hooked_layer_is_unfused_and_only_in_the_block():
    model = build(norm="post")
    widens = {
        f"{stack}.0.feed_forward.layer.widen": lambda y: y for stack in ("encoder", "decoder")
    }
    with mt.intervene(model, widens):
        assert fused_ops(model) == {"Linears", "ResidualNorm", "LinearCrossEntropy"}
    assert len(fused_ops(model)) == 4
    with mt.use_kernels("plain"):
        assert not fused_ops(model)


@pytest.mark.parametrize("record_first", [True, False])
def test_a_recording_shows_what_an_intervention_made(record_first):
    model, name = build(), "encoder.0.feed_forward"
    blocks = [mt.record(model), mt.intervene(model, {name: lambda y: np.ones(y.shape)})]
    with blocks[not record_first] as a, blocks[record_first] as b:
        model.loss(PAIRS)
    y = (a or b)["encoder.0"]
    assert y.dtype == np.float32 and (y.data == 1).all() and ((a or b)[name].data == 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder.0.feedforward": abs}, r"Did you mean 'encoder\.0\.feed_forward'"),
        ({"encoder.0": 0}, "needs a function"),
        ({"encoder.0": lambda y: None}, "not NoneType"),
        ({"encoder.0": lambda y: y[:1]}, r"not shape \(1, "),
    ],
)
def test_a_wrong_intervention_is_named(changes, message):
    model = build()
    with pytest.raises(mt.UserError, match=message), mt.intervene(model, changes):
        model.loss(PAIRS)


def test_an_intervention_that_never_runs_gets_a_warning():
    model = build()
    with (
        pytest.warns(match="changed nothing at 'decoder.0'"),
        mt.intervene(model, {"decoder.0": abs}),
    ):
        model.encode(PAIRS.source, PAIRS.source_lengths)


def test_translating_and_generating_obey_an_intervention_on_the_logits(capsys):
    model, gpt = build(max_length=6), build(mt.GPT)
    translator, writer = (
        mt.Translator(model, TOKENIZER, threads=2),
        mt.TextGenerator(gpt, TOKENIZER),
    )

    def outputs():
        texts = [*translator.translate(["dog", "a dog"]), writer.generate("dog", 6, temperature=0)]
        return [text.replace(" ", "") for text in texts]

    before = outputs()
    with mt.intervene(model, {"": favour_one_token}), mt.intervene(gpt, {"": favour_one_token}):
        assert outputs() == ["aaaaaa"] * 3 != before
    assert outputs() == before and "KV cache" not in capsys.readouterr().err


def test_a_hook_is_shown_whole_sequences_in_translation():
    model = build(max_length=6)
    with mt.record(model) as seen:
        mt.Translator(model, TOKENIZER).translate(["dog"], beam=1)
    lengths = [y.shape[1] for y in seen.calls("decoder.0")]
    assert len(lengths) > 1 and lengths == list(range(1, len(lengths) + 1))
