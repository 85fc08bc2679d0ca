"""The block that `doctor --report` prints for a bug report: versions, each check, and speed."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from importlib import metadata

from minitransformer import __version__
from minitransformer.backend.precision import FLOAT32, Plan
from minitransformer.diagnostics.doctor import describe_card, describe_software
from minitransformer.hardware import cuda_setup, first_use, gpu
from minitransformer.hardware.devices import every_check, pick_plan

__all__ = ["bug_report"]

_SPEED, _TIMEOUT = "minitransformer.diagnostics.speed", 90  # seconds, with compiling
_PACKAGES = re.compile(r"cuda-.*|nvidia-.*|ml.dtypes|llvmlite|torch|mpi4py", re.IGNORECASE)
_FOLDERS = re.compile(r"(?<![\w:/.])(?:~|[A-Za-z]:)?[\\/](?:[^\s\\/]+[\\/])+")


def bug_report() -> Iterator[tuple[str, str]]:
    """Yield (subject, finding), with no user's name or folders. Nothing that fails ends it."""
    for subject, finding in _findings():
        yield subject, _FOLDERS.sub(".../", finding.replace(os.path.expanduser("~"), "~"))


def _findings() -> Iterator[tuple[str, str]]:
    yield "Version", f"minitransformer {__version__}"
    yield from describe_software()
    found = {f"{d.name} {d.version}" for d in metadata.distributions() if _is_relevant(d.name)}
    yield "Packages", ", ".join(sorted(found)) or "none for CUDA"
    problem, finding = describe_card()
    yield "GPU", finding
    device, kernels, plan = "cpu" if problem else "cuda", "fused", FLOAT32
    if not problem:
        if lack := cuda_setup.bf16_lacks():
            yield "bf16", f"needs {lack}"
        first_use.forget()
        yield from _checks()
        kernels = "plain" if first_use.kernel_problem(_quiet) else "fused"
        plan = pick_plan(device, kernels, "auto", True, None, _quiet)
    yield "Result", f"--device auto uses {device}, {kernels} kernels, {plan}."
    for what in ("training", "translation"):
        yield what.capitalize(), _speed(what, device, kernels, plan)


def _quiet(message: str) -> None:
    """On a terminal, a message would land in the middle of the block."""


def _is_relevant(package: str | None) -> bool:
    return bool(_PACKAGES.fullmatch(package or ""))  # a damaged package has no name


def _checks() -> Iterator[tuple[str, str]]:
    """Every check that `--precision auto` may need, each with its time."""
    if problem := cuda_setup.compiler_problem():
        yield "Checks", f"not run. {problem}"
        return
    basic_failure = False
    for part, plan in every_check():
        if basic_failure and part != "gemm":
            result = "not run, since it builds on one that failed"
        else:
            start, problem = time.monotonic(), first_use.kernel_problem(_quiet, part, plan)
            took = f"in {time.monotonic() - start:.0f} s"
            result = f"FAILED {took}. {problem}" if problem else f"passed {took}"
            basic_failure |= bool(problem) and part in ("kernels", "gemm")
        yield "Check", f"{first_use.subject(part, plan)}: {result}"


def _speed(what: str, device: str, kernels: str, plan: Plan) -> str:
    """In a process of its own, so that a crash or a hang is a finding too."""
    try:
        done = gpu.run_python(
            "-m", _SPEED, what, device, kernels, json.dumps(plan), timeout=_TIMEOUT
        )
    except subprocess.TimeoutExpired as late:
        output = late.stdout or ""
        lines = (output.decode(errors="replace") if isinstance(output, bytes) else output).strip()
        return "; ".join([*lines.splitlines()[-1:], f"stopped after {_TIMEOUT} seconds"])
    lines = done.stdout.splitlines()
    notes = [line for line in lines[:-1] if "tokens/s" not in line]
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2][:300] or f"exit status {done.returncode}"
        notes.append(f"FAILED ({reason})")
    return "; ".join([*lines[-1:], *dict.fromkeys(notes)])
