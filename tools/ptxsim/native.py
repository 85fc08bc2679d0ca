"""Compiles the C runtime and instruction handlers, caching them on disk."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from .errors import BuildError

_RUNTIME = Path(__file__).parent / "runtime"
_loaded: dict[str, int] = {}


def cache_directory() -> Path:
    """Code is loaded from here, so it must belong to this user alone."""
    path = Path(
        os.environ.get("PTXSIM_CACHE") or Path(tempfile.gettempdir()) / f"ptxsim-{os.getuid()}"
    )
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o002:
        raise BuildError(
            f"{path} is writable by other users; set PTXSIM_CACHE to a private directory"
        )
    return path.resolve()


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


@functools.cache
def _compiler() -> tuple[str, ...]:
    flags = (
        "-std=gnu11 -O3 -shared -fPIC -ffp-contract=off "
        "-frounding-math -fno-math-errno -fno-trapping-math"
    )
    flags += (
        " -fwrapv -fno-strict-aliasing -fno-semantic-interposition "
        "-Werror=implicit-function-declaration"
    )
    cpu = Path("/proc/cpuinfo")
    if cpu.exists() and {"avx2", "fma", "bmi1", "bmi2"} <= set(cpu.read_text().split()):
        flags += " -mavx2 -mfma -mbmi -mbmi2 -mpopcnt"
    return (os.environ.get("PTXSIM_CC", "gcc"), *flags.split())


@functools.cache
def _version() -> str:
    return digest(*_compiler(), *(path.read_text() for path in sorted(_RUNTIME.glob("*.[ch]"))))


def _build(source: str, outputs: list[Path]) -> None:
    """Compile one library and publish it atomically under each name in `outputs`."""
    with tempfile.TemporaryDirectory(dir=cache_directory()) as scratch:
        library = Path(scratch) / "library.so"
        command = [*_compiler(), f"-I{_RUNTIME}", "-xc", "-", "-o", str(library), "-lm"]
        try:
            result = subprocess.run(
                command, input=source, capture_output=True, text=True, check=False
            )
        except FileNotFoundError:
            raise BuildError(
                f"ptxsim needs a C compiler; {command[0]!r} was not found (see PTXSIM_CC)"
            ) from None
        if result.returncode:
            raise BuildError(f"{command[0]} failed:\n{result.stderr[:4000]}")
        for output in outputs:
            os.link(library, Path(scratch) / "link")
            os.replace(Path(scratch) / "link", output)


@functools.cache
def runtime() -> ctypes.CDLL:
    path = cache_directory() / f"runtime-{_version()}.so"
    if not path.exists():
        _build(
            "".join(f'#include "{source.name}"\n' for source in sorted(_RUNTIME.glob("*.c"))),
            [path],
        )
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def _function(name: str, body: str) -> str:
    """In `body`, R(n) is flattened operand n of lane `l`."""
    used = sorted({int(n) for n in re.findall(r"\bR\((\d+)\)", body)})
    pointers = "".join(f"u64 *const r{n} = w->regs + in->op[{n}] * 32;\n" for n in used)
    return f"void {name}(Warp *w, const Instr *in, u32 mask) {{\n{pointers}{body}\n}}\n"


def handlers(bodies: set[str]) -> dict[str, int]:
    """The address of each handler. Each is cached alone, so most new kernels compile nothing."""
    runtime()
    directory = cache_directory()
    names = {
        body: f"handler_{digest(_version(), _function('', body))}"
        for body in bodies - _loaded.keys()
    }
    missing = {
        body: name for body, name in names.items() if not (directory / f"{name}.so").exists()
    }
    if missing:
        functions = "".join(_function(name, body) for body, name in missing.items())
        _build(
            f'#include "handler.h"\n{functions}',
            [directory / f"{name}.so" for name in missing.values()],
        )
    for body, name in names.items():
        function = ctypes.CDLL(str(directory / f"{name}.so"))[name]
        _loaded[body] = ctypes.cast(function, ctypes.c_void_p).value or 0
    return {body: _loaded[body] for body in bodies}
