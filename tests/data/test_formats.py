"""TMX, .xlsx and JSON lists; formats that are refused; and streaming."""

import datetime
import gzip
import io
import json
import os
import re
import tracemalloc
import zipfile

import openpyxl
import pytest

from minitransformer.data.corpus import Corpus, read_corpus, stream_corpus
from minitransformer.data.running_text import passages
from minitransformer.data.text import MAX_LINE
from minitransformer.errors import UserError
from tests.data.test_corpus import FORMS, PAIRS, as_csv, as_json, as_tmx, as_tsv, read
from tests.data.test_tables import SWAPPED
from tests.data.test_text import lines, zipped

TEA = [("Tea.", "Tee.")]
TEA_TMX = as_tmx([{"en": "Tea.", "de": "Tee."}])
HEADED = [("English", "German"), *PAIRS]


def as_xlsx(*sheets, hidden=()):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"S{number}")
        sheet.sheet_state = "hidden" if number in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def patched(workbook, pattern, replacement):
    """A workbook whose first sheet is as another program would have written it."""
    archive, sheet = zipfile.ZipFile(io.BytesIO(workbook)), "xl/worksheets/sheet1.xml"
    members = {name: archive.read(name) for name in archive.namelist()}
    text, count = re.subn(pattern, replacement, members[sheet].decode())
    assert count
    return zipped(members | {sheet: text})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<tmx ", '<tmx xmlns="http://www.lisa.org/tmx14" '),
        ("xml:lang", "lang"),
        ('srclang="en"', 'srclang="*all*"'),
        ('srclang="en"', 'srclang="EN_us"'),
        ('<header srclang="en"/>', ""),
        ("<?xml", "\n<?xml"),
        ('"UTF-8"', '"UTF-16"'),
        ('"UTF-8"', '"no-such"'),
        ("<!DOCTYPE", "<!-- <tu> is a unit -->\n<!DOCTYPE"),
        ("<tu>", '<tu><prop type="x-file">a.doc</prop><note>Check <seg>this</seg></note>'),
        ("<seg>", "<note>Checked</note><seg>\n  "),
        ("Tea.", "T<!-- sic -->e<?mark x?><![CDATA[a]]>&#46;"),
    ],
)
def test_tmx_as_tools_write_it(tmp_path, old, new):
    assert read(tmp_path, TEA_TMX.replace(old, new)).pairs == TEA


@pytest.mark.parametrize(("declared", "saved"), [("windows-1252", "cp1252"), ("UTF-16", "utf-16")])
def test_tmx_is_read_in_the_encoding_that_it_declares(tmp_path, declared, saved):
    text = FORMS["tmx"][0].replace("UTF-8", declared)
    assert read(tmp_path, text.encode(saved)).pairs == PAIRS


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('<bpt i="1">&lt;b&gt;</bpt>H<ept i="1">&lt;/b&gt;</ept>ot tea', "Hot tea"),
        ('Hot <hi type="x-b">black <hi>tea</hi></hi>, please', "Hot black tea, please"),
        ('<it pos="begin">{\\i</it>Tea<ut>}</ut>', "Tea"),
        ('Tea<ph>&lt;img alt="<sub>A cup</sub>"&gt;</ph>.', "Tea."),
        ('Tea<ph>&lt;br/&gt;</ph>Milk<ph type="lb"/>Jam', "Tea Milk Jam"),
        ("1 &lt; 2 &amp;amp;", "1 < 2 &amp;"),
    ],
)
def test_tmx_formatting_codes_are_not_words(tmp_path, segment, text):
    assert read(tmp_path, as_tmx([{"en": segment, "de": "x"}])).pairs == [(text, "x")]


def test_tmx_sides_are_found_by_language_whatever_the_order_or_region(tmp_path):
    units = [{"de-DE": "x", "en-US": "a"}, {"EN": "b", "DE": "y"}, {"de_AT": "z", "en-GB": "c"}]
    text = as_tmx([*units, {"en": "d"}, {"de": "w", "en": ""}], '<header srclang="en-US"/>')
    corpus = read(tmp_path, text)
    assert corpus.pairs == [("a", "x"), ("b", "y"), ("c", "z")]
    assert corpus.skipped == {"one side blank": 2}
    assert "'en' into 'de'" in corpus.notes[0]
    for columns in ("DE", "en"), ("2", "1"):
        assert read(tmp_path, text, columns=columns).pairs == [("x", "a"), ("y", "b"), ("z", "c")]
    assert read(tmp_path, text, columns=["en-GB", "de"]).pairs == [("b", "y"), ("c", "z")]


