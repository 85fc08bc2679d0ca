"""Mixed precision follows the CPU, keeps 16 bits inside the twins, and survives a checkpoint."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.backend.precision import Plan
from minitransformer.runs.tensor_files import read_tensors
from minitransformer.training.parallel.card import CardGradients
from tests.cuda import toys
from tests.cuda.cards import require
from tests.cuda.toys import Bigram, assert_same, batch, train, transformer

pytestmark = pytest.mark.gpu
in_both = pytest.mark.parametrize("precision", ["bf16", "fp16"])


@pytest.mark.parametrize("norm", ["pre", "post"])
@in_both
def test_the_loss_follows_the_cpus_for_20_steps(card, launched, precision, norm):
    require(card, precision)
    steps = [[batch(step % 4, 6, 5, 4)] for step in range(20)]
    shape = {"d_model": 32, "d_ff": 64, "heads": 1, "norm": norm, "dropout": 0.1}
    run = train(transformer(**shape), "cuda", steps, Plan(precision, (32,), graphs=True))
    want = train(transformer(**shape), "cpu", steps)
    print(f"worst loss error {np.abs(run.losses / want.losses - 1).max():.1e}")
    assert want.losses[-4:].mean() < 0.85 * want.losses[:4].mean()  # or following would be easy
    np.testing.assert_allclose(run.losses, want.losses, rtol=2e-2)
    assert (run.weights.dtype, run.grads.dtype, run.said) == (np.float32, np.float32, [])
    assert any(name.startswith(f"attention_forward_{precision}_d32") for name in launched)
    assert {name for name in launched if name.endswith("f32")} == {
        "split_f32"
    }  # weights' gradients


class _Cube(mt.Function):
    seen = None

    def forward(self, x):
        self.saved = x
        return x**3

    def backward(self, dy):
        _Cube.seen = self.saved.dtype, dy.dtype
        return 3 * self.saved**2 * dy


@in_both
def test_a_users_ops_see_only_float32(card, launched, precision):
    require(card, precision)

    def layer(x, gate, batch):
        assert x.dtype.itemsize == (4 if isinstance(x.data, np.ndarray) else 2)
        flat = x.reshape(-1, 8)
        return x + 0.1 * _Cube.apply(x) + (flat @ gate).tanh().reshape(x.shape) * np.arange(8) / 8

    steps = [[batch(0)], [batch(1)]]
    run = train(Bigram(layer), "cuda", steps, Plan(precision))
    assert _Cube.seen == (np.float32, np.float32)
    assert f"cross_entropy_{precision}" in launched
    assert_same(run, train(Bigram(layer), "cpu", steps), rtol=2e-2, atol=1e-2)


def test_a_wrong_gradient_is_still_blamed_on_the_users_op(card):
    class Forgetful(_Cube):
        def backward(self, dy):
            return dy[0]

    with pytest.raises(ValueError, match=r"Forgetful\.backward returned shape"):
        train(Bigram(lambda x, *_: Forgetful.apply(x)), "cuda", [[batch(0)]], Plan("fp16"))


def test_an_overflow_costs_one_gradient_and_halves_the_scale(card):
    run = train(Bigram(), "cuda", [[batch(0)]] * 2, Plan("fp16"), loss_scale=(2**24, 7))
    assert run.stepper.loss_scale == [2**22, 0]
    assert np.isfinite(run.losses).all() and not run.grads.any()
    np.testing.assert_array_equal(run.weights, train(Bigram(), "cpu", []).weights)


def test_the_scale_saves_gradients_that_fp16_would_lose(card):
    def error(scale):
        faint = [Bigram(lambda x, *_: x * 1e-7) for _ in range(2)]
        run = train(faint[0], "cuda", [[batch(0)]], Plan("fp16"), loss_scale=(scale, 0))
        want = train(faint[1], "cpu", [[batch(0)]]).grads
        return np.linalg.norm(run.grads - want) / np.linalg.norm(want)

    assert error(2**16) < error(1) / 2


def test_the_scale_is_saved_and_outlives_a_spell_on_the_cpu(card, monkeypatch, tmp_path, capsys):
    """The steps are stubbed: each only counts itself in the scale's state."""

    def step(self, batches, step, chosen):
        self.scale[1] += 1
        return card.ones((), np.float32)

    def saved(step):
        path = tmp_path / "run" / "checkpoints" / f"step-{step:08d}.safetensors"
        tensors, notes = read_tensors(path)
        assert {x.dtype for x in tensors.values()} == {np.dtype(np.float32)}
        return notes["state"]["loss_scale"]

    monkeypatch.setattr(CardGradients, "__call__", step)
    toys.skip_validation(monkeypatch)
    mt.train(out=tmp_path / "run", device="cuda", precision="fp16", **toys.settings(tmp_path))
    assert saved(3) == [2**16, 3]
    mt.train(out=tmp_path / "run", resume=True, device="cpu", kernels="plain", max_steps=4)
    assert "because fp16 needs a GPU" in capsys.readouterr().err
    mt.train(out=tmp_path / "run", resume=True, device="cuda", kernels="fused", max_steps=6)
    assert saved(6) == [2**16, 5]
    monkeypatch.setattr("minitransformer_kernels.cpu.bf16.is_native", lambda: False)
    with pytest.raises(mt.UserError, match="--precision bf16 needs a GPU"):
        mt.train(out=tmp_path / "run", resume=True, device="cpu", precision="bf16", max_steps=7)
