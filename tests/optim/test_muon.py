import copy

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.autograd.modes import switched
from minitransformer.backend import pieces
from minitransformer.hardware.threads import workers
from minitransformer.optim.muon import orthogonalise
from tests.optim.test_optimizer import steps


def with_singular_values(values, shape):
    rng = np.random.default_rng(0)
    u, v = (np.linalg.qr(rng.normal(size=(side, len(values))))[0] for side in shape)
    return u, v, (u * values) @ v.T


@pytest.mark.parametrize("shape", [(40, 40), (40, 70), (70, 40)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_singular_vectors_stay_and_singular_values_even_out(shape, scale):
    values = np.geomspace(1, 1e-3, 40)
    values[-1] *= np.linalg.norm(values)  # the least that the docstring speaks of
    u, v, x = with_singular_values(values[values >= values[-1]], shape)
    result = u.T @ orthogonalise((scale * x).astype(np.float32)) @ v
    np.testing.assert_allclose(result, np.diag(result.diagonal()), atol=2e-3)
    assert result.diagonal().min() > 0.12 and result.diagonal().max() < 1.9


def test_a_matrix_of_rank_one_or_of_zeros_stays_finite():
    ones = np.ones((2, 30, 50), np.float32) * np.float32([1, 0])[:, None, None]
    first, second = orthogonalise(ones)
    assert 0.12 < np.linalg.norm(first, 2) < 1.9 and not second.any()


def model():
    shape = {"vocab_size": 8, "layers": 1, "d_model": 8, "d_ff": 16, "heads": 2, "max_length": 8}
    config = mt.ModelConfig(**shape, positions="learned")  # so the tables look like matrices
    return mt.Transformer(config, np.random.default_rng(0)).astype(np.float64)


def trained(kind, frozen=(), **settings):
    net = model()
    optimizer, parameters = kind(net.parameters(), **settings), net.named_parameters()
    for step in range(3):
        rng = np.random.default_rng(step)
        for name, p in parameters.items():
            p.grad, p.requires_grad = rng.normal(size=p.shape), step > 0 or name not in frozen
        optimizer.step(0.1)
    return net.weights()


class ByTheBook(mt.optim.Optimizer):
    def update(self, weight, grad, state, rate):
        state["m"] = 0.5 * state.get("m", 0) + grad
        if weight.ndim == 2:
            direction = orthogonalise(grad + 0.5 * state["m"])
            weight -= rate * 0.2 * np.sqrt(max(weight.shape)) * direction


class Same(mt.optim.Muon):
    def update(self, weight, grad, state, rate):
        assert weight.ndim <= 2
        super().update(weight, grad, state, rate)


@pytest.mark.parametrize("kind", [mt.optim.Muon, Same])
@pytest.mark.parametrize("frozen", [(), ("encoder.0.self_attention.layer.key.weight",)])
def test_matrices_take_muon_and_tables_and_vectors_take_adam(kind, frozen):
    got = trained(kind, frozen, weight_decay=0.3, momentum=0.5)
    adam, book = (trained(k, frozen, weight_decay=0.3) for k in (mt.optim.Adam, ByTheBook))
    for name, weight in got.items():
        want = book if name.endswith(".weight") else adam
        np.testing.assert_allclose(weight, want[name], atol=1e-12, err_msg=name)


@pytest.mark.parametrize("kind", [mt.optim.Muon, mt.optim.Adam, mt.optim.SGD])
def test_an_update_in_pieces_gives_the_same_bits(kind, monkeypatch):
    whole, calls = trained(kind, weight_decay=0.3), []
    monkeypatch.setattr(pieces, "_LEAST", 50)
    with workers(3) as pool, switched(pieces.sharing, pool):
        share = pool.map
        pool.map = lambda work, items: calls.append(len(items)) or share(work, items)
        shared = trained(kind, weight_decay=0.3)
    assert 3 in calls and all(np.array_equal(whole[name], shared[name]) for name in whole)


def test_a_copy_goes_on_as_the_original_does():
    original = Same(model().parameters())
    steps(original, range(2))
    assert np.array_equal(steps(copy.deepcopy(original)), steps(original))


def test_a_momentum_of_one_is_refused():
    with pytest.raises(ValueError, match="momentum"):
        mt.optim.Muon(model().parameters(), momentum=1)
