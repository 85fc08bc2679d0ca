"""Looking the machine over, and compiling the CUDA kernels for inspection."""

import platform
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import threadpoolctl
from minitransformer_kernels.cuda import KERNELS
from minitransformer_kernels.cuda.compiler import Binary, CompileError

from minitransformer.errors import UserError
from minitransformer.files import atomic_write, cache_folder
from minitransformer.hardware import cuda_setup, first_use
from minitransformer.hardware.devices import pick_plan
from minitransformer.hardware.gpu import is_exclusive
from minitransformer.hardware.limits import free_memory, usable_cores

__all__ = ["compile_kernels", "describe_card", "describe_software", "examine"]

_MISSING = "not installed"


def describe_software() -> Iterator[tuple[str, str]]:
    """Yield (subject, finding) for everything but the card."""
    system = f"{platform.system()} {platform.machine()}"
    yield "Python", f"{platform.python_version()} on {system}"
    yield "NumPy", np.__version__
    yield "BLAS", _blas()
    yield "Numba", cuda_setup.installed("numba") or _MISSING
    free, limit = free_memory()
    memory = f"{free / 2**30:.1f} GiB of memory free{limit and f' under {limit}'}"
    yield "Cores", f"{usable_cores()} usable, with {memory}"
    driver = cuda_setup.driver_version()
    cupys = [f"{name} {cuda_setup.installed(name)}" for name in cuda_setup.installed_cupys()]
    yield "Driver", f"runs CUDA {driver[0]}.{driver[1]}" if driver else "not found"
    yield "CuPy", ", ".join(cupys) or _MISSING
    yield "numba-cuda", cuda_setup.installed("numba-cuda") or _MISSING


def describe_card() -> tuple[str | None, str]:
    """The card's problem if it has one, and a line about it. A working card is left unopened."""
    problem, facts = cuda_setup.setup_problem(), ""
    if not problem:
        card = cuda_setup.current_card()
        mode = ", exclusive-process mode" if is_exclusive() else ""
        facts = f"{card.name}, {card.arch}, {card.memory / 2**30:.0f} GiB{mode}"
        problem = cuda_setup.trial_problem(apart=True)
    return problem, f"{facts and f'{facts}, '}not usable. {problem}" if problem else facts


def examine(say: Callable[[str], None]) -> Iterator[tuple[str, str]]:
    """Yield (subject, finding). With a working card, the kernels are checked afresh."""
    yield "Cache", str(cache_folder())
    yield from describe_software()
    problem, finding = describe_card()
    yield "GPU", finding
    if problem:
        yield "Result", "--device auto uses the CPU."
        return
    first_use.forget()
    problem = first_use.kernel_problem(say)
    yield "Kernels", f"not usable. {problem}" if problem else "agree with the plain ops"
    if not problem:
        yield "Training", str(pick_plan("cuda", "fused", "auto", True, None, say))
    kind = "the plain CuPy ops" if problem else "fused kernels"
    yield "Result", f"--device auto uses the GPU, with {kind}."


def compile_kernels(arch: str, ptx_folder: Path | None = None) -> dict[str, Binary]:
    """Compile every CUDA kernel for `arch`, which needs no GPU, and optionally save the PTX."""
    if problem := cuda_setup.compiler_problem():
        raise UserError(f"Cannot compile the CUDA kernels. {problem}")
    try:
        names = [name for name in sorted(KERNELS) if KERNELS[name].runs_on(arch)]
        binaries = {name: KERNELS[name].build(arch) for name in names}
    except CompileError as error:
        raise UserError(str(error)) from error
    if ptx_folder is not None:
        try:
            ptx_folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot make the folder {ptx_folder}: {error.strerror}.") from error
        for name, binary in binaries.items():
            with atomic_write(ptx_folder / f"{name}.ptx") as file:
                file.write(binary.ptx.read_bytes())
    return binaries


def _blas() -> str:
    found = [
        f"{library['internal_api']} {library['version']}, {library['num_threads']} threads"
        for library in threadpoolctl.threadpool_info()
        if library["user_api"] == "blas"
    ]
    built_with = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
    return "; ".join(found) or f"{built_with}, whose threads cannot be set"
