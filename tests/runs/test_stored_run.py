"""A run of format 1, as it was written then. It must open whole for ever: never regenerate it."""

import json
import shutil
from pathlib import Path

import pytest

import minitransformer as mt
from tests.corpus import metrics

STORED = Path(__file__).parent.parent / "stored"
EXPECTED = json.loads((STORED / "format-1.json").read_bytes())


def test_it_translates_as_it_did():
    translator = mt.Translator.load(STORED / "format-1", device="cpu")
    found = [best for (best,) in translator.n_best(EXPECTED["sources"], 1)]
    assert [t.text for t in found] == EXPECTED["translations"]
    assert [t.score for t in found] == pytest.approx(EXPECTED["scores"], abs=1e-3)


def test_it_resumes_as_it_did(tmp_path):
    run = shutil.copytree(STORED / "format-1", tmp_path / "run")
    before = metrics(run)
    data = STORED / "format-1.tsv"
    mt.train(out=run, resume=True, train=data, valid=data, max_steps=before[-1]["step"] + 10)
    *old, new = metrics(run)
    assert old == before
    assert new["loss"] == pytest.approx(EXPECTED["next_loss"], abs=1e-3)
    assert new["target_tokens"] == EXPECTED["next_target_tokens"]
