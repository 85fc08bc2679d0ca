"""`evaluate` and `compare`, against sacrebleu's own command."""

import json
import pickle
import random
import re
import subprocess
import sys
from dataclasses import asdict

import pytest
import sacrebleu

import minitransformer as mt
from minitransformer import progress
from minitransformer.data.grammar import generate
from minitransformer.scoring.breakdown import length_bands
from tests.corpus import contents, metrics, write_aligned
from tests.manual import ROOT

TEST = generate(60, seed=11)
SOURCES, REFERENCES = ([pair[side] for pair in TEST] for side in (0, 1))
WINDOW = f"{ROOT}/examples/sliding_window.py:WindowedTransformer"


def spoiled(share, seed):
    rng = random.Random(seed)
    return [" ".join(w if rng.random() > share else "x" for w in r.split()) for r in REFERENCES]


def write(path, lines, end="\n"):
    path.write_bytes("".join(line + end for line in lines).encode())
    return path


@pytest.fixture
def test(tmp_path):
    return write_aligned(tmp_path, TEST, "test")


@pytest.mark.parametrize("more", [0, 1])
def test_compare_agrees_with_sacrebleus_command(more, cli, test, tmp_path):
    systems = [write(tmp_path / f"{i}.de", spoiled(s, i)) for i, s in enumerate((0.2, 0.18, 0.05))]
    extra = [write(tmp_path / "more.de", spoiled(0.1, 9))] * more
    command = [test[1], *extra, "-i", *systems, "-m", "bleu", "chrf", "--paired-bs", "-w", "4"]
    table = subprocess.check_output([sys.executable, "-m", "sacrebleu", *command, "-f", "latex"])
    scores = re.findall(rb"([\d.]+) \([\d.]+ \S+ ([\d.]+)\)", table)
    p_values = re.findall(rb"p = ([\d.]+)", table)
    flags = ["--reference", *extra] * more
    ours = json.loads(cli("compare", *systems, "--test", *test, "--json", *flags)[1])
    assert [row["name"] for row in ours] == list(map(str, systems)) and "bleu_p" not in ours[0]
    for suffix, theirs in (
        ("", [s for s, _ in scores]),
        ("_ci", [c for _, c in scores]),
        ("_p", p_values),
    ):
        found = [
            row[key] for row in ours for key in (f"bleu{suffix}", f"chrf{suffix}") if key in row
        ]
        assert found == pytest.approx(list(map(float, theirs)), abs=1e-4)
    assert "could be chance" in ours[1]["verdict"] and "is more than chance" in ours[2]["verdict"]


def test_a_system_is_not_significantly_different_from_itself(cli, run, test, tmp_path):
    cli("evaluate", run, "--test", *test, "--save", saved := tmp_path / "saved.de")
    rows = json.loads(cli("compare", run, saved, saved, "--test", *test, "--json")[1])
    assert [(row["bleu_p"], row["chrf_p"], row["differences"]) for row in rows[1:]] == [
        (1, 1, [])
    ] * 2
    assert rows[0]["bleu"] == mt.Translator.load(run).evaluate(SOURCES, REFERENCES).bleu > 0


def test_the_report_shows_lengths_differences_and_the_question_of_seeds():
    worse = [*REFERENCES[:4], "\x1b[31m a|b", *REFERENCES[5:]]
    rows = mt.compare({"gold": REFERENCES, "w|1": worse}, SOURCES, REFERENCES)
    (case,) = rows[1]["differences"]
    assert (case["line"], case["first"]) == (5, REFERENCES[4]) and case["chrf_gain"] < -90
    for band, (_, some) in zip(rows[1]["by_length"], length_bands(SOURCES), strict=True):
        want = sacrebleu.corpus_bleu([worse[i] for i in some], [[REFERENCES[i] for i in some]])
        assert band["bleu"] == pytest.approx(want.score)
    report = str(rows)
    assert "another seed" in report and "| w\\|1 " in report and "\x1b" not in report


def test_length_bands_cover_each_sentence_once():
    assert length_bands(["a", "a b", "a b c", "a b c d", "a", ""]) == [
        ("1 words", [0, 4]),
        ("2 words", [1]),
        ("3 words", [2]),
        ("4 words", [3]),
    ]
    assert length_bands(["猫が好き", "犬が好き"]) == [("4 characters", [0, 1])]


def test_a_file_as_people_save_it(cli, test, tmp_path):
    lines = spoiled(0.2, 0)
    plain, odd = write(tmp_path / "a", lines), write(tmp_path / "b", [*lines, "", " "], "\r\n")
    odd.write_bytes(b"\xef\xbb\xbf" + odd.read_bytes())
    rows = json.loads(cli("compare", plain, odd, "--test", *test, "--json")[1])
    assert rows[0]["bleu"] == rows[1]["bleu"] and rows[1]["bleu_p"] == 1


def test_model_applies_only_to_the_runs_that_need_it(cli, run, train, test):
    own = train(model=WINDOW, set={"window": 2}, quiet=True)
    status, out, _ = cli("compare", run, own, "--test", *test, "--model", WINDOW, "--json")
    want = mt.Translator.load(own, model=WINDOW).evaluate(SOURCES, REFERENCES).chrf
    assert status == 0 and json.loads(out)[1]["chrf"] == want
    assert "Give --model" in cli("compare", run, own, "--test", *test)[2]


