"""`transformers` as the oracle: tiny random models with their gradients, and real weights."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.nn.relative import buckets
from minitransformer.pretrained.generation import FIELDS
from tests.pretrained import tiny
from tests.pretrained.test_vocabulary import AMENDMENTS, write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_outputs_and_gradients(kind, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    theirs = tiny.theirs(kind)
    theirs.save_pretrained(tmp_path / "weights")
    want = tiny.their_logits(kind, theirs)
    dy = np.random.default_rng(0).standard_normal(want.shape, "f4")
    want.backward(torch.tensor(dy))
    for parameter in theirs.parameters():  # saved as weights, gradients get our names and layout
        parameter.data = parameter.grad if parameter.requires_grad else parameter.data
    if kind == "marian":  # there a constant, here a parameter
        theirs.final_logits_bias[0] = torch.tensor(dy.sum((0, 1)))
    theirs.save_pretrained(tmp_path / "gradients")
    gradients = mt.load_pretrained(tmp_path / "gradients").weights()
    largest = max(abs(gradient).max() for gradient in gradients.values())

    for kernels in ("fused", "plain"):
        ours = mt.load_pretrained(tmp_path / "weights")
        with mt.use_kernels(kernels):
            got = tiny.our_logits(ours)
            got.backward(dy)
        np.testing.assert_allclose(got.data, want.detach(), atol=1e-4)
        for name, parameter in ours.named_parameters().items():
            np.testing.assert_allclose(
                parameter.grad, gradients[name], 1e-3, 1e-5 * largest, True, name
            )


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "google-t5/t5-small", "google/flan-t5-small"]
)
def test_real_weights(name):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from benchmarks.published import compare
    from minitransformer.pretrained.source import Source

    try:
        Source(name).path("model.safetensors")
    except mt.UserError as error:
        pytest.skip(f"needs Hugging Face: {error}")
    error, same, tokens = compare(name)
    assert error < 1e-3 and same and tokens == 50


@pytest.mark.parametrize(("kind", "files", "text"), [case[:3] for case in AMENDMENTS])
def test_tokenizer_settings(kind, files, text, tmp_path):
    hf = pytest.importorskip("transformers", "5")
    ours = write(tmp_path, kind, files).tokenizer
    assert ours.encode([text]) == hf.AutoTokenizer.from_pretrained(tmp_path)([text]).input_ids


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
@pytest.mark.parametrize(
    "rule",
    [
        "repetition_penalty",
        "no_repeat_ngram_size",
        "bad_words_ids",
        "suppress_tokens",
        "eos_token_id",
    ],
)
def test_generation_settings(rule, file, altered):
    pytest.importorskip("torch")
    hf = pytest.importorskip("transformers")

    def theirs(folder):
        return tiny.their_greedy("llama", hf.AutoModelForCausalLM.from_pretrained(folder))

    usual = [tiny.WORDS.index(word) for word in theirs(tiny.STORED / "llama")]
    value = {"repetition_penalty": 3.0, "no_repeat_ngram_size": 2, "bad_words_ids": [usual[1:3]]}
    folder = altered("llama", file=file, **{"eos_token_id": 1, rule: value.get(rule, usual[-1:])})
    want = theirs(folder)[: -1 if rule == "eos_token_id" else None]
    assert want != [tiny.WORDS[i] for i in usual]
    assert mt.TextGenerator.load(folder).generate("a dog", 20, temperature=0).split() == want


def test_every_generation_setting_is_known():
    theirs = pytest.importorskip("transformers").GenerationConfig._get_default_generation_params()
    drafting = ("assistant", "lookbehind")  # with a second model, which only a caller can pass
    assert {key for key in theirs if not any(word in key for word in drafting)} <= {*FIELDS.split()}


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("count", "reach"), [(32, 128), (8, 20)])
def test_t5s_buckets_are_those_of_transformers(causal, count, reach):
    torch = pytest.importorskip("torch")
    theirs = pytest.importorskip("transformers.models.t5.modeling_t5").T5Attention
    want = theirs._relative_position_bucket(torch.arange(-600, 601), not causal, count, reach)
    np.testing.assert_array_equal(buckets(600, count, reach, causal), want)
