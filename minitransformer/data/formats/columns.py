"""Which two columns, or fields, hold the source and its translation."""

import re

from minitransformer.data.formats.labels import meaning
from minitransformer.data.formats.reading import Reading

__all__ = ["choose_columns", "is_bookkeeping"]

_ID_LABEL = re.compile(r"(?i)(.*[ _])?(id|idx|index|key)|#|nr\.?|unnamed: 0|")
_KEY = re.compile(r"(?=\S*$).*?(\d|[A-Za-z][_./:]{1,3}[A-Za-z])|\d+[:./-]\d[\d\s:./+-]*$")


def choose_columns(
    reading: Reading, names: list[str], width: int, sample: list[list[str]], where: str
) -> list[int]:
    """Their positions: as asked, or else the first two in use. The report says which."""
    values = [[row[i] for row in sample if i < len(row) and row[i].strip()] for i in range(width)]
    used = [i for i in range(width) if values[i] or (names and names[i])]
    chosen = used[:2] if len(used) > 1 else [0, 1]
    examples = [repr(column[0][:40] if column else "") for column in values]
    if reading.columns:
        chosen = [_find_column(reading, column, names, width) for column in reading.columns]
        if chosen[0] == chosen[1]:
            raise reading.error(f"--columns {' '.join(reading.columns)} names one column twice.")
    elif len(used) > 1:
        prose = [i for i in used if not is_bookkeeping(values[i], names[i] if names else None)]
        meanings = {i: meaning(label) for i, label in enumerate(names[:200])}
        named = [i for i in prose if meanings.get(i)]
        likely = next(group for group in (named, prose, used) if len(group) > 1)[:2]
        if [meanings.get(i) for i in likely] == ["tgt", "src"]:
            likely.reverse()
        if likely != chosen:  # the default would train without complaint, on the wrong thing
            seen = " and ".join(repr(names[i]) if names else examples[i] for i in chosen)
            raise reading.error(
                f"the first two columns, {seen}, do not look like a source and its translation. "
                f"Choose them with --columns, as in --columns {likely[0] + 1} {likely[1] + 1}.",
                where,
            )
    taken = "translating column " + " into ".join(
        repr(names[i] if names else i + 1) for i in chosen
    )
    if width > 2 and not reading.columns:
        example = " -> ".join(examples[i] for i in chosen)
        reading.note(f"{taken}, as in {example}. It has {width}; --columns chooses others.")
    elif names:
        reading.note(f"{taken}.")
    return chosen


def is_bookkeeping(values: list[str], label: str | None = None) -> bool:
    """Whether a column holds numbers, times, URLs, keys such as s17, or a few tags, repeated."""
    keys = sum(bool(_KEY.match(value.strip())) for value in values)
    worded = any(len(value.split()) > 1 for value in values)
    kinds = set(values)
    few = not worded and len(kinds) ** 2 < len(values) and "".join(kinds).isascii()
    tags = len(values) >= 5 and (few or len(kinds) == 1)
    is_id = label is not None and bool(_ID_LABEL.fullmatch(label))  # "id" is also Indonesian
    return keys > 0.9 * len(values) or tags or (is_id and not worded)


def _find_column(reading: Reading, column: str, names: list[str], width: int) -> int:
    found = [i for i, label in enumerate(names) if label.casefold() == column.casefold()]
    found = [i for i in found if names[i] == column] or found
    if column.isdecimal():
        found = [i for i in range(width) if str(i + 1) == column.lstrip("0")]
    if len(found) != 1:
        known = f"{', '.join(map(repr, names[:20]))}, and their numbers are" if names else ""
        raise reading.error(
            f"--columns {column} does not pick out one column. Its columns are "
            f"{known or 'without a header, so they are'} 1 to {width}."
        )
    return found[0]
