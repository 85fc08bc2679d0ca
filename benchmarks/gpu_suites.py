"""The test runs of `benchmarks.gpu`, which go on in the background between its timings."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu_jobs import kill
from minitransformer.hardware.threads import usable_cores

ROOT = Path(__file__).parent.parent
PYTEST = [sys.executable, "-m", "pytest", "-p", "benchmarks.gpu_pytest", "-q", "--tb=long"]
# Most of these turn CuPy's memory pool off, inside which memcheck would see no overrun.
_KERNEL_TESTS = ["tests/cuda/test_kernels.py", "tests/cuda/test_tensor_core.py"]
_NO_TESTS = 5  # pytest's exit status when none is selected
_SANITIZED = 40  # tests; a kernel runs tens of times slower there
_NAMED = 5  # failures; the log has the rest


class Suite(NamedTuple):
    name: str
    command: list[str]
    required: bool = False  # otherwise it runs as far as time allows


def gpu_suites(dry: bool) -> list[Suite]:
    workers = 1 if dry else min(max(usable_cores() - 4, 2), 12)  # the trials need cores too
    command = [*PYTEST, f"-n{workers}", f"--maxprocesses={workers}"]
    command += ["--continue-on-collection-errors"]
    if dry:
        command += ["--sample=1", _KERNEL_TESTS[0]]
        return [Suite("gpu tests", [*command, "-m", "gpu"], required=True)]
    return [
        Suite("gpu tests", [*command, "-m", "gpu and not slow"], required=True),
        Suite("slow gpu tests", [*command, "-m", "gpu and slow"]),
    ]


def sanitizer_suites() -> list[Suite]:
    """Bad addresses, then races in shared memory. None if the CUDA toolkit's program is missing."""
    if not (program := shutil.which("compute-sanitizer")):
        return []
    # Libraries probe the driver with calls that may fail. A call of ours that fails raises.
    options = ["--error-exitcode", "1", "--report-api-errors", "no"]
    tests = [*PYTEST, "-n0", "-m", "gpu", f"--sample={_SANITIZED}", *_KERNEL_TESTS]
    return [
        Suite(f"compute-sanitizer {tool}", [program, "--tool", tool, *options, *tests])
        for tool in ("memcheck", "racecheck")
    ]


class Queue:
    """Runs suites one after another into one log, and tells `say` how each went."""

    def __init__(self, suites: list[Suite], log: Path, say: Callable[[str], None]) -> None:
        self._suites, self._log, self._say = list(suites), log, say
        self.passed = True
        log.write_bytes(b"")
        self._start()

    def _start(self) -> None:
        if not self._suites:
            return
        env = {name: value for name, value in os.environ.items() if name != "MOCKCARD_NULL"}
        env |= dict.fromkeys(["PYTHONUNBUFFERED", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        with self._log.open("ab") as log:
            self._offset = log.tell()
            self._process = subprocess.Popen(
                self._suites[0].command, cwd=ROOT, env=env, stdout=log, stderr=log
            )

    def finished(self) -> bool:
        """Whether all have ended. Asking is what starts the next."""
        if self._suites and (status := self._process.poll()) is not None:
            self._conclude(status)
            self._start()
        return not self._suites

    def stop(self) -> None:
        if self._suites:
            if (status := self._process.poll()) is None:
                kill(self._process.pid)
                self._process.wait()
            self._conclude(status)
        while self._suites:
            self._say(f"{self._suites.pop(0).name}: not started")

    def _conclude(self, status: int | None) -> None:
        suite = self._suites.pop(0)
        text = self._log.read_bytes()[self._offset :].decode(errors="replace")
        outcomes = re.findall(r"^\[(passed|failed|skipped)\] (.*?)\r?$", text, re.MULTILINE)
        counts = Counter(outcome for outcome, _ in outcomes)
        # A sanitizer that is stopped has no exit status, but has printed what it found so far.
        found = re.search(r"^=+ (Invalid|Error|ERROR:)", text, re.MULTILINE)
        if counts["failed"] or found or status not in (0, _NO_TESTS, None):
            verdict = "FAILED"
        else:
            verdict = "stopped" if status is None else "ok" if counts["passed"] else "none ran"
        self.passed &= verdict == "ok" or not (suite.required or verdict == "FAILED")
        tally = [f"{count} {outcome}" for outcome, count in counts.most_common()]
        failures = [f"\n  {test}" for outcome, test in outcomes if outcome == "failed"][:_NAMED]
        details = ", ".join([*tally, f"see {self._log.name}"])
        self._say(f"{suite.name}: {verdict} ({details}){''.join(failures)}")
