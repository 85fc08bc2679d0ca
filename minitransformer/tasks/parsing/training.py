"""Training a parser: translation from a sentence into its linearised tree (paper section 6.3)."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

from minitransformer.config import ONLY_FOR_PAIRS, PARSER, Config, Preset, flag
from minitransformer.data.corpus import Corpus
from minitransformer.data.spool import Sentences, Spool
from minitransformer.data.text import clean
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.data.trees import Tree, Word, read_treebank
from minitransformer.errors import UserError
from minitransformer.progress import Progress
from minitransformer.tasks.common.building import ModelMaker
from minitransformer.tasks.common.fitting import Job, fit
from minitransformer.tasks.common.preparation import check_coverage, shorten
from minitransformer.tasks.common.task import Ids, Pair, Task, Verdict
from minitransformer.tasks.parsing.parser import Parser, encode_words

__all__ = ["Parsing", "train_parser"]

_Path = str | os.PathLike[str]
_LABEL = re.compile(r" \((\S+)(?= \()")  # a phrase's label is followed by another bracket


def train_parser(
    *,
    out: _Path,
    preset: Preset | None = None,
    config: _Path | None = None,
    resume: bool = False,
    model: ModelMaker | str | None = None,
    quiet: bool = False,
    profile: bool = False,
    **settings: Any,
) -> Parser:
    """Train a parser into the folder `out`, as `minitransformer parse train` does."""
    job = Job(Parsing(), Progress(quiet), time.monotonic(), model, profile)
    return fit(job, out, settings, preset, config, resume)


class Parsing(Task[Parser]):
    """A pair is a sentence and its tree in Penn brackets. Scoring needs the tags, so they stay."""

    product, defaults = Parser, PARSER

    def check(self, config: Config) -> None:
        if not config.train:
            raise UserError("Give the data: --train TREES, as files or folders of Penn brackets.")
        for name in ONLY_FOR_PAIRS:
            if getattr(config, name) is not None:
                raise UserError(f"{flag(name)} does not apply to trees.")

    def read(self, paths: Sequence[Any], config: Config, account: Corpus) -> Iterator[Pair]:
        for tree in map(_cleaned, read_treebank(paths, config.encoding)):
            if tree.children:
                yield " ".join(word.text for word in tree.words()), str(tree)
            else:
                account.skipped["no words"] += 1

    def vocabulary(self, pairs: Spool, size: int) -> Tokenizer:
        labels = _labels(pairs)
        if not labels:
            raise UserError("The trees have tags but no phrases, so there is nothing to learn.")
        brackets = [f"{side}{label}" for side in "()" for label in labels]
        return Tokenizer.train_on_stream(Sentences(pairs, (0,)), size, brackets)

    def check_inherited(
        self, pairs: Spool, tokenizer: Tokenizer, say: Callable[[str], None]
    ) -> None:
        check_coverage(pairs, (0,), tokenizer, say)
        known = tokenizer.symbols()
        if new := [label for label in _labels(pairs) if f"({label}" not in known]:
            say(f"Warning: the inherited vocabulary lacks these labels: {' '.join(new)}")

    def encode(self, pairs: list[Pair], tokenizer: Tokenizer, room: int) -> list[Ids]:
        """A label that the vocabulary lacks is left out: it can be neither learned nor written."""
        trees = [Tree.read(tree).linearised() for _, tree in pairs]
        words = list({item for items in trees for item in items if item[0] not in "()"})
        subwords = dict(zip(words, encode_words(tokenizer, words), strict=True))
        brackets = {name: [i] for name, i in tokenizer.symbols().items()}

        def ids(items: list[str], table: dict[str, list[int]]) -> list[int]:
            return list(chain.from_iterable(table.get(item, ()) for item in items))

        both = subwords | brackets
        return [(ids(items, subwords), ids(items, both)) for items in trees]

    def judge(self, trained: Parser, pairs: list[Pair], loss: float) -> Verdict:
        scores, trees = trained.score_against([Tree.read(tree) for _, tree in pairs], 1, 0.0, 128)
        shown = dict.fromkeys([0, len(trees) // 2])
        details = [f"  {shorten(' '.join(trees[i].linearised()), 200)}" for i in shown]
        if scores.f1 < scores.baseline_f1:
            details.append(
                f"Warning: right-branching trees score more, with F1 {scores.baseline_f1:.1f}. If "
                "that lasts, train for longer or lower --lr."
            )
        return Verdict([scores.f1], "F1", scores.f1, details)


def _labels(pairs: Spool) -> list[str]:
    return sorted({label for _, tree in pairs for label in _LABEL.findall(tree)})


def _cleaned(tree: Tree) -> Tree:
    """Clean the words as any text is, but keep each of them one word."""

    def word(text: str) -> str:
        return clean(text).replace(" ", "\u00a0") or "\u200b"

    return tree.with_words(Word(word(tag), word(text)) for tag, text in tree.words())
