"""Excel workbooks: which sheet, and its cells as text."""

import datetime
import os
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from minitransformer.data.formats.labels import is_header
from minitransformer.data.formats.reading import SAMPLE, Lines, Pair, Reading
from minitransformer.data.formats.tables import TOP, Row, shape, table_pairs
from minitransformer.errors import UserError

__all__ = ["xlsx_pairs"]

_MAX_BYTES = 1_000_000_000  # unpacked
_MAX_RATIO = 100  # unpacked to packed; sheets of text reach about 20, and zip bombs 1,000
_MAX_ROWS = 1_048_576  # Excel's own


def xlsx_pairs(reading: Reading, file: BinaryIO) -> Iterator[Pair]:
    return table_pairs(reading, _guarded(reading, _sheet_rows(reading, file)))


def _guarded(reading: Reading, rows: Iterator[Row]) -> Iterator[Row]:
    """openpyxl warns of styles that it would not save, and fails on damage with any exception."""
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                batch = list(islice(rows, SAMPLE))
        except (UserError, MemoryError):
            raise
        except Exception as error:
            why = error.__cause__ or error
            raise reading.error(f"a damaged workbook ({why}). Save it again as .xlsx.") from error
        if not batch:
            return
        yield from batch


def _sheet_rows(reading: Reading, file: BinaryIO) -> Iterator[Row]:
    """The rows of the first visible sheet that has a header, or else of the first with a table."""
    size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    if size > min(_MAX_BYTES, 10_000_000 + _MAX_RATIO * file.seek(0, os.SEEK_END)):
        raise reading.error(
            f"it unpacks to {size:,} bytes, past the limit for a workbook, which is {_MAX_BYTES:,} "
            f"bytes and {_MAX_RATIO} times its packed size. Save the sheet as CSV UTF-8."
        )
    sheets, ranks = _sheets(file, results=False), {}
    for title, sheet in sheets.items():
        rows = islice(sheet.iter_rows(values_only=True), SAMPLE)
        filled = ([str(value) for value in row if value is not None] for row in rows)
        if top := list(islice((cells for cells in filled if len(cells) > 1), TOP)):
            named = any(reading.columns and set(reading.columns) <= set(cells) for cells in top)
            ranks[title] = named, len(top) == TOP, any(map(is_header, top[:3])), len(top)
    if not sheets:
        raise reading.error("no sheet can be read. Save it as ordinary .xlsx, not Strict Open XML.")
    if not ranks:
        raise reading.error("no visible sheet has two columns, for sentences and translations.")
    title = max(ranks, key=ranks.__getitem__)
    if others := ", ".join(repr(other) for other in sheets if other != title):
        reading.note(f"read sheet {title!r}, and not {others}. To choose one, hide the others.")

    rest = _rows(reading, file, sheets[title])
    head = list(islice(rest, SAMPLE))
    width, started = max(shape(row)[1] for row in head), False
    for row in chain(head, rest):  # a sheet leaves out the empty cells at the end of a row
        started = started or shape(row)[1] > 1  # a title above the table stays one cell
        yield Row(row.line, (row.cells + [""] * width)[: width if started else 1])


def _sheets(file: BinaryIO, results: bool) -> dict[str, Any]:
    """The visible sheets, with formulas or else their stored results."""
    from openpyxl import load_workbook

    sheets = load_workbook(file, read_only=True, data_only=results, keep_links=False).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs store a wrong size, which would cut the table
    return {sheet.title: sheet for sheet in sheets if sheet.sheet_state == "visible"}


def _rows(reading: Reading, file: BinaryIO, sheet: Any) -> Iterator[Row]:
    results, failed = None, Lines("cell")
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_ROWS:
            raise reading.error(f"past the limit for a sheet, which is {_MAX_ROWS:,} rows.")
        shown = cells
        if any(cell.data_type == "f" for cell in cells):  # only now is a second reader needed
            results = results or enumerate(_sheets(file, results=True)[sheet.title].iter_rows(), 1)
            shown = next(row for at, row in results if at == number)
        for cell, result in zip(cells, shown, strict=True):
            uncomputed = cell.data_type == "f" and result.data_type == "n" and result.value is None
            if uncomputed or result.data_type == "e":
                failed.add(cell.coordinate)
        yield Row(number, ["" if cell.data_type == "e" else _text(cell.value) for cell in shown])
    if failed.count:
        reading.note("an error, or a formula with no stored result, was read as blank.", failed)


def _text(value: object) -> str:
    from openpyxl.utils.escape import unescape

    match value:
        case None:
            return ""
        case str():
            return unescape(value)  # Excel writes a CR as _x000D_
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}"  # Excel's own precision
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)
