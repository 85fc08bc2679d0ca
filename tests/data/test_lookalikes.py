"""Files that resemble another form, and must not be mistaken for it."""

import json

import pytest

from minitransformer.data import limits
from minitransformer.errors import UserError
from tests.data.test_corpus import as_csv, as_tmx, as_tsv, read
from tests.data.test_formats import as_xlsx
from tests.data.test_tables import MANY

WORDS = [("a", "ein"), ("and", "und"), ("as", "als"), ("at", "bei")]
DIGITS = [(f"{i} 9 1", f"1 9 {i}") for i in range(20)]
DATES = [(f"{i} March 2000", f"2000/03/{i:02} 10:00") for i in range(1, 20)]
COVER = [("Source language:", "English"), ("Target language:", "German")]


@pytest.mark.parametrize(
    ("content", "pairs"),
    [
        ("".join(f"{a}\r\t{b}\r\tsome credit\r\n" for a, b in MANY), MANY),  # by `paste`
        (as_tsv(WORDS), WORDS),
        (as_tsv([("English", "German"), *WORDS[2:]]), WORDS[2:]),
        (as_tsv((*pair, "digit reversal", "train set") for pair in DIGITS), DIGITS),
        (as_tsv((*pair, "gold set") for pair in DATES), DATES),
        (as_csv([*COVER, ("Source", "Target"), *MANY]), MANY),
        (as_csv([("Source", "Target"), ("en-US", "de-DE"), *MANY]), MANY),
        (as_xlsx([("Source", "English"), ("Target", "German"), ("Client", "A")], MANY), MANY),
    ],
    ids=range(8),
)
def test_the_pairs_are_found(tmp_path, content, pairs):
    assert read(tmp_path, content).pairs == pairs


@pytest.mark.parametrize(
    "code",
    ['<ph type="x-tab"/>', "<ph>&lt;w:br/&gt;</ph>", "<ph>&amp;nbsp;</ph>", r"<ph>\line </ph>"],
)
def test_a_tmx_code_for_a_space_parts_two_words(tmp_path, code):
    memory = as_tmx([{"en": f"Name{code}Price", "de": "Na<ph>&lt;x/&gt;</ph>me"}])
    assert read(tmp_path, memory).pairs == [("Name Price", "Name")]


@pytest.mark.parametrize(
    "document",
    [
        list(zip(*MANY[:3], strict=True)),
        {"source": "English", "target": "German", "pairs": MANY},
        {"en": {"0": "Hi."}, "de": {"0": "Hallo."}},
        {"columns": ["en", "de"], "index": [0], "data": MANY[:1]},
    ],
)
def test_json_that_is_not_a_record_for_each_pair_says_how_to_save_it(tmp_path, document):
    with pytest.raises(UserError, match='orient="records"'):
        read(tmp_path, json.dumps(document))


def test_lines_that_end_in_cr_are_counted_before_any_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINES", 1_000)
    with pytest.raises(UserError, match="past the limit"):
        read(tmp_path, b"\x80 is not UTF-8\r" + b"a\tb\r" * 2_000)