def test_rows_that_share_a_source_are_grouped(cli, run, tmp_path):
    other, outputs = spoiled(0.3, 1), mt.Translator.load(run).translate(SOURCES)
    rows = [*TEST, *zip(SOURCES[:20], other, strict=False)]
    table, saved = write(tmp_path / "t.tsv", map("\t".join, rows)), tmp_path / "saved"
    assert "--group scores it once" in cli("evaluate", run, "--test", table)[2]
    flags = "--test", table, "--group", "--json"
    found = json.loads(cli("evaluate", run, *flags, "--save", saved)[1])
    want = sacrebleu.corpus_bleu(outputs, [REFERENCES, other[:20] + [None] * 40])
    assert (found["bleu"], found["sentences"]) == (pytest.approx(want.score), 60)
    assert (
        "nrefs:var" in found["bleu_signature"] and saved.read_text("utf-8").splitlines() == outputs
    )
    each_row = write(tmp_path / "rows", outputs + outputs[:20])
    compared = json.loads(cli("compare", saved, each_row, *flags)[1])
    assert [row["bleu"] for row in compared] == [found["bleu"]] * 2


def test_a_blank_reference_is_no_reference(run):
    translator = mt.Translator.load(run)
    with_blanks = translator.evaluate(SOURCES, [""] * 60, more_references=[REFERENCES])
    assert with_blanks == translator.evaluate(SOURCES, REFERENCES)
    with pytest.raises(mt.UserError, match="takes lists"):
        translator.evaluate(SOURCES, REFERENCES, more_references=REFERENCES)


def test_the_worst_sentences(cli, run, test):
    scores = mt.Translator.load(run).evaluate(SOURCES, REFERENCES)
    pairs = zip(scores.translations, REFERENCES, strict=True)
    each = [sacrebleu.sentence_chrf(text, [reference]).score for text, reference in pairs]
    worst = scores.worst(3)
    assert [e.chrf for e in worst] == sorted(each)[:3] == [each[e.line - 1] for e in worst]
    assert f"Line {worst[0].line}, " in cli("evaluate", run, "--test", *test, "--worst", 3)[1]
    assert vars(scores) == asdict(scores) and pickle.loads(pickle.dumps(scores)).worst(3) == worst


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("compare RUN short", "short has 59 lines, but the test set has 60"),
        ("compare RUN gone.de", "no run, and no file of translations, called gone.de"),
        ("compare", "Name the runs"),
        ("compare RUN --to de", "--to is for a published model"),
        ("compare RUN --examples=-1", "--examples must be"),
        ("evaluate RUN --save new --reference short", "short has 59 lines"),
        ("evaluate RUN --save test.de", "also an input. Choose another --save"),
        ("evaluate RUN --save more --reference more", "also an input"),
        ("evaluate RUN --save more --tokenize nope", "--tokenize must be"),
        ("evaluate RUN --save gone/new", "Cannot write"),
        ("evaluate RUN --save=-", "--save takes a file"),
        ("evaluate RUN --prefix a", "--prefix is for T5"),
        ("evaluate RUN --worst=-1", "--worst must be"),
    ],
)
def test_a_mistake_changes_nothing(command, complaint, cli, run, test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mt.Translator, "search_ids", None)  # and is found before any translating
    write(tmp_path / "short", REFERENCES[1:])
    write(tmp_path / "more", REFERENCES)
    before = contents(tmp_path)
    status, out, err = cli(*(run if w == "RUN" else w for w in command.split()), "--test", *test)
    assert (status, out) == (1, "") and complaint in err and contents(tmp_path) == before


def test_too_large_a_test_set_is_refused():
    with pytest.raises(mt.UserError, match="2 to 30,000 test sentences"):
        mt.compare([["a"] * 30_001], ["a"] * 30_001, ["a"] * 30_001)


def test_long_work_shows_progress(cli, run, test, monkeypatch):
    assert "done" not in cli("evaluate", run, "--test", *test)[2]
    monkeypatch.setattr(progress, "_LINE_EVERY", 0)
    for command in ("evaluate", "compare", "score"):
        assert "60 of 60 sentences done." in cli(command, run, "--test", *test)[2]
    assert "60 sentences done." in cli("translate", run, "-i", test[0])[2]


@pytest.mark.parametrize(
    ("against", "key"), [("steps", "step"), ("tokens", "target_tokens"), ("time", "seconds")]
)
def test_curves_of_several_runs(against, key, cli, run, train, tmp_path):
    other = train("_$a^$", valid_every=5, max_steps=20, quiet=True)
    figure = mt.plots.curves([run, other], against=against)
    first, _, second, validation = figure.axes[0].lines
    for line, folder in ((first, run), (second, other)):
        assert list(line.get_xdata()) == [row[key] for row in metrics(folder) if "loss" in row]
    assert validation.get_xdata()[0] == pytest.approx(second.get_xdata()[0] / 2)  # step 5
    assert figure.legends[0].get_texts()[1].get_text().endswith("_$a^$")
    picture = tmp_path / "curves.png"
    assert "vocabularies differ" in cli("plot", "curves", run, other, "-o", picture)[2]
    assert picture.read_bytes().startswith(b"\x89PNG")
