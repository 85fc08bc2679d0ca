"""Text that a translator would lose or misread gets a warning, or an error that names it."""

import io
import json
import subprocess
import sys
import unicodedata
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.cli import main
from minitransformer.data import streaming
from minitransformer.data.grammar import generate
from minitransformer.data.tokenizer import EOS
from minitransformer.decoding.beam import Hypothesis
from minitransformer.tasks.common import trained
from tests.corpus import MICRO, PAIRS, write_aligned

SENTENCES = [source for source, _ in PAIRS[:12]]
PARAGRAPH = " ".join(SENTENCES[:3])
UNSEEN = [pair for pair in generate(60, seed=6) if pair not in PAIRS][:20]
T5 = Path(__file__).parents[2] / "pretrained/stored/t5"


@pytest.fixture
def translator(run):
    return mt.Translator.load(run, device="cpu", threads=1)


@pytest.fixture
def warned(capsys):
    """The first line of each warning or note since the last call."""
    return lambda: [x for x in capsys.readouterr().err.splitlines() if not x.startswith(" ")]


@pytest.fixture
def command(run, capsys):
    def command(name, *words):
        main([name, str(run), "--device", "cpu", "--threads", "1", *map(str, words)])
        return capsys.readouterr()

    return command


def test_ordinary_sentences_get_no_warning(translator, warned):
    translator.evaluate(*zip(*UNSEEN, ("", ""), strict=True))
    assert warned() == []


def test_a_paragraph_that_comes_back_short_names_the_flag(translator, capsys):
    translator.translate([SENTENCES[0], "", PARAGRAPH])
    out, err = capsys.readouterr()
    assert out == "" and "fewer came out (line 3: " in err and "--split-sentences" in err


def test_a_paragraph_that_comes_back_whole_gets_no_warning(translator, warned, monkeypatch):
    for output in ("Ja. Nein. Doch.", PARAGRAPH.replace(".", ",")):
        whole = Hypothesis((*translator.tokenizer.encode([output])[0], EOS), 0, 0)
        monkeypatch.setattr(translator, "search_ids", lambda *_, whole=whole: [[whole]])
        assert translator.translate([PARAGRAPH]) == [output] and warned() == []


def test_splitting_translates_each_sentence_alone(translator, command, tmp_path):
    lines, alone = [PARAGRAPH, "", "\u200b", SENTENCES[3]], translator.translate(SENTENCES[:4])
    expected = [" ".join(alone[:3]), "", "", alone[3]]
    assert translator.translate(lines, split_sentences=True) == expected
    (tmp_path / "in").write_bytes("\n".join(lines).encode())
    out, err = command("translate", "-i", tmp_path / "in", "--split-sentences")
    assert (out.splitlines(), err) == (expected, "")


def test_the_kth_best_of_a_paragraph_joins_the_kth_best_of_its_sentences(translator):
    (joined,) = translator.n_best([PARAGRAPH], 3, split_sentences=True)
    ranks = list(zip(*translator.n_best(SENTENCES[:3], 3), strict=True))
    assert [found.text for found in joined] == [" ".join(t for t, _ in rank) for rank in ranks]
    sums = [sum(score for _, score in rank) for rank in ranks]
    assert [found.score for found in joined] == pytest.approx(sums, abs=1e-4)


def test_a_long_sentence_is_cut_unless_it_is_split(translator, warned, monkeypatch):
    seen, search = [], translator.search_ids
    monkeypatch.setattr(translator, "search_ids", lambda *a: seen.append(a[0]) or search(*a))
    lines = ["dog " * 47, "dog " * 48, "dog " * 200]
    translator.translate(lines, beam=1)
    assert warned()[0].startswith("Warning: cut from a longer input to 47 subwords (lines 2, 3: ")
    translator.translate(lines, beam=1, split_sentences=True)
    said = warned()
    assert "translated in parts (lines 2, 3: " in said[0] and "cut from" not in str(said)
    assert [sum(map(len, sources)) for sources in seen] == [3 * 47, 47 + 48 + 200]


