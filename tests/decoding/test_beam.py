import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.decoding.beam import beam_search, length_penalty
from minitransformer.decoding.top_k import likeliest

V, EOS = 4, 0


def log_probs(seed, prefix):
    logits = 2 * np.random.default_rng([seed, len(prefix), *prefix]).normal(size=V)
    return logits - np.log(np.exp(logits).sum())


def toy(seeds):
    """A random model for each sentence. It follows `parents`, as a cache does, and checks them."""
    rows = [(seed, ()) for seed in seeds]

    def step(prefixes, parents):
        assert [rows[i][1] for i in parents] == [prefix[:-1] for prefix in prefixes]
        rows[:] = [(rows[i][0], prefix) for i, prefix in zip(parents, prefixes, strict=True)]
        return np.array([log_probs(*row) for row in rows])

    return step


def exhaustive(seed, limit, alpha):
    scored = []
    for length in range(1, limit + 1):
        for tokens in product(range(V), repeat=length):
            if EOS not in tokens[:-1] and (tokens[-1] == EOS or length == limit):
                log_p = sum(log_probs(seed, tokens[:i])[t] for i, t in enumerate(tokens))
                scored.append((log_p / ((5 + length) / 6) ** alpha, tokens))
    return sorted(scored, reverse=True)


seeds, alphas = st.integers(0, 10**6), st.sampled_from([0.0, 0.6, 2.0])


@given(seeds, st.integers(1, 4), alphas, st.integers(1, 4))
def test_a_wide_beam_equals_exhaustive_search(seed, limit, alpha, n_best):
    (found,) = beam_search(toy([seed]), [limit], EOS, V**limit, alpha, n_best)
    best = exhaustive(seed, limit, alpha)[:n_best]
    assert [h.tokens for h in found] == [tokens for _, tokens in best]
    assert [h.score for h in found] == pytest.approx([score for score, _ in best])


@given(seeds, alphas)
def test_beam_one_is_greedy(seed, alpha):
    greedy = ()
    while len(greedy) < 9 and greedy[-1:] != (EOS,):
        greedy += (log_probs(seed, greedy).argmax(),)
    assert beam_search(toy([seed]), [9], EOS, 1, alpha)[0][0].tokens == greedy


@given(st.lists(st.tuples(seeds, st.integers(1, 9)), min_size=1, max_size=5), st.integers(1, 4))
def test_a_sentence_does_not_depend_on_its_batch(sentences, beam):
    seeds, limits = zip(*sentences, strict=True)
    together = beam_search(toy(seeds), limits, EOS, beam, n_best=beam)
    assert together == [beam_search(toy([s]), [n], EOS, beam, n_best=beam)[0] for s, n in sentences]
    assert [len(found) for found in together] == [beam] * len(sentences)


@given(seeds, alphas)
def test_stopping_early_loses_nothing(seed, alpha):
    one, four = (beam_search(toy([seed]), [12], EOS, 4, alpha, n)[0] for n in (1, 4))
    assert one[0] == four[0]


def test_the_papers_length_penalty():
    assert (length_penalty(1, 0.6), length_penalty(7, 0.6)) == (1, 2**0.6)


@given(seeds, st.integers(1, 12))
def test_the_likeliest_tokens_are_those_of_a_stable_sort(seed, k):
    logits = np.random.default_rng(seed).choice([-np.inf, 0.0, 1.0, 2.0], (3, 12))
    logits[:, 5] = 1
    tokens, log_p = likeliest(logits, k=k)
    assert tokens.tolist() == np.argsort(-logits, kind="stable")[:, :k].tolist()
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(np.exp(log_p), -np.sort(-p)[:, :k])


def test_the_python_for_a_step_grows_with_the_beam_and_not_with_its_square():
    logits = np.random.default_rng(0).normal(size=(100, 200))
    events, before = [], sys.gettrace()

    def count(frame, event, argument):
        events.append(event)
        return count

    sys.settrace(count)
    try:
        beam_search(lambda prefixes, _: logits[: len(prefixes)], [3], -1, 100)
    finally:
        sys.settrace(before)
    assert 3 * 100 <= len(events) <= 3 * 20 * 100


def test_ties_go_to_the_earlier_prefix_and_then_the_lower_token():
    (found,) = beam_search(lambda prefixes, _: np.zeros((len(prefixes), 3)), [2], -1, 4, n_best=4)
    assert [h.tokens for h in found] == [(0, 0), (0, 1), (0, 2), (1, 0)]
