"""Which packages the offline machine has, and which travel. Their bounds are pyproject.toml's."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]
PYTHON = "3.12"
_MACHINE = {"python_version": PYTHON, "python_full_version": f"{PYTHON}.0", "extra": ""}
_MACHINE |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}

# Assumed to be on the machine, beside PyTorch and CUDA 13.0; with the version, where it is known.
PRESENT: dict[str, str | None] = {
    "attrs": None,
    "cuda-toolkit": "13.0",
    "cupy-cuda13x": "14.2.0",
    "filelock": None,
    "huggingface-hub": "1.33.0",
    "hypothesis": None,
    "lxml": None,  # sacrebleu needs it too
    "markdown-it-py": None,  # rich needs it too
    "matplotlib": None,
    "ml-dtypes": None,
    "numba": None,
    "numpy": "2.5.2",
    "packaging": None,
    "psutil": None,
    "pygments": None,
    "pytest": None,
    "pytest-xdist": None,
    "rich": None,
    "sacrebleu": None,
    "safetensors": "0.8.0",
    "sentencepiece": "0.2.2",
    "threadpoolctl": None,
    "tokenizers": "0.23.2",
}
# With a pinned version, or None for the newest within our bounds.
PACKED: dict[str, str | None] = {
    "cyclopts": None,
    "docstring-parser": None,  # for cyclopts
    "rich-rst": None,  # for cyclopts
    "flask": None,
    "blinker": None,  # for flask
    "click": None,  # for flask
    "itsdangerous": None,  # for flask
    "jinja2": None,  # for flask
    "markupsafe": None,  # for flask
    "werkzeug": None,  # for flask
    "greenlet": None,
    "ijson": None,
    "langcodes": None,
    "language-data": None,
    "marisa-trie": None,  # for language-data
    "openpyxl": None,
    "et-xmlfile": None,  # for openpyxl
    "platformdirs": None,
    "sentencex": None,
    # These must agree with one another, so the machine's own versions are not relied on. It must
    # have some numba-cuda, though: Python runs its start-up hook only from site-packages.
    "numba-cuda": "0.30.4",
    "cuda-core": None,
    "cuda-bindings": "13.5.1",
    "cuda-pathfinder": None,
    "nvidia-nvvm": "13.0.88",  # the machine's nvJitLink is 13.0, and rejects any later one's PTX
}
_UNUSED = {"uv"}  # of the test extra, what no `gpu` test uses


def applicable(lines: Iterable[str]) -> list[Requirement]:
    """Those of these requirements that hold on the machine."""
    return [r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate(_MACHINE)]


def requirements() -> list[Requirement]:
    """What the `gpu` tests and the benchmark need."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    found = applicable([*project["dependencies"], *extras["cuda13"], *extras["test"]])
    return [requirement for requirement in found if requirement.name not in _UNUSED]


def problems(needed: Iterable[Requirement], packed: dict[str, str | None] = PACKED) -> list[str]:
    """Each requirement that the machine would not meet."""
    versions, found = PRESENT | packed, []
    for requirement in needed:
        if (name := canonicalize_name(requirement.name)) not in versions:
            found.append(f"{name} is neither in PACKED nor in PRESENT")
        elif (version := versions[name]) and version not in requirement.specifier:
            found.append(f"{name} {version} is outside {requirement.specifier}")
    return found


def downloads(needed: Iterable[Requirement]) -> list[str]:
    """What to ask pip for."""
    bounds = {name: SpecifierSet(f"=={pin}" if pin else "") for name, pin in PACKED.items()}
    for requirement in needed:
        if (name := canonicalize_name(requirement.name)) in bounds:
            bounds[name] &= requirement.specifier
    return [f"{name}{specifier}" for name, specifier in bounds.items()]
