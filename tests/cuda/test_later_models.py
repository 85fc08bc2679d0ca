"""The models and settings that came after the paper train on "cuda" as they do on the CPU."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.backend.precision import Plan
from minitransformer.config import KINDS
from minitransformer.data.batching import marked_batch
from minitransformer.data.tokenizer import Specials
from tests.cuda import toys
from tests.cuda.cards import require

pytestmark = pytest.mark.gpu
plain_and_fused = pytest.mark.parametrize("kernels", ["plain", "fused"])
_TEXTS = [[4, 5, 6, 7], [8, 9]], [[9, 9, 4, 10], [5, 6]]
_PAIRS = [mt.Batch.of(texts, texts[::-1]) for texts in _TEXTS]
_MARKED = [marked_batch(t, t[::-1], Specials(1, 0, (1,))) for t in _TEXTS]  # id 0 is the end
MODELS = {  # the class, its settings, its batches, and a kernel that it must use
    "llama": (mt.GPT, KINDS["llama"], [mt.Batch.continuing(t) for t in _TEXTS], "rotate_f32"),
    "bert": (
        mt.BERT,
        KINDS["bert"],
        [mt.Batch.blanks(texts, [[0, 3], [1]], [[5, 6], [7]]) for texts in _TEXTS],
        "gelu_f32",
    ),
    "marian": (mt.Marian, {"activation": "swish", "norm": "post"}, _MARKED, "attention_backward"),
    "untied": (
        mt.Transformer,
        {"activation": "geglu", "tie_embeddings": False},
        _MARKED,
        "gelu_f32",
    ),
    "alibi": (mt.Transformer, {"positions": "alibi"}, _PAIRS, "attention_backward"),
}


def _model(kind, changes):
    config = mt.ModelConfig(**toys.SHAPE | changes, vocab_size=11, kv_heads=1, dropout=0.2)
    return kind(config, np.random.default_rng(0))


@plain_and_fused
@pytest.mark.parametrize("name", MODELS)
def test_a_step(card, kernels, name, launched):
    kind, changes, batches, kernel = MODELS[name]
    run = toys.train(_model(kind, changes), "cuda", [batches[:1]], kernels=kernels)
    toys.assert_same(run, toys.train(_model(kind, changes), "cpu", [batches[:1]]))
    assert any(used.startswith(kernel) for used in launched) == (kernels == "fused")


@pytest.mark.parametrize("name", MODELS)
def test_steps_in_bf16_are_replayed_as_graphs(card, name):
    require(card, "bf16")
    kind, changes, batches, _ = MODELS[name]
    steps = [[batches[i % 2]] for i in range(3)]
    run = toys.train(_model(kind, changes), "cuda", steps, Plan("bf16", graphs=True))
    want = toys.train(_model(kind, changes), "cpu", steps)
    assert run.said == [] and run.stepper.card.graphs.working
    np.testing.assert_allclose(run.losses, want.losses, rtol=0.02)
    assert np.linalg.norm(run.grads - want.grads) < 0.15 * np.linalg.norm(want.grads)


@plain_and_fused
def test_using_each_model(card, kernels):
    tokenizer = mt.Tokenizer.train_on_stream(toys.ENGLISH + toys.GERMAN, 40, ["[MASK]"])
    config = mt.ModelConfig(**toys.SHAPE, vocab_size=len(tokenizer), positions="rope")

    def use(device):
        def made(kind, **options):
            return kind(config, np.random.default_rng(0), **options).to(device)

        writer = mt.TextGenerator(made(mt.GPT), tokenizer, kernels=kernels)
        filler = mt.MaskFiller(made(mt.BERT), tokenizer, kernels=kernels)
        translator = mt.Translator(made(mt.T5), tokenizer, kernels=kernels)
        with mt.use_kernels(kernels):
            logits = made(mt.ViT, side=4, patch=2, classes=3)(np.ones((1, 3, 4, 4))).numpy()
        words = [word for word, _ in filler.fill("a [MASK]")[0]]
        texts = writer.generate("a", 14, seed=0), translator.translate(["a dog"], beam=2), words
        return texts, np.append(logits, filler.attention("a dog")[1])

    (texts, numbers), (cpu_texts, cpu_numbers) = use("cuda"), use("cpu")
    assert texts == cpu_texts
    np.testing.assert_allclose(numbers, cpu_numbers, atol=1e-5)


def test_an_ensemble_pair_scores_and_saving(card, tmp_path):
    tokenizer = mt.Tokenizer.train(toys.ENGLISH + toys.GERMAN, 40)
    config = mt.ModelConfig(**toys.SHAPE, vocab_size=len(tokenizer), tie_embeddings=False)

    def use(device):
        models = (kind(config, np.random.default_rng(0)) for kind in (mt.Transformer, mt.Marian))
        members = [mt.Translator(model.to(device), tokenizer) for model in models]
        members[1].save(tmp_path / device)
        saved = mt.Translator.load(tmp_path / device, device="cpu")
        everyone = [*members, mt.Translator.ensemble(members), saved]
        texts = [each.translate(["a dog"], beam=2) for each in everyone]
        return texts, [each.score(toys.ENGLISH[:2], toys.GERMAN[:2]) for each in everyone]

    (texts, scores), (cpu_texts, cpu_scores) = use("cuda"), use("cpu")
    assert texts == cpu_texts
    np.testing.assert_allclose(scores, cpu_scores, rtol=1e-4)
