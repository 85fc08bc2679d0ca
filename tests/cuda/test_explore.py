"""A model that is on the card can be explored where it is."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.explorer.example import Example
from minitransformer.explorer.opening import open_subject
from minitransformer.explorer.views import answer
from tests.manual import ROOT


def leaves(value):
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [value]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [mt.Transformer, mt.T5])
def test_the_views_are_those_of_the_cpu(card, kind):
    tokenizer, found = (
        mt.Translator.load(ROOT / "tests/stored/format-1", device="cpu").tokenizer,
        [],
    )
    shape = {"layers": 1, "d_model": 8, "d_ff": 8, "heads": 2, "max_length": 5}
    config = mt.ModelConfig(vocab_size=len(tokenizer), positions="alibi", **shape)
    views = "overview", "attention", "prediction", "beam", "backward/0", "what_if/1"
    for device in ("cpu", "cuda"):
        model = kind(config, np.random.default_rng(0)).to(device)
        example = Example(open_subject(mt.Translator(model, tokenizer, kernels="plain")), "a", "e")
        found.append(leaves([answer(example, view) for view in views]))
    for ours, theirs in zip(*found, strict=True):
        assert ours == (theirs if isinstance(ours, str | None) else pytest.approx(theirs, abs=1e-4))
