"""A replayed step equals an uncaptured one, and graphs keep within their bounds."""

import gc

import mockcard
import numpy as np
import pytest
from minitransformer_kernels.cuda import graphs

from minitransformer.backend.precision import Plan
from minitransformer.training.parallel.card import CardGradients, bucket
from tests.cuda.cards import needs_mock, require
from tests.cuda.toys import Bigram, assert_same, batch, train, transformer

GRAPHS = Plan(graphs=True)
FOUR_STEPS = [[batch(seed)] for seed in range(4)]


def _memory_of(run):
    return sum(block.size for block in run.stepper.card.graphs._reserve._blocks)


def test_buckets_are_few_and_waste_little():
    sizes = range(1, 4097)
    assert all(n <= bucket(n) <= n * 1.125 and bucket(bucket(n)) == bucket(n) for n in sizes)
    assert len({bucket(n) for n in range(1, 257)}) == 48


@pytest.mark.gpu
@pytest.mark.parametrize("positions", ["sinusoidal", "learned"])
def test_a_transformer_replays_as_it_runs_uncaptured_and_unpadded(card, launched, positions):
    """17 and 18 share a bucket, as sentences and as lengths. 19 would become 20, but may not."""
    steps = [
        [batch(1, 17, 2, 1), batch(2, 1, 16, 18)],
        [batch(3, 18, 2, 1), batch(4, 1, 17, 18), batch(5, 17, 2, 1)],
        [batch(6, 1, 16, 18)],
        [batch(7, 17, 2, 1)],
    ]
    shape = {"max_length": 19, "positions": positions, "heads": 1}
    replayed = train(transformer(**shape), "cuda", steps, GRAPHS)
    assert set(replayed.stepper.card.graphs.captured) == {(18, 3, 2), (1, 18, 19)}
    assert launched.count("cross_entropy_f32") == 4  # of 7 batches: a plain run and a capture each
    assert replayed.said == []
    assert_same(replayed, train(transformer(**shape), "cuda", steps))
    assert_same(replayed, train(transformer(**shape), "cpu", steps))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_replay_in_16_bits_with_tensor_cores(card, precision):
    require(card, precision)
    replayed, uncaptured = (
        train(transformer(d_model=32, heads=1), "cuda", FOUR_STEPS, Plan(precision, (32,), on))
        for on in (True, False)
    )
    assert (len(replayed.stepper.card.graphs.captured), replayed.said) == (1, [])
    assert_same(replayed, uncaptured, rtol=1e-2, atol=1e-3)  # a card's atomic additions reorder


@pytest.mark.gpu
@needs_mock
def test_steps_never_wait_for_the_card(card, monkeypatch):
    waits, step = [], CardGradients.__call__
    monkeypatch.setattr(
        CardGradients, "__call__", lambda *a: waits.append(mockcard.COUNT["wait"]) or step(*a)
    )
    gc.collect()  # or another test's graphs might be freed meanwhile, and freeing waits
    run = train(Bigram(), "cuda", FOUR_STEPS, Plan("fp16", graphs=True))
    assert waits == [waits[0]] * 4
    assert mockcard.COUNT["wait"] > waits[0] and len(run.stepper.card.graphs.captured) == 1


@pytest.mark.gpu
def test_graphs_are_bounded_in_number_and_share_their_memory(card, monkeypatch):
    monkeypatch.setattr(graphs, "_MOST_GRAPHS", 2)
    steps = [[batch(seed, 1, source, 1) for source in (1, 2, 3)] for seed in range(3)]
    three, one = (train(Bigram(), "cuda", s, GRAPHS) for s in (steps, [s[:1] for s in steps[:2]]))
    assert (len(three.stepper.card.graphs.captured), three.said) == (2, [])
    assert_same(three, train(Bigram(), "cpu", steps))
    taken = [_memory_of(run) for run in (three, one)]
    assert taken[0] == taken[1] > 0


@pytest.mark.gpu
def test_graphs_that_would_take_too_much_memory_are_dropped(card, launched, monkeypatch):
    small, large = batch(0, 1, 1, 1), batch(1, 16, 1, 11)
    enough = _memory_of(train(Bigram(), "cuda", [[small] * 2], GRAPHS))
    monkeypatch.setattr(graphs, "_SHARE_OF_MEMORY", 1.1 * enough / card.cuda.Device().mem_info[0])
    launched.clear()
    steps = [[small] * 3, [large, large, small]]
    run = train(Bigram(), "cuda", steps, GRAPHS)
    assert launched.count("scatter_f32") == 5  # of 6: `small` was replayed until `large` was tried
    assert run.stepper.card.graphs.captured == {}
    assert len(run.said) == 1 and "without CUDA graphs" in run.said[0] and "memory" in run.said[0]
    assert_same(run, train(Bigram(), "cpu", steps))


@pytest.mark.gpu
def test_a_pool_short_of_memory_frees_nothing_that_a_graph_uses(card):
    recorder, total = graphs.Graphs(pytest.fail), card.zeros(2, np.int32)
    for value in (1, 10, 100):
        recorder.run("key", lambda x: card.add(total, x * 2, out=total), np.int32([value, 0]))
        recorder._pool.free_all_blocks()
    assert total.tolist() == [222, 0]


_LAYERS = {
    "arithmetic": (lambda x, gate, b: x * gate[0].tanh() + (x * x).mean(-1, keepdims=True), None),
    "indexing": (lambda x, gate, b: x[:, :, ::-1] * gate.max(0), None),
    "the token count": (lambda x, gate, b: x / b.tokens, None),
    "a product": (lambda x, gate, b: x @ gate, "cuBLAS"),
    "a host array": (lambda x, gate, b: x * np.arange(8), "H2D"),
    "a download": (lambda x, gate, b: x * gate.max().item(), "capturing"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", _LAYERS)
def test_a_users_layer_is_captured_or_falls_back_with_a_message(card, name):
    layer, reason = _LAYERS[name]
    steps = [[batch(seed, target=3)] for seed in (0, 1, 3)]
    assert steps[1][0].tokens != steps[2][0].tokens
    run = train(Bigram(layer), "cuda", steps, GRAPHS)
    assert_same(run, train(Bigram(layer), "cpu", steps))
    assert len(run.stepper.card.graphs.captured) == (reason is None)
    assert len(run.said) == (reason is not None)
    assert reason is None or reason in run.said[0]
