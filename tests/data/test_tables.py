"""One file of pairs: delimiters, quotes, headers, columns and JSON fields."""

import pytest

from minitransformer.errors import UserError
from tests.data.test_corpus import PAIRS, as_csv, as_json, as_tsv, read

MANY = [(f"Bell {i} rings.", f"Glocke {i} läutet.") for i in range(40)]
SWAPPED = [(b, a) for a, b in PAIRS]


@pytest.mark.parametrize(
    "names",
    [
        ("en", "de"),
        ("EN", "DE"),
        ("English", "Deutsch"),
        ("en-US", "de_DE"),
        ("eng_Latn", "deu_Latn"),
        ("English (UK)", "German sentence"),
        ("source_text", "target_text"),
        ("Text", "Translation"),
        ("sentence1", "sentence2"),
        ("Column A", "Column B"),
        ("0", "1"),
        ("1", "2"),
    ],
)
def test_a_header_is_skipped_aloud_unless_overruled(tmp_path, names):
    text = as_tsv([names, *PAIRS])
    corpus = read(tmp_path, text)
    assert corpus.pairs == PAIRS
    assert "line 1: skipped the header" in corpus.notes[0] and "--no-header" in corpus.notes[0]
    assert read(tmp_path, text, header=False).pairs == [names, *PAIRS]


@pytest.mark.parametrize(
    "pair", [("It", "Es"), ("No.", "Nee."), ("German", "Deutsch"), ("1", "1"), ("Hi", "Hallo")]
)
def test_a_short_first_pair_is_not_a_header(tmp_path, pair):
    assert read(tmp_path, as_tsv([pair, *PAIRS])).pairs == [pair, *PAIRS]


def test_language_tags_on_every_row_are_not_a_header(tmp_path):
    corpus = read(tmp_path, "owl,Eule,en,de\nelk,Elch,en,de\n")
    assert corpus.pairs == [("owl", "Eule"), ("elk", "Elch")]
    assert read(tmp_path, '["owl", "Eule", "en", "de"]\n').pairs == [("owl", "Eule")]


def test_an_unfamiliar_header_needs_the_flag_and_the_note_says_so(tmp_path):
    text = as_tsv([("English", "Elvish"), *PAIRS])
    assert "--header" in read(tmp_path, text).notes[0]
    assert read(tmp_path, text, header=True).pairs == PAIRS
    assert read(tmp_path, text, columns=["elvish", "English"]).pairs == SWAPPED


def test_titles_and_repeated_headers_are_reported(tmp_path):
    table = as_csv([("en", "de"), *PAIRS])
    corpus = read(tmp_path, "My phrases\nSaved on,Monday\n" + table + table)
    assert corpus.pairs == PAIRS + PAIRS
    assert any("lines 1, 2: skipped a title" in note for note in corpus.notes)
    assert corpus.skipped == {"repeated header": 1}


@pytest.mark.parametrize("columns", [("3", "2"), ("de", "en"), ("DE", "2")])
def test_columns_by_number_or_name_swap_the_direction(tmp_path, columns):
    rows = [(str(i), *pair) for i, pair in enumerate(PAIRS)]
    records = [dict(zip(("id", "en", "de"), row, strict=True)) for row in rows]
    from_r = as_csv([("en", "de"), *rows])  # has no name above the row numbers
    for text in as_csv([("id", "en", "de"), *rows]), as_json(records), from_r:
        assert read(tmp_path, text, columns=columns).pairs == SWAPPED


