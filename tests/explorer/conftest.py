import pytest

import minitransformer as mt
from tests.corpus import MICRO


@pytest.fixture(scope="session")
def deep(corpus, tmp_path_factory):
    """A run with two layers in each stack, which has learned a little."""
    out = tmp_path_factory.mktemp("explored") / "deep"
    changes = {"layers": 2, "d_model": 32, "vocab_size": 1000, "lr": 0.01}
    mt.train(
        out=out, train=corpus, quiet=True, **MICRO | changes | {"max_steps": 160}, valid_every=80
    )
    return out


@pytest.fixture
def translator(deep):
    return mt.Translator.load(deep, device="cpu")