def test_an_output_that_never_ends_is_reported(translator, capsys):
    class Endless(mt.Transformer):
        def logits(self, states):
            return super().logits(states) - 1e4 * (np.arange(self.config.vocab_size) == EOS)

    translator.model.__class__ = Endless
    translator.translate(["", SENTENCES[0]], beam=1)
    err = capsys.readouterr().err
    assert "cut at its length limit (line 2: " in err and "--max-length, 48" in err


def test_unknown_characters_are_named_even_if_invisible(translator, warned):
    translator.translate(["The dog.", "The 猫.", "The d\u00adog.", "\u200b"])
    assert warned() == ['Warning: the model has never seen 猫 U+00AD (lines 2, 3: "The 猫.").']
    translator.attention("The 猫.")
    assert "never seen 猫" in warned()[0]


def test_t5_reports_its_losses_too(warned):
    mt.Translator.load(T5, device="cpu").translate(["", "a 猫", "a dog " * 400], beam=1)
    said = "\n".join(warned())
    assert "never seen 猫 (line 2: " in said and "subwords (line 3: " in said


def test_a_command_sums_up_across_its_chunks(command, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "_MOST_LINES", 1)
    lines = ["", "", "The 猫.", "The dog."] + ["The ж."] * 9
    (tmp_path / "in").write_bytes("\n".join(lines).encode())
    out, err = command("translate", "-i", tmp_path / "in", "--beam", 1)
    first, _, last = err.splitlines()
    assert "seen 猫 (line 3: " in first and "seen 猫 ж (lines 3, 5, 6, 7, 8 and 5 more: " in last
    assert len(out.splitlines()) == len(lines) and "Warning" not in out


def test_a_person_typing_is_warned_each_time(command, monkeypatch):
    monkeypatch.setattr(streaming, "_MOST_LINES", 1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("The 猫.\nThe ж.\n".encode())))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    err = command("translate", "--beam", 1).err
    assert "seen 猫 (line 1: " in err and "seen ж (line 2: " in err and "whole input" not in err


def test_a_line_past_the_readers_limit_is_reported(command, tmp_path):
    (tmp_path / "in").write_text("The dog.\nThe dog." + " " * 1_000_000 + "The cat.\n")
    err = command("translate", "-i", tmp_path / "in", "--split-sentences").err
    assert "first 1,000,000 characters of a line were read (line 2: " in err


def test_test_sentences_that_were_trained_on_are_counted(translator, warned):
    translator.evaluate(*zip(*PAIRS[:3], *UNSEEN[:5], ("", ""), strict=True))
    assert "trained on 3 of these 8 test sentences" in warned()[0]


def test_validation_is_silent_but_the_translator_from_training_is_not(corpus, tmp_path, warned):
    valid = write_aligned(tmp_path, [(PARAGRAPH + " 猫" * 50, "Der Hund."), *UNSEEN[:2]])
    translator = mt.train(out=tmp_path / "run", train=corpus, valid=valid, **MICRO)
    assert "(line" not in str(warned())
    translator.evaluate(*zip(*PAIRS[:4], strict=True), beam=1)
    assert "trained on 4 of these 4" in str(warned())


def sacrebleu_prints(references, translations, *flags):
    words = [references, "-i", translations, "-m", "bleu", "chrf", "-w", "6", *flags]
    return json.loads(subprocess.check_output([sys.executable, "-m", "sacrebleu", *words]))


