"""Text as a language model sees it: one long run of tokens, in which EOS is a line break."""

import os
from collections.abc import Iterable, Iterator, Sequence

from minitransformer.data.limits import bounded_lines
from minitransformer.data.text import clean, is_blank
from minitransformer.data.tokenizer import BOS, EOS, PAD, UNK, Tokenizer
from minitransformer.errors import UserError

__all__ = ["BREAK", "MASK", "RunningText", "passages", "windows"]

MASK = "[MASK]"
BREAK = "\x1e"  # ends a line within a passage; `clean` leaves none in the text itself
_PASSAGE = 500  # characters; a passage is under twice this, so a vocabulary sees all of it
_UNKNOWN = "\u2585"  # no vocabulary of ours has it


def passages(paths: Sequence[str | os.PathLike[str]], encoding: str | None) -> Iterator[str]:
    """The files in stretches of a few lines, which is what validation holds out."""
    for path in (os.fspath(name) for name in paths):
        passage, any_text = "", False
        for line in bounded_lines(path, encoding, fold=True):
            any_text = any_text or not is_blank(line)
            for part in _parts(clean(line)):
                passage += part
                if len(passage) >= _PASSAGE:
                    yield passage
                    passage = ""
        if not any_text:
            raise UserError(f"There is no text in {path}.")
        if passage:
            yield passage


def _parts(line: str) -> Iterator[str]:
    """A long line is cut after a space, if it has one."""
    start = 0
    while len(line) - start >= _PASSAGE:
        end = line.rfind(" ", start, start + _PASSAGE) + 1 or start + _PASSAGE
        yield line[start:end]
        start = end
    yield line[start:] + BREAK


def windows(texts: Iterable[str], tokenizer: Tokenizer, size: int) -> Iterator[list[int]]:
    """Passages as lists of up to `size` ids. Only a line that fills more than one is split."""
    window: list[int] = []
    for passage in texts:
        *lines, unfinished = tokenizer.encode(passage.split(BREAK))
        for ids in [*([*line, EOS] for line in lines), unfinished]:
            if len(ids) <= size < len(window) + len(ids) and window[-1] == EOS:
                yield window
                window = []
            window += ids
            while len(window) > size:
                yield window[:size]
                window = window[size:]
    if window:
        yield window


class RunningText:
    """Prompts and their continuations, for a model that was trained on `windows`."""

    opening, stops = (BOS,), ()  # the text has no end: EOS only ends a line

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self.mask = tokenizer, tokenizer.symbols().get(MASK)
        self.never = [PAD, UNK, BOS] if self.mask is None else [PAD, UNK, BOS, EOS, self.mask]

    def prompt(self, text: str) -> list[int]:
        lines = self._tokenizer.encode(text.split("\n"))
        return [BOS, *(i for line in lines for i in (*line, EOS))][:-1]

    def with_blanks(self, text: str) -> list[int]:
        ids: list[int] = []
        for line in text.split("\n"):
            first, *rest = line.split(MASK)
            ids += self._tokenizer.encode([first])[0]
            # Behind a stand-in for the blank, "." is not mistaken for the start of a word.
            for after in self._tokenizer.encode([_UNKNOWN + part for part in rest]):
                ids += [self.mask or UNK, *after[after.index(UNK) + 1 :]]
            ids.append(EOS)
        return ids

    def text(self, ids: Sequence[int]) -> str:
        pieces = self._tokenizer.pieces([i for i in ids if i != BOS])
        (end,) = self._tokenizer.pieces([EOS])
        text = "".join("\n" if piece == end else piece for piece in pieces).replace("▁", " ")
        return text.replace("\n ", "\n").removeprefix(" ")

    def word(self, token: int) -> str:
        """A piece that only continues a word starts with ##, as BERT's do."""
        (piece,) = self._tokenizer.pieces([token])
        return f"##{piece}" if piece[0].isalnum() else piece.removeprefix("▁") or "(space)"
