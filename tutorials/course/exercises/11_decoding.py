"""Checks for chapter 11."""

from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import sacrebleu

import minitransformer as mt
from course import ours
from course.checking import NO_RETURN, Exercise, Hint
from minitransformer.decoding.beam import length_penalty

BOS, EOS = ours.BOS, ours.EOS
_V, _LONGEST = 6, 8


def _random_model(rng):
    logits = rng.normal(size=(_LONGEST, _V, _V, _V))
    logits[..., BOS] -= 20
    return _model(ours.log_softmax(logits))


def _close_calls(alpha):
    """Two models that give [] and [4] nearly the same score, so that the penalty must be exact."""
    for margin in (0.998, 1.002):
        table = np.full((_LONGEST, _V, _V, _V), -30.0) - np.arange(_V)
        table[0, ..., EOS], table[0, ..., 4] = -1, -0.5
        table[1, ..., EOS] = 0.5 - margin * length_penalty(2, alpha)
        yield _model(table)


def _model(table):
    """A `predict` whose answer depends on a prefix's length and on its last two ids."""

    def predict(prefixes):
        if len(prefixes) == 0:
            raise Hint("It called predict with no prefixes. Stop when none is live.")
        if not (isinstance(prefixes, np.ndarray) and prefixes.ndim == 2):
            raise Hint(
                "predict takes a 2-D array, with a prefix in each row, even if there is one."
            )
        if not prefixes.size or (prefixes[:, 0] != BOS).any():
            raise Hint("Every prefix that you give to predict must begin with BOS.")
        if prefixes.shape[1] > _LONGEST:
            raise Hint("The search must stop after `limit` ids, even if no EOS has come.")
        return table[prefixes.shape[1] - 1, prefixes[:, -2:][:, 0], prefixes[:, -1]]

    return predict


def _searches(rng, count, *settings):
    """One case holds many searches, because two different rules often agree on a single one."""
    columns = [[_random_model(rng) for _ in range(count)]]
    columns += [rng.choice(choices, count).tolist() for choices in settings]
    return list(zip(*columns, strict=True))


def _beam_cases(rng):
    searches = _searches(rng, 100, [1, 2, 3, 4, 5], [1, 2, 4, 6, 6], [0, 0.6, 2, 2, 3, 3])
    searches += [(predict, 2, 4, 1.0) for predict in _close_calls(1.0)]
    return [(searches + [(predict, 2, 4) for predict in _close_calls(0.6)],)]


def _run_searches(search, searches):
    results = np.full((len(searches), _LONGEST + 2), -1)
    for row, arguments in zip(results, searches, strict=True):
        ids = search(*arguments)
        if ids is None:
            raise Hint(NO_RETURN)
        if not all(isinstance(i, int | np.integer) for i in ids):
            raise Hint("Return only the best translation's ids, as a list of integers.")
        if BOS in ids or EOS in ids:
            raise Hint(f"Leave the {'BOS' if BOS in ids else 'EOS'} out of the result.")
        row[: len(ids)] = ids
    return results


def _search(predict, beam, limit, alpha=0.6, *, shrink=True, extra=0, choose=max, memory=1, cut=0):
    """Beam search over every extension. Each keyword makes a mistake."""
    live, finished = [(0.0, (BOS,))], []
    for length in range(1, limit + 1):
        rows = zip(live, predict(np.array([ids for _, ids in live])).tolist(), strict=True)
        grown = [(memory * t + row[w], (*ids, w)) for (t, ids), row in rows for w in range(_V)]
        live = []
        for total, ids in sorted(grown)[::-1][: beam - shrink * len(finished)]:
            if ids[-1] == EOS:
                finished.append((total / length_penalty(length + extra, alpha), ids[:-1]))
            else:
                live.append((total, ids))
        if not live:
            break
    return list(choose(finished or live)[1][1 : -1 if cut and not finished else None])


def _each(search=_search, **mistake):
    return partial(_run_searches, partial(search, **mistake))


def _word_cases(rng):
    words = rng.choice(list("abc"), 12).tolist()
    return [(list("ababc"), 2), (list("ab"), 3), *((words, n) for n in (1, 2, 3, 4))]


def _run_ngrams(answer, words, n):
    """The count of every possible n-gram."""
    counts = answer(words, n)
    if not isinstance(counts, Counter):
        raise Hint("Return a Counter. Counter(things) counts how often each thing occurs.")
    for key in counts:
        if not isinstance(key, tuple) or len(key) != n:
            raise Hint(
                f"Each key must be a tuple of n words, but {words} with {n = } gave {key!r}."
            )
    return [counts[key] for key in product("abc", repeat=n)]


def _counts(words, n):
    runs = list(zip(*(words[i:] for i in range(n)), strict=False))
    return _run_ngrams(lambda *_: Counter(runs), words, n)


def _texts(rng):
    def case(outputs, references):
        return tuple([list(text) for text in side.split(" ")] for side in (outputs, references))

    yield case("abcdx", "abcde")
    yield case("abcdeab fghij", "abcdeabxyz fghikl")  # too short
    yield case("abcdeab fghij", "abcde fghik")  # too long, and with n-grams to clip
    yield case("abcd fg", "abcd fg")  # a sentence that has no 4-gram
    yield case("abcde fghij", "fghij abcde")  # matches only in the other sentence
    yield from (case("abcxe", "abcde"), case("abc", "abc"), case("", "abcd"))  # these score 0
    references = [rng.choice(list("abcdef"), n).tolist() for n in rng.integers(6, 15, 8)]
    yield [[w for w in words if rng.random() < 0.9] for words in references], references


def _scored(outputs, references):
    texts, truths = ([" ".join(words) for words in side] for side in (outputs, references))
    return sacrebleu.corpus_bleu(texts, [truths], tokenize="none", smooth_method="none")


