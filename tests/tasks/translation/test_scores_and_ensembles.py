"""The log-probabilities of given pairs, and several models as one."""

import math

import numpy as np
import pytest

import minitransformer as mt
from tests.corpus import PAIRS, write_aligned

SOURCES, TARGETS = ([pair[side] for pair in PAIRS[:12]] for side in (0, 1))


@pytest.fixture
def members(run):
    """One that has learned, and one of another shape that has not."""
    first = mt.Translator.load(run)
    shape = {"layers": 2, "d_model": 8, "positions": "rope", "max_length": 40}
    config = mt.ModelConfig(vocab_size=len(first.tokenizer), **shape)
    return first, mt.Translator(mt.Transformer(config, np.random.default_rng(0)), first.tokenizer)


def test_a_score_is_the_models_own_loss(cli, run, tmp_path):
    translator, pairs = mt.Translator.load(run), [*PAIRS[:12], ("", "Der Hund"), ("The dog", "")]
    encode, files = translator.tokenizer.encode, write_aligned(tmp_path, pairs)
    want = [-translator.model.loss(mt.Batch.of(encode([s]), encode([t]))).item() for s, t in pairs]
    printed = cli("score", run, "--test", *files)[1].split()
    assert list(map(float, printed)) == pytest.approx(want, abs=1e-4)
    rows = [
        r.split("\t") for r in cli("score", run, "--test", *files, "--per-token")[1].split("\n")
    ]
    first = [row for row in rows if row[0] == "1"]
    assert [row[2] for row in first] == translator.tokenizer.pieces([*encode(TARGETS[:1])[0], 3])
    assert sum(float(row[1]) for row in first) == pytest.approx(want[0], abs=1e-4)


def test_a_pair_that_is_too_long_gets_no_number(run, capsys):
    translator = mt.Translator.load(run)
    scores = translator.score(["The dog", "dog " * 60, "The dog"], ["Der Hund"] * 3)
    assert math.isnan(scores[1]) and scores[0] == pytest.approx(scores[2]) and scores[0] < 0
    assert "scores nan (line 2" in capsys.readouterr().err and translator.score([], []) == []
    with pytest.raises(mt.UserError, match="2 sources cannot pair with 1 targets"):
        translator.score(["a", "b"], ["c"])


def test_an_ensemble_averages_probabilities(members):
    ensemble, tokenizer = mt.Translator.ensemble(members), members[0].tokenizer
    for source in SOURCES[:3]:
        ids, output = tokenizer.encode([source]), []
        while len(output) < 40 and 3 not in output:
            batch = mt.Batch.of(ids, [np.array(output, "i4")])
            p = sum(mt.ops.softmax(member.model(batch)).data[0, -1] for member in members)
            p[[0, 1, 2] if output else [0, 1, 2, 3]] = 0
            output.append(int(p.argmax()))
        assert ensemble.translate([source], beam=1) == [tokenizer.decode(output)]
    each = [[p for _, p in m.score_tokens(SOURCES, TARGETS)[0]] for m in (*members, ensemble)]
    np.testing.assert_allclose(np.exp(each[2]), np.exp(each[:2]).mean(0), rtol=1e-5)


def test_an_ensemble_of_one_model_twice_is_that_model(cli, run, corpus, members):
    twice = mt.Translator.ensemble([members[0]] * 2).n_best(SOURCES)
    for found, want in zip(twice, members[0].n_best(SOURCES), strict=True):
        assert [s.text for s in found] == [s.text for s in want]
        assert [s.score for s in found] == pytest.approx([s.score for s in want], abs=1e-4)
    command = "translate", run, "-i", corpus[0], "--beam", 1
    assert cli(*command, "--ensemble", run)[1] == cli(*command)[1] != ""


def test_the_commands_use_every_member(cli, run, members, tmp_path):
    members[1].save(other := tmp_path / "other")
    files, want = write_aligned(tmp_path, PAIRS[:12]), mt.Translator.ensemble([run, other])
    lines = cli("translate", run, "--ensemble", other, "-i", files[0], "--n-best", 1)[1]
    scores = [float(line.split("\t")[1]) for line in lines.splitlines()]
    assert scores == pytest.approx([found[0].score for found in want.n_best(SOURCES, 1)], abs=1e-3)
    assert scores != pytest.approx([f[0].score for f in members[0].n_best(SOURCES, 1)], abs=0.1)
    bleu = want.evaluate(SOURCES, TARGETS).bleu
    assert f"BLEU {bleu:.2f}" in cli("evaluate", run, "--ensemble", other, "--test", *files)[1]


def test_what_an_ensemble_refuses(cli, run, train, corpus, tmp_path):
    other, output = train(quiet=True), tmp_path / "out"
    for flags, complaint in (
        ([other, "-o", output], f"one vocabulary, but {other} has another"),
        ([run, "--model", "gone.py:Mine"], "gone.py"),
        ([other, "-o", other / "tokens.bin"], "part of a run"),
        ([run, "--shortlist"], "leave --shortlist out"),
        ([other, "-o", other / "config.json"], "part of a run"),
    ):
        status, _, err = cli("translate", run, "-i", corpus[0], "--ensemble", *flags)
        assert status == 1 and complaint in err and not output.exists()
    ensemble = mt.Translator.ensemble([run, run])
    for call in (ensemble.attention, ensemble.save):
        with pytest.raises(mt.UserError, match="members"):
            call(str(output))
    with pytest.raises(mt.UserError, match="takes a list"):
        mt.Translator.ensemble(run)
    with pytest.raises(mt.UserError, match="cannot hold another"):
        mt.Translator.ensemble([ensemble, run])
