"""The twins add parameters' gradients straight into the flat gradient."""

import numpy as np
import pytest
from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cuda import TWINS

from minitransformer.backend import to_host
from minitransformer.backend.precision import Plan
from minitransformer.diagnostics import kernel_check
from tests.cuda import toys
from tests.cuda.cards import device_for, require
from tests.cuda.cases import CASES

# A case for each such twin, and its inputs that are parameters.
_PARAMETERS = {
    "linear and relu": (1, 2),
    "linear, strided": (1, 2),
    "projections, three": (1, 2, 3, 4, 5, 6),
    "embedding, repeats": (0,),
    "norm, over a band of rows": (1, 2),
    "add and norm": (2, 3),
    "add and pre-norm": (2, 3),
    "rms norm, one feature": (1,),
    "projected loss": (1,),
}


def test_every_accumulating_twin_is_listed():
    classes = {name: twin for name, twin in TWINS.items() if isinstance(twin, type)}
    wanted = {name for name, twin in classes.items() if issubclass(twin, Accumulating)}
    assert {CASES[name].op.__name__ for name in _PARAMETERS} == wanted


@pytest.mark.parametrize("name", _PARAMETERS)
def test_a_total_gains_what_would_have_been_returned(xp, name):
    case, places = CASES[name], _PARAMETERS[name]
    options = {key: kernel_check._moved(x, device_for(xp)) for key, x in case.options.items()}

    def backward(totals):
        twin = TWINS[case.op.__name__]()
        y = twin.forward(*map(xp.asarray, case.inputs), **options)
        twin.totals = totals
        return kernel_check._as_tuple(twin.backward(y))

    totals = [xp.ones(x.shape, "f4") if i in places else None for i, x in enumerate(case.inputs)]
    for total, got, want in zip(totals, backward(totals), backward(()), strict=True):
        assert (got is None) == (total is not None)
        got = to_host(got) if total is None else to_host(total) - 1
        np.testing.assert_allclose(got, to_host(want), rtol=1e-5, atol=1e-5)


def _tied():
    model = toys.transformer()
    attention = model.encoder[0].self_attention.layer
    attention.key = attention.query  # twice in one op
    model.decoder[0].feed_forward = model.encoder[0].feed_forward  # in two ops
    model.decoder[0].self_attention.layer.value.weight.requires_grad = False
    return model


@pytest.mark.gpu
@pytest.mark.parametrize(
    "make",
    [_tied, lambda: toys.transformer(d_model=6, d_ff=7, kv_heads=1, bias=False)],
    ids=["tied and frozen", "off the vector"],
)
def test_odd_parameters_get_their_gradients(card, make):
    steps = [[toys.batch(seed), toys.batch(seed + 5)] for seed in range(2)]
    run = toys.train(make(), "cuda", steps, Plan(graphs=True))
    assert run.said == []
    toys.assert_same(run, toys.train(make(), "cpu", steps))


@pytest.mark.gpu
def test_no_parameter_is_added_to_afterwards(card, monkeypatch):
    require(card, "fp16")
    left_over, gradients = [], toys.mt.Tensor.gradients
    monkeypatch.setattr(
        toys.mt.Tensor, "gradients", lambda *a: left_over.extend(gradients(*a)) or ()
    )
    run = toys.train(toys.transformer(), "cuda", [[toys.batch(0)]], Plan("fp16"))
    assert left_over == [] and run.norms[0] > 0
