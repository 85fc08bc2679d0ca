"""Fixtures for every test: a made-up corpus and one small trained run."""

import pytest
from hypothesis import settings

import minitransformer as mt
from tests.corpus import MICRO, PAIRS, write_aligned

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_aligned(tmp_path_factory.mktemp("corpus"), PAIRS)


@pytest.fixture
def train(corpus, tmp_path):
    """Train a very small model into tmp_path / name, and return that folder."""

    def train(name="run", **changes):
        mt.train(out=tmp_path / name, **{"train": corpus, **MICRO, **changes})
        return tmp_path / name

    return train


@pytest.fixture(scope="session")
def run(corpus, tmp_path_factory):
    """A run that has learned a little. Copy it before changing it."""
    out = tmp_path_factory.mktemp("trained") / "run"
    changes = {"d_model": 32, "vocab_size": 1000, "max_steps": 240, "valid_every": 80, "lr": 0.01}
    mt.train(out=out, train=corpus, quiet=True, **MICRO | changes)
    return out


@pytest.fixture
def set_hub_offline(monkeypatch):
    """Switch Hugging Face's client offline or online, for this test."""
    # Before version 1 the client reads the flag only when it opens a session.
    reopen = getattr(pytest.importorskip("huggingface_hub.utils"), "reset_sessions", lambda: None)

    def switch(offline):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)
        reopen()

    yield switch
    reopen()
