"""Finding a user's class by name, and reading and storing its keywords."""

import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.errors import UserError
from minitransformer.user_code import check_keywords, find, read_keywords, write_keywords


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [p for p in sys.path if not Path(p, "mine.py").exists()])
    (tmp_path / "mine.py").write_text("size = 3\ndef double(x):\n    return 2 * x\n")
    sys.modules.pop("mine", None)  # another test's
    yield tmp_path
    for name in ("mine", "neighbour", "needy"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("name", "result"), [("ABS", 4), ("mine.py:double", -8), ("mine:double", -8)]
)
def test_each_form_of_name(here, name, result):
    assert find(name, "--model", {"abs": abs})(-4) == result


def test_a_file_runs_once_until_it_is_edited_and_can_import_its_neighbours(here):
    (here / "far").mkdir()
    (here / "far/neighbour.py").write_text("factor = 5\n")
    for factor in (1, 2):
        (here / "far/a:b.py").write_text(
            f"import neighbour\nf = lambda: {factor} * neighbour.factor"
        )
        found = find("far/a:b.py:f", "--model", {})
        assert found() == 5 * factor and find("far/a:b.py:f", "--model", {}) is found


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py", "must be abs, FILE.py:NAME or MODULE:NAME"),
        ("", "must be abs"),
        ("lost.py:f", "cannot read lost.py"),
        ("a\0.py:f", "must be abs"),
        ("lost.deep:f", "no module called lost.deep"),
        ("far/mine:f", "neither a module's name nor a file"),
        ("mine.py:doubel", "Did you mean double"),
        ("mine.py:size", "no class or function called size"),
    ],
)
def test_a_wrong_name(here, name, message):
    with pytest.raises(UserError, match=message):
        find(name, "--model", {"abs": abs})


@pytest.mark.parametrize("name", ["needy.py:f", "needy:f"])
def test_a_fault_in_the_users_file_is_theirs_to_see_every_time(here, name):
    (here / "needy.py").write_text("def f(): ...\nimport not_installed_anywhere\n")
    for _ in range(2):
        with pytest.raises(ModuleNotFoundError, match="not_installed_anywhere"):
            find(name, "--model", {})


def test_values_are_read_as_python_or_toml_and_never_run():
    typed = ["a=8", "b-c = 1e-3", "d=true", "e=None", "f=relu", "g=[1, 2]", "h=exit(1)", "a=9"]
    wanted = {"a": 9, "b_c": 1e-3, "d": True, "e": None, "f": "relu", "g": [1, 2], "h": "exit(1)"}
    assert read_keywords(typed) == wanted
    assert write_keywords({"b": np.int64(2), "a": "x"}) == write_keywords(["a='x'", "b=2"])


ATOMS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=5)


@given(ATOMS | st.sampled_from(["true", "inf", "8", float("inf")]) | st.tuples(ATOMS, ATOMS))
@pytest.mark.slow
def test_a_stored_value_reads_back_the_same(value):
    assert repr(read_keywords(write_keywords({"key": value}))) == repr({"key": value})


@pytest.mark.parametrize("keywords", [["window"], ["1x=2"], {"f": abs}, {"a": np.ones(2)}, 7])
def test_what_a_run_cannot_store(keywords):
    with pytest.raises(UserError, match="--set"):
        read_keywords(keywords)


@pytest.mark.parametrize(
    ("function", "keywords", "message"),
    [
        (lambda config, rng, window=8: 0, {"widow": 1}, "Did you mean 'window'"),
        (lambda config, rng: 0, {"rng": 1}, r"only \(config, rng\)"),
        (lambda config, rng, window: 0, {}, "Give --set window=VALUE"),
        (lambda config: 0, {}, r"cannot be called as Mine\(config, rng"),
    ],
)
def test_keywords_that_do_not_fit(function, keywords, message):
    with pytest.raises(UserError, match=message):
        check_keywords(function, "Mine", keywords)