def _bleu(*sides):
    return _scored(*sides).score


def _with(formula):
    """BLEU by another formula, from sacrebleu's counts. It must not be 0, which proves nothing."""
    return lambda *sides: formula(_scored(*sides)) or np.inf


def _unclipped(outputs, references):
    scored, matched = _scored(outputs, references), np.zeros(4)
    for n, (output, reference) in product(range(4), zip(outputs, references, strict=True)):
        known = ours.ngrams(reference, n + 1)
        matched[n] += sum(c for gram, c in ours.ngrams(output, n + 1).items() if gram in known)
    return 100 * scored.bp * np.prod(matched / scored.totals) ** 0.25


def _cache_cases(rng):
    for H, t, d in (1, 1, 2), (2, 0, 3), (3, 3, 3), (2, 5, 4):
        yield *rng.normal(size=(3, 1, H, 1, d)), *rng.normal(size=(2, 1, H, t, d))


def _attend(q, keys, values):
    tensors = (mt.Tensor(x.swapaxes(1, 2)) for x in (q, keys, values))
    return mt.ops.attention(*tensors).data.swapaxes(1, 2)


def _cached(q, k, v, keys, values):
    keys, values = np.append(keys, k, 2), np.append(values, v, 2)
    return _attend(q, keys, values), keys, values


EXERCISES = {
    "greedy": Exercise(
        cases=lambda rng: [(_searches(rng, 40, [1, 3, 6]),)],
        truth=_each(lambda predict, limit: _search(predict, 1, limit)),
        run=_run_searches,
        mistakes={
            "It can write one id more than `limit`.": (
                _each(lambda predict, limit: _search(predict, 1, limit + 1))
            ),
            "It stops one id before `limit`. The BOS does not count.": (
                _each(lambda predict, limit: _search(predict, 1, limit - 1))
            ),
        },
        otherwise="Start from [BOS], and append the argmax of predict's one row until it is EOS.",
    ),
    "beam_search": Exercise(
        cases=_beam_cases,
        truth=_each(),
        run=_run_searches,
        mistakes={
            "That is greedy search. Keep `beam` candidates, not one.": (
                _each(lambda predict, beam, *rest: _search(predict, 1, *rest))
            ),
            "Each finished translation uses up a place: keep beam - len(finished) candidates.": (
                _each(shrink=False)
            ),
            "The length penalty is missing. Divide a finished translation's total by it.": (
                _each(lambda *arguments: _search(*arguments[:3], 0))
            ),
            "Divide by the length penalty. Multiplying makes long translations lose by more.": (
                _each(lambda predict, beam, limit, alpha=0.6: _search(predict, beam, limit, -alpha))
            ),
            "The length in the penalty is 1 too large. It counts the EOS, but not the BOS.": (
                _each(extra=1)
            ),
            "The length in the penalty is 1 too small. It counts the EOS too.": _each(extra=-1),
            "A live prefix has no EOS, so keep its last id when none has finished.": _each(cut=1),
            "That is the worst translation. The best score is the largest.": _each(choose=min),
            "Rank a candidate by its prefix's total plus the word's log-probability.": (
                _each(memory=0)
            ),
        },
        errors={ValueError: "Prefixes that are live have one length, and `finished` may be empty."},
        otherwise="Follow the chapter's rules in order, and compare each step with its table.",
    ),
    "ngrams": Exercise(
        cases=_word_cases,
        truth=_counts,
        run=_run_ngrams,
        mistakes={
            "The last n-gram is missing. There are len(words) - n + 1 of them.": (
                lambda words, n: _counts(words[:-1], n)
            ),
            "An n-gram that occurs twice must be counted twice.": (
                lambda words, n: np.minimum(_counts(words, n), 1)
            ),
        },
        errors={TypeError: "A list cannot be a key. Turn each slice into a tuple."},
        otherwise="N-grams overlap: one starts at every position that leaves room for n words.",
    ),
    "bleu": Exercise(
        cases=_texts,
        truth=_bleu,
        mistakes={
            "BLEU runs from 0 to 100. Multiply by 100.": _with(lambda s: s.score / 100),
            "Take the geometric mean: the fourth root of the precisions' product.": (
                _with(lambda s: s.bp * np.mean(s.precisions))
            ),
            "That is the mean of the sentences' scores. Add up the counts first.": (
                lambda *sides: np.mean([_bleu([a], [b]) for a, b in zip(*sides, strict=True)])
            ),
            "The brevity penalty is missing, or has r and c the wrong way round. An output that is "
            "shorter than its reference must lose by it.": _with(lambda s: s.score / s.bp),
            "A long output gets no bonus: the brevity penalty is at most 1.": (
                _with(lambda s: s.score / s.bp * np.exp(1 - s.ref_len / s.sys_len))
            ),
            "Clip the matches: an n-gram counts only as often as its reference has it.": _unclipped,
        },
        errors={
            ZeroDivisionError: "Outputs may be empty, or too short for a 4-gram. BLEU is then 0.",
            ValueError: "If there is no match for some n, BLEU is 0.",
        },
        otherwise="For each n, add up the matches and the outputs' n-grams over all the pairs.",
    ),
    "cached_attention": Exercise(
        cases=_cache_cases,
        truth=_cached,
        mistakes={
            "A token sees itself too. Add k and v to the cache before you attend.": (
                lambda q, k, v, keys, values: (_attend(q, keys, values), keys, values)
            ),
            "Put the newest key and value last, so that the cache stays in order.": (
                lambda q, k, v, keys, values: _cached(q, keys, values, k, v)
            ),
        },
        otherwise="np.concatenate takes a list of arrays, and an axis. Join along axis 2, which is "
        "time. The query may see every key.",
    ),
}
