"""Fixtures for every test: a made-up corpus and one small trained run."""

import os
import shutil

import filelock
import pytest
from hypothesis import settings

import minitransformer as mt
from minitransformer.cli import main
from tests.corpus import MICRO, PAIRS, write_aligned
from tests.manual import ROOT, Shell, install_and_run_demo

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def cli(capsys):
    def cli(*words):
        try:
            main([str(word) for word in words])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return cli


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


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A folder with the installed wheel and the demo's run, made once for all the workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    with filelock.FileLock(f"{folder}.lock"):
        if not (folder / "demo.txt").exists():
            install_and_run_demo(folder)
    return folder


@pytest.fixture
def after_demo(demo, tmp_path):
    """A shell in a folder of its own, which holds runs/demo and examples/."""
    shutil.copytree(demo / "home", tmp_path / "home")
    shutil.copytree(ROOT / "examples", tmp_path / "home/examples")
    return Shell(demo / "site", tmp_path / "home")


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