def test_a_language_may_start_late_in_a_tmx(tmp_path):
    text = as_tmx([{"en": "a", "de": "b"}] * 1_100 + [{"en": "c", "fr": "d"}])
    assert "en, de, fr" in read(tmp_path, text).notes[0]
    assert read(tmp_path, text, columns=["en", "fr"]).pairs == [("c", "d")]


def test_tmx_may_translate_between_regions(tmp_path):
    text = as_tmx([{"en-GB": "colour", "en-US": "color"}], '<header srclang="en-US"/>')
    assert read(tmp_path, text).pairs == [("color", "colour")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "languages are en, de, pt-br, pt-pt; --columns"),
        (["en", "fr"], "no 'fr'"),
        (["en", "pt"], "line 4: 'pt' could be pt-br or pt-pt.*--columns"),
        (["en", "EN"], "--columns"),
    ],
)
def test_tmx_with_more_languages_asks_for_the_flag(tmp_path, columns, message):
    text = as_tmx([{"en": "bus", "de": "Bus", "pt-BR": "ônibus", "pt-PT": "autocarro"}])
    with pytest.raises(UserError, match=message):
        read(tmp_path, text, columns=columns)
    assert read(tmp_path, text, columns=["pt_PT", "de"]).pairs == [("autocarro", "Bus")]


def test_tmx_reads_its_own_entities_and_no_other_file(tmp_path):
    unit, other = [{"en": "&drink;.", "de": "Tee."}], tmp_path / "other"
    own = as_tmx(unit, doctype='<!DOCTYPE tmx [<!ENTITY drink "Tea">]>')
    assert read(tmp_path, own).pairs == TEA
    for content, doctype in [
        ("Tea", f'<!DOCTYPE tmx [<!ENTITY drink SYSTEM "{other.as_uri()}">]>'),
        ('<!ENTITY drink "Tea">', f'<!DOCTYPE tmx SYSTEM "{other.as_uri()}">'),
    ]:
        other.write_text(content)
        with pytest.raises(UserError, match="drink"):
            read(tmp_path, as_tmx(unit, doctype=doctype))


_LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
BROKEN = {
    "tmx cut short": (TEA_TMX[:-9], "not valid XML"),
    "tmx bare ampersand": (TEA_TMX.replace("Tea.", "R & D"), "not valid XML.*line 4"),
    "tmx in one language": (as_tmx([{"en": "Tea."}]), "needs two"),
    "tmx deep": (TEA_TMX.replace("Tea.", "<hi>" * 300 + "</hi>" * 300), "depth"),
    "tmx long": (TEA_TMX.replace("Tea.", "tea " * MAX_LINE), "limit of 1,000,000"),
    "tmx laughs": (
        as_tmx(
            [{"en": "&e10;", "de": "x"}], doctype=f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{_LAUGHS}]>'
        ),
        "entity",
    ),
    "tmx bad bytes": (TEA_TMX.replace("Tea", "Café").encode("cp1252"), "line 4.*--encoding"),
    "json cut short": ('[["a", "b"], ["c", "d"]', "item 3: not valid JSON"),
    "json fault": ('[["a", "b"], ["c" "d"], ["e", "f"]]', "item 2: not valid JSON"),
    "json deep": ('[["a", "b"], ' + "[" * 100_000, "item 2: nested past the limit of 256"),
    "json long": ('[["a", "' + "b" * 2 * MAX_LINE, "item 1: past the limit"),
    "json huge number": ('[["a", ' + "1" * 5_000 + "]]", "item 1"),
    "json of sentences": ('[\n"Tea.",\n"Milk."\n]', "item 1: not one record"),
    "json glossary": (json.dumps(dict(PAIRS)), "one source and one target"),
    "json in an object": ('{\n"data": [["a", "b"]]\n}', "all in one list"),
    "json bad bytes": ('[\n["café", "b"]]'.encode("cp1252"), "line 2.*--encoding"),
    "xlsx damaged": (patched(as_xlsx(HEADED), "</sheetData>", ""), "damaged workbook"),
    "xlsx cut short": (as_xlsx(HEADED)[:-40], "damaged"),
    "xlsx one column": (as_xlsx([["Tea."], ["Milk."]]), "no visible sheet has two columns"),
    "xlsx bomb": (patched(as_xlsx(HEADED), "</sheetData>", " " * 20_000_000), "100 times"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_what_is_broken_or_past_a_limit_is_refused_with_the_cause(tmp_path, case):
    content, message = BROKEN[case]
    with pytest.raises(UserError, match=rf"first\.txt.*{message}"):
        read(tmp_path, content)


def test_a_json_list_takes_columns_numbers_and_nulls(tmp_path):
    text = '[{"id": "k", "en": "a", "de": 1.50}, {"de": null, "en": "b", "id": "l", "x": [{}]}]'
    corpus = read(tmp_path, text, columns=["de", "en"], delimiter=";")
    assert "--delimiter has no effect" in corpus.notes[0]
    assert (corpus.pairs, corpus.skipped) == ([("1.50", "a")], {"one side blank": 1})


def test_half_an_emoji_in_a_json_list_harms_nothing_else(tmp_path):
    assert read(tmp_path, json.dumps([["\ud83dé", "x"]])).pairs == [("\ufffdé", "x")]


@pytest.mark.parametrize("records", [PAIRS, [{"en": a, "de": b} for a, b in PAIRS]])
def test_a_json_name_serves_both_lines_and_a_list(tmp_path, records):
    for text in as_json(records), json.dumps(records):
        (tmp_path / "a.json").write_text(text)
        assert read_corpus([tmp_path / "a.json"]).pairs == PAIRS


@pytest.mark.parametrize(
    "start", ["[[Tea]]", "[{name}] tea", "{0} tea", "<tmx> is a tag", '["Tea"]']
)
def test_a_sentence_with_brackets_is_not_a_document(tmp_path, start):
    pairs = [(start, "Tee"), *PAIRS]
    assert read(tmp_path, as_tsv(pairs)).pairs == pairs
    assert lines(f"{start}\nMilk\n".encode()) == [start, "Milk"]


SHEETS = {
    "bare": as_xlsx(PAIRS),
    "title": as_xlsx([["Week 3"], [], *PAIRS]),
    "margins": as_xlsx([[], [None, "Week 3"], *([None, a, None, b] for a, b in HEADED), []]),
    "remarks": as_xlsx([*HEADED[:2], (*PAIRS[1], None, "check"), *PAIRS[2:]]),
    "cover sheet": as_xlsx([["Client", "Bo"], ["Due", "Monday"]], [], HEADED),
    "hidden sheet": as_xlsx([("en", "de"), *TEA * 20], PAIRS, hidden=[1]),
    "wrong size": patched(as_xlsx(HEADED), 'dimension ref="[^"]*"', 'dimension ref="A1:A2"'),
    "huge size": patched(as_xlsx(HEADED), 'dimension ref="[^"]*"', 'dimension ref="A1:XFD1048576"'),
}


@pytest.mark.parametrize("case", SHEETS)
def test_xlsx_gives_the_same_pairs(tmp_path, case):
    assert read(tmp_path, SHEETS[case]).pairs == PAIRS
    assert read(tmp_path, SHEETS[case], keep_blank=True).pairs == PAIRS


def test_xlsx_names_the_sheets_left_unread_and_takes_columns(tmp_path):
    corpus = read(tmp_path, as_xlsx(HEADED, [("en", "de"), *TEA]), columns=["german", "English"])
    assert corpus.pairs == SWAPPED
    assert "read sheet 'S1', and not 'S2'" in corpus.notes[0]


def test_xlsx_reads_the_sheet_that_has_the_named_columns(tmp_path):
    book = as_xlsx(HEADED, [("ours", "theirs"), *TEA])
    assert read(tmp_path, book, columns=["ours", "theirs"]).pairs == TEA


def test_xlsx_values_become_text(tmp_path):
    day = datetime.datetime(2031, 5, 6)
    values = [7, 0.1 + 0.2, True, day, day.replace(hour=9), "a\nb", "a_x000D_\nb", "0042"]
    texts = ["7", "0.3", "TRUE", "2031-05-06", "2031-05-06 09:00:00", "a b", "a b", "0042"]
    corpus = read(tmp_path, as_xlsx([(value, "x") for value in values]))
    assert [source for source, _ in corpus.pairs] == texts


def test_xlsx_formulas_give_their_results_and_failures_are_named(tmp_path):
    book = as_xlsx([("Milk.", "Milch."), ("Tea.", "=D1"), ("Jam.", "=D2"), ("Egg.", "#N/A")])
    stored = '<c r="B2" t="str"><f>D1</f><v>Tee.</v></c>'
    corpus = read(tmp_path, patched(book, '<c r="B2".*?</c>', stored))
    assert corpus.pairs == [("Milk.", "Milch."), *TEA]
    assert "cells B3, B4" in corpus.notes[0]


NOT_SENTENCES = {
    r"\.xls ": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    r"\.xlsb": zipped({"[Content_Types].xml": "", "xl/workbook.bin": ""}),
    r"\.docx": zipped({"[Content_Types].xml": "", "word/document.xml": ""}),
    r"\.ods": zipped({"mimetype": "", "content.xml": ""}),
    "XLIFF": '<?xml version="1.0"?>\n<xliff version="1.2">\n</xliff>\n'.encode("utf-16"),
    r"\.po": b'# Tea, in German\nmsgid "Tea"\nmsgstr "Tee"\n',
    "XML": b'<?xml version="1.0"?>\n<resources>\n</resources>\n',
    "SGML": b'<refset setid="news">\n<seg id="1">Tea, please</seg>\n',
    "web page": b"<html>\n<body>Not found, sorry</body>\n",
    "JSON list of sentences": json.dumps([a for a, _ in PAIRS]).encode(),
    r"\.sdltm": b"SQLite format 3\0",
}
WHOLE_CORPORA = {
    "TMX": gzip.compress(TEA_TMX.encode()),
    r"\.xlsx": SHEETS["bare"],
    "JSON list": FORMS["json document nested"][0].encode(),
    "a JSON list": FORMS["json document"][0].encode(),
}


@pytest.mark.parametrize("kind", NOT_SENTENCES | WHOLE_CORPORA)
def test_other_formats_are_refused_by_name_wherever_lines_are_read(tmp_path, kind):
    content = (NOT_SENTENCES | WHOLE_CORPORA)[kind]
    with pytest.raises(UserError, match=kind):
        lines(content)
    with pytest.raises(UserError, match=rf"second\.txt is .*{kind}"):
        read(tmp_path, "Tea.\n", content)
    if kind in NOT_SENTENCES:
        with pytest.raises(UserError, match=kind):
            read(tmp_path, content)


def test_a_language_model_may_learn_markup(tmp_path):
    (tmp_path / "page").write_bytes(NOT_SENTENCES["XML"])
    assert "<resources>" in next(passages([tmp_path / "page"], None))


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a pipe with a name")
@pytest.mark.parametrize("content", [as_csv(HEADED).encode(), SHEETS["bare"]], ids=["csv", "xlsx"])
def test_a_table_may_come_from_a_pipe(content):
    out, into = os.pipe()
    with open(out, "rb"):
        with open(into, "wb") as writer:
            writer.write(content)
        assert read_corpus([f"/dev/fd/{out}"]).pairs == PAIRS


@pytest.mark.parametrize(
    "write",
    [
        as_tsv,
        as_csv,
        as_json,
        json.dumps,
        lambda pairs: as_tmx({"en": a, "de": b} for a, b in pairs),
    ],
    ids=["tsv", "csv", "json lines", "json list", "tmx"],
)
def test_memory_does_not_grow_with_the_file(tmp_path, write):
    def peak(count):
        path = tmp_path / "corpus"
        path.write_text(write([("Row on. " * 25, "Rudere weiter. " * 15)] * count))
        tracemalloc.start()
        try:
            assert sum(1 for _ in stream_corpus([path], Corpus())) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1_200) + 400_000 > peak(3_200)  # the text that is added takes 850,000 bytes
