"""Checks for chapter 15."""

import numpy as np

from course.checking import Exercise

_TRUE = [("S", 0, 4), ("NP", 0, 2), ("VP", 2, 4), ("NP", 3, 4)]


def _beginnings(rng):
    """Every beginning of a few trees, with the number of words in the whole tree."""
    nouns = " ".join(["dogs"] * rng.integers(2, 6))
    for tree in ["(S run )S", f"(S (NP {nouns} )NP (VP bark )VP )S", "(NP cats )NP sleep ."]:
        tokens = tree.split()
        for end in range(len(tokens) + 1):
            yield tokens[:end], sum(token[0] not in "()" for token in tokens)


def _followers(written, length, **wrongly):
    depth, empty = 0, False
    for token in written:
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        length -= token[0] not in "()"
        empty = token[0] == "("
    right = {"opens": length > 0, "word": length > 0, "closes": depth > 0 and not empty}
    return tuple((right | wrongly).values())


def _closing_an_empty_phrase(written, length):
    return _followers(written, length, closes=written[-1].startswith("(") or -1)


def _phrase_lists(rng):
    yield [("S", 0, 4), ("NP", 0, 2), ("NP", 2, 4)], _TRUE
    yield [("S", 0, 4), ("S", 0, 4), ("NP", 0, 2)], _TRUE
    yield [("VP", 0, 4)], _TRUE
    yield [("S", 0, 4)] * 2, [("S", 0, 4)] * 3
    yield [[_TRUE[i] for i in rng.integers(4, size=count)] for count in (7, 5)]


def _shares(predicted, true):
    right = sum(min(predicted.count(phrase), true.count(phrase)) for phrase in set(true))
    return right / len(predicted), right / len(true)


def _f1(precision, recall):
    return precision * recall and 2 / (1 / precision + 1 / recall)


def _with_repeats(predicted, true):
    return 2 * sum(phrase in true for phrase in predicted) / (len(predicted) + len(true))


EXERCISES = {
    "perplexity": Exercise(
        cases=lambda rng: [(rng.uniform(0.05, 0.9, count),) for count in (3, 7, 2000)],
        truth=lambda p: (p ** (-1 / len(p))).prod(),
        mistakes={
            "That is the loss. Raise e to its power.": lambda p: -np.log(p).mean(),
            "The loss is minus the log of p.": lambda p: p.prod() ** (1 / len(p)),
            "The product of many probabilities rounds to 0. Add up their logs.": lambda p: np.inf,
            "Take the mean over tokens, not the sum.": lambda p: 1 / p.prod(),
        },
        otherwise="Average the losses first, then take the exponential.",
    ),
    "may_follow": Exercise(
        cases=_beginnings,
        truth=_followers,
        mistakes={
            "A phrase that has only just opened cannot close: it would be empty.": (
                _closing_an_empty_phrase
            ),
            "A phrase can close only while one is open.": (
                lambda written, length: _followers(written, length, closes=1)
            ),
            "After the last word no phrase can open: it would stay empty.": (
                lambda written, length: _followers(written, length, opens=1)
            ),
            "A word may come while no phrase is open, since the unwritten root holds it.": (
                lambda written, length: _followers(written, length, word=0)
            ),
            "An open phrase that holds a word may always close, even if words remain.": (
                lambda written, length: _followers(written, length, closes=0)
            ),
        },
        errors={IndexError: "At the start nothing has been written."},
        otherwise="Count the opening brackets, the closing ones, and the words.",
    ),
    "bracket_f1": Exercise(
        cases=_phrase_lists,
        truth=lambda *case: _f1(*_shares(*case)),
        mistakes={
            "That is the precision alone.": lambda *case: _shares(*case)[0],
            "That is the recall alone.": lambda *case: _shares(*case)[1],
            "Take the harmonic mean, not the usual one.": lambda *case: np.mean(_shares(*case)),
            "Each true phrase can be matched only once. Try Counter's &.": _with_repeats,
            "A phrase that is in both lists twice is right twice, but a set holds it once.": (
                lambda predicted, true: 2 * len({*predicted} & {*true}) / len(predicted + true)
            ),
        },
        errors={ZeroDivisionError: "With no phrase right, F1 is 0."},
        otherwise="F1 is also twice the right phrases over all the phrases in both lists.",
    ),
}
