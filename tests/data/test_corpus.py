"""Aligned files, one corpus in every form, limits, and holding out."""

import csv
import gzip
import io
import json
import unicodedata
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.data import limits
from minitransformer.data.corpus import fingerprint, held_out_sources, read_corpus
from minitransformer.data.text import MAX_LINE, clean, is_blank
from minitransformer.errors import UserError
from tests.data.test_text import seeded, zipped

PAIRS = [
    ("The kettle is warm.", "Der Kessel ist warm."),
    ('"No," she hummed.', "„Nein“, summte sie."),
    ("Seven plums cost 3.50.", "Sieben Pflaumen kosten 3,50."),
    ("Wait; the barge is near.", "Warte; der Kahn ist nah."),
    ('"Mind the café door!"', '"Vorsicht, die Cafétür!"'),
    ("NA", "null"),
]


def as_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return out.getvalue()


def as_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_json(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_tmx(units, header='<header srclang="en"/>', doctype='<!DOCTYPE tmx SYSTEM "tmx14.dtd">'):
    variants = (
        "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit.items())
        for unit in units
    )
    body = "".join(f"<tu>{unit}</tu>\n" for unit in variants)
    prolog = f'<?xml version="1.0" encoding="UTF-8"?>\n{doctype}\n'
    return f'{prolog}<tmx version="1.4">{header}<body>\n{body}</body></tmx>\n'


def read(folder, *contents, **options):
    """Read one or two files, whose names give no hint of their form."""
    paths = [folder / name for name in ("first.txt", "second.txt")[: len(contents)]]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_corpus(paths, **options)


FORMS = {
    "aligned": [as_tsv([a] for a, _ in PAIRS), as_tsv([b] for _, b in PAIRS)],
    "tsv": [as_tsv(PAIRS)],
    "tsv with credits": [as_tsv((*p, f"CC-BY, no. {i}; by X") for i, p in enumerate(PAIRS))],
    "tsv from a csv writer": [as_csv([("1", "2"), *PAIRS], delimiter="\t")],
    "csv": [as_csv(PAIRS)],
    "csv all quoted": [as_csv([("source", "target"), *PAIRS], quoting=csv.QUOTE_ALL)],
    "csv with title": [as_csv([["Week 3"], [], ("English", "German"), *PAIRS])],
    "csv with margin": [as_csv([("", "Week 3", ""), ("", "en", "de"), *(("", *p) for p in PAIRS)])],
    "semicolons": [as_csv(PAIRS, delimiter=";")],
    "semicolons with hint": ["sep=;\n" + as_csv(PAIRS, delimiter=";")],
    "json flat": [as_json({"en": a, "de": b} for a, b in PAIRS)],
    "json nested": [as_json({"id": 1, "translation": {"en": a, "de": b}} for a, b in PAIRS)],
    "json lists": [as_json(PAIRS)],
    "json lists with header": [as_json([("en", "de"), *PAIRS])],
    "json document": [json.dumps([{"en": a, "de": b} for a, b in PAIRS], ensure_ascii=False)],
    "json document nested": [
        json.dumps([{"id": 1, "translation": {"en": a, "de": b}} for a, b in PAIRS], indent=2)
    ],
    "json document of lists": [json.dumps(PAIRS, indent="\t")],
    "tmx": [as_tmx({"en": escape(a), "de": escape(b)} for a, b in PAIRS)],
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "blank rows": lambda text: text.replace("\n", "\n \n").encode(),
    "strays": lambda text: text.replace("is warm", "is\r\u2028warm").rstrip("\n").encode(),
    "gz": lambda text: gzip.compress(text.encode()),
    "zip": lambda text: zipped({"_about.txt": "Made up.", "deu.txt": text}),
}


@pytest.mark.parametrize(  # a JSON document may not hold a bare CR
    ("form", "saved"),
    [(f, s) for f in FORMS for s in SAVED if not (s == "strays" and "document" in f)],
)
def test_every_form_gives_the_same_pairs(tmp_path, form, saved):
    assert read(tmp_path, *map(SAVED[saved], FORMS[form])).pairs == PAIRS


_characters = st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from('",;\t\r\n ')
_cells = st.text(_characters, max_size=12).filter(lambda text: not is_blank(text))


@seeded
@given(
    pairs=st.lists(st.tuples(_cells, _cells), min_size=1, max_size=5),
    form=st.sampled_from([",", ";", "json", "aligned"]),
)
def test_any_text_survives_being_written_and_read(tmp_path_factory, pairs, form):
    if form == "json":
        contents = [as_json({"en": a, "de": b} for a, b in pairs)]
    elif form == "aligned":
        contents = [as_tsv([pair[side].replace("\n", " ")] for pair in pairs) for side in (0, 1)]
    else:
        contents = [as_csv([("en", "de"), *pairs], delimiter=form, lineterminator="\r\n")]
    corpus = read(tmp_path_factory.getbasetemp(), *contents)
    assert corpus.pairs == [(clean(a), clean(b)) for a, b in pairs]


@seeded
@given(
    parts=st.lists(st.sampled_from([*'\t,;"\n\n {}[]:#1', "en", "de", "id", "Hi.", '"a":"b"'])),
    columns=st.sampled_from([None, ("2", "1"), ("en", "3")]),
    header=st.sampled_from([None, True, False]),
)
def test_any_jumble_gives_clean_pairs_or_a_message(tmp_path_factory, parts, columns, header):
    try:
        corpus = read(
            tmp_path_factory.getbasetemp(), "".join(parts), columns=columns, header=header
        )
    except UserError as error:
        assert "first.txt" in str(error)
    else:
        assert all(text and text == clean(text) for pair in corpus.pairs for text in pair)


def test_a_stray_separator_does_not_shift_the_alignment(tmp_path):
    corpus = read(tmp_path, "red\rcat\nblue\tdog\n", "rote Katze\nblauer Hund\n")
    assert corpus.pairs == [("red cat", "rote Katze"), ("blue dog", "blauer Hund")]


def test_unequal_files_name_both_counts(tmp_path):
    with pytest.raises(UserError, match=r"first\.txt has 3 lines but .*second\.txt has 2"):
        read(tmp_path, "a\nb\nc\n", "x\ny\n")


def test_blank_lines_after_the_end_are_harmless(tmp_path):
    assert read(tmp_path, "a\n\n\n", "x\n").pairs == [("a", "x")]


def test_half_blank_pairs_are_dropped_whole_and_counted(tmp_path):
    corpus = read(tmp_path, "a\n\nc\n\ne\n", "x\ny\n\u200b\n\nz\n")
    assert corpus.pairs == [("a", "x"), ("e", "z")]
    assert corpus.skipped == {"one side blank": 2, "blank": 1}


def test_for_scoring_every_line_stays_and_references_are_untouched(tmp_path):
    references = "\ufeff10\xa0m²  cafe\u0301\r\ny\n\u200b\n\n"
    corpus = read(tmp_path, "a  b\n\n\nc\n", references, keep_blank=True)
    assert corpus.pairs == [("a b", "10\xa0m²  cafe\u0301"), ("", "y"), ("", "\u200b"), ("c", "")]
    with pytest.raises(UserError, match="no sentence pairs"):
        read(tmp_path, "\n", "\n", keep_blank=True)


def test_table_options_do_not_touch_aligned_files(tmp_path):
    corpus = read(tmp_path, "en\na,b\n", "de\nx\n", columns=["2", "1"], header=True, delimiter=",")
    assert corpus.pairs == [("en", "de"), ("a,b", "x")]


def test_two_tables_given_as_aligned_files_are_remarked_on(tmp_path):
    assert "hold a tab" in read(tmp_path, as_tsv(PAIRS), as_tsv(PAIRS)).notes[0]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([], "one file of pairs or two"),
        ([""], "no sentence pairs"),
        (["en,de\n"], "no sentence pairs"),
        (["a\n", "\n"], "no sentence pairs.*one side blank: 1"),
        (["<!DOCTYPE html>\n<p>Not found, sorry</p>\n"], "web page"),
    ],
)
def test_no_corpus_is_a_message(tmp_path, contents, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, *contents)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES"])
def test_size_is_refused_before_any_line_is_decoded(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1_000)
    with pytest.raises(UserError, match=r"past the limit.* 1,000 "):
        read(tmp_path, gzip.compress(b"\x80 is not UTF-8\n" + b"a\tb\n" * 2_000))


