from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.data.batching import Batch, Pairs, Steps


def test_a_batch_shifts_and_pads():
    batch = Batch.of([[7, 8], [9]], [[5], [6, 4, 4]])
    assert batch.source.tolist() == [[7, 8, 3], [9, 3, 0]]
    assert batch.target.tolist() == [[2, 5, 0, 0], [2, 6, 4, 4]]
    assert batch.labels.tolist() == [[5, 3, 0, 0], [6, 4, 4, 3]]
    assert (batch.tokens, batch.source_lengths.tolist()) == (6, [3, 2])
    first = batch.rows(0, 1)
    assert (first.tokens, first.target.tolist()) == (2, [[2, 5]])


def numbered(lengths):
    """Pair i is made of the token i + 4, so that it can be recognised in a batch."""
    return Pairs(([i + 4] * S, [i + 4] * T) for i, (S, T) in enumerate(lengths))


def members(step):
    return [batch.source[:, 0].tolist() for batch in step]


lengths = st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20)), min_size=1, max_size=40)


@given(lengths, st.integers(2, 100), st.integers(1, 4), st.integers(0, 9))
def test_each_pair_comes_exactly_once_an_epoch_within_the_budget(lengths, budget, accumulate, seed):
    steps = Steps(numbered(lengths), budget, accumulate, seed)
    stream = steps.after(0)
    for _ in range(2):
        seen = Counter()
        for step in islice(stream, steps.per_epoch):
            assert 1 <= len(step) <= accumulate
            for batch in step:
                assert len(batch) == 1 or max(batch.source.size, batch.labels.size) <= budget
                assert (batch.source[:, 0] == batch.labels[:, 0]).all()
                seen.update(batch.source[:, 0].tolist())
        assert seen == Counter(range(4, len(lengths) + 4))


@given(lengths, st.integers(1, 3), st.integers(0, 30))
def test_the_step_count_is_the_whole_data_position(lengths, accumulate, done):
    steps = Steps(numbered(lengths), 40, accumulate)
    resumed, straight = islice(steps.after(done), 9), islice(steps.after(0), done, done + 9)
    assert list(map(members, resumed)) == list(map(members, straight))


def test_epochs_and_seeds_shuffle_differently():
    def order(seed, epoch):
        steps = Steps(numbered([(3, 3)] * 30), 12, seed=seed)
        return list(map(members, islice(steps.after(epoch * steps.per_epoch), steps.per_epoch)))

    assert order(0, 0) != order(0, 1) != order(1, 1)


@pytest.mark.parametrize("ids", [[4.7], "45", ["4"], np.array([2**32 + 4]), [np.nan], [[4]], 4])
def test_what_is_not_a_list_of_ids_is_refused(ids):
    for make in (
        lambda: Batch.of([ids], [[5]]),
        lambda: Batch.of([[5]], [ids]),
        lambda: Batch.continuing([ids]),
    ):
        with pytest.raises((TypeError, ValueError), match="token id"):
            make()


def test_whole_floats_are_ids_and_unequal_counts_are_refused():
    assert Batch.of([[4.0]], [[]]).source.tolist() == [[4, 3]]
    with pytest.raises(ValueError, match="1 sources cannot pair with 2"):
        Batch.of([[4]], [[5], [6]])


def test_id_0_within_a_sentence_is_not_counted_and_costs_no_other_token():
    batch = Batch.of([[4], [4]], [[5, 0, 6], [7]])
    assert batch.target.tolist() == [[2, 5, 0, 6], [2, 7, 0, 0]] and batch.tokens == 5
    assert batch.rows(0, 1).labels.tolist() == [[5, 0, 6, 3]]