@pytest.mark.parametrize(
    ("rows", "suggested"),
    [
        ([("", "en", "de"), *((str(i), *p) for i, p in enumerate(PAIRS))], "2 3"),
        ([(f"s{i}", a, f"t{i}", b) for i, (a, b) in enumerate(PAIRS)], "2 4"),
        ([("eng", "deu", *p) for p in PAIRS], "3 4"),
        ([("remark", "en", "de"), *((f"seen {len(p[0])} times", *p) for p in PAIRS)], "2 3"),
        ([("target", "source"), *SWAPPED], "2 1"),
    ],
)
def test_unlikely_first_columns_ask_for_the_flag(tmp_path, rows, suggested):
    with pytest.raises(UserError, match=rf"first\.txt, line \d.*--columns {suggested}"):
        read(tmp_path, as_tsv(rows))
    assert read(tmp_path, as_tsv(rows), columns=suggested.split()).pairs == PAIRS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["en", "fr"]}, "Its columns are 'en', 'de'"),
        ({"columns": ["0", "1"]}, "are 1 to 2"),
        ({"columns": ["1", "3"]}, "are 1 to 2"),
        ({"columns": ["1", "en"]}, "twice"),
        ({"columns": ["1"]}, "takes two"),
        ({"columns": ["en", "de"], "header": False}, "without a header"),
        ({"delimiter": "::"}, "one character"),
        ({"delimiter": "semicolon"}, "line 1: only one column"),
    ],
)
def test_bad_options_are_explained(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, as_csv([("en", "de"), *MANY]), **options)


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Hush."', '"Still."'), ("Row on.", "Rudere weiter.")],
        [('"We sail at dawn.', "Wir segeln früh."), ('Be ready."', "Sei bereit.")],
        [('"Who?" "Me."', '"Wer?" "Ich."'), ('A 3" nail.', "Ein Nagel.")],
    ],
)
def test_quotes_in_tsv_are_text(tmp_path, pairs):
    assert read(tmp_path, as_tsv(pairs)).pairs == pairs


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ('"Hum ""la""."\tSumme.\nRow.\tRudere.\n', ('Hum "la".', "Summe.")),
        ('"Hum."\t"Summe."\n"Row."\t"Rudere."\n', ("Hum.", "Summe.")),
        ('"Hum, Bo."\tSumme.\nRow.\tRudere.\n', ("Hum, Bo.", "Summe.")),
        ('"Hum\non."\tSumme.\nRow.\tRudere.\n', ("Hum on.", "Summe.")),
    ],
)
def test_unless_a_csv_writer_put_them_there(tmp_path, text, first):
    corpus = read(tmp_path, text)
    assert corpus.pairs == [first, ("Row.", "Rudere.")]
    assert "quotes were removed" in corpus.notes[0]


@pytest.mark.parametrize("odd", [("No tab here.",), ("A stray", "tab.", "Ein Tab.")])
def test_a_rare_odd_line_is_skipped_and_reported_by_number(tmp_path, odd):
    corpus = read(tmp_path, as_tsv([*MANY[:6], odd, *MANY[6:]]))
    assert corpus.pairs == MANY
    assert corpus.skipped == {"wrong number of columns": 1}
    assert "line 7: skipped" in corpus.notes[0]


def test_a_missing_tab_does_not_make_the_credit_a_translation(tmp_path):
    rows = [(*pair, "by X") for pair in MANY]
    assert read(tmp_path, as_tsv([*rows, ("Hum. Summe.", "by X")])).pairs == MANY


def test_an_optional_last_column_may_be_left_off(tmp_path):
    rows = [(*pair, "hard") if i % 2 else pair for i, pair in enumerate(MANY)]
    assert read(tmp_path, as_csv([("en", "de", "remark"), *rows])).pairs == MANY
    assert read(tmp_path, as_csv(rows), columns=["1", "2"]).pairs == MANY


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Hum.\tSumme.\nNo tab here.\nRow.\tRudere.\n", "line 2: fewer than 2 columns"),
        ("en,de\nHum.,Summe.\nRow, Bo.,Rudere.\n", "line 3: more than the 2 columns"),
        ('en,de\nHum.,Summe.\n"Row.,Rudere.\nSit.,Sitz.\n', "line 3: a quoted cell"),
        ("Hum, Bo;Summe, Bo\nRow, Al;Rudere, Al\n", "Hum, Bo;Summe.*--delimiter"),
        ("Hum.\nRow, Bo.\nSit.\n", "other language's file"),
        ('{"en": "a", "de": "b"}\n{"en": "c",\n', "line 2: not valid JSON"),
        ('{"en": "a", "de": "b"}\n{"en": "c"}\n', "line 2: no field 'de'"),
        ('{"en": "a", "de": ["b"]}\n', "line 1: field 'de' is not text"),
        ('{"en": "a", "de": "b"}\n"c"\n', "line 2: not one record"),
        ('{"en": "a"}\n', "line 1: a record needs"),
    ],
)
def test_what_cannot_be_read_safely_names_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"first\.txt.*{message}"):
        read(tmp_path, text)


