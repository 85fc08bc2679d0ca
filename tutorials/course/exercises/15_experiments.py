"""Checks for chapter 15."""

import numpy as np

from course.checking import Exercise

_FOLLOWERS = {  # in a sentence of two words: may open, may take a word, may close
    "": (1, 1, 0),
    "(S (NP": (1, 1, 0),
    "(S (NP dogs": (1, 1, 1),
    "(NP dogs )NP": (1, 1, 0),
    "(S (NP dogs )NP": (1, 1, 1),
    "(S (NP dogs )NP bark": (0, 0, 1),
    "(S dogs bark )S": (0, 0, 0),
}
_TRUE = [("S", 0, 4), ("NP", 0, 2), ("VP", 2, 4), ("NP", 3, 4)]


def _followers(written, **wrongly):
    right = dict(zip(("opens", "word", "closes"), _FOLLOWERS[" ".join(written)], strict=True))
    return tuple((right | wrongly).values())


def _shares(predicted, true):
    right = sum(min(predicted.count(phrase), true.count(phrase)) for phrase in set(true))
    return right / len(predicted), right / len(true)


def _f1(precision, recall):
    return precision * recall and 2 / (1 / precision + 1 / recall)


def _with_repeats(predicted, true):
    return 2 * sum(phrase in true for phrase in predicted) / (len(predicted) + len(true))


EXERCISES = {
    "perplexity": Exercise(
        cases=lambda rng: [(rng.uniform(0.05, 1, 6),)],
        truth=lambda p: p.prod() ** (-1 / len(p)),
        mistakes={
            "That is the loss. Raise e to its power.": lambda p: -np.log(p).mean(),
            "The loss is minus the log of p.": lambda p: p.prod() ** (1 / len(p)),
            "Take the mean over tokens, not the sum.": lambda p: 1 / p.prod(),
        },
        otherwise="Average the losses first, then take the exponential.",
    ),
    "may_follow": Exercise(
        cases=lambda rng: [(written.split(), 2) for written in _FOLLOWERS],
        truth=lambda written, length: _followers(written),
        mistakes={
            "A phrase that has only just opened cannot close: it would be empty.": (
                lambda written, length: _followers(written, closes=written[-1:] == ["(NP"] or -1)
            ),
            "A phrase can close only while one is open.": (
                lambda written, length: _followers(written, closes=1)
            ),
            "After the last word no phrase can open: it would stay empty.": (
                lambda written, length: _followers(written, opens=1)
            ),
        },
        errors={IndexError: "At the start nothing has been written."},
        otherwise="Count the opening brackets, the closing ones, and the words.",
    ),
    "bracket_f1": Exercise(
        cases=lambda rng: [
            ([("S", 0, 4), ("NP", 0, 2), ("NP", 2, 4)], _TRUE),
            ([("S", 0, 4), ("S", 0, 4), ("NP", 0, 2)], _TRUE),
            ([("VP", 0, 4)], _TRUE),
        ],
        truth=lambda *case: _f1(*_shares(*case)),
        mistakes={
            "That is the precision alone.": lambda *case: _shares(*case)[0],
            "That is the recall alone.": lambda *case: _shares(*case)[1],
            "Take the harmonic mean, not the usual one.": lambda *case: np.mean(_shares(*case)),
            "Each true phrase can be matched only once. Try Counter's &.": _with_repeats,
        },
        errors={ZeroDivisionError: "With no phrase right, F1 is 0."},
        otherwise="F1 is also twice the right phrases over all the phrases in both lists.",
    ),
}
