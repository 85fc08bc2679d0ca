"""Writing .whl/: the wheels, Multi30k, and the script that runs on the offline machine."""

import os
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import cyclopts
from packaging.utils import parse_wheel_filename

from gpu_pack import packages
from gpu_pack.packages import ROOT
from minitransformer.files import cache_folder

_PLATFORMS = ("manylinux_2_28", "manylinux_2_24", "manylinux2014", "manylinux2010")
_CORPUS = [f"{s}.{side}" for s in ("train", "val", "test_2016_flickr") for side in ("en", "de")]


def _corpus(given: Path | None) -> list[Path]:
    folder = given or cache_folder() / "multi30k"
    found = [[p for p in (folder / n, folder / f"{n}.gz") if p.is_file()] for n in _CORPUS]
    if all(found):
        return [paths[-1] for paths in found]
    if given:
        sys.exit(f"{given} lacks {_CORPUS[found.index([])]}.")
    print("Multi30k is not in the cache, so it is left out. Give --multi30k FOLDER.")
    return []


def _refuse(problems: list[str]) -> None:
    if problems:
        sys.exit(f"Update tools/gpu_pack/packages.py: {'; '.join(problems)}.")


def _download(pack: Path) -> None:
    wanted = packages.downloads(packages.requirements())
    command = [sys.executable, "-m", "pip", "download", "-q", "--disable-pip-version-check"]
    command += ["--no-deps", "--only-binary=:all:", f"--python-version={packages.PYTHON}"]
    command += ["--implementation=cp", *(f"--platform={name}_x86_64" for name in _PLATFORMS)]
    if subprocess.run([*command, f"--dest={pack}", *wanted]).returncode:
        sys.exit("pip could not download the wheels.")

    versions, theirs = {}, []  # pip was told to ignore what the wheels themselves need
    for wheel in pack.glob("*.whl"):
        name, version, *_ = parse_wheel_filename(wheel.name)
        versions[name] = str(version)
        with zipfile.ZipFile(wheel) as files:
            (metadata,) = (n for n in files.namelist() if n.endswith(".dist-info/METADATA"))
            theirs += message_from_bytes(files.read(metadata)).get_all("Requires-Dist", [])
    _refuse(packages.problems(packages.applicable(theirs), versions))


def _drop_programs(wheel: Path) -> None:
    """Over half of NVVM's wheel is nvcc's own front end, which Numba never runs."""
    smaller = wheel.with_suffix(".new")
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(smaller, "w") as new:
        for item in old.infolist():
            if "/bin/" not in item.filename:
                new.writestr(item, old.read(item), zipfile.ZIP_DEFLATED, 3)
    smaller.replace(wheel)


def _project_files() -> list[Path]:
    listing = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT)
    return [path for name in listing.split(b"\0") if (path := ROOT / os.fsdecode(name)).is_file()]


def main(into: Path = ROOT, /, *, multi30k: Path | None = None, max_mib: int = 64) -> None:
    """Pack for an offline machine. There, `LOGS=FOLDER bash .whl/run.sh [COMMAND...]` runs it.

    Parameters
    ----------
    into
        Where to make .whl/. Outside the project, it gets a copy of the project too.
    multi30k
        A folder with Multi30k's files; the variable MULTI30K, or the cache's, if unset.
    max_mib
        Fail if the project and the pack together are larger.
    """
    if not into.is_dir():
        sys.exit(f"{into} is not a folder.")
    given = multi30k or os.environ.get("MULTI30K")
    corpus, pack = _corpus(Path(given) if given else None), into.resolve() / ".whl"
    if any(pack in path.resolve().parents for path in corpus):
        sys.exit(f"{pack} is made afresh, so Multi30k must come from elsewhere.")
    _refuse(packages.problems(packages.requirements()))
    shutil.rmtree(pack, ignore_errors=True)
    pack.mkdir()
    (pack / ".gitignore").write_text("*\n")
    _download(pack)
    _drop_programs(next(pack.glob("nvidia_nvvm-*.whl")))

    project = _project_files()
    for path in corpus:
        (pack / "multi30k").mkdir(exist_ok=True)
        shutil.copyfile(path, pack / "multi30k" / path.name)
    for path in project if pack.parent != ROOT else []:
        copy = pack / "project" / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    shutil.copy(Path(__file__).with_name("run.sh"), pack)

    files = [*pack.rglob("*"), *(project if pack.parent == ROOT else [])]
    size = sum(path.stat().st_size for path in files if path.is_file()) / 2**20
    print(f"Wrote {pack}. With the project, that is {size:.1f} MiB to copy.")
    if size > max_mib:
        sys.exit(f"That is more than --max-mib {max_mib}.")


cyclopts.App(name="pack-for-gpu", default_command=main, version_flags=[])()
