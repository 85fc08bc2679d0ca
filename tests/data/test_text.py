"""Bytes to lines, and the cleaning of a line."""

import bz2
import gzip
import io
import os
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minitransformer.data.text import MAX_LINE, clean, is_blank, read_lines
from minitransformer.errors import UserError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


class Trickle(io.RawIOBase):
    """A pipe that hands over a few bytes at a time, splitting characters and line ends."""

    def __init__(self, data, size):
        self.data, self.size = io.BytesIO(data), size

    def readinto(self, buffer):
        piece = self.data.read(min(self.size, len(buffer)))
        buffer[: len(piece)] = piece
        return len(piece)


def lines(data, encoding=None):
    return list(read_lines(io.BytesIO(data), encoding))


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("stray", ["\r", "\u2028", "\u2029", "\x85", "\f", "\v", "\x1c"])
def test_only_lf_ends_a_line(stray):
    read = lines(f"red{stray}cat\r\nblue dog\n".encode())
    assert read == [f"red{stray}cat", "blue dog"]
    assert clean(read[0]) == "red cat"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", []),
        (b"\xef\xbb\xbf", []),
        (b"\n", [""]),
        (b"a\n\n   \nb", ["a", "", "   ", "b"]),
        (b"a\r\rb\r", ["a", "", "b"]),
        (b"a\r\r\nb\r\n\x1a", ["a", "b"]),
        (b"\xef\xbb\xbfa\n\xef\xbb\xbfb\n", ["a", "b"]),
    ],
)
def test_blank_lines_stay_and_marks_go(data, expected):
    assert lines(data) == expected


@seeded
@given(
    texts=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\n\r\ufeff"))),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]),
    end=st.sampled_from(["\n", "\r\n"]),
    pack=st.sampled_from([bytes, gzip.compress]),
    size=st.integers(1, 9),
)
def test_any_lines_survive_any_encoding_and_chunking(texts, encoding, end, pack, size):
    data = pack(("\ufeff" + "".join(text + end for text in texts)).encode(encoding))
    assert list(read_lines(Trickle(data, size))) == texts


@seeded
@given(
    st.sampled_from([b"", b"\x1f\x8b", b"PK\x03\x04", b"\xff\xfe"]),
    st.binary(max_size=60),
    st.sampled_from([None, "cp1252", "shift_jis", "utf-16"]),
)
def test_any_bytes_give_valid_lines_or_a_message(start, rest, encoding):
    try:
        read = lines(start + rest, encoding)
    except UserError as error:
        assert "<input>" in str(error)
    else:
        assert all(b"\n" not in line.encode() for line in read)


def test_a_line_in_a_pipe_is_yielded_before_the_next_is_written():
    out, into = os.pipe()
    with open(out, "rb") as reader, ThreadPoolExecutor(1) as pool, open(into, "wb", 0) as writer:
        stream = read_lines(reader)
        for line in "", "a", "Grüße":
            writer.write(f"{line}\n".encode())
            assert pool.submit(next, stream).result(timeout=5) == line


def test_an_overlong_line_is_cut_and_the_stream_goes_on():
    assert lines(b"a\n" + b"x" * (3 * MAX_LINE) + b"\nb\n") == ["a", "x" * MAX_LINE, "b"]


def test_bad_bytes_name_file_line_and_flag_after_the_good_lines(tmp_path):
    path = tmp_path / "menu.txt"
    path.write_bytes("tea\ncafé\n".encode("latin-1"))
    stream = read_lines(path)
    assert next(stream) == "tea"
    with pytest.raises(UserError, match=r"menu\.txt, line 2.*--encoding"):
        next(stream)
    assert list(read_lines(path, "latin-1")) == ["tea", "café"]


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("size", [1, 5, 100])
def test_one_encoding_flag_serves_a_mix_of_files(saved_as, size):
    stream = Trickle("tea\ncafé noir\n".encode(saved_as), size)
    assert list(read_lines(stream, "cp1252")) == ["tea", "café noir"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_asks_for_the_flag(encoding):
    data = "tea\nmilk\n".encode(encoding)
    for wrong in None, "latin-1":
        with pytest.raises(UserError, match=f"line 1.*--encoding {encoding}"):
            lines(data, wrong)
    assert lines(data, encoding) == ["tea", "milk"]


def test_a_stray_nul_passes_once_the_encoding_is_named():
    with pytest.raises(UserError, match=r"line 2.*--encoding utf-8"):
        lines(b"tea\nwarm\0milk\n")
    assert clean(lines(b"tea\nwarm\0milk\n", "utf-8")[1]) == "warm milk"


@pytest.mark.parametrize("encoding", ["utf-9", "base64", "", "idna"])
def test_an_unknown_encoding_is_refused_at_the_call(encoding):
    with pytest.raises(UserError, match="not a known text encoding"):
        read_lines(io.BytesIO(b""), encoding)


def test_a_bad_path_is_refused_at_the_call(tmp_path):
    with pytest.raises(UserError, match=r"no file .*absent\.txt"):
        read_lines(tmp_path / "absent.txt")
    with pytest.raises(UserError, match="is a folder"):
        read_lines(tmp_path)


def test_odd_paths_open(tmp_path, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "Übung [1], 100%.gz").write_bytes(b"not packed after all\n")
    assert list(read_lines("~/Übung [1], 100%.gz")) == ["not packed after all"]


def test_a_zip_gives_its_one_text():
    members = {"_about.txt": "x", "d/": "", "d/abc.txt": "a\tb\n", "__MACOSX/d/._abc.txt": "x"}
    assert lines(zipped(members)) == ["a\tb"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"tea\n" * 99)[:-12], "cut short"),
        (zipped({"a.txt": "tea"})[:-30], "damaged"),
        (zipped({"a.en": "tea", "a.de": "Tee"}), r"2 data files \(a.en, a.de\)"),
        (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "spreadsheet"),
        (zipped({"a.gz": gzip.compress(b"tea")}), "inside an archive"),
        (bz2.compress(b"tea\n"), "Unpack"),
    ],
    ids=["cut gz", "cut zip", "two files", "xlsx", "nested", "bz2"],
)
def test_what_is_not_readable_text_is_named(data, message):
    with pytest.raises(UserError, match=message):
        lines(data)


def test_clean_composes_and_tidies_but_rewrites_nothing():
    assert clean(" cafe\u0301\xa0\t \x1b[1mnoir\x1b[0m\ufeff\u2028") == "café noir"
    for text in "10 m² …", "你好，好吗？", "می\u200cروم", "ﬁn":
        assert clean(text) == text


@seeded
@given(st.text(st.characters() | st.sampled_from(" \t\r\n\u0301\ufeff\u2000\ud800")))
def test_clean_gives_one_settled_line(text):
    cleaned = clean(text)
    assert clean(cleaned) == cleaned == clean(unicodedata.normalize("NFD", text))
    assert len(cleaned.encode().decode().splitlines()) <= 1
    assert "  " not in cleaned


def test_blank_means_nothing_visible():
    assert all(map(is_blank, ["", " \t", "\u200b", "\xad\u2060 \ufe0f", "\u3164", "\x1b[0m"]))
    assert not any(map(is_blank, [".", "\u200ba", "猫"]))
