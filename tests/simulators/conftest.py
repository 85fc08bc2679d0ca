import os
import platform
import shutil
import sys

import pytest


@pytest.fixture(scope="session")
def ptxsim_cache(tmp_path_factory):
    return os.environ.get("PTXSIM_CACHE") or str(tmp_path_factory.mktemp("ptxsim"))


@pytest.fixture(autouse=True)
def _supported(monkeypatch, ptxsim_cache):
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("gcc"):
        pytest.skip("needs x86-64 Linux and gcc")
    monkeypatch.setenv("PTXSIM_CACHE", ptxsim_cache)
