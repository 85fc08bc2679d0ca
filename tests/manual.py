"""Running the manual's examples as a reader would: from a built wheel, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


@dataclass
class Shell:
    """Runs a command in `home`, with the wheel's copy of the package first on the path."""

    site: Path
    home: Path

    def __call__(self, command):
        path = [str(self.site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
        environment = os.environ | {"PYTHONPATH": str(self.site), "PATH": os.pathsep.join(path)}
        where = {"cwd": self.home, "env": environment}
        done = subprocess.run(command, shell=isinstance(command, str), capture_output=True, **where)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()


def install_and_run_demo(folder):
    """Leaves site/, home/ with the demo's run in it, and what the demo printed in demo.txt."""
    shutil.rmtree(folder, ignore_errors=True)
    source, shell = folder / "source", Shell(folder / "site", folder / "home")
    for name in ("minitransformer", "kernels"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = "-m", "pip", "install", "-q", "--no-deps", "--target", shell.site, source
    subprocess.run([sys.executable, *install], check=True)
    shell.home.mkdir()
    where = "import minitransformer_kernels as k; print(k.__file__)"
    assert str(shell.site) in shell([sys.executable, "-c", where])
    (folder / "demo.txt").write_bytes(shell("minitransformer demo").encode())
