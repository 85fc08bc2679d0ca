"""A JSON document that is one list of records, read a record at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from minitransformer.data.formats.json_lines import Records
from minitransformer.data.formats.reading import Reading
from minitransformer.data.text import MAX_LINE

__all__ = ["json_list"]

_MAX_DEPTH = 256  # as libxml2 has for XML


def json_list(reading: Reading, texts: Iterator[str]) -> Records:
    """Built from events, because `ijson.items` would take a record of any size and depth."""
    import ijson

    builder, number, depth, size = ijson.ObjectBuilder(), 1, 0, 0
    try:
        for event, value in _events(texts):
            if event == "read":
                size += value
                if size > MAX_LINE:
                    raise reading.error(
                        f"past the limit of {MAX_LINE:,} characters.", f"item {number}"
                    )
                continue
            inside = depth > 0
            depth += event.startswith("start") - event.startswith("end")
            if depth > _MAX_DEPTH:
                raise reading.error(f"nested past the limit of {_MAX_DEPTH}.", f"item {number}")
            if inside and depth:  # not the list's own brackets
                builder.event(event, str(value) if event == "number" else value)
                if depth == 1:
                    yield f"item {number}", builder.value
                    builder, number, size = ijson.ObjectBuilder(), number + 1, 0
    except (ijson.JSONError, json.JSONDecodeError) as error:
        why = str(getattr(error, "msg", error)).removesuffix(" at")[:80]
        raise reading.error(f"not valid JSON ({why}).", f"item {number}") from None


def _events(texts: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """The parser's events, and before each piece of text, "read" with its length."""
    import ijson

    # The C backend garbles what follows half an emoji, and crashes on a very long number.
    events = ijson.sendable_list()
    parser = ijson.get_backend("python").basic_parse_coro(events, multiple_values=True)
    try:
        for text in texts:
            yield "read", len(text)
            # The parser frees its buffer only when a piece ends between two values.
            for piece in filter(None, re.split(r'(?<="[],}])|(?<="\n)', text, maxsplit=1)):
                try:
                    parser.send(piece.encode())
                finally:  # also the events before a fault, so that the message can name its item
                    yield from events
                    events.clear()
        parser.close()
    finally:
        with suppress(ijson.JSONError):  # one that is left unfinished would complain when freed
            parser.close()
