"""Test and validation sentences that were trained on."""

import os
import shutil
import unicodedata

import pytest

import minitransformer as mt
from minitransformer.data.corpus import held_out_sources
from minitransformer.tasks.common.overlap import trained_on
from tests.corpus import MICRO, PAIRS, write_aligned

DISTINCT = list(dict(PAIRS).items())
FIRST, SECOND, THIRD = DISTINCT[:100], DISTINCT[100:130], DISTINCT[130:150]
QUICK = {"max_steps": 1, "vocab_size": 1000}


def sources(pairs):
    return [source for source, _ in pairs]


@pytest.mark.parametrize("cached", [True, False])
def test_extra_and_the_parents_pairs_count_but_held_out_ones_do_not(train, tmp_path, cached):
    extra = [*SECOND, ("The café.", "Das Café.")]
    files = {"train": write_aligned(tmp_path, FIRST), "extra": write_aligned(tmp_path, extra, "x")}
    parent = train("parent", **files, **QUICK)
    files = {"train": write_aligned(tmp_path, THIRD, "new"), "valid": files["extra"]}
    child = train("child", init_from=parent, **files, **QUICK)
    for run in () if cached else (parent, child):
        (run / "tokens.bin").unlink()
    held = list(held_out_sources(FIRST, seed=1))
    assert (len(held), trained_on(parent, held)) == (5, 0)
    assert trained_on(parent, sources(DISTINCT)) == 95 + 30
    assert trained_on(child, sources(DISTINCT)) == 95 + 30 + 20
    respelt = unicodedata.normalize("NFD", " The  café.")
    assert trained_on(parent, [respelt, respelt, "", "The café"]) == 2
    assert trained_on(parent, []) == trained_on(parent, [""]) == 0
    shutil.rmtree(parent)
    assert trained_on(child, sources(DISTINCT)) == 20


def test_what_cannot_be_known_is_none(train, tmp_path):
    data = write_aligned(tmp_path, FIRST)
    run = train(train=data, **QUICK)
    write_aligned(tmp_path, SECOND)
    assert trained_on(run, sources(FIRST)) == 95  # the cache still knows
    (run / "tokens.json").write_text("[")
    assert trained_on(run, sources(SECOND)) is None
    data[0].unlink()
    assert trained_on(run, sources(FIRST)) is None
    if hasattr(os, "mkfifo"):
        os.mkfifo(data[0])
        assert trained_on(run, sources(FIRST)) is None
    assert trained_on(tmp_path / "owner/published", ["A dog."]) is None


def test_a_parser_knows_its_sentences(tmp_path):
    trees = tmp_path / "trees.mrg"
    trees.write_text("".join(f"(S (NP (D the) (N dog{i})) (VP (V ran)))\n" for i in range(9)))
    mt.train_parser(out=tmp_path / "run", train=trees, valid=trees, **MICRO | QUICK)
    assert trained_on(tmp_path / "run", ["the dog3 ran", "ran the dog3"]) == 1
    (tmp_path / "run/tokens.bin").unlink()
    assert trained_on(tmp_path / "run", ["the dog3 ran", "ran the dog3"]) == 1
