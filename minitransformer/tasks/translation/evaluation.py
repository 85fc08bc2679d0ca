"""A test set with any number of references, and how a system did on it."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import zip_longest
from typing import NamedTuple

from minitransformer.data.arguments import WrongType, as_texts
from minitransformer.data.limits import bounded_lines
from minitransformer.data.text import clean, is_blank
from minitransformer.errors import UserError
from minitransformer.scoring.bleu_chrf import Scorer, Scores, check_references
from minitransformer.scoring.breakdown import check_count

__all__ = ["Evaluation", "Example", "ReferenceSet", "aligned_lines"]


class Example(NamedTuple):
    line: int  # of the test set, from 1
    source: str
    references: list[str]
    translation: str
    chrf: float


class ReferenceSet:
    """With `group`, the rows that share a source become one sentence with all their references."""

    def __init__(
        self,
        sources: Sequence[str],
        references: Sequence[str],
        more_references: Iterable[Sequence[str]] = (),
        group: bool = False,
    ) -> None:
        self.rows = sources = as_texts(sources, "sources")
        columns = [as_texts(references, "references")]
        for column in () if more_references is None else more_references:
            if isinstance(column, str):
                raise WrongType("`more_references` takes lists, each as long as `references`.")
            columns.append(as_texts(column, "more_references"))
        for column in columns:
            if len(column) != len(sources):
                raise UserError(
                    f"{len(sources)} sources cannot pair with {len(column)} references."
                )
        check_references([text for column in columns for text in column])

        groups: dict[str | int, list[int]] = {}
        for i, source in enumerate(sources):
            groups.setdefault(clean(source) if group and not is_blank(source) else i, []).append(i)
        self.firsts = [rows[0] for rows in groups.values()]  # the first row of each sentence
        self.sources = [sources[i] for i in self.firsts]
        given = ([column[i] for i in rows for column in columns] for rows in groups.values())
        # A blank one is no reference, unless there is no other.
        self.references = [[t for t in texts if not is_blank(t)] or texts[:1] for texts in given]

    def scorer(
        self, tokenize: str | None, lowercase: bool, say: Callable[[str], None] = lambda _: None
    ) -> Scorer:
        return Scorer(list(zip_longest(*self.references)), tokenize, lowercase, say)

    def one_each(self, translations: list[str], name: str) -> list[str]:
        """Translations of the sentences, from those of the sentences or of the rows."""
        if len(translations) == len(self.sources):
            return translations
        if len(translations) == len(self.rows):
            return [translations[i] for i in self.firsts]
        raise UserError(
            f"{name} has {len(translations):,} lines, but the test set has {len(self.sources):,} "
            "sentences. It needs one translation for each, in the same order."
        )


class Evaluation(Scores):
    """The scores, with the translations behind them."""

    __slots__ = "_scorer", "_test", "translations"  # so that `vars` gives just the scores
    translations: list[str]
    _test: ReferenceSet
    _scorer: Scorer

    @classmethod
    def of(cls, test: ReferenceSet, translations: list[str], scorer: Scorer) -> "Evaluation":
        self = cls(**asdict(scorer.score(translations)))
        self.translations, self._test, self._scorer = translations, test, scorer
        return self

    def worst(self, n: int = 10) -> list[Example]:
        """The sentences with the lowest chrF, worst first. BLEU says little about one sentence."""
        check_count(n, "--worst")
        test, each = self._test, self._scorer.by_sentence(self.translations)
        lines = (i + 1 for i in test.firsts)
        examples = map(Example, lines, test.sources, test.references, self.translations, each)
        real = (e for e in examples if not is_blank(e.source + e.references[0]))
        return sorted(real, key=lambda example: example.chrf)[:n]


def aligned_lines(
    path: str | os.PathLike[str], encoding: str | None, *sides: Sequence[str]
) -> list[str]:
    """A file's lines. Blank lines at its end, or at the end of a side, shift nothing."""
    lines = list(bounded_lines(os.fspath(path), encoding))
    for side in sides:
        if all(map(is_blank, [*lines[len(side) :], *side[len(lines) :]])):
            return (lines + [""] * len(side))[: len(side)]
    raise UserError(
        f"{path} has {len(lines):,} lines, but the test set has {len(sides[0]):,} sentences. It "
        "needs one line for each, in the same order."
    )
