"""Trying the CUDA kernels on a card before trusting them with a model, and remembering the result.

Each part has a trial of its own, so that a failure costs only that part, and a run waits only for
the parts that it needs. A trial is a separate process, because one bad memory access makes CUDA
unusable for the rest of the process that made it, and a kernel that hangs cannot be interrupted.

A pass and a mismatch are facts about the card and the code, so they are stored. A crash, a timeout
or a busy card may be gone tomorrow, so it is held against a part only until this process ends.
"""

import contextlib
import hashlib
import importlib
import json
import shutil
import subprocess
from collections.abc import Callable
from contextvars import Context
from pathlib import Path
from typing import NamedTuple

from minitransformer.backend.precision import FLOAT32, Plan
from minitransformer.backend.usable import checking
from minitransformer.errors import UserError
from minitransformer.files import atomic_write, cache_folder
from minitransformer.hardware import cuda_setup
from minitransformer.hardware.gpu import Card, is_exclusive, is_open, open_card, run_python

__all__ = [
    "MISMATCH",
    "check_and_open",
    "forget",
    "just_passed",
    "kernel_problem",
    "subject",
]

MISMATCH = 3  # the exit status by which the check reports wrong numbers; Python itself uses 1 and 2
_CHECK = "minitransformer.diagnostics.kernel_check"
_TIMEOUT = 300  # seconds; generous, since a first run also compiles our kernels and CuPy's
_PARTS = {
    "kernels": "the fused kernels",
    "gemm": "the direct calls to cuBLAS",
    "halves": "the {plan.precision} kernels",
    "tensor_cores": "the tensor-core kernels for heads of {plan.tensor_cores[0]}",
    "graphs": "replayed CUDA graphs",
}
_LIBRARIES = ["numpy", "ml_dtypes", "nvidia-cublas", "nvidia-cublas-cu12"]
_results: dict[Path, str | None] = {}  # of the checks that this process has run, by record


class _Failure(NamedTuple):
    reason: str
    is_mismatch: bool = False


def kernel_problem(
    say: Callable[[str], None], part: str = "kernels", plan: Plan = FLOAT32
) -> str | None:
    """Why a part must not be used on the current card, or None if it is sound under this plan."""
    if checking.get():
        return None
    if problem := cuda_setup.compiler_problem():
        return problem
    card = cuda_setup.current_card()
    record = _record_path(card, part, plan)
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # none, or damaged
        return json.loads(record.read_bytes())["mismatch"]
    if record in _results:
        return _results[record]
    say(f"Checking {subject(part, plan)} on the {card.name}. This is done once.")
    if failure := _run_check(card, part, plan):
        advice = "`minitransformer doctor` checks" if failure.is_mismatch else "The next run tries"
        problem = f"On the {card.name}, {failure.reason}. {advice} again."
    if not failure or failure.is_mismatch:
        with contextlib.suppress(OSError, UserError):  # a read-only cache costs only another check
            record.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(record) as file:
                file.write(json.dumps({"card": card.name, "mismatch": problem}).encode())
    _results[record] = problem
    return problem


def just_passed(part: str) -> bool:
    """Whether this very process has seen a float32 part pass, which shows that the card works."""
    return bool(_results) and not _results.get(_record_path(cuda_setup.current_card(), part), True)


def check_and_open() -> None:
    """Open the card for an array moved by hand. The checks that `choose` needs may have to lead."""
    if is_open():
        return
    if is_exclusive() and not kernel_problem(lambda _: None):
        kernel_problem(lambda _: None, "gemm")
    open_card()


def forget(*, stored: bool = True) -> None:
    """Drop this process's results and the stored ones, so that each part is checked again."""
    _results.clear()
    if stored:
        shutil.rmtree(cache_folder() / "checks", ignore_errors=True)


def subject(part: str, plan: Plan) -> str:
    return _PARTS[part].format(plan=plan)


def _record_path(card: Card, part: str = "kernels", plan: Plan = FLOAT32) -> Path:
    """A file named for all that the result depends on, so that any change brings a new check."""
    from minitransformer_kernels.cuda.compiler import fingerprint

    names = [*cuda_setup.installed_cupys(), *_LIBRARIES]
    versions = [(name, cuda_setup.installed(name)) for name in names]
    key = card.name, card.arch, cuda_setup.driver_version(), versions, fingerprint(), part, plan
    digest = hashlib.sha256(repr(key).encode()).hexdigest()
    return cache_folder() / "checks" / f"{digest[:16]}.json"


def _run_check(card: Card, part: str, plan: Plan) -> _Failure | None:
    name, arguments = subject(part, plan), (str(card.number), part, json.dumps(plan))
    try:
        result = run_python(
            "-m", _CHECK, *arguments, timeout=_TIMEOUT, MINITRANSFORMER_CHECKING="1"
        )
    except subprocess.TimeoutExpired:
        return _Failure(f"the check of {name} did not finish in {_TIMEOUT} seconds")
    except OSError as error:
        return _Failure(f"the check of {name} could not start ({error})")
    if result.returncode == 0:
        return None
    if result.returncode == MISMATCH:
        return _mismatch(name, result.stdout)
    if "DevicesUnavailable" in result.stderr:  # the card is exclusive, and we may be its holder
        return Context().run(_check_here, part, plan)  # clear of the caller's modes
    return _crash(name, result.stderr.strip() or f"exit status {result.returncode}")


def _check_here(part: str, plan: Plan) -> _Failure | None:
    """The same check without the shelter of a process, which is better than losing the kernels."""
    checking.set(True)
    try:
        open_card()
        found = next(filter(None, importlib.import_module(_CHECK).problems(part, plan)), None)
    except Exception as error:
        return _crash(subject(part, plan), f"{type(error).__name__}: {error}")
    return _mismatch(subject(part, plan), found) if found else None


def _mismatch(name: str, output: str) -> _Failure:
    return _Failure(f"{name} disagree with the plain ops ({_last_line(output)})", is_mismatch=True)


def _crash(name: str, output: str) -> _Failure:
    return _Failure(f"the check of {name} crashed ({_last_line(output)})")


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:300]
