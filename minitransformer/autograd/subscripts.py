"""Reading einsum's subscripts, by NumPy's rules."""

import re
from collections.abc import Sequence
from string import ascii_letters

from minitransformer.errors import UserError

__all__ = ["parse_subscripts"]

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_SUBSCRIPTS = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")
_Shapes = Sequence[tuple[int, ...]]


def parse_subscripts(subscripts: str, shapes: _Shapes) -> tuple[list[str], str, dict[str, int]]:
    """The indices of each operand, those of the output, and the size of each index.

    "..." is spelled out in spare letters. An axis of size 1 that is broadcast gets no index.
    """
    try:
        terms, output = _spelled_out(subscripts.replace(" ", ""), shapes)
        sizes = _sizes(terms, shapes)
    except UserError as error:
        given = ", ".join(map(str, shapes)) or "nothing"
        raise UserError(f"einsum({subscripts!r}) of {given}: {error}") from None
    kept = [
        "".join(c for c, size in zip(term, shape, strict=True) if size == sizes[c])
        for term, shape in zip(terms, shapes, strict=True)
    ]
    return kept, output, sizes


def _spelled_out(text: str, shapes: _Shapes) -> tuple[list[str], str]:
    if not _SUBSCRIPTS.fullmatch(text):
        raise UserError('write a letter for each axis, as in "ik,kj->ij" or "...d,...d->...".')
    inputs, arrow, output = text.partition("->")
    terms = inputs.split(",")
    if len(terms) != len(shapes):
        raise UserError(f"the subscripts are for {len(terms)} operand(s), not {len(shapes)}.")
    unnamed = []  # how many axes each operand's "..." stands for
    for term, shape in zip(terms, shapes, strict=True):
        unnamed.append(len(shape) - len(term.replace("...", "")))
        if unnamed[-1] < 0 or (unnamed[-1] and "..." not in term):
            raise UserError(f"{term!r} does not have one letter for each axis of {shape}.")
    if not arrow:  # the implicit output: every index that is used once, in alphabetical order
        output = "..." + "".join(c for c in sorted(ascii_letters) if inputs.count(c) == 1)
    for c in output.replace("...", ""):
        if c not in inputs:
            raise UserError(f"the output has {c!r}, but no operand does.")
        if output.count(c) > 1:
            raise UserError(f"the output has {c!r} more than once.")
    if any(unnamed) and "..." not in output:
        raise UserError('the output needs "..." too. To sum over those axes, give them letters.')
    spare = "".join(c for c in ascii_letters if c not in text)[: max(unnamed)]
    if len(spare) < max(unnamed):
        raise UserError(f"it can have at most {len(ascii_letters)} different indices.")
    # As in broadcasting, the unnamed axes are lined up from the right.
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, unnamed, strict=True)]
    return terms, output.replace("...", spare)


def _sizes(terms: list[str], shapes: _Shapes) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for i, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        for axis, (c, size) in enumerate(zip(term, shape, strict=True)):
            if size != shape[term.index(c)]:
                raise UserError(f"{c!r} reads a diagonal of {shape}, so its axes must be equal.")
            if sizes.get(c, 1) == 1:
                sizes[c] = size
            elif size not in (1, sizes[c]):
                raise UserError(
                    f"axis {axis} of operand {i} has size {size}, but should have {sizes[c]}."
                )
    return sizes
