"""A user's model is tried and trained on "cuda", and its run then opens on the CPU."""

import pytest

import minitransformer as mt
from tests.corpus import metrics
from tests.cuda import toys
from tests.tasks.common.own_parts import Recurrent, TwoPasses

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("model", "keywords"), [(Recurrent, {}), (TwoPasses, {"fresh": False})])
def test_it_learns_the_same_as_on_the_cpu(card, model, keywords, tmp_path, capsys):
    settings = toys.settings(tmp_path) | {"model": model, "set": keywords, "precision": "float32"}
    mt.train(out=tmp_path / "cuda", device="cuda", **settings | {"quiet": False})
    assert ("fresh_dropout" in capsys.readouterr().err) == (model is TwoPasses)
    mt.train(out=tmp_path / "cpu", device="cpu", **settings)
    ours, theirs = (metrics(tmp_path / run)[-1]["valid_loss"] for run in ("cuda", "cpu"))
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert type(mt.Translator.load(tmp_path / "cuda", model=model, device="cpu").model) is model
