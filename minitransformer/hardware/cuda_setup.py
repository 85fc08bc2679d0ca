"""What CUDA software this machine has, and the fix for each way in which it can be wrong.

Three parts must agree: NVIDIA's driver, CuPy (arrays and cuBLAS), and numba-cuda (the compiler of
our kernels). Packages built for CUDA 12 run on a driver for CUDA 13, but not the reverse.
"""

import importlib.util
import re
import sys
from importlib import metadata

from minitransformer.hardware.gpu import (
    Card,
    compute_capability,
    current_card,
    driver_version,
    try_card,
)

__all__ = [
    "Card",
    "bf16_lacks",
    "card_problem",
    "compiler_problem",
    "current_card",
    "driver_version",
    "has_cupy",
    "installed",
    "installed_cupys",
    "means_no_card",
    "setup_problem",
    "trial_problem",
]

_CUPYS = {"cupy-cuda11x": 11, "cupy-cuda12x": 12, "cupy-cuda13x": 13, "cupy": None}  # and its CUDA
_FIRST_DRIVER = {12: 525, 13: 580}  # the oldest driver release for each CUDA
_FIRST_CARD_OF_13 = 75  # CUDA 13 cannot compile for Volta, Pascal or Maxwell
# The package that turns a kernel into PTX, and the one that assembles the PTX.
_COMPILERS = {
    12: ("nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12"),
    13: ("nvidia-nvvm", "nvidia-nvjitlink"),
}
_COMPILERS_OF_13 = [*_COMPILERS[13], "nvidia-cuda-nvrtc"]
_BINDINGS_FOR_NEW_CORE = {12: (12, 9, 8), 13: (13, 5)}  # cuda-core 1.3 raises on older ones
_DRIVER_PAGE = "https://www.nvidia.com/drivers"
_ON_MACOS = sys.platform == "darwin"
_NO_CUDA = "macOS has no CUDA: use --device cpu."
_NO_DRIVER = "No NVIDIA driver was found."
_NO_CARD = "The driver sees no card. Check `nvidia-smi`, and CUDA_VISIBLE_DEVICES if set."


