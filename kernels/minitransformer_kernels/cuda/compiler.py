"""From a kernel's Python source to PTX (NVIDIA's assembly) to a cached cubin (machine code).

None of this needs a GPU or a driver, so a machine without one builds and inspects the same binary
that a card will run. Only this module and `intrinsics.py` import numba-cuda.
"""

import atexit
import hashlib
import math
import os
import re
import shutil
import struct
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import platformdirs

from minitransformer_kernels.cuda import intrinsics, language
from minitransformer_kernels.cuda.variants import Primitive, Variant, specialise

__all__ = ["Binary", "CompileError", "arch_number", "build", "fingerprint", "parameters_of"]

_TOOLS = ["numba", "numba-cuda", "nvidia-nvvm", "nvidia-nvjitlink"]
_TOOLS += ["nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12"]  # those two, under CUDA 12
_REPAIR = (
    'In your clone of minitransformer, run `pip install ".[cuda13]"`, or ".[cuda12]" for a driver '
    "before 580 or a card before sm_75."
)
_MOVE = "MINITRANSFORMER_CACHE moves it."
_patching = threading.Lock()
_compiled: dict[tuple[Any, ...], Any] = {}


class CompileError(RuntimeError):
    """NVIDIA's tools are missing, or do not know this architecture."""


class Binary(NamedTuple):
    """A compiled kernel, and what it takes from the card."""

    cubin: Path
    ptx: Path
    registers: int  # for each thread
    shared_bytes: int  # for each block
    local_bytes: int  # a thread's arrays that could not live in registers
    spill_bytes: int  # registers that did not fit, stored and loaded again
    float64_instructions: int


def parameters_of(source: Any) -> dict[str, Any]:
    """Read the annotations: a `Parameter` for each argument, or (class, fields) for a tuple."""
    hints = get_type_hints(source, include_extras=True)
    return {
        name: (hint, list(parameters_of(hint).values()))
        if hasattr(hint, "_fields")
        else hint.__metadata__[0]
        for name, hint in hints.items()
        if name != "return"
    }


@cache
def fingerprint() -> str:
    """A hash of what decides the machine code: all the sources here, and the tools' versions."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    for tool in _TOOLS:
        digest.update(repr([found.version for found in metadata.distributions(name=tool)]).encode())
    return digest.hexdigest()[:16]


def arch_number(arch: str) -> int:
    if not re.fullmatch(r"sm_[1-9]\d{1,2}", arch):
        raise CompileError(f"An architecture looks like sm_90, not {arch!r}.")
    return int(arch.removeprefix("sm_"))


def build(
    source: Callable[..., None],
    name: str,
    block: tuple[int, ...],
    arch: str,
    choices: tuple[tuple[str, Any], ...] = (),
) -> Binary:
    """Compile one of this package's kernels for `arch`, unless the cache already has it."""
    variant = Variant(choices, arch_number(arch))
    stem = _cache_folder(arch) / name
    if not _is_stored(stem):
        assembly = _to_ptx(source, name, math.prod(block), variant).encode()
        machine_code, report = _assemble(assembly, arch)
        try:
            _store(stem, machine_code, assembly, report)
        except OSError as error:
            stem = _instead_of_cache(arch, error) / name
            _store(stem, machine_code, assembly, report)
    cubin, ptx, log, _ = _files(stem)
    figures = log.read_text()
    return Binary(
        cubin,
        ptx,
        registers=_figure(figures, "registers"),
        shared_bytes=_section_size(cubin.read_bytes(), f".nv.shared.{name}"),
        local_bytes=_figure(figures, "bytes stack frame"),
        spill_bytes=_figure(figures, "bytes spill stores") + _figure(figures, "bytes spill loads"),
        float64_instructions=len(re.findall(r"^.*\.f64\b", ptx.read_text(), re.MULTILINE)),
    )


def _to_ptx(source: Callable[..., None], name: str, threads: int, variant: Variant) -> str:
    capability = divmod(variant.arch, 10)
    with _numba_cuda(capability) as cuda:
        _require_known(f"sm_{variant.arch}")
        signature = tuple(_numba_type(p, variant) for p in parameters_of(source).values())
        function = specialise(source, variant, _for_numba)
        ptx, _ = cuda.compile_ptx(function, signature, cc=capability, launch_bounds=threads)
    mangled = re.findall(r"\.entry (\w+)", ptx)[0]
    return ptx.replace(mangled, name)


def _require_known(arch: str) -> None:
    """Left to itself, numba-cuda would quietly take the nearest older architecture."""
    nvrtc = import_module("numba.cuda.cudadrv.nvrtc")
    try:
        known = [f"sm_{major}{minor}" for major, minor in nvrtc.get_supported_ccs()]
    except (ImportError, RuntimeError, OSError) as error:
        raise CompileError(f"numba-cuda cannot find NVIDIA's compiler. {_REPAIR}") from error
    if arch not in known:
        raise CompileError(f"The compiler does not know {arch}. It knows {', '.join(known)}.")