def test_an_endless_line_is_refused_by_number(tmp_path):
    with pytest.raises(UserError, match="line 2, reaches the limit"):
        read(tmp_path, "a\tb\nc\t" + "d" * MAX_LINE)


@pytest.mark.parametrize(("count", "held"), [(2, 1), (50, 2), (1_000, 50), (30_000, 1_000)])
def test_hold_out_takes_a_twentieth_up_to_a_thousand(count, held):
    train, valid = hold_out([(f"s{i}", "t") for i in range(count)], seed=1)
    assert (len(train), len(valid)) == (count - held, held)


@seeded
@given(st.lists(st.integers(0, 30), min_size=2).filter(lambda s: len(set(s)) > 1), st.integers())
def test_hold_out_keeps_order_and_equal_sources_together(sources, seed):
    pairs = [(str(source), f"{i:05}") for i, source in enumerate(sources)]
    train, valid = hold_out(pairs, seed)
    assert train and valid
    assert not {source for source, _ in train} & {source for source, _ in valid}
    assert [p for p in pairs if p in valid] == valid
    assert [p for p in pairs if p not in valid] == train


def test_holding_out_in_bounded_memory_chooses_the_same_pairs(monkeypatch):
    pairs = [(f"s{i % 700}", "t") for i in range(1000)]
    unbounded = hold_out(pairs, 1)
    monkeypatch.setattr("minitransformer.data.corpus._CANDIDATES", 60)
    assert hold_out(pairs, 1) == unbounded


def hold_out(pairs, seed):
    held = held_out_sources(iter(pairs), seed)
    return [p for p in pairs if p[0] not in held], [p for p in pairs if p[0] in held]


def test_hold_out_draws_from_everywhere_by_seed():
    pairs = [(f"{i:04}", "t") for i in range(2_000)]
    _, valid = hold_out(pairs, 1)
    assert valid == hold_out(pairs, 1)[1] != hold_out(pairs, 2)[1]
    assert valid[0][0] < "0200" and valid[-1][0] > "1800"
    with pytest.raises(UserError, match="--valid"):
        hold_out([("same", "a"), ("same", "b")], 1)


def test_fingerprint_sees_text_order_and_boundaries():
    corpora = [[("a", "bc")], [("ab", "c")], [("bc", "a")], PAIRS, PAIRS[::-1]]
    assert len({fingerprint(pairs) for pairs in corpora}) == len(corpora)
    assert fingerprint(PAIRS) == fingerprint(tuple(PAIRS))
