"""Whole training steps, beam search and whole runs on "cuda" equal those on the CPU."""

import json

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.backend import device_of
from tests.cuda import toys
from tests.cuda.cards import SCALAR_KERNELS

pytestmark = pytest.mark.gpu
plain_and_fused = pytest.mark.parametrize("kernels", ["plain", "fused"])
_IN_A_STEP = {name for name, kernel in SCALAR_KERNELS.items() if kernel.dtype == "f32"}
_LATER = {"gelu_f32", "swiglu_f32", "rotate_f32", "rms_norm_forward_f32", "rms_norm_backward_f32"}
_IN_A_SEARCH = {"store_at_f32", "attend_to_slots_f32", "ban", "likeliest", "extend", "settle"}
_IN_A_STEP -= {"unscale_factor", *_IN_A_SEARCH, *_LATER}


@plain_and_fused
@pytest.mark.parametrize(
    "changes",
    [{"norm": "pre"}, {"norm": "post", "positions": "learned", "heads": 1, "d_k": 3, "d_v": 5}],
    ids=["pre-norm", "post-norm"],
)
def test_training_steps(card, kernels, changes, launched):
    steps = [[mt.Batch.of([[4, 5, 6], [7]], [[8], [9, 10]])], [mt.Batch.of([[5]], [[6]])] * 2]
    run = toys.train(toys.transformer(**changes), "cuda", steps, kernels=kernels)
    toys.assert_same(run, toys.train(toys.transformer(**changes), "cpu", steps))
    assert device_of(run.stepper.optimizer.weights) == "cuda"
    assert set(launched) == (_IN_A_STEP if kernels == "fused" else set())


@plain_and_fused
def test_beam_search(card, kernels, launched):
    tokenizer = mt.Tokenizer.train(toys.ENGLISH + toys.GERMAN, 40)

    def search(device, kind):
        model = toys.transformer(vocab_size=len(tokenizer), heads=1, max_length=5).to(device)
        found = mt.Translator(model, tokenizer, kernels=kind).n_best(["a", "a a"], n=2, beam=2)
        return zip(*(translation for pair in found for translation in pair), strict=True)

    (texts, scores), (cpu_texts, cpu_scores) = search("cuda", kernels), search("cpu", "plain")
    assert texts == cpu_texts
    np.testing.assert_allclose(scores, cpu_scores, rtol=1e-4)
    assert (set(launched) >= {"attention_forward", *_IN_A_SEARCH}) == (kernels == "fused")


@plain_and_fused
def test_a_run_trained_on_cuda_translates_and_resumes_on_the_cpu(card, kernels, launched, tmp_path):
    settings = toys.settings(tmp_path) | {"valid_every": 2, "precision": "float32"}

    def losses(run):
        rows = map(json.loads, (tmp_path / run / "metrics.jsonl").read_text().splitlines())
        return [row[key] for row in rows for key in ("loss", "valid_loss") if key in row]

    trained = mt.train(out=tmp_path / "gpu", device="cuda", kernels=kernels, **settings)
    assert device_of(trained.model.parameters()[0].data) == "cuda"
    assert set(launched) == (_IN_A_STEP | _IN_A_SEARCH if kernels == "fused" else set())
    mt.train(out=tmp_path / "cpu", device="cpu", kernels="plain", **settings)
    assert len(losses("gpu")) >= 3
    assert losses("gpu") == pytest.approx(losses("cpu"), rel=1e-3)

    on_cpu = mt.Translator.load(tmp_path / "gpu", device="cpu", kernels="plain")
    reloaded = mt.Translator.load(tmp_path / "gpu", device="cuda", kernels=kernels)
    assert on_cpu.translate(["a dog"], beam=2) == reloaded.translate(["a dog"], beam=2)
    maps = on_cpu.attention("a dog"), trained.attention("a dog")
    np.testing.assert_allclose(maps[0].cross, maps[1].cross, atol=1e-4)

    for device, steps in (("cpu", 4), ("cuda", 5)):
        more = {"device": device, "kernels": "plain", "max_steps": steps, "quiet": True}
        mt.train(out=tmp_path / "gpu", resume=True, **more)
        last_row = (tmp_path / "gpu" / "metrics.jsonl").read_text().splitlines()[-1]
        assert json.loads(last_row)["step"] == steps


def test_a_cpu_run_resumes_in_mixed_precision_with_graphs_and_comes_back(card, tmp_path, capsys):
    settings = toys.settings(tmp_path) | {"d_model": 32, "heads": 1, "schedule": "paper"}
    mt.train(out=tmp_path / "cpu", device="cpu", kernels="plain", **settings | {"max_steps": 8})
    mt.train(out=tmp_path / "both", device="cpu", kernels="plain", **settings)
    mt.train(out=tmp_path / "both", resume=True, device="cuda", kernels="fused", max_steps=7)
    said = capsys.readouterr().err
    assert "16, tensor-core attention, CUDA graphs" in said and "slower" not in said
    mt.train(out=tmp_path / "both", resume=True, device="cpu", kernels="plain", max_steps=8)
    rows = [(tmp_path / run / "metrics.jsonl").read_text().splitlines() for run in ("both", "cpu")]
    both, cpu = (json.loads(lines[-1]) for lines in rows)
    assert both["target_tokens"] == cpu["target_tokens"]
    assert both["loss"] == pytest.approx(cpu["loss"], rel=0.02)
