"""The one place where bytes become lines, and the one normalisation of a line."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import BinaryIO, cast

from minitransformer.data.containers import ALONE, EXPORT, open_file, read_chunks
from minitransformer.errors import UserError

__all__ = ["MAX_LINE", "TMX", "clean", "decode", "is_blank", "read_lines", "split_lines", "strict"]

MAX_LINE = 1_000_000  # characters; the rest of a longer line is dropped, to bound memory

# How documents begin that are made of text, but not of sentences on lines.
_PROLOG = r"(?>\s|<\?.*?\?>|<!--(?s:.*?)-->)*+"
TMX = _PROLOG + r"<(!DOCTYPE\s+tmx\b|(\w+:)?tmx(\s+[\w:]+\s*=|>\s*<))"
_DOCUMENTS = {
    TMX: f"a TMX translation memory. {ALONE}",
    _PROLOG + r"<(!DOCTYPE\s+)?xliff\s": f"XLIFF. {EXPORT}",
    _PROLOG + r"(?i:<!DOCTYPE html|<html[^>]*>\s*<(head|body))": f"a web page. {EXPORT}",
    r"\s*<(\?xml\s|!DOCTYPE\s|(src|ref|tst)set\s)": f"XML or SGML. {EXPORT}",
    r'(#.*\n|\s)*+msgid ".*"\s+msgstr "': f"a gettext .po file. {EXPORT}",
    r'\s*\[ *\r?\n\s*["{[]': f"a JSON list. {ALONE}",
    r'(?=.*+\s*\Z)\[ *[{[] *".*, *[{[] *"': f"a JSON list. {ALONE}",  # on one line
    r'(?=.*+\s*\Z)\[(?> *".*?",){4} *"': "a JSON list of sentences. Save them one on each line",
}

_BOM = "\ufeff"
_MARKS = {  # UTF-32 first: its little-endian mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_COLOURS = re.compile("\x1b\\[[0-9;]*m")  # left in text that was saved from a terminal
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f]")
_SURROGATES = re.compile("[\ud800-\udfff]")
# Letters and marks by category, yet they draw nothing: fillers and variation selectors.
_NO_INK = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0]")

# Bad bytes decode to a character that no valid text holds. The lines before them still get
# through, and the error can name the line.
_UNDECODABLE = "\udfff"
codecs.register_error("minitransformer", lambda e: (_UNDECODABLE, cast(UnicodeDecodeError, e).end))


def clean(text: str) -> str:
    """Compose accents (NFC), and turn each run of white space or controls into one space.

    Not NFKC, which would rewrite m² as m2 and Chinese punctuation as ASCII.
    """
    if not text.isprintable():
        text = _COLOURS.sub("", text).replace(_BOM, "")
        text = _CONTROLS.sub(" ", _SURROGATES.sub("\ufffd", text))
    return unicodedata.normalize("NFC", " ".join(text.split()))


def is_blank(text: str) -> bool:
    """Whether a reader would see nothing. A zero-width space, for one, survives `strip`."""
    for character in _COLOURS.sub("", text) if "\x1b" in text else text:
        invisible = unicodedata.category(character) in ("Cc", "Cf", "Zl", "Zp", "Zs")
        if not (invisible or _NO_INK.match(character)):
            return False
    return True


def read_lines(
    source: str | os.PathLike[str] | BinaryIO, encoding: str | None = None, fold: bool = False
) -> Iterator[str]:
    """Stream the lines of a file or a pipe, blank ones too, without their line ends.

    Only LF ends a line, unless there is none. Python's text mode and `splitlines` also break at
    a stray CR or U+2028, which would shift every later sentence against its translation.

    `encoding` is for text that is not UTF-8 and has no byte-order mark. A path is opened at the
    call, and closed at the end; a stream is left open. With `fold`, a line that would reach
    `MAX_LINE` is broken into several, and markup such as XML counts as text.
    """
    encoding = _codec_name(encoding)
    opened: AbstractContextManager[BinaryIO]
    if isinstance(source, str | os.PathLike):
        name, opened = os.fspath(source), open_file(source)
    else:
        name, opened = str(getattr(source, "name", "<input>")), nullcontext(source)

    def lines() -> Iterator[str]:
        with opened as file:
            yield ""
            yield from split_lines(decode(file, name, encoding), name, encoding, fold)

    stream = lines()
    next(stream)  # enter the `with`, so that the file is closed even if no line is ever read
    return stream


def split_lines(
    texts: Iterator[str], name: str, encoding: str | None, fold: bool = False
) -> Iterator[str]:
    """`read_lines`, for text that `decode` has begun on."""
    texts = _with_lf(texts)
    head = next(texts)
    for opening, kind in _DOCUMENTS.items():
        if not fold and re.match(opening, head.lstrip(_BOM)[:10_000]):
            raise UserError(f"{name} is {kind}.")
    texts = chain([head], texts)
    for number, line in enumerate(_split(_folded(texts) if fold else texts), 1):
        _check_decoding(line, name, number, encoding)
        yield line.lstrip(_BOM)  # not only line 1: `cat` leaves one where files join


def strict(texts: Iterator[str], name: str, encoding: str | None) -> Iterator[str]:
    """What `decode` gives, checked as lines are, for a parser that takes text in any pieces."""
    number, started = 1, False
    for text in texts:
        if "\0" in text or _UNDECODABLE in text:
            for at, line in enumerate(text.split("\n"), number):
                _check_decoding(line, name, at, encoding)
        number += text.count("\n")
        if text := text if started else text.lstrip(f"{_BOM} \t\r\n"):
            started = True
            yield text


def _codec_name(encoding: str | None) -> str | None:
    if encoding is None:
        return None
    try:
        b"\xff a\n".decode(encoding, "minitransformer")
    except (LookupError, ValueError):
        raise UserError(
            f"--encoding {encoding} is not a known text encoding. "
            "Examples: utf-8, cp1252, latin-1, cp1251, gb18030, shift_jis, utf-16-le."
        ) from None
    name = codecs.lookup(encoding).name
    # These three expect a byte-order mark, and a mark overrules the flag anyway.
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)


def decode(file: BinaryIO, name: str, encoding: str | None) -> Iterator[str]:
    """A file's text, in pieces as they arrive. Bad bytes are left for `split_lines` or `strict`."""
    encoding, chunks = _codec_name(encoding), read_chunks(file, name)
    head = next(chunks, b"")
    marked = next((codec for mark, codec in _MARKS.items() if head.startswith(mark)), None)
    codec = marked or encoding or "utf-8"
    decoder = codecs.getincrementaldecoder(codec)("minitransformer")
    # One flag serves all of a command's files, and some may be UTF-8 already. Latin-1 would
    # read those as "cafÃ©" without complaint, so the first bytes beyond ASCII get the last word.
    undecided = not codec.startswith("utf-")
    for chunk in chain([head], chunks):
        if undecided and not chunk.isascii():
            undecided = False
            if not chunk.endswith(b"\n"):
                chunk += next(chunks, b"")  # the chunk may have ended inside that character
            if _is_utf8(chunk):
                decoder = codecs.getincrementaldecoder("utf-8")("minitransformer")
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _is_utf8(chunk: bytes) -> bool:
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(chunk).isascii()
    except UnicodeDecodeError:
        return False


