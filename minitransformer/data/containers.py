"""From a file to the bytes of its text: plain, inside a .gz, or inside a .zip.

The first bytes decide, not the name, because browsers unpack downloads without renaming them.
"""

import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, BinaryIO, cast

from minitransformer.errors import UserError

__all__ = ["ALONE", "EXPORT", "is_workbook", "open_file", "read_chunks"]

_CHUNK = 1 << 16
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
ALONE = "It is read only as a whole corpus: name it alone, or save its sentences as plain text"
EXPORT = "Save it as plain text, or a corpus as TMX, .xlsx or CSV"
_WORKBOOK = "xl/workbook.xml"
_DOCUMENTS = {  # a member that gives a .zip away
    _WORKBOOK: f"an .xlsx spreadsheet. {ALONE}",
    "xl/workbook.bin": f"an .xlsb spreadsheet. {EXPORT}",
    "[Content_Types].xml": f"an Office document, such as .docx. {EXPORT}",
    "mimetype": f"an OpenDocument file (.ods, .odt) or an e-book. {EXPORT}",
    "Index/Document.iwa": f"a Numbers or Pages document. {EXPORT}",
}
_NOT_TEXT = {
    rb"\xd0\xcf\x11\xe0": f"an .xls or .doc file, or an Office file with a password. {EXPORT}",
    rb"SQLite format 3\0": f"an SQLite database, such as Trados's .sdltm. {EXPORT}",
    rb"\{\\rtf1": f"an RTF document. {EXPORT}",
    rb"%PDF-\d": "a PDF. Save its text as a plain file",
    rb"PAR1\x15": "a Parquet file. Export it as JSON Lines or CSV",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "compressed. Unpack it first",
    rb"(?s).{257}ustar[ \0]": "a tar archive. Unpack it first",
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, UnicodeError)


def open_file(path: str | os.PathLike[str]) -> BinaryIO:
    """Open for reading. A leading ~ is the home folder, also where no shell expands it."""
    full = os.path.expanduser(path)
    if os.path.isdir(full):
        raise UserError(f"{path} is a folder. Name a file in it.")
    try:
        return open(full, "rb")
    except FileNotFoundError:
        raise UserError(f"There is no file {path}.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def is_workbook(file: BinaryIO) -> bool:
    """Whether a file that can seek is .xlsx."""
    try:
        return _WORKBOOK in zipfile.ZipFile(file).namelist()
    except (*_DAMAGE, RuntimeError, ValueError):
        return False


def read_chunks(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Yield the unpacked bytes as they arrive, never waiting on a pipe to fill a chunk."""
    try:
        head = _read_head(file)
        if head.startswith(_GZIP):
            file = cast(BinaryIO, gzip.GzipFile(fileobj=_Rewound(head, file), mode="rb"))
            head = _read_head(file)
        elif head.startswith(_ZIP):
            file = _open_member(file, name)
            head = _read_head(file)
        if head.startswith((_GZIP, _ZIP)):
            raise UserError(f"{name} is an archive inside an archive. Unpack it first.")
        for signature, kind in _NOT_TEXT.items():
            if re.match(signature, head):
                raise UserError(f"{name} is not text: it is {kind}.")
        while head:
            yield head
            head = _read_some(file)
    except _DAMAGE as error:
        raise UserError(f"Cannot read {name}; it may be damaged or cut short: {error}.") from error


def _read_some(file: BinaryIO) -> bytes:
    return getattr(file, "read1", file.read)(_CHUNK)


def _read_head(file: BinaryIO) -> bytes:
    """Enough bytes to tell a signature or a byte-order mark, or a shorter first line."""
    head = b""
    while len(head) < 4 and b"\n" not in head and (more := _read_some(file)):
        head += more
    return head


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self.head, self.rest = io.BytesIO(head), rest

    def readinto(self, buffer: Any) -> int:
        data = self.head.read(len(buffer)) or self.rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _open_member(file: BinaryIO, name: str) -> BinaryIO:
    """Open the one text in a .zip, passing over notes such as Tatoeba's _about.txt."""
    if not file.seekable():
        raise UserError(f"{name} is a .zip, which cannot be read from a pipe. Name the file.")
    try:
        archive = zipfile.ZipFile(file)
        members = archive.namelist()
        for member, kind in _DOCUMENTS.items():
            if member in members:
                raise UserError(f"{name} is not text: it is {kind}.")
        texts = [member for member in members if _is_corpus(member)]
        if len(texts) != 1:
            listed = f" ({', '.join(texts[:5])})" if texts else ""
            raise UserError(
                f"{name} holds {len(texts)} data files{listed}, not one. "
                "Unpack it and name the files to read."
            )
        return cast(BinaryIO, archive.open(texts[0]))
    except RuntimeError as error:  # a password, or a compression method that Python lacks
        raise UserError(f"Cannot open {name}: {error}. Unpack it first.") from error


def _is_corpus(member: str) -> bool:
    name = PurePosixPath(member).name.lower()
    is_note = name.startswith(("_", ".", "readme", "license", "licence"))
    return not (is_note or member.endswith("/"))