def test_the_delimiter_flag_settles_a_tie(tmp_path):
    corpus = read(tmp_path, "Hum, Bo;Summe, Bo\n", delimiter=";")
    assert corpus.pairs == [("Hum, Bo", "Summe, Bo")]


def test_json_fields_are_found_by_key(tmp_path):
    text = '{"en": "a", "de": "x"}\n{"de": "y", "en": 1.50}\n{"en": "c", "de": null}\n'
    corpus = read(tmp_path, text + '{"en": NaN, "de": "z"}\n')
    assert corpus.pairs == [("a", "x"), ("1.50", "y")]
    assert corpus.skipped == {"one side blank": 2}
    assert "'en' into 'de'" in corpus.notes[0]


ANIMALS = ["ant", "bee", "cod", "doe", "eel", "fox", "gnu", "hen", "jay", "owl"]
SEEN = [(f"We saw the {word}.", f"Wir sahen {word}.") for word in ANIMALS]


@pytest.mark.parametrize(
    ("first", "suggested"),
    [
        (lambda i: [["law", "film", "chat"][i % 3]], "2 3"),
        (lambda i: [f"zoo.{ANIMALS[i]}_seen"], "2 3"),
        (lambda i: [f"2031-05-06 07:08:0{i}"], "2 3"),
        (lambda i: [f"https://a.example/{ANIMALS[i]}", f"https://b.example/{ANIMALS[i]}"], "3 4"),
    ],
    ids=["tag", "key", "time", "urls"],
)
def test_a_first_column_that_is_not_sentences_stops_the_reading(tmp_path, first, suggested):
    text = as_tsv([*first(i), *pair] for i, pair in enumerate(SEEN))
    with pytest.raises(UserError, match=f"--columns {suggested}"):
        read(tmp_path, text)
    assert read(tmp_path, text, columns=suggested.split()).pairs == SEEN


@pytest.mark.parametrize(
    "pairs",
    [SEEN, [(word, word.upper()) for word in ANIMALS], [("Go.", f"Geh {w}!") for w in ANIMALS[:4]]],
    ids=["sentences", "words", "one source"],
)
def test_a_third_column_is_passed_over_aloud(tmp_path, pairs):
    corpus = read(tmp_path, as_tsv((*pair, f"Added by user {i}") for i, pair in enumerate(pairs)))
    assert corpus.pairs == pairs
    (note,) = corpus.notes
    assert f"{pairs[0][0]!r} -> {pairs[0][1]!r}" in note and "--columns" in note


@pytest.mark.parametrize(
    "pair",
    [
        ("no", "non"),
        ("go", "va"),
        ("hi", "hallo"),
        ("is", "ist"),
        ("to", "zu"),
        ("Sunday", "Hausarbeit"),
        ("Even", "Fang"),
        ("No", "Ja"),
    ],
)
def test_words_that_resemble_languages_stay_a_pair(tmp_path, pair):
    assert read(tmp_path, as_tsv([pair, *PAIRS])).pairs == [pair, *PAIRS]


@pytest.mark.parametrize("names", [("Wolof", "français"), ("Hindi", "ТАТАРСКИЙ"), ("kin", "EN-GB")])
def test_languages_are_known_by_many_names(tmp_path, names):
    assert read(tmp_path, as_tsv([names, *PAIRS])).pairs == PAIRS


def test_quotes_and_widths_are_judged_on_the_whole_file(tmp_path):
    top = MANY * 30
    late = [*top, ('Say "hum".', 'Sag "summ".')]
    assert read(tmp_path, as_csv(late, delimiter="\t")).pairs == late
    speech = [('"Hum, Bo."', "Summe."), *top, ('A 3" nail.', "Ein Nagel.")]
    assert read(tmp_path, as_tsv(speech)).pairs == speech
    assert read(tmp_path, as_tsv([*top, *((*p, "by X") for p in top * 2)])).pairs == top * 3


def test_rows_may_end_in_cr_while_a_cell_holds_lf(tmp_path):
    rows = [(a.replace(" is ", " is\n"), b) for a, b in PAIRS[:3]] + PAIRS[3:]
    assert read(tmp_path, as_csv(rows, lineterminator="\r", quoting=1)).pairs == PAIRS
