"""Labelled bracket F1, by the conventions of EVALB with Collins's parameter file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from minitransformer.data.trees import ROOT, Tree, Word
from minitransformer.errors import UserError

__all__ = ["BracketScores", "right_branching", "score_trees"]

_PUNCTUATION = {",", ":", "``", "''", "."}  # tags
_SAME = {"PRT": "ADVP"}


@dataclass(frozen=True)
class BracketScores:
    """In percent. Brackets are counted over the whole set, so long sentences weigh more."""

    f1: float
    precision: float
    recall: float
    exact: float  # sentences with every bracket right
    sentences: int


def score_trees(predicted: Sequence[Tree], gold: Sequence[Tree]) -> BracketScores:
    """Every sentence is scored. The gold tags decide what is punctuation, in both trees."""
    right = guessed = wanted = exact = 0
    for number, (guess, truth) in enumerate(zip(predicted, gold, strict=True), 1):
        words = truth.words()
        if len(guess.words()) != len(words):
            raise UserError(f"The two trees of sentence {number} have different numbers of words.")
        ours, theirs = _brackets(guess, words), _brackets(truth, words)
        right += (ours & theirs).total()
        guessed, wanted = guessed + ours.total(), wanted + theirs.total()
        exact += ours == theirs

    def percent(part: int, whole: int) -> float:
        return 100 * part / whole if whole else 0.0

    return BracketScores(
        f1=percent(2 * right, guessed + wanted),
        precision=percent(right, guessed),
        recall=percent(right, wanted),
        exact=percent(exact, len(gold)),
        sentences=len(gold),
    )


def _brackets(tree: Tree, gold_words: list[Word]) -> Counter[tuple[str, int, int]]:
    """(label, start, end) of each phrase, in positions that skip punctuation."""
    found: Counter[tuple[str, int, int]] = Counter()
    words, starts, position = iter(gold_words), [], 0
    for item in tree.linearised():
        if item.startswith("("):
            starts.append(position)
        elif not item.startswith(")"):
            position += next(words).tag not in _PUNCTUATION
        elif (start := starts.pop()) < position and item[1:] != ROOT:
            found[_SAME.get(item[1:], item[1:]), start, position] += 1
    return found


def right_branching(words: list[str]) -> Tree:
    """The trivial baseline: an S over the sentence, and an NP from each later word to its end."""
    opened = [item for word in words[1:-1] for item in ("(NP", word)]
    closed = [")NP"] * (len(opened) // 2)
    return Tree.from_linearised(["(S", *words[:1], *opened, *words[1:][-1:], *closed, ")S"])
