"""The check of a list of sentences that comes from a user's program."""

import reprlib
from typing import Any

from minitransformer.errors import UserError

__all__ = ["WrongType", "as_texts"]


class WrongType(UserError, TypeError):
    """Such as a number where a sentence belongs. It can be caught as either kind of error."""


def as_texts(items: Any, name: str = "sentences") -> list[str]:
    """Any flat iterable of strings, as a list. `name` is the argument's."""
    if isinstance(items, str):
        raise WrongType(f"`{name}` must be a flat list of sentences, even for one: [sentence].")
    try:
        # A DataFrame would yield the names of its columns, and bytes would yield numbers.
        each = None if isinstance(items, bytes) or getattr(items, "ndim", 1) != 1 else iter(items)
    except TypeError:
        each = None
    if each is None:
        raise WrongType(
            f"`{name}` must be a flat list of sentences, such as a file's lines or one column of "
            f"a table, but its type is {type(items).__name__}."
        )
    texts = list(each)
    for index, item in enumerate(texts):
        if not isinstance(item, str):
            raise WrongType(
                f"{name}[{index}] is {reprlib.repr(item)}, not a string. {_remedy(item)}"
            )
    return texts


def _remedy(item: Any) -> str:
    if isinstance(item, bytes):
        return "Decode it first, or open the file in text mode."
    if hasattr(item, "__iter__"):
        return "Pass a flat list, with one string for each sentence."
    return "For an empty cell, pass '' (in pandas, use .fillna('')). Convert a number with str."
