"""Plain and fused ops get the same odd arguments, and must give the same result or error."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from minitransformer_kernels import cuda
from minitransformer_kernels.contracts import CONTRACTS
from minitransformer_kernels.cpu import TWINS

import minitransformer as mt
from minitransformer import backend, ops
from minitransformer.autograd.accumulation import gradients_into
from minitransformer.decoding import top_k as decoding
from minitransformer.ops.attention_variants import Attention
from minitransformer.ops.dense import Embedding
from tests.odd_calls import assert_same_outcome, changes, ordinary_calls, several_changes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about empty means


def test_every_twin_has_a_contract_and_a_call():
    assert set(CONTRACTS) == set(ordinary_calls()) == {*TWINS, *cuda.TWINS}


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("dy", [None, "Fortran order", "strided", "broadcast", "f8", "i1"])
def test_an_ordinary_call_takes_the_twin_whatever_dy_is(name, dy):
    assert assert_same_outcome(name, [], dy_change=dy) is TWINS[name]


@pytest.mark.parametrize("name", TWINS)
def test_one_odd_argument(name):
    for change in changes(name):
        assert_same_outcome(name, [change])


@pytest.mark.parametrize("name", TWINS)
@settings(max_examples=30)
@given(data=st.data())
def test_several_odd_arguments(name, data):
    assert_same_outcome(name, data.draw(_SEVERAL[name]))


_SEVERAL = {name: several_changes(name) for name in TWINS}


def test_ids_and_lengths_may_change_before_backward():
    table, ids = mt.nn.parameter(np.ones((3, 2))), np.array([2, 2], np.int32)
    x, lengths = mt.nn.parameter(np.ones((1, 2, 1, 4))), np.array([1], np.int32)
    y = Embedding.apply(table, ids=ids).sum()
    y += Attention.apply(x.detach(), x.detach(), x, mask=ops.Mask(k_lengths=lengths)).sum()
    ids[:] = lengths[:] = 10**9
    y.backward()
    assert table.grad[:, 0].tolist() == [0, 0, 2] and x.grad[0, :, 0, 0].tolist() == [2, 0]


def test_a_total_of_another_size_is_not_written_to():
    table, room = mt.nn.parameter(np.ones((4, 2))), np.zeros((4, 2), np.float32)
    with pytest.raises(ValueError, match="broadcast"), gradients_into({table: room[:2]}):
        ops.embedding(table, np.array([3])).sum().backward()
    assert not room.any()


def test_unaligned_and_mapped_arrays_take_the_twin(tmp_path):
    x = np.linspace(-2, 2, 9, dtype=np.float32)
    unaligned = np.frombuffer(bytearray(b"\0" + x.tobytes()), np.float32, offset=1)
    np.save(tmp_path / "x.npy", x)
    for array in (unaligned, np.load(tmp_path / "x.npy", mmap_mode="r")):
        y = ops.swiglu(mt.Tensor(array), mt.Tensor(x, requires_grad=True))
        assert type(y.node.op) is TWINS["SwiGLU"]
        np.testing.assert_allclose(y.data, x * x / (1 + np.exp(-x)), atol=1e-6)


@pytest.mark.parametrize(("k", "fused"), [(64, True), (1000, False)])
def test_a_wide_beam_is_left_to_the_plain_function(k, fused):
    states, table, zero = np.ones((1, 2), "f4"), np.ones((2000, 2), "f4"), np.zeros(1, int)
    plain = decoding.likeliest_projected
    assert (backend.choose(plain, states, table, banned=(zero, zero), k=k) is not plain) == fused
    assert (backend.choose(decoding.likeliest, table.T, k=k) is TWINS["likeliest"]) == fused


def test_translation_and_training_meet_every_contract(train, monkeypatch):
    """A contract that is too strict would cost only speed, so no other test would notice."""
    verdicts, meets = [], backend.dispatch.meets_contract

    def noting(name, arrays, options):
        verdicts.append((name, meets(name, arrays, options)))
        return verdicts[-1][1]

    monkeypatch.setattr(backend.dispatch, "meets_contract", noting)
    mt.Translator.load(train(device="cpu", d_model=32), device="cpu").translate(["A dog runs."])
    assert {name for name, met in verdicts if not met} == set()
    assert {"adam_update", "attend_to_slots", "likeliest_projected"} <= dict(verdicts).keys()