def _with_lf(texts: Iterator[str]) -> Iterator[str]:
    """Old Macs, and Excel's "CSV (Macintosh)", end every line with CR alone."""
    head = ""
    for text in texts:
        head += text
        if "\n" in text or len(head) >= MAX_LINE:
            break
    texts = chain([head], texts)
    is_mac = "\n" not in head and head.count("\r") > 1
    return (text.replace("\r", "\n") for text in texts) if is_mac else texts


def _folded(texts: Iterator[str]) -> Iterator[str]:
    """The same text, with LF at a space, or failing that anywhere, before a line is too long."""
    line = ""
    for text in texts:
        for number, part in enumerate(text.split("\n")):
            if number:
                yield line + "\n"
                line = ""
            line += part
            while len(line) >= MAX_LINE:
                end = line.rfind(" ", 0, MAX_LINE - 1) + 1 or MAX_LINE - 1
                yield line[:end] + "\n"
                line = line[end:]
    yield line


def _split(texts: Iterator[str]) -> Iterator[str]:
    unfinished, cut = "", False
    for text in texts:
        if cut:  # drop the rest of a line whose start has been given
            _, lf, text = text.partition("\n")
            cut = not lf
        *finished, unfinished = (unfinished + text).split("\n")
        for line in finished:
            yield line[:MAX_LINE].rstrip("\r")
        if len(unfinished) >= MAX_LINE:
            yield unfinished[:MAX_LINE]
            unfinished, cut = "", True
    if unfinished.lstrip(_BOM) not in ("", "\x1a"):  # DOS tools end a file with Ctrl-Z
        yield unfinished.rstrip("\r")


def _check_decoding(line: str, name: str, number: int, encoding: str | None) -> None:
    # Latin text in UTF-16 is half NULs and passes for UTF-8. Naming an encoding excuses a few.
    if "\0" in line and (encoding is None or 4 * line.count("\0") > len(line)):
        order = "be" if number == 1 and line.startswith("\0") else "le"
        raise UserError(
            f"{name}, line {number}, holds NUL bytes. If the file is UTF-16, pass --encoding "
            f"utf-16-{order}; if they are strays, pass --encoding utf-8."
        )
    if _UNDECODABLE in line:
        at = line.index(_UNDECODABLE)
        near = clean(line[max(0, at - 20) : at + 20])
        raise UserError(
            f"{name}, line {number}, is not valid {encoding or 'UTF-8'} near {near!r}. Name the "
            "file's encoding with --encoding (cp1252 is usual for Western text from Windows)."
        )
