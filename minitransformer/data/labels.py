"""Tokens as a reader should see them, in a plot or on a page."""

from collections.abc import Callable

from minitransformer.progress import printable

__all__ = ["piece_label", "spelled_in_bytes"]

_BROKEN = "\ufffd"  # what a part of a character decodes to


def piece_label(piece: str) -> str:
    """Subwords mark the start of a word; for a reader it is plainer to mark a continuation."""
    piece = printable(piece.replace("\n", "↵").replace("\t", "⇥"))
    if piece.startswith("▁"):
        return piece[1:] or "(space)"
    return f"-{piece}" if piece[:1].islower() else piece


def spelled_in_bytes(
    ids: list[int], pieces: list[str], decode: Callable[[list[int]], str]
) -> list[str]:
    """Such a vocabulary writes " é" as "ĠÃ©", and may cut one character into several tokens.

    Those are labelled "猫 1/3", "猫 2/3" and "猫 3/3". A lone part keeps the vocabulary's name.
    """
    labels: list[str] = []
    while (start := len(labels)) < len(ids):
        for count in range(1, 5):  # UTF-8 has at most four bytes to a character
            if (text := decode(ids[start : start + count])) and _BROKEN not in text:
                break
        else:
            count, text = 1, pieces[start]
        text = pieces[start] if pieces[start].startswith("▁") else text.replace(" ", "▁")
        labels += [text] if count == 1 else [f"{text} {i + 1}/{count}" for i in range(count)]
    return labels
