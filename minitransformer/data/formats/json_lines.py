"""JSON Lines, and its records: {"en": ..., "de": ...}, the same nested, or a list."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter

from minitransformer.data.formats.columns import choose_columns
from minitransformer.data.formats.labels import count_labels
from minitransformer.data.formats.reading import SAMPLE, Pair, Reading
from minitransformer.data.text import clean

__all__ = ["Records", "json_lines", "record_pairs"]

Records = Iterator[tuple[str, object]]  # each with its place, such as "line 3"
# Numbers stay as they were written, and a raw tab inside a string is let through.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_FORMS = (
    'Expected records like {"en": "Hi.", "de": "Hallo."}, one on each line or all in one list, '
    'as pandas writes with orient="records".'
)


def json_lines(reading: Reading, lines: Iterator[str]) -> Records:
    for number, line in reading.filled(enumerate(lines, 1), itemgetter(1)):
        try:
            yield f"line {number}", _DECODER.decode(line.strip())
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", "too deep")
            raise reading.error(f"not valid JSON ({why}). {_FORMS}", f"line {number}") from None


def record_pairs(reading: Reading, records: Records) -> Iterator[Pair]:
    """The chosen fields of each record. They are found by key, so their order may vary."""
    rest = ((where, _fields(reading, record, where)) for where, record in records)
    if not (top := list(islice(rest, SAMPLE))):
        return
    keys = list(dict.fromkeys(key for _, record in top for key in record))[:SAMPLE]
    first = top[0][0]
    nested = any(isinstance(value, list | dict) for value in [*top[0][1].values()][2:])
    lone = len(top) == 1 and (nested or len(keys) > 4)  # a whole table, or {"Tea": "Tee", ...}
    lone |= len(top) == 2 < len(keys) and (first, keys[0]) == ("item 1", "1")  # [sources, targets]
    if len(keys) < 2 or (lone and not reading.columns):
        raise reading.error(f"a record needs one source and one target. {_FORMS}", first)
    sample = [[v if isinstance(v := r.get(key), str) else "" for key in keys] for _, r in top]
    names = keys  # or the first of several lists, if it is like ["en", "de"]
    if keys[0] == "1" and reading.header is not False and count_labels(sample[0]) == len(keys):
        names = sample.pop(0)
        reading.note("skipped the header. If it is a pair, pass --no-header.", top.pop(0)[0])
    reading.columns = [column.removeprefix("translation.") for column in reading.columns or ()]
    chosen = [keys[i] for i in choose_columns(reading, names, len(keys), sample, first)]
    for where, record in chain(top, rest):
        yield _text(reading, record, chosen[0], where), _text(reading, record, chosen[1], where)


def _fields(reading: Reading, record: object, where: str) -> dict[str, object]:
    if isinstance(record, list) and not any(isinstance(item, list | dict) for item in record):
        return {str(position): item for position, item in enumerate(record, 1)}
    if not isinstance(record, dict):
        raise reading.error(f"not one record. {_FORMS}", where)
    if isinstance(record.get("translation"), dict):  # its languages come before any id
        inner = record.pop("translation")
        record = inner | {key: value for key, value in record.items() if key not in inner}
    return {clean(key): value for key, value in record.items()}


def _text(reading: Reading, record: dict[str, object], key: str, where: str) -> str:
    if key not in record:
        fields = ", ".join(map(repr, islice(record, 20)))
        raise reading.error(f"no field {key!r} among {fields}. Choose two with --columns.", where)
    value = record[key]
    if value is None or value != value:  # pandas writes a missing value as NaN
        return ""
    if not isinstance(value, str):
        problem = f"field {key!r} is not text. Choose two others with --columns."
        raise reading.error(f"{problem} {_FORMS}", where)
    return value
