"""From rows of cells to sentence pairs: titles, the header, and rows that do not fit."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from minitransformer.data.formats.columns import choose_columns, is_bookkeeping
from minitransformer.data.formats.labels import count_labels, is_header
from minitransformer.data.formats.reading import SAMPLE, Lines, Pair, Reading
from minitransformer.data.text import clean, is_blank

__all__ = ["TOP", "Row", "shape", "table_pairs", "usual_width"]

TOP = 10  # rows among which a header is looked for
_FEW = 0.05  # up to this share of odd rows are accidents; more, and the table was misunderstood


class Row(NamedTuple):
    line: int  # where the row starts, counting from 1
    cells: list[str]


def shape(row: Row) -> tuple[int, int]:
    """The number of cells, with and without the blank ones at the end."""
    reach = len(row.cells)
    while reach and is_blank(row.cells[reach - 1]):
        reach -= 1
    return len(row.cells), reach


def usual_width(widths: Iterable[int]) -> int:
    """The most common number of cells, among rows that have more than one."""
    counts = Counter(width for width in widths if width > 1)
    return max(counts, key=lambda width: (counts[width], -width), default=1)


def table_pairs(reading: Reading, rows: Iterable[Row], whole: Iterable[Row] = ()) -> Iterator[Pair]:
    """The chosen cells of each row. If widths may differ, give the rows again as `whole`."""
    shapes = Counter(key for key in map(shape, whole) if key[1])
    filled = reading.filled(rows, lambda row: "".join(row.cells))
    top = list(islice(filled, SAMPLE))
    header, start = _split_top(reading, top[:TOP]) if top else ([], 0)
    if not (body := top[start:]):
        return
    shapes = (shapes or Counter(map(shape, top))) - Counter(map(shape, top[:start]))
    width = usual = usual_width(cells for cells, _ in shapes.elements())
    if names := header:
        if usual == len(names) + 1 and is_bookkeeping([row.cells[0] for row in body]):
            names = ["", *names]  # R writes no name above its row numbers
        if any(cells == len(names) or reach > len(names) for cells, reach in shapes):
            width = len(names)  # otherwise all rows are padded, or all stop short
        names = names + [""] * (usual - len(names))
    first = f"line {body[0].line}"
    if width < 2:
        raise reading.error("only one column. Name two aligned files, or pass --delimiter.", first)
    sample = [row.cells for row in body if len(row.cells) >= width and row.cells != header]
    source, target = choose_columns(reading, names, len(names) or usual, sample, first)
    needed = max(source, target) + 1

    def misfit(cells: int, reach: int) -> str:  # a missing or stray delimiter shifts the cells
        if cells < max(needed, width):
            return f"fewer than {needed if cells < needed else width} columns"
        return f"more than the {width} columns of the other lines" if reach > width else ""

    counts, rare = Counter(misfit(*key) for key in shapes.elements()), Lines()
    for row in chain(body, filled):
        cells, reach = shape(row)
        if [cell.strip() for cell in row.cells] == header:  # files that were joined with `cat`
            reading.skipped["repeated header"] += 1
        elif (fault := misfit(cells, reach)) and counts[fault] <= _FEW * shapes.total():
            reading.skipped["wrong number of columns"] += 1
            rare.add(row.line)
        elif cells < needed or (reach > width and not reading.columns):
            raise reading.error(
                f"{fault}. Quote any sentence that holds the delimiter, or pass --delimiter. "
                "If some rows end in extra remarks, pass --columns 1 2.",
                f"line {row.line}",
            )
        else:
            if fault:
                reading.note(f"kept {counts[fault]:,} rows with {fault}.")
            yield row.cells[source], row.cells[target]
    if rare.count:
        reading.note(f"skipped for not having {width} columns.", rare)


def _split_top(reading: Reading, top: list[Row]) -> tuple[list[str], int]:
    """The column names, if there are any, and the first row below them and below any title."""
    at = None if reading.header is False else _find_header(reading, top)
    titles = [len(r.cells) == 1 or (r.cells[0].startswith("#") and shape(r)[1] == 1) for r in top]
    start = next((i for i, title in enumerate(titles) if not title), 0) if at is None else at
    if start:
        reading.note("skipped a title.", Lines().add(*(row.line for row in top[:start])))
    names, where = [clean(cell) for cell in top[start].cells], f"line {top[start].line}"
    if at is not None:
        text = f"skipped the header ({', '.join(map(repr, names[:20]))})."
        reading.note(f"{text} If it is a pair, pass --no-header.", where)
        return names, at + 1
    if reading.header is None and count_labels(names):
        reading.note("read as a pair. If it is a header, pass --header.", where)
    return [], start


def _find_header(reading: Reading, top: list[Row]) -> int | None:
    wanted = {column.casefold() for column in reading.columns or () if not column.isdecimal()}
    for i, row in enumerate(top):
        if wanted and wanted <= {clean(cell).casefold() for cell in row.cells}:
            return i
    # A title may hold a comma, or be "Exported, 3 May". But below several pairs it is too late.
    full = [i for i, row in enumerate(top) if sum(not is_blank(cell) for cell in row.cells) > 1]
    found = None
    for i in full[:3]:  # the last one, since "Source language, English" may stand above it
        cells = top[i].cells
        others = (zip(cells, row.cells, strict=False) for row in top if row.cells != cells)
        # "owl, Eule, en, de" has language tags, as its neighbours have.
        tagged = any(count_labels([a for a, b in other if a == b]) > 1 for other in others)
        worded = any(map(str.isalpha, "".join(cells)))
        above = [cell for row in top[:i] for cell in row.cells] if found is None else []
        listed = all(cell.islower() and cell.isalpha() for cell in cells + above)  # "as, als"
        repeated = found is not None and cells == top[found].cells
        if is_header(cells) and (i == full[0] or (worded and not listed)) and not tagged:
            found = found if repeated else i
    if found is not None:
        return found
    wide = (i for i in full if len(top[i].cells) >= usual_width(len(row.cells) for row in top))
    return next(wide, full[0]) if full and (reading.header or wanted) else None
