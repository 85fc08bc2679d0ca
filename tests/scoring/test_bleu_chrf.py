"""BLEU and chrF score the right thing, or refuse."""

import importlib.util
import io
import math
import unicodedata

import pytest
import sacrebleu

from minitransformer.data.text import read_lines
from minitransformer.errors import UserError
from minitransformer.scoring.bleu_chrf import Scorer, bleu, score

REFERENCES = ["Der alte Kessel ist noch warm.", "Wir rudern heute spät nach Hause."]


def test_bleu_matches_a_count_by_hand():
    hypotheses = ["Der alte Kessel ist noch kalt.", "Wir rudern heute spät nach Hause."]
    # Seven tokens each. One wrong word spoils 1 unigram, and 2 each of the longer n-grams.
    expected = 100 * math.prod([13 / 14, 10 / 12, 8 / 10, 6 / 8]) ** 0.25
    scores = score(hypotheses, REFERENCES)
    assert scores.bleu == bleu(hypotheses, REFERENCES) == pytest.approx(expected)
    assert scores.sentences == 2
    assert "case:mixed" in scores.bleu_signature and "tok:13a" in scores.bleu_signature
    assert "nc:6" in scores.chrf_signature


def test_chrf_shows_what_bleu_misses_in_short_text():
    scores = score(["Row on."], ["Row on."])
    assert (scores.bleu, scores.chrf) == (0, 100)


def test_blank_translations_score_zero():
    scores = score(["", ""], REFERENCES)
    assert (scores.bleu, scores.chrf) == (0, 0)


def test_a_byte_order_mark_costs_nothing():
    references = list(read_lines(io.BytesIO("\r\n".join(REFERENCES).encode("utf-8-sig"))))
    assert bleu(REFERENCES, references) == 100


@pytest.mark.parametrize("side", [0, 1])
def test_decomposed_accents_cost_nothing_and_the_signature_says_so(side):
    texts, said = [REFERENCES, REFERENCES], []
    texts[side] = [unicodedata.normalize("NFD", text) for text in REFERENCES]
    scores = score(*texts, say=said.append)
    assert (scores.bleu, scores.chrf, bleu(*texts)) == (100, 100, 100)
    assert "|norm:nfc|" in scores.bleu_signature and "|norm:nfc|" in scores.chrf_signature
    theirs = sacrebleu.corpus_bleu(texts[0], [texts[1]]).score
    assert theirs < 90 and len(said) == 1 and f"BLEU {theirs:.2f}" in said[0]


def test_composing_that_changes_no_score_is_not_mentioned():
    spaced = [text.replace(" ", "\u2000") for text in REFERENCES]  # NFC makes it another space
    assert score(REFERENCES, spaced, say=pytest.fail) == score(REFERENCES, REFERENCES)


def test_lowercase_applies_to_both_scores():
    shouted = [text.upper() for text in REFERENCES]
    assert score(shouted, REFERENCES).bleu < 20
    scores = score(shouted, REFERENCES, lowercase=True)
    assert (scores.bleu, scores.chrf) == (100, 100)
    assert "case:lc" in scores.bleu_signature


@pytest.mark.parametrize(
    ("reference", "tokenize"),
    [
        ("我的小猫喜欢在窗边睡觉。", "zh"),
        ("私の猫は窓のそばで寝ています。", "char"),
        ("แมวของฉันนอนข้างหน้าต่าง", "char"),
        ("내 고양이는 오늘 창가 에서 잔다 .", "13a"),
        ("The sign on the old gate says 猫 in red paint.", "13a"),
    ],
)
def test_the_script_of_the_references_picks_the_tokenizer(reference, tokenize):
    hypothesis = reference[:-2] + "X" + reference[-1]
    said = []
    scores = score([hypothesis], [reference], say=said.append)
    assert [f"--tokenize {tokenize}" in note for note in said] == [True] * (tokenize != "13a")
    assert f"tok:{tokenize}|" in scores.bleu_signature
    assert 50 < scores.bleu == bleu([hypothesis], [reference]) < 100


def test_the_tokenizer_can_be_chosen():
    assert score(["我的小猫喜欢睡觉。"], ["我的小狗喜欢睡觉。"], tokenize="13a").bleu == 0


@pytest.mark.parametrize("function", [score, bleu])
@pytest.mark.parametrize(
    ("hypotheses", "references", "message"),
    [
        (REFERENCES[:1], REFERENCES, "1 translations but 2 references"),
        (REFERENCES, [[text] for text in REFERENCES], "flat list"),
        ("ab", ["a", "b"], "flat list"),
        ([], [], "nothing to score"),
        (["a"], [" "], "nothing to score"),
        (["▁Der ▁Kessel ▁."], ["Der Kessel."], "Decode them"),
    ],
)
def test_wrong_shapes_are_refused(function, hypotheses, references, message):
    with pytest.raises(UserError, match=message):
        function(hypotheses, references)


@pytest.mark.parametrize("name", ["13b", ""])
def test_an_unknown_tokenizer_is_refused(name):
    with pytest.raises(UserError, match="--tokenize must be one of 13a"):
        Scorer([["a"]], name)


@pytest.mark.parametrize("name", ["spm", "flores101", "flores200", "spBLEU-1K"])
def test_a_tokenizer_that_downloads_never_reaches_sacrebleu(name, monkeypatch):
    monkeypatch.setattr("sacrebleu.metrics.BLEU", lambda **_: pytest.fail("would download"))
    with pytest.raises(UserError, match="--tokenize must be one of"):
        score(REFERENCES, REFERENCES, tokenize=name)


@pytest.mark.skipif(bool(importlib.util.find_spec("MeCab")), reason="the extra is installed")
def test_a_missing_extra_is_named():
    with pytest.raises(UserError, match=r"sacrebleu\[ja\]"):
        Scorer([["a"]], "ja-mecab")


def test_spaced_full_stops_draw_no_warning(caplog):
    texts = ["Der Kessel ist warm ."] * 120
    assert score(texts, texts).bleu == 100
    assert not caplog.records
