"""Constituency trees: reading Penn brackets, and a tree as a flat sequence and back."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from minitransformer.data.text import clean, read_lines
from minitransformer.errors import UserError

__all__ = [
    "ROOT",
    "Tree",
    "Word",
    "escape",
    "is_treebank",
    "read_treebank",
    "split_words",
    "unescape",
]

ROOT, NO_TAG = "TOP", "XX"
_ROOTS = {"", "ROOT", "S1", ROOT}
_SPACE = " \t\r\n\f\v"  # ASCII only: a treebank's word may hold a no-break or thin space
_TOKEN = re.compile(f"[()]|[^(){_SPACE}]+")
_MOST_DEPTH = 200  # real trees stay under 50
_SUFFIXES = {".mrg", ".ptb", ".tree", ".trees", ".parse"}


class Word(NamedTuple):
    tag: str
    text: str

    def __str__(self) -> str:
        return f"({self.tag} {self.text})"


class Tree(NamedTuple):
    """A phrase. A whole sentence is one labelled TOP, which is neither learned nor scored."""

    label: str
    children: list["Tree | Word"]

    def __str__(self) -> str:
        return f"({' '.join([self.label, *map(str, self.children)])})"

    def words(self) -> list[Word]:
        return [w for c in self.children for w in (c.words() if isinstance(c, Tree) else [c])]

    def linearised(self) -> list[str]:
        """Such as (S (NP The dog )NP (VP barks )VP . )S. Words hold no brackets: see `escape`."""
        items = []
        for child in self.children:
            if isinstance(child, Tree):
                items += [f"({child.label}", *child.linearised(), f"){child.label}"]
            else:
                items.append(child.text)
        return items

    def with_words(self, words: Iterator[Word]) -> "Tree":
        """The same phrases, over other words or tags."""
        return Tree(
            self.label,
            [c.with_words(words) if isinstance(c, Tree) else next(words) for c in self.children],
        )

    @staticmethod
    def from_linearised(items: Iterable[str]) -> "Tree":
        stack = [Tree(ROOT, [])]
        for item in items:
            if item.startswith("("):
                stack.append(Tree(item[1:], []))
                stack[-2].children.append(stack[-1])
            elif item.startswith(")"):
                stack.pop()
            else:
                stack[-1].children.append(Word(NO_TAG, item))
        return stack[0]

    @staticmethod
    def read(text: str) -> "Tree":
        """One tree, in Penn brackets."""
        trees = list(_trees(text.split("\n"), "The tree"))
        if len(trees) != 1:
            raise UserError(f"Expected one tree in brackets, but found {len(trees)}.")
        return trees[0]


def escape(word: str) -> str:
    return word.replace("(", "-LRB-").replace(")", "-RRB-")


def unescape(word: str) -> str:
    return word.replace("-LRB-", "(").replace("-RRB-", ")")


def split_words(sentence: str) -> list[str]:
    return _TOKEN.findall(escape(sentence))


def read_treebank(
    paths: Sequence[str | os.PathLike[str]], encoding: str | None = None
) -> Iterator[Tree]:
    """The trees of files and folders. One that holds only traces comes out with no children."""
    for path in paths:
        folder, found = Path(os.path.expanduser(path)), False
        files = sorted(filter(is_treebank, folder.rglob("*"))) if folder.is_dir() else [path]
        for file in files:
            for tree in _trees(read_lines(file, encoding), os.fspath(file)):
                found = found or bool(tree.children)
                yield tree
        if not found:
            kinds = f" (in files ending {', '.join(sorted(_SUFFIXES))})" if not files else ""
            raise UserError(f"There are no trees in {path}{kinds}.")


def is_treebank(path: Path) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix in _SUFFIXES and not path.name.startswith(".") and path.is_file()


class _Open(NamedTuple):
    line: int
    atoms: list[str]  # the label, and for a tag its word
    children: list[Tree | Word | None]  # None was a trace


def _trees(lines: Iterable[str], name: str) -> Iterator[Tree]:
    stack: list[_Open] = []
    for number, line in enumerate(lines, 1):
        if not stack and line.lstrip().startswith(("*x*", "#", "%%")):  # a notice or a comment
            continue
        for token in _TOKEN.findall(line):
            if token == "(":
                if len(stack) > 1 and not stack[-1].atoms:  # only the outermost has no label
                    raise _unclosed(name, stack)
                if len(stack) >= _MOST_DEPTH:
                    raise _unclosed(name, stack, f", or is over {_MOST_DEPTH} brackets deep")
                stack.append(_Open(number, [], []))
            elif not stack:
                raise UserError(
                    f"{name}, line {number}: {token[:40]!r} is outside any bracket. "
                    "Expected Penn trees, such as (S (NP (NNS Dogs)) (VP (VBP bark)))."
                )
            elif token != ")":
                stack[-1].atoms.append(token)
            elif len(stack) > 1:
                node = _close(stack.pop(), name)
                stack[-1].children.append(node)
            else:
                top = _close(stack.pop(), name)
                yield Tree(ROOT, _below_roots([top] if top else []))
    if stack:
        raise _unclosed(name, stack)


def _below_roots(nodes: list[Tree | Word]) -> list[Tree | Word]:
    while len(nodes) == 1 and isinstance(nodes[0], Tree) and nodes[0].label in _ROOTS:
        nodes = nodes[0].children
    return nodes


def _unclosed(name: str, stack: list[_Open], more: str = "") -> UserError:
    return UserError(f"{name}, line {stack[0].line}: this tree lacks a closing bracket{more}.")


def _close(node: _Open, name: str) -> Tree | Word | None:
    """Traces go, with any phrase that they leave empty, and NP-SBJ-1 or NP=2 becomes NP."""
    label, *words = node.atoms or [""]
    if len(words) == 1 and not node.children:
        return None if label == "-NONE-" else Word(label, words[0])
    if words or (label and not node.children):
        raise UserError(
            f"{name}, line {node.line}: a bracket must hold a tag and one word, or a label and "
            f"other brackets, but this one starts ({' '.join(node.atoms)[:60]}"
        )
    children = [child for child in node.children if child]
    label = clean(label[:1] + re.split("[-=|]", label[1:])[0]).replace(" ", "_")
    return Tree(label, children) if children else None