def installed(package: str) -> str | None:
    """The version of a package, found without importing it."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def installed_cupys() -> list[str]:
    return [package for package in _CUPYS if installed(package)]


def has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def card_problem() -> str | None:
    """Why CuPy cannot compute on a GPU here and what to do about it, or None if it can."""
    return setup_problem() or trial_problem()


def means_no_card(problem: str) -> bool:
    """Whether a problem is just that of a machine with no GPU, where there is nothing to fix."""
    return problem.startswith((_NO_CUDA, _NO_DRIVER, _NO_CARD))


def setup_problem() -> str | None:
    """The part of `card_problem` that shows without opening the card."""
    driver = driver_version()
    if driver is None and _ON_MACOS:
        return _NO_CUDA
    if driver is None:
        then = "" if has_cupy() else f" Then {_install(13)}."
        return (
            f"{_NO_DRIVER} If this machine has an NVIDIA card, install driver "
            f"{_FIRST_DRIVER[13]} or later from {_DRIVER_PAGE} (in Docker, add --gpus all).{then}"
        )
    if driver[0] < 12:
        return (
            f"The NVIDIA driver runs only CUDA {driver[0]}.{driver[1]}. "
            f"Install driver {_FIRST_DRIVER[12]} or later from {_DRIVER_PAGE}."
        )
    if problem := _cupy_problem():
        return problem
    try:
        current_card()
    except Exception as error:  # CuPy and each library under it have their own kinds
        return _explain(error)
    return None


def trial_problem(*, apart: bool = False) -> str | None:
    """The part of `card_problem` that shows only by computing. `apart` is that of `try_card`."""
    try:
        try_card(apart=apart)
    except Exception as error:
        return _explain(error)
    return None


def compiler_problem() -> str | None:
    """Why our kernels cannot be compiled for this machine and what to do, or None if they can."""
    limit, version = _limit(), installed("numba-cuda")
    if limit and installed("nvidia-nvvm"):
        return (
            f"numba-cuda has the CUDA 13 compiler, but {limit}. To fix that, "
            f"run `pip uninstall -y {' '.join(_COMPILERS_OF_13)}`, then {_install(12)}."
        )
    if version is None:
        fault: str | None = "numba-cuda is not installed"
    elif not version.startswith("0.30."):
        fault = f"numba-cuda is {version}, and 0.30 is needed"
    else:
        fault = _version_clash()
    return f"{fault}. To fix that, {_install(_suitable_cuda())}." if fault else None


def bf16_lacks() -> str | None:
    """The package that CuPy needs for bf16 and does not have."""
    if not installed("ml_dtypes"):
        return "the package ml_dtypes (`pip install ml_dtypes`)"
    if () < _release("numpy") < (2, 1, 2):
        return f'NumPy 2.1.2 or later, not {installed("numpy")} (`pip install "numpy>=2.1.2,<2.6"`)'
    return None


def _cupy_problem() -> str | None:
    """What the names and versions of the installed packages give away."""
    if not has_cupy():
        return f"CuPy is not installed. To fix that, {_install(_suitable_cuda())}."
    cupys, limit = installed_cupys(), _limit()
    unwanted = [*cupys, *(name for name in _COMPILERS_OF_13 if limit and installed(name))]
    replace = f"run `pip uninstall -y {' '.join(unwanted)}`, then {_install(12 if limit else 13)}"
    if len(cupys) > 1:
        return f"Several CuPy packages have overwritten one another. To fix that, {replace}."
    built_for = _CUPYS[cupys[0]] if cupys else None
    if built_for == 11:
        return f"CuPy is built for CUDA 11, which is too old. To fix that, {replace}."
    if built_for == 13 and limit:
        fix = "To fix that," if _old_card() else f"Install driver {_FIRST_DRIVER[13]} or later, or"
        return f"CuPy is built for CUDA 13, but {limit}. {fix} {replace}."
    return None


def _version_clash() -> str | None:
    """Versions that pip accepts together, but with which no kernel compiles."""
    bindings = _release("cuda-bindings")
    if not bindings or bindings[0] not in _COMPILERS:
        return None
    if _release("cuda-core") >= (1, 3) and bindings < _BINDINGS_FOR_NEW_CORE[bindings[0]]:
        return f"{_named('cuda-core')} does not work with {_named('cuda-bindings')}"
    compiler, assembler = _COMPILERS[bindings[0]]
    if _release(compiler)[:2] > _release(assembler)[:2] > ():
        return f"{_named(assembler)} cannot assemble what {_named(compiler)} compiles"
    return None


def _explain(error: Exception) -> str:
    reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    if "NoDevice" in reason:
        return _NO_CARD
    if "DevicesUnavailable" in reason:
        return "Another process holds the card, which serves one at a time. `nvidia-smi` lists it."
    if "OutOfMemory" in reason or "MemoryAllocation" in reason:
        return "The card's memory is full. `nvidia-smi` lists the programs that hold it."
    if "DriverMismatch" in reason:
        return "The NVIDIA driver was updated while it was running. Restart the machine."
    fix = _install(_suitable_cuda())
    return f"CuPy failed ({reason}). To install the libraries that it needs, {fix}."


def _limit() -> str | None:
    """What holds this machine to CUDA 12."""
    if (driver := driver_version()) is None:
        return None
    if capability := _old_card():
        return f"the card is sm_{capability}, and CUDA 13 needs sm_{_FIRST_CARD_OF_13} or later"
    return "the driver runs only CUDA 12" if driver[0] <= 12 else None


def _old_card() -> int | None:
    capability = compute_capability()
    return capability if capability and capability < _FIRST_CARD_OF_13 else None


def _suitable_cuda() -> int:
    """Stay with CUDA 12 if CuPy is built for it, because two CuPys break each other."""
    return 12 if _limit() or installed("cupy-cuda12x") else 13


def _release(package: str) -> tuple[int, ...]:
    """(13, 0, 3) for version 13.0.3, and () for a package that is not installed."""
    return tuple(map(int, re.findall(r"\d+", installed(package) or "")[:3]))


def _named(package: str) -> str:
    return f"{package} {installed(package)}"


def _install(cuda: int) -> str:
    return f'run `pip install ".[cuda{cuda}]"` in your clone of minitransformer'
