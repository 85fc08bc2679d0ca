"""Each of EVALB's conventions, on trees that are small enough to count by hand."""

import pytest

from minitransformer.data.trees import Tree
from minitransformer.errors import UserError
from minitransformer.scoring.brackets import right_branching, score_trees

GOLD = "(S (NP (D the) (N dog)) (VP (V sat) (PRT (RP down))) (. .))"


def score(guess, gold=GOLD):
    return score_trees([Tree.read(guess)], [Tree.read(gold)])


@pytest.mark.parametrize(
    "guess",
    [
        GOLD,
        f"(ROOT {GOLD})",
        GOLD.replace("NP", "NP-SBJ"),
        GOLD.replace("PRT", "ADVP"),
        "(S (NP (X the) (X dog)) (VP (X sat) (PRT (X down) (X .))))",  # punctuation has no width
        GOLD.replace("(. .)", "(FRAG (X .))"),  # so neither has a phrase of it
    ],
)
def test_what_makes_no_difference(guess):
    assert (score(guess).f1, score(guess).exact) == (100, 100)


@pytest.mark.parametrize(
    ("guess", "precision", "recall"),
    [
        (GOLD.replace("VP", "NP"), 3 / 4, 3 / 4),
        ("(S (D the) (NP (N dog)) (V sat) (RP down) (. .))", 1 / 2, 1 / 4),
        (f"(S {GOLD})", 4 / 5, 1),  # a bracket matches only once
    ],
)
def test_precision_and_recall(guess, precision, recall):
    scores, f1 = score(guess), 2 * precision * recall / (precision + recall)
    assert (scores.precision, scores.recall) == pytest.approx((100 * precision, 100 * recall))
    assert (scores.f1, scores.exact) == (pytest.approx(100 * f1), 0)


def test_brackets_are_pooled_over_sentences():
    short, long = Tree.read("(NP (N a))"), Tree.read(GOLD)
    scores = score_trees([Tree.read("(VP (N a))"), long], [short, long])
    assert (scores.f1, scores.exact, scores.sentences) == (80, 50, 2)


def test_other_words_are_refused_not_skipped():
    with pytest.raises(UserError, match="sentence 1"):
        score("(S (N dog))")


@pytest.mark.parametrize(
    ("words", "flat"),
    [("a", "(S a )S"), ("a b", "(S a b )S"), ("a b c d", "(S a (NP b (NP c d )NP )NP )S")],
)
def test_the_baseline(words, flat):
    assert right_branching(words.split()).linearised() == flat.split()
