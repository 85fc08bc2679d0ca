"""Sampled softmax and R-Drop, against losses that are written with the general ops."""

import signal

import numpy as np
import pytest

import minitransformer as mt
from examples.r_drop import RDropTransformer
from minitransformer.data.batching import Pairs
from minitransformer.data.token_sample import Sampler
from minitransformer.hardware.threads import workers
from minitransformer.training.objective import Objective
from minitransformer.training.parallel import Stepper
from tests.corpus import MICRO, metrics
from tests.training.line import newest

V, RNG = 300, np.random.default_rng(0)
SIDES = [[4 + RNG.zipf(1.5, RNG.integers(1, 20)) % (V - 4) for _ in range(48)] for _ in "st"]
BATCH, PAIRS = mt.Batch.of(*SIDES), Pairs(zip(*SIDES, strict=True))
CONFIG = mt.ModelConfig(vocab_size=V, layers=1, d_model=8, d_ff=8, heads=2, dropout=0.2)


def sampled(extra, seed=0):
    return Sampler(PAIRS, V, extra)(BATCH, np.random.default_rng(seed))


def gradient(batch, consistency=None, kind=mt.Transformer, threads=1, dtype=np.float64):
    model = kind(CONFIG, np.random.default_rng(0)).astype(dtype)
    optimizer = mt.optim.Adam(model.parameters())
    objective = None if consistency is None else Objective(model, consistency)
    with workers(threads) as pool:
        loss = Stepper(model, optimizer, pool, 0.1, 3, objective=objective).gradients([batch], 1)
    return np.append(optimizer.grads, loss)


def test_a_sample_of_every_token_gives_the_models_own_loss():
    assert len(sampled(V).sample) == V
    np.testing.assert_allclose(gradient(sampled(V), 0), gradient(BATCH), atol=1e-12)


def test_a_sample_holds_the_labels_and_stands_for_the_whole_vocabulary():
    batches, labels = [sampled(40, seed) for seed in range(400)], np.unique(BATCH.labels)
    assert all((b.counts[b.sample.searchsorted(labels)] == 1).all() for b in batches)
    assert all(np.isin(labels, b.sample).all() for b in batches)
    assert np.mean([len(b.sample) for b in batches]) == pytest.approx(len(labels) + 40, abs=1)
    values = np.exp(np.random.default_rng(1).normal(size=V))
    estimate = np.mean([b.counts @ values[b.sample] for b in batches])
    assert estimate == pytest.approx(values.sum(), rel=0.02)


def test_the_mean_sampled_gradient_is_nearly_the_true_one():
    mean, true = np.mean([gradient(sampled(100, s), 0) for s in range(30)], 0), gradient(BATCH)
    assert np.linalg.norm((mean - true)[:-1]) < 0.05 * np.linalg.norm(true[:-1])
    assert mean[-1] == pytest.approx(true[-1], abs=0.02)


@pytest.mark.parametrize("batch", [BATCH, sampled(V)], ids=["whole", "sampled"])
def test_consistency_is_the_examples_r_drop(batch):
    want = gradient(BATCH, kind=lambda config, rng: RDropTransformer(config, rng, weight=1.5))
    np.testing.assert_allclose(gradient(batch, 1.5), want, atol=1e-12)


@pytest.mark.parametrize("consistency", [0, 2])
def test_threads_and_fused_kernels_change_nothing(consistency):
    want = gradient(sampled(30), consistency)
    np.testing.assert_allclose(gradient(sampled(30), consistency, threads=3), want, atol=1e-12)
    fused = gradient(sampled(30), consistency, threads=2, dtype=np.float32)
    np.testing.assert_allclose(fused, want, atol=5e-6)


QUICK = {"preset": "quick", "layers": 2, "decoder_layers": 1, "sampled_softmax": 10, "quiet": True}


@pytest.mark.parametrize("more", [{}, {"consistency": 1.0, "dropout": 0.1}])
def test_quick_resumes_to_the_same_bits(train, at_step, tmp_path, more):
    unbroken = train("unbroken", **QUICK | more)
    at_step(5, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(**QUICK | more)
    model = mt.train(out=tmp_path / "run", resume=True, quiet=True).model
    assert newest(tmp_path / "run") == newest(unbroken)
    assert (len(model.encoder), len(model.decoder)) == (2, 1)


def test_the_setting_reaches_the_step(train, at_step):
    seen = []
    for number, extra in enumerate((10, 0)):
        at_step(1, lambda stepper: seen.append(stepper.model._loss))
        run = train(str(number), **QUICK | {"sampled_softmax": extra})
        seen.append(metrics(run)[0]["loss"])
    assert seen[0] and not seen[2] and seen[1] != seen[3]


def test_a_models_own_loss_is_never_skipped(train, capsys):
    run = train(**QUICK | {"quiet": False}, model=RDropTransformer, dropout=0.1)
    assert "kl" in metrics(run)[0]
    assert "--sampled-softmax has no effect" in capsys.readouterr().err
    with pytest.raises(mt.UserError, match="RDropTransformer changes one of them"):
        train("refused", model=RDropTransformer, consistency=1)
    assert not (run.parent / "refused").exists()


@pytest.mark.parametrize("name", ["decoder_layers", "sampled_softmax", "consistency"])
def test_a_language_model_takes_quick_but_not_its_settings_for_pairs(corpus, tmp_path, name):
    settings = MICRO | {"train": corpus[0], "preset": "quick", "max_steps": 2, "quiet": True}
    with pytest.raises(mt.UserError, match="does not apply to plain text"):
        mt.train_lm(out=tmp_path / "run", **settings, **{name: 1})
    assert mt.train_lm(out=tmp_path / "run", **settings).model.config.decoder_layers is None


def test_fine_tuning_quick_with_adam_is_advised_by_adams_rate(train, capsys):
    parent = train("parent", **QUICK | {"max_steps": 1})
    train(init_from=parent, layers=2, decoder_layers=1, max_steps=1)
    assert "such as --lr 0.0004" in capsys.readouterr().err


def test_an_unset_decoder_depth_equals_the_same_one_spelled_out(train):
    parent = train("parent", max_steps=1)
    assert train(init_from=parent, decoder_layers=1, max_steps=1).exists()
    with pytest.raises(mt.UserError, match="--decoder-layers was 1 and is now 2"):
        train("deeper", init_from=parent, decoder_layers=2)
