"""One file of pairs, in any format. Its content says which, and each format has a module here."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from minitransformer.data.containers import is_workbook
from minitransformer.data.formats.delimited import delimited_pairs
from minitransformer.data.formats.json_lines import json_lines, record_pairs
from minitransformer.data.formats.json_list import json_list
from minitransformer.data.formats.reading import Pair, Reading
from minitransformer.data.formats.tmx import tmx_pairs
from minitransformer.data.formats.xlsx import xlsx_pairs
from minitransformer.data.limits import check_file, checked_lines
from minitransformer.data.text import TMX, decode, split_lines, strict

__all__ = ["Pair", "Reading", "file_pairs"]

_KEY = r'\{\s*"[^"\t]*"\s*:'
_JSON_LIST = re.compile(rf'\[(\s*{_KEY}|\s*\[\s*(\d+,\s*)?"| *\r?\n)')
_JSON_LINES = re.compile(rf'{_KEY}|(\{{|\[ *".*" *\])[ \t\r]*(\n|$)')
_DECLARED = re.compile(r"""<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf|ucs|unicode))([\w.-]+)""")


def file_pairs(reading: Reading, file: BinaryIO, encoding: str | None) -> Iterator[Pair]:
    """Stream the pairs of a file that can seek."""
    name = reading.name
    if is_workbook(file):
        _remark_unused(reading, "a workbook", "delimiter")
        return xlsx_pairs(reading, file)

    def texts() -> Iterator[str]:
        file.seek(0)
        return decode(file, name, encoding)

    def lines() -> Iterator[str]:
        # Excel's "CSV (Macintosh)" ends rows with CR, and keeps LF for breaks within a cell.
        is_mac = len(re.findall(r"\r(?![\r\n\t,;])", head)) > 2 * head.count("\n") + 2
        pieces = (text.replace("\r", "\n") for text in texts()) if is_mac else texts()
        return checked_lines(split_lines(pieces, name, encoding), name)

    head = ""
    for text in islice(texts(), 100):
        if len(head := (head + text).lstrip("\ufeff \t\r\n")) > 10_000:
            break
    named_json = name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
    is_tmx = re.match(TMX, head)
    is_list = _JSON_LIST.match(head) or (named_json and re.match(r"\[\s*[][{]", head))
    check_file(file, name, count_lines=not (is_tmx or is_list))
    is_json = is_list or named_json or _JSON_LINES.match(head)
    if is_tmx or is_json:
        _remark_unused(reading, "TMX or JSON", "delimiter", "header")
    if is_tmx:
        if not encoding and (declared := _DECLARED.match(head)):
            with suppress(LookupError):
                encoding = codecs.lookup(declared[1]).name
        return tmx_pairs(reading, strict(texts(), name, encoding))
    if is_list:
        return record_pairs(reading, json_list(reading, strict(texts(), name, encoding)))
    if is_json:
        return record_pairs(reading, json_lines(reading, lines()))
    return delimited_pairs(reading, lines)


def _remark_unused(reading: Reading, kind: str, *flags: str) -> None:
    for flag in flags:
        if getattr(reading, flag):
            reading.note(f"--{flag} has no effect on {kind}.")
