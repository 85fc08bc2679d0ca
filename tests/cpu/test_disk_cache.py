"""Work goes on, with one notice, when kernels cannot be read, cached or compiled."""

import errno
import os
import subprocess
import sys
import warnings
from itertools import product
from pathlib import Path

import numba
import numpy as np
import pytest
from minitransformer_kernels.cpu import disk_cache, jit, loss
from numba.core import caching

import minitransformer as mt
from minitransformer.backend import dispatch


def _fresh_kernel():
    """As a new process would see it."""

    def triple(x):
        return 3 * x

    return jit.kernel(triple)


def _work():
    """The notices, and how many of the two signatures were found on disk."""
    disk_cache._said.clear()
    with warnings.catch_warnings(record=True, action="always") as notices:
        kernel = _fresh_kernel()
        assert (kernel(2), kernel(0.5)) == (6, 1.5)
    return [str(notice.message) for notice in notices], kernel.stats.cache_hits.total()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "_said", [])
    return tmp_path


def _zeros_in_the_middle(content):
    start = len(content) // 4
    return content[:start] + bytes(64) + content[start + 64 :]


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        *product(["*.nbi", "*.nbc"], [lambda _: b"", lambda x: x[:-40]]),
        ("*.nbc", _zeros_in_the_middle),
    ],
)
def test_damage_costs_one_notice_and_is_repaired(folder, files, damage):
    assert _work() == ([], 0)
    for path in folder.rglob(files):
        path.write_bytes(damage(path.read_bytes()))
    (notice,), _ = _work()
    assert "damaged" in notice and str(folder) in notice
    _work()  # an index that is cleared for one signature has lost the other
    assert _work() == ([], 2)


def test_an_index_that_cannot_be_read_or_replaced(folder):
    _work()
    (index,) = folder.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    (notice,), _ = _work()
    assert "unreadable" in notice


def test_code_for_another_signature_is_not_run(folder):
    _work()
    first, second = folder.rglob("*.nbc")
    second.write_bytes(first.read_bytes())
    assert _work() == ([], 1)


def test_a_full_disk(folder, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", refuse)
    (notice,), _ = _work()
    assert "No space left" in notice
    assert [path for path in folder.rglob("*") if path.is_file()] == []


def test_no_folder_at_all(folder, monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    (notice,), _ = _work()
    assert "NUMBA_CACHE_DIR" in notice


@pytest.mark.parametrize("broken", [lambda *_: 1 / 0, lambda *_: 0.0], ids=["fails", "is wrong"])
def test_a_compiler_that_does_not_work_leaves_the_plain_ops(broken, monkeypatch, request):
    monkeypatch.setattr(loss, "_score", broken)
    for remembered in (dispatch.cpu_kernels, dispatch._twins):
        remembered.cache_clear()
        request.addfinalizer(remembered.cache_clear)
    with pytest.warns(UserWarning, match="plain NumPy ops") as notices:
        for _ in range(2):
            got = mt.ops.cross_entropy(mt.Tensor(np.zeros((1, 2), "f4")), np.array([0]))
    assert len(notices) == 1 and float(got) == pytest.approx(np.log(2))
    assert not dispatch.cpu_has_bf16()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "reason"),
    [
        ("import os; os.environ['NUMBA_DISABLE_JIT'] = '1'", "NUMBA_DISABLE_JIT"),
        ("import sys; sys.modules['numba'] = None", "numba"),
    ],
)
def test_training_and_translating_without_numba(first, reason, corpus, tmp_path):
    code = f"""{first}
import minitransformer as mt
from tests.corpus import MICRO
mt.train(out={str(tmp_path / "run")!r}, train={tuple(map(str, corpus))}, quiet=True, **MICRO)
print(len(mt.Translator.load({str(tmp_path / "run")!r}).translate(["A dog."])))"""
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=root)
    assert done.stdout == "1\n", done.stderr
    (notice,) = (line for line in done.stderr.splitlines() if "plain NumPy ops" in line)
    assert reason in notice
