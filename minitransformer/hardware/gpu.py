"""Which card this process will use, and what can be learned of it without opening it.

A process opens a card by making a CUDA context on it. Nearly every call does that, down to CuPy's
`Device.use` and `Device.compute_capability`. Clusters often set exclusive-process mode, in which
the first context shuts out every other process, our own checks included. So the questions here
use only the device's number, properties and attributes, and the card is opened last.
"""

import ctypes
import importlib
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any, NamedTuple

__all__ = [
    "Card",
    "choose_card",
    "compute_capability",
    "current_card",
    "driver_version",
    "is_exclusive",
    "is_open",
    "open_card",
    "run_python",
    "try_card",
]

_MAJOR, _MINOR, _COMPUTE_MODE = 75, 76, 20  # device attributes, as numbered in cuda.h
_EXCLUSIVE_PROCESS = 3
_chosen: int | None = None  # a card that was asked for and has yet to be made current
_opened = False


class Card(NamedTuple):
    number: int  # among the visible cards
    name: str
    arch: str  # such as "sm_90"
    memory: int  # in bytes


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver can run, such as (13, 0), or None if there is no driver."""
    try:
        driver = _driver()
    except OSError:
        return None
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def choose_card(number: int) -> None:
    """Use this card from now on, but do not open it yet."""
    global _chosen, _opened
    _chosen, _opened = number, False


def current_card() -> Card:
    """The card that CuPy is using, or is about to."""
    number = _number()
    facts = _runtime().getDeviceProperties(number)
    arch = f"sm_{facts['major']}{facts['minor']}"
    return Card(number, facts["name"].decode(), arch, facts["totalGlobalMem"])


def compute_capability() -> int | None:
    """70 for sm_70, or None if no card answers. Without a working CuPy, the driver is asked."""
    with suppress(Exception):  # CuPy and each library under it have their own kinds
        return int(current_card().arch.removeprefix("sm_"))
    with suppress(OSError, AttributeError):
        driver, device, major, minor = _driver(), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        failed = (
            driver.cuInit(0)
            or driver.cuDeviceGet(ctypes.byref(device), _chosen or 0)
            or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
            or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
        )
        return None if failed else 10 * major.value + minor.value
    return None


def is_exclusive() -> bool:
    """Whether the card serves only one process at a time."""
    with suppress(Exception):  # with no card, whoever tries to open one hears why
        return _runtime().deviceGetAttribute(_COMPUTE_MODE, _number()) == _EXCLUSIVE_PROCESS
    return False


def is_open() -> bool:
    return _opened


def open_card() -> None:
    """Make the chosen card CuPy's current one. From here on, this process counts as holding it."""
    global _chosen, _opened
    if _chosen is not None:
        importlib.import_module("cupy").cuda.Device(_chosen).use()
    _chosen, _opened = None, True


def try_card(*, apart: bool = False) -> None:
    """Compute something, or raise. The sum needs CuPy's own compiler, and the product cuBLAS.

    With `apart`, another process tries first, and if it succeeds this one leaves the card closed.
    """
    global _opened
    if apart and not _opened:
        code = f"from {__name__} import *; choose_card({_number()}); try_card()"
        with suppress(OSError, subprocess.TimeoutExpired):
            if run_python("-c", code, timeout=60).returncode == 0:
                return
    open_card()
    _opened = False  # if what follows fails, we hold nothing
    ones = importlib.import_module("cupy").ones((2, 2), "float32")
    float((ones @ ones).sum())
    _opened = True


def run_python(*arguments: str, timeout: float, **variables: str) -> Any:
    """Run another interpreter on the very code that this one runs, and capture its output."""
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )


def _driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _runtime() -> Any:
    return importlib.import_module("cupy").cuda.runtime


def _number() -> int:
    return _runtime().getDevice() if _chosen is None else _chosen
