"""Building other environments with uv."""

import subprocess
import sys

import pytest


def uv(*arguments, given=None):
    command = [sys.executable, "-m", "uv", "--quiet", "--no-config", *map(str, arguments)]
    return subprocess.run(command, input=given, capture_output=True, text=True)


def succeed(done):
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return done.stdout


def need_the_index():
    pytest.importorskip("uv")
    if uv("pip", "compile", "--refresh", "--python", sys.executable, "-", given="uv").returncode:
        pytest.skip("the package index cannot be reached")
