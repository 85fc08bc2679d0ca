"""TSV and CSV: which delimiter, and are quotes text?

`csv.Sniffer` guesses from character counts, which the commas and quotes of prose mislead.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, filterfalse, islice, tee

from minitransformer.data.formats.labels import is_header
from minitransformer.data.formats.reading import SAMPLE, Lines, Pair, Reading
from minitransformer.data.formats.tables import Row, table_pairs, usual_width
from minitransformer.data.text import is_blank

__all__ = ["delimited_pairs"]

_CELL = r'(?:"(?:[^"]|"")*+"|[^"\t]*+)'
_WELL_QUOTED = re.compile(rf"{_CELL}(?:\t{_CELL})*+")


def delimited_pairs(reading: Reading, read: Callable[[], Iterator[str]]) -> Iterator[Pair]:
    """`read` starts the lines afresh: quotes and widths are judged on the whole file."""
    hint = re.fullmatch(r'"?sep=([^"])"?[\t,;]*', next(read(), ""))  # Excel's way to name it

    def lines() -> Iterator[str]:
        return chain([""], islice(read(), 1, None)) if hint else read()

    if not (delimiter := reading.delimiter or (hint and hint[1])):
        delimiter = _choose_delimiter(reading, lines())
        if delimiter != "\t" and ".csv" not in reading.name.lower():
            reading.note(f"split into columns at {delimiter!r}; --delimiter overrules.")
    quoted = delimiter != "\t" or (any('"' in x for x in lines()) and _quotes_are_syntax(lines()))
    if quoted and delimiter == "\t":
        reading.note("cells are quoted as in CSV, so the enclosing quotes were removed.")

    def rows() -> Iterator[Row]:
        if not quoted:
            yield from (Row(number, line.split("\t")) for number, line in enumerate(lines(), 1))
            return
        spanning = Lines()
        for first, count, cells in _records(lines(), delimiter):
            if cells is None:
                raise reading.error(
                    "a quoted cell is not closed, or a cell is too long. In CSV, a quote inside a "
                    'cell is doubled ("") and the whole cell is quoted. If the columns are not '
                    f"separated by {delimiter!r}, pass --delimiter.",
                    f"line {first}",
                )
            if count > 1:
                spanning.add(first)
            yield Row(first, cells)
        if spanning.count:
            reading.note("joined a quoted cell that spans lines.", spanning)

    return table_pairs(reading, rows(), whole=rows())


def _records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, int, list[str] | None]]:
    """The first line, number of lines and cells of each CSV record; None if it is badly quoted."""
    fed = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines)  # csv breaks at a CR
    reader = csv.reader(fed, delimiter=delimiter, strict=True, skipinitialspace=delimiter != " ")
    while True:
        done = reader.line_num
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        except StopIteration:
            return
        yield done + 1, reader.line_num - done, cells


def _choose_delimiter(reading: Reading, lines: Iterator[str]) -> str:
    sample = list(islice(filterfalse(is_blank, lines), SAMPLE))
    regular: Counter[str] = Counter()  # delimiter -> rows of one width
    headed = []
    for delimiter in ",;|":
        records = [cells or [] for _, _, cells in _records(sample, delimiter)]
        rows = [cells for cells in records if len(cells) > 1]
        count = max(Counter(map(len, rows)).values(), default=0)
        if any(map(is_header, rows[:5])):
            if count == len(records) and is_header(rows[0]) and "\t" not in sample[0]:
                return delimiter  # a header, and every row fits it
            headed.append(delimiter)
        if 2 * count >= len(records):
            regular[delimiter] = count
    if 2 * sum("\t" in line.strip() for line in sample) >= len(sample):
        return "\t"  # sentences hold commas, but hardly ever tabs
    best = max(regular.values(), default=0)
    fitting = headed if len(headed) == 1 else [d for d in regular if regular[d] >= 0.9 * best]
    fitting = fitting or ["\t"] * any("\t" in line for line in sample)
    if len(fitting) != 1:
        raise reading.error(
            f"cannot tell what separates the columns in {sample[0][:60]!r}. Say it with "
            "--delimiter. If the file holds one language, name the other language's file too."
        )
    return fitting[0]


def _quotes_are_syntax(lines: Iterator[str]) -> bool:
    """In TSV a quote is text, unless the whole file shows that a CSV writer made it."""
    lines, raw = tee(lines)
    as_text, as_syntax = Counter[int](), Counter[int]()  # width -> rows
    doubled, like_r, like_excel = False, True, True
    for _, count, cells in _records(lines, "\t"):
        record = list(islice(raw, count))
        if cells is None or not _WELL_QUOTED.fullmatch("\n".join(record)):
            return False
        plain = [line.split("\t") for line in record]
        as_text.update(len(row) for row in plain if any(row))
        as_syntax[len(cells)] += any(plain[0])
        doubled |= any('"' in cell for cell in cells)
        # A cell like "Hello." could be speech. But R quotes all text, and Excel any with a comma.
        for cell in plain[0] if len(cells) > 1 else ():
            like_r &= cell.startswith('"') or not any(map(str.isalpha, cell))
            like_excel &= cell.startswith('"') == ("," in cell)
    text, syntax = (c.total() - c[usual_width(c.elements())] for c in (as_text, as_syntax))
    if text != syntax or as_text.total() != as_syntax.total():
        return syntax < text  # quotes around a tab or a line break, or two that never met
    return doubled or like_r or like_excel