@contextmanager
def _numba_cuda(capability: tuple[int, int]) -> Iterator[Any]:
    """numba-cuda, with two gaps filled while it compiles."""
    with _patching, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about its own use of NumPy
        if not hasattr(np, "row_stack"):  # it still looks this up, and NumPy 2.5 dropped it
            vars(np)["row_stack"] = np.vstack
        try:
            cuda = import_module("numba.cuda")
            dispatcher: Any = import_module("numba.cuda.dispatcher")
        except ImportError as error:
            reason = " ".join(str(error).split()).partition(". ")[0]  # its own advice may clash
            raise CompileError(f"numba-cuda cannot be imported: {reason}. {_REPAIR}") from error

        # To compile a device function it asks the driver which card is present.
        ask_driver = dispatcher.get_current_device
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
        try:
            yield cuda
        finally:
            dispatcher.get_current_device = ask_driver


def _for_numba(value: Any, variant: Variant) -> Any:
    """Compiled code sees Numba's `cuda`, and compiled forms of its helpers."""
    if value is language.cuda:
        return import_module("numba.cuda")
    if value is language.given:
        return intrinsics.is_not_null()
    if isinstance(value, Primitive):
        text = value.ptx(variant) if callable(value.ptx) else value.ptx
        return intrinsics.inline_ptx(value, text)
    return _device_function(value, variant) if isinstance(value, FunctionType) else value


@cache
def _device_function(source: FunctionType, variant: Variant) -> Any:
    """Variants in which a helper sees the same constants and helpers share one compiled form."""
    function = specialise(source, variant, _for_numba)
    seen = [function.__globals__.get(name) for name in source.__code__.co_names]
    key = source, *(x if isinstance(x, int | str) else (id(x),) for x in seen)
    if key not in _compiled:
        _compiled[key] = import_module("numba.cuda").jit(function, device=True, forceinline=True)
    return _compiled[key]


def _numba_type(parameter: Any, variant: Variant) -> Any:
    types = import_module("numba.cuda.types")
    if not isinstance(parameter, language.Parameter):
        kind, fields = parameter
        return types.BaseTuple.from_types([_numba_type(field, variant) for field in fields], kind)
    dtype = parameter.dtype or (np.float32 if variant.dtype == "f32" else np.uint16)
    number = getattr(types, dtype.__name__)
    return types.CPointer(number) if parameter.pointer else number


def _assemble(ptx: bytes, arch: str) -> tuple[bytes, bytes]:
    """The cubin and the assembler's report. A driver could do this, but only for PTX it knows."""
    from cuda.bindings import nvjitlink

    options = [f"-arch={arch}", "-Xptxas=-v", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        report = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, report)
    except nvjitlink.nvJitLinkError as error:
        report = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, report)
        reason = report.rstrip(b"\0").decode().strip()
        raise CompileError(f"Cannot assemble for {arch}: {reason}") from error
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin), bytes(report.rstrip(b"\0"))


def _figure(report: str, label: str) -> int:
    figures = re.findall(rf"(\d+) {label}", report)
    if not figures:  # or a change of wording would pass for a kernel without spills
        raise CompileError(f"The assembler's report does not give the {label}:\n{report}")
    return max(map(int, figures))


def _section_size(cubin: bytes, name: str) -> int:
    """A cubin is an ELF file, with a section for a kernel's shared memory if it has any.

    The linker can report that size too, but in CUDA 12.8 only to the terminal.
    """
    table, entry, count, names = struct.unpack_from("<40xQ10xHHH", cubin)
    sections = [struct.unpack_from("<I20xQQ", cubin, table + i * entry) for i in range(count)]
    text, wanted = sections[names][1], f"{name}\0".encode()  # each is (name, offset, size)
    return sum(size for at, _, size in sections if cubin.startswith(wanted, text + at))


def _cache_folder(arch: str) -> Path:
    moved = os.environ.get("MINITRANSFORMER_CACHE")
    try:
        root = Path(moved or platformdirs.user_cache_path("minitransformer", False).expanduser())
        folder = root / "cubins" / f"{fingerprint()}-{arch}"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:  # the second, if the user has no home
        return _instead_of_cache(arch, error)
    return folder


def _instead_of_cache(arch: str, error: Exception) -> Path:
    reason = getattr(error, "strerror", error)
    _say_once(f"cannot be written ({reason}), so each run compiles them. {_MOVE}")
    return _temporary_folder(arch)


@cache
def _temporary_folder(arch: str) -> Path:
    """With nowhere to keep them, the binaries last as long as this process."""
    folder = tempfile.mkdtemp(prefix=f"minitransformer-{arch}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _files(stem: Path) -> list[Path]:
    return [stem.with_suffix(suffix) for suffix in (".cubin", ".ptx", ".log", ".sha256")]


def _checksum(contents: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(contents)).hexdigest().encode()


def _is_stored(stem: Path) -> bool:
    """Whether the files are there and whole. A driver would run damaged machine code as it is."""
    try:
        *contents, checksum = (path.read_bytes() for path in _files(stem))
        if checksum == _checksum(contents):
            return True
    except FileNotFoundError:
        return False
    except OSError:
        pass
    _say_once(f"in {stem.parent} is damaged or unreadable, so they are compiled again.")
    return False


def _store(stem: Path, *contents: bytes) -> None:
    for path, content in zip(_files(stem), (*contents, _checksum(contents)), strict=True):
        _write_whole(path, content)


@cache
def _say_once(trouble: str) -> None:
    warnings.warn(f"The GPU kernels' cache {trouble}", stacklevel=2)


def _write_whole(path: Path, content: bytes) -> None:
    """Write aside and rename, so that another process never loads half a file."""
    aside = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        aside.write_bytes(content)
        os.replace(aside, path)
    finally:
        aside.unlink(missing_ok=True)