def test_scores_equal_sacrebleus_on_untidy_files_or_say_why_not(translator, command, tmp_path):
    sources = [source for source, _ in PAIRS[:30]] + ["", "", "The dog.", "", "The 猫."]
    references = [f"{target} ü" for _, target in PAIRS[:30]] + ["", "Ja.", "", "\u200b", "Ja."]
    for i, space in enumerate(["\u2028", "\u00a0", "\t", "  ", "\r", "\x85", "\x0c", " \x1b[1m"]):
        references[i] = f" {references[i].replace(' ', space)}  "
    files, saved = (
        write_aligned(tmp_path, list(zip(sources, references, strict=True))),
        tmp_path / "out",
    )
    command("translate", "-i", files[0], "-o", saved)

    def evaluate(text):
        files[1].write_bytes(text.encode())
        out, err = command("evaluate", "--test", *files, "--json")
        ours = json.loads(out)
        assert asdict(translator.evaluate(sources, text.split("\n")[:-1])).items() <= ours.items()
        assert "never seen 猫 (line 35: " in err
        return ours, err

    text = "".join(f"{line}\r\n" for line in references)
    plain, err = evaluate(text)
    assert "sacrebleu" not in err and plain["bleu"] > 0
    for name, theirs in zip(("bleu", "chrf"), sacrebleu_prints(files[1], saved), strict=True):
        assert plain[name] == pytest.approx(theirs["score"], abs=1e-6)
        assert plain[f"{name}_signature"] == theirs["signature"]

    marked, err = evaluate("\ufeff" + text)
    assert marked == plain and "--encoding utf-8-sig" in err

    decomposed, err = evaluate(unicodedata.normalize("NFD", text))
    bleu, chrf = (theirs["score"] for theirs in sacrebleu_prints(files[1], saved))
    assert f"gives BLEU {bleu:.2f} and chrF {chrf:.2f}" in err and chrf < plain["chrf"]
    assert (decomposed["bleu"], decomposed["chrf"]) == (plain["bleu"], plain["chrf"])
    assert "norm:nfc" in decomposed["bleu_signature"]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (["A dog.", float("nan")], r"\[1\] is nan, not a string.*fillna"),
        ([None, "A dog."], r"\[0\] is None"),
        (["A dog.", 7], r"\[1\] is 7"),
        (["A dog.", b"A cat."], r"\[1\] is b'A cat.'.*Decode it"),
        ([["A", "dog"], ["A", "cat"]], r"\[0\] is \['A', 'dog'\].*flat list"),
        (np.array([["A dog."], ["A cat."]]), "one column"),
        ("ab", "even for one"),
        (b"ab", "its type is bytes"),
        (None, "its type is NoneType"),
    ],
)
def test_what_is_not_text_is_named_before_any_work(translator, items, message):
    translator.search_ids = pytest.fail
    for name, call in (
        ("sentences", translator.translate),
        ("sentences", translator.n_best),
        ("sentences", mt.Parser(translator.model, translator.tokenizer).parse),
        ("sources", lambda items: translator.evaluate(items, ["a", "b"])),
        ("references", lambda items: translator.evaluate(["a", "b"], items)),
    ):
        with pytest.raises(mt.UserError, match=f"{name}.*{message}"):
            call(items)


def test_generators_and_arrays_serve_as_lists(translator):
    sources, references = zip(*UNSEEN[:4], strict=True)
    expected = translator.evaluate(sources, references)
    assert translator.evaluate(iter(sources), np.array(references)) == expected
    with pytest.raises(TypeError, match="one string, not list"):
        translator.attention(list(sources))


@pytest.mark.parametrize("beam", [1, 4, 100, 1000])
def test_a_batch_is_bounded_whatever_the_beam(translator, beam):
    lengths, groups = [5, 30, 47] * 400, []
    translator._in_batches(
        lambda rows: groups.append(rows) or [[0]] * len(rows), lengths, beam, 9999
    )
    assert sorted(i for rows in groups for i in rows) == list(range(len(lengths)))
    for rows in groups:
        assert beam * len(rows) <= 1024
        assert len(rows) == 1 or beam * sum(lengths[i] for i in rows) <= 32768


def test_a_wide_beam_takes_only_the_threads_that_memory_allows(run, monkeypatch):
    translator = mt.Translator.load(run, device="cpu", threads=8)
    cache = 1000 * 40 * 2 * 32 * 4  # hypotheses, subwords, keys and values, d_model, bytes
    for free, threads in ((100 * cache, 8), (6 * cache, 3), (cache, 1), (cache - 1, None)):
        monkeypatch.setattr(trained, "free_memory", lambda free=free: (free, ""))
        assert threads is None or translator._threads_for(1000, 40) == threads
    with pytest.raises(mt.UserError, match=r"40 subwords.*Lower --beam"):
        translator.translate(["dog " * 40], beam=1000)
    with pytest.raises(mt.UserError, match="from 1 to 1000"):
        translator.translate(["dog"], beam=1001)
