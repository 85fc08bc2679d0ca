"""A trained constituency parser: words in, trees out (paper section 6.3)."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from minitransformer.data.arguments import as_texts
from minitransformer.data.tokenizer import EOS, UNK, Tokenizer
from minitransformer.data.trees import Tree, read_treebank, split_words
from minitransformer.decoding.beam import Hypothesis, beam_search
from minitransformer.errors import UserError
from minitransformer.files import atomic_write
from minitransformer.interfaces import TranslationModel
from minitransformer.scoring.brackets import BracketScores, right_branching, score_trees
from minitransformer.tasks.common.line_warnings import LineWarnings
from minitransformer.tasks.common.trained import Trained, check_search
from minitransformer.tasks.parsing.next_bracket import NextBracket

__all__ = ["ParseScores", "Parser", "encode_words"]

_EXTRA_LENGTH = 300  # the paper lets a tree be this much longer than its sentence
_MISTAKES = {
    "this looks like a tree, not a sentence": re.compile(r"^\s*\([A-Z]* ?\([A-Z]"),
    "a mark is joined to the last word, and was read with it": re.compile(r"[a-z]{2}[.?!]\s*$"),
    "several sentences were parsed as one": re.compile(r"\w \w+ [.?!] [A-Z]"),
}
_Path = str | os.PathLike[str]
_Words = list[list[int]]  # the subwords of each word


@dataclass(frozen=True)
class ParseScores(BracketScores):
    baseline_f1: float  # of right-branching trees
    split: int  # sentences that were too long for the model, and were parsed in parts


def encode_words(tokenizer: Tokenizer, words: Sequence[str]) -> _Words:
    """Word by word, so that no subword straddles a bracket. An invisible word is unknown."""
    return [ids or [UNK] for ids in tokenizer.encode(words)]


class Parser(Trained[TranslationModel, Tokenizer]):
    """Get one from `train_parser` or `Parser.load`."""

    task_name = "parsing"

    def parse(
        self, sentences: Iterable[str], beam: int = 4, alpha: float = 0.3, batch_size: int = 128
    ) -> list[str]:
        """A tree in Penn brackets for each sentence, whose words are separated by spaces."""
        texts, warnings = as_texts(sentences), self.line_warnings or LineWarnings(self._say)
        advice = "Give one sentence a line, with spaces around every word and mark."
        for what, pattern in _MISTAKES.items():
            warnings.add(what, advice, texts, (i for i, t in enumerate(texts) if pattern.search(t)))
        trees, _ = self._trees([*map(split_words, texts)], beam, alpha, batch_size, warnings)
        return [str(tree) if tree.children else "" for tree in trees]

    def evaluate(
        self,
        treebank: _Path | Sequence[_Path],
        beam: int = 4,
        alpha: float = 0.3,
        batch_size: int = 128,
        *,
        max_words: int | None = None,
        encoding: str | None = None,
        save: _Path | None = None,
    ) -> ParseScores:
        """Parse the words of a treebank's trees, and score the brackets against its own.

        `save` is a new folder for both sets of trees, a line each and with the gold tags.
        """
        folder = Path(os.path.expanduser(save)) if save else None
        if folder and (folder.is_file() or any(folder.glob("*"))):
            raise UserError(f"{folder} is in use. --save names a new folder.")
        paths = [treebank] if isinstance(treebank, str | os.PathLike) else treebank
        gold = [tree for tree in read_treebank(paths, encoding) if tree.children]
        gold = [tree for tree in gold if max_words is None or len(tree.words()) <= max_words]
        if not gold:
            raise UserError(f"No sentence is within --max-words {max_words}.")
        scores, trees = self.score_against(gold, beam, alpha, batch_size)
        self._warn_if_trained_on([" ".join(word.text for word in tree.words()) for tree in gold])
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            tagged = [t.with_words(iter(g.words())) for t, g in zip(trees, gold, strict=True)]
            for name, written in (("gold.mrg", gold), ("predicted.mrg", tagged)):
                with atomic_write(folder / name) as file:
                    file.writelines(f"{tree}\n".encode() for tree in written)
        return scores

    def score_against(
        self, gold: list[Tree], beam: int, alpha: float, batch_size: int
    ) -> tuple[ParseScores, list[Tree]]:
        sentences = [[word.text for word in tree.words()] for tree in gold]
        warnings = LineWarnings(self._say, "scored sentence")
        trees, split = self._trees(sentences, beam, alpha, batch_size, warnings)
        baseline = score_trees([right_branching(words) for words in sentences], gold).f1
        scores = vars(score_trees(trees, gold))
        return ParseScores(**scores, baseline_f1=baseline, split=split), trees

    def _trees(
        self,
        sentences: list[list[str]],
        beam: int,
        alpha: float,
        batch_size: int,
        warnings: LineWarnings,
    ) -> tuple[list[Tree], int]:
        check_search(beam, alpha, 1, batch_size)
        by_sentence, cached = [self._parts(words) for words in sentences], self._use_cache
        parts, most = list(chain.from_iterable(by_sentence)), self.model.config.max_length
        lengths = [sum(map(len, part)) for part in parts]
        limits = [min(length + _EXTRA_LENGTH, most) for length in lengths]

        def search(rows: list[int]) -> list[list[Hypothesis]]:
            own = [limits[i] for i in rows]
            step = NextBracket(self.model, [parts[i] for i in rows], self._closer, own, cached)
            return beam_search(step, own, EOS, beam, alpha)

        found = zip(self._in_batches(search, lengths, beam, batch_size), limits, strict=True)
        trees, full = [], []
        for i, (words, own) in enumerate(zip(sentences, by_sentence, strict=True)):
            tokens: list[int] = []
            for (best,), limit in islice(found, len(own)):
                tokens += (token for token in best.tokens if token != EOS)
                if len(best.tokens) + 2 > limit:  # no room was left for a pair of brackets
                    full.append(i)
            trees.append(self._tree(tokens, words, list(chain.from_iterable(own))))
        split = [i for i, own in enumerate(by_sentence) if len(own) > 1]
        self._warn(warnings, [" ".join(words) for words in sentences], split, full)
        return trees, len(split)

    def _warn(
        self, warnings: LineWarnings, texts: list[str], split: list[int], full: list[int]
    ) -> None:
        limit = f"the run's --max-length, {self.model.config.max_length:,}"
        self._add_lost(warnings, texts)
        warnings.add(
            "too long, so parsed in parts",
            f"A sentence's subwords may take half of {limit}. No phrase spans two parts.",
            texts,
            split,
        )
        warnings.add(
            "the tree reached its length limit, so it may lack phrases",
            f"That is the sentence's subwords + {_EXTRA_LENGTH}, up to {limit}.",
            texts,
            full,
        )
        warnings.end_chunk(len(texts))

    def _parts(self, words: list[str]) -> list[_Words]:
        """The sentence, in parts that leave half of --max-length for their brackets."""
        room, used = self.model.config.max_length // 2, 0
        parts: list[_Words] = []
        for word in (ids[:room] for ids in encode_words(self.tokenizer, words)):
            if not parts or used + len(word) > room:
                parts.append([])
                used = 0
            parts[-1].append(word)
            used += len(word)
        return parts

    def _tree(self, tokens: list[int], words: list[str], encoded: _Words) -> Tree:
        """Put the words themselves back in place of their subwords."""
        items, rest, unread = [], iter(zip(words, encoded, strict=True)), 0
        for token in tokens:
            if token in self._brackets:
                items.append(self._brackets[token])
            elif unread:
                unread -= 1
            else:
                word, pieces = next(rest)
                items.append(word)
                unread = len(pieces) - 1
        return Tree.from_linearised(items)

    @cached_property
    def _brackets(self) -> dict[int, str]:
        return {i: symbol for symbol, i in self.tokenizer.symbols().items()}

    @cached_property
    def _closer(self) -> dict[int, int]:
        ids = self.tokenizer.symbols()
        return {i: ids[f"){name[1:]}"] for name, i in ids.items() if name.startswith("(")}
