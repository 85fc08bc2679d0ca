"""The hints that any exercise can give, tried on made-up exercises."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from course import checking, ours
from course.checking import CORRECT, Exercise

X = np.array([1.5, 4.0])
DOUBLE = Exercise(lambda rng: [(X,)], lambda x: 2 * x, {"Halved.": lambda x: x / 2}, "Advice.")


@pytest.fixture
def verdict(monkeypatch):
    def verdict(answer, **changes):
        monkeypatch.setattr(checking, "exercises", lambda: {"f": replace(DOUBLE, **changes)})
        return checking.verdict("f", answer)

    return verdict


def doubles_in_place(x):
    x *= 2
    return x


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda x: x + x, CORRECT),
        (lambda x: x / 2, "Halved."),
        (lambda x: None, "Is a `return` missing?"),
        (lambda x: x.nothing, "raised AttributeError"),
        (lambda x: "three", "should return numbers"),
        (lambda x: x[:1], "has shape (1,), but should have (2,), for x of shape (2,). Advice."),
        (lambda x: (x - x) / 0, "NaN"),
        (lambda x: x / 0, "infinity"),
        (doubles_in_place, "changed an array"),
    ],
)
def test_slips(verdict, answer, words):
    assert words in verdict(answer)


def test_an_error_names_the_learners_line(verdict):
    names = {}
    exec(compile("def f(x):\n    y = x\n    return z", "<answer>", "exec"), names)
    assert "Line 3 raised NameError" in verdict(names["f"])


def test_the_general_hint_shows_its_input(verdict):
    for run in (DOUBLE.run, lambda answer, x: np.asarray(answer(x))):
        said = " ".join(verdict(lambda x: 3 * x, run=run).split())
        assert all(p in said for p in ("x = [1.5, 4]", "yours = [4.5, 12]", "expected = [3, 8]"))


def test_a_tiny_difference_is_shown_with_enough_digits(verdict):
    assert "3.00001" in verdict(lambda x: 2 * x + 1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"cases": lambda rng: [(rng.normal(size=100),)]},
        {"run": lambda answer, x: answer(x + 1) - 2},  # the learner's function never saw x
    ],
)
def test_it_quotes_no_numbers_if_it_cannot_show_the_input(verdict, changes):
    said = verdict(lambda x: 3 * x, **changes)
    assert "is wrong. Advice." in said and not re.search(r"\d", said)


def test_several_results(verdict):
    pair = {"truth": lambda x: (x, 2 * x), "mistakes": {}}
    assert "should return 2 things" in verdict(lambda x: x, **pair)
    assert "is None" in verdict(lambda x: (x, None), **pair)
    assert "Result 2 of 2 is wrong" in verdict(lambda x: (x, x), **pair)


def test_a_missing_return_is_named_when_the_check_trips_over_it(verdict):
    answer = eval("lambda x: None")  # in a file of its own, as a learner's is
    assert "`return` missing" in verdict(answer, run=lambda answer, x: answer(x).data)


def test_a_change_inside_the_weights_is_noticed_unless_allowed(verdict):
    nested = {
        "cases": lambda rng: [(SimpleNamespace(layers=[ours.Tensor(X)]),)],
        "truth": lambda w: 2 * w.layers[0].data,
    }

    def answer(w):
        return doubles_in_place(w.layers[0].data)

    assert "changed an array" in verdict(answer, **nested)
    assert verdict(answer, **nested, in_place=True) == CORRECT
