"""The lowest version that we declare of each dependency really works."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.installing import need_the_index, succeed, uv

ROOT = Path(__file__).parent.parent


def lowest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for line in project["dependencies"] + project["optional-dependencies"]["pretrained"]:
        need = Requirement(line)
        (floor,) = (bound.version for bound in need.specifier if bound.operator == ">=")
        yield f"{need.name}[{','.join(need.extras)}]=={floor}"


@pytest.mark.slow
@pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="they have wheels for our lowest Python"
)
def test_the_demo_and_each_librarys_tests_pass_on_the_lowest_versions(tmp_path):
    need_the_index()
    python = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    succeed(uv("venv", "--python", sys.executable, tmp_path / "venv"))
    succeed(uv("pip", "install", "--python", python, *lowest(), "pytest-xdist", "hypothesis"))
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "kernels"))),
        "NUMBA_CACHE_DIR": str(tmp_path / "numba"),
    }

    def run(*arguments):
        command = [python, "-m", *arguments]
        return succeed(
            subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
        )

    report = run("minitransformer", "demo", "--device", "cpu", "--out", tmp_path / "demo")
    assert float(re.search(r"BLEU ([\d.]+)", report)[1]) > 90
    parts = "cli", "data", "pretrained", "tasks/translation/test_translator.py", "scoring"
    run("pytest", "-n0", "-x", "-p", "no:cacheprovider", *(f"tests/{part}" for part in parts))
