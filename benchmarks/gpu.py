"""Everything that needs a card, in one command: our speed beside PyTorch's, and the `gpu` tests.

The trials take turns, the most important first. Between turns the tests run, torch.compile
compiles, and the next trials get ready. During a turn all of that is paused, so a timing has the
card and the cores to itself. Whatever is late is stopped and reported as such.
"""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cyclopts

from benchmarks import gpu_torch as rivals
from benchmarks import gpu_trials as trials
from benchmarks.gpu_jobs import Job, Trial
from benchmarks.gpu_report import Report
from benchmarks.gpu_suites import ROOT, Queue, gpu_suites, sanitizer_suites
from minitransformer.files import cache_folder
from minitransformer.hardware import cuda_setup

_DONE_BY = 465  # seconds from the start
_PATIENCE = 180  # seconds for one trial to get ready, or for its turn; a hang must not cost all
_AHEAD = 3  # trials that get ready at once; each holds memory on the card until its turn
_SPLITS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
_Files = dict[str, tuple[Path, Path]]


class Entry(NamedTuple):
    name: str
    trial: Callable[[], Trial]
    compiles: bool = False  # so it starts at once, and nothing waits for it


def _agenda(files: _Files | None, dry: bool) -> list[Entry]:
    """The most important first."""

    def entry(name: str, trial: Any, *arguments: Any) -> Entry:
        return Entry(name, partial(trial, *arguments, dry), trial is rivals.compiled_step)

    steps = {"ours": trials.step, "eager": rivals.eager_step, "compiled": rivals.compiled_step}
    return [
        entry("first-use checks", trials.checks),
        *(entry(f"{side} {p}", step, p) for p in trials.PRESETS for side, step in steps.items()),
        *([entry("Multi30k", trials.multi30k, files)] if files else []),
        entry("translation", trials.translation),
        entry("our kernels", trials.kernels),
        entry("PyTorch's attention", rivals.attention),
    ]


def run(agenda: list[Entry], queues: list[Queue], say: Any, log: Path, seconds: float) -> bool:
    """Give each trial its turn, and return whether all ended well and the tests passed."""
    deadline, jobs, left = time.monotonic() + seconds, dict[str, Job](), list(agenda)

    def start(entries: list[Entry]) -> None:
        jobs.update({e.name: Job(e.trial, log, say) for e in entries if e.name not in jobs})

    log.write_bytes(b"")
    try:
        start([entry for entry in agenda if entry.compiles])
        since = time.monotonic()
        while (now := time.monotonic()) < deadline:
            testing = [queue for queue in queues if not queue.finished()]
            if not testing and not left:
                break
            # The first goes alone: the others would each repeat the checks that it remembers.
            start([e for e in left if not e.compiles][: _AHEAD if agenda[0] not in left else 1])
            entry = next((e for e in left if not e.compiles or jobs[e.name].ready()), None)
            if entry is None:
                time.sleep(0.2)
            elif (job := jobs[entry.name]).ready(0.2) or now > since + _PATIENCE:
                if not job.ready():
                    job.stop("out of time")
                job.take_turn(min(_PATIENCE, deadline - now))
                left.remove(entry)
                since = time.monotonic()
                if job.problem:
                    say(f"Not finished: {entry.name} ({job.problem})")
    finally:
        for job in jobs.values():
            job.stop("out of time")
        for queue in queues:
            queue.stop()
        for entry in left:
            problem = jobs[entry.name].problem if entry.name in jobs else "not started"
            say(f"Not finished: {entry.name} ({problem})")
    problems = [job.problem for job in jobs.values() if job.problem]
    return not left and not problems and all(queue.passed for queue in queues)


def _find_multi30k(folder: Path) -> _Files | None:
    def find(name: str) -> Any:
        return next(filter(Path.is_file, [folder / name, folder / f"{name}.gz"]), None)

    files = {split: (find(f"{stem}.en"), find(f"{stem}.de")) for split, stem in _SPLITS.items()}
    return files if all(all(pair) for pair in files.values()) else None


def _toy_multi30k(folder: Path) -> Path:
    for stem in _SPLITS.values():
        (folder / f"{stem}.en").write_text("a\n")
        (folder / f"{stem}.de").write_text("b\n")
    return folder


def _move_to_the_mock_card(logs: Path, multi30k: Path | None) -> None:
    """Start again under tools/mockcard, unless that has been done."""
    if "MOCKCARD" in os.environ:
        os.environ["MOCKCARD_NULL"] = "1"  # kernels are compiled and launched, but not simulated
        return
    if sys.platform != "linux" or not cuda_setup.installed("cupy-cuda13x"):
        sys.exit("--dry runs on tools/mockcard, which needs Linux and the cuda13 extra.")
    flags = ["--dry", f"--logs={logs}", *([f"--multi30k={multi30k}"] if multi30k else [])]
    mock = ROOT / "tools/mockcard/run"
    os.execv(mock, [mock, sys.executable, sys.executable, "-m", "benchmarks.gpu", *flags])


def main(*, multi30k: Path | None = None, logs: Path | None = None, dry: bool = False) -> None:
    """Time the GPU path and run the `gpu` tests, in under 8 minutes. PyTorch must see the card.

    Parameters
    ----------
    multi30k
        A folder with train, val and test_2016_flickr, as .en and .de; the cache's if unset.
    logs
        The folder for the report and the whole logs; the variable LOGS, or logs/, if unset.
    dry
        Run the same code at toy sizes on the mock card. The figures then mean nothing.
    """
    logs = (logs or Path(os.environ.get("LOGS") or ROOT / "logs")).absolute()
    if multi30k and not _find_multi30k(multi30k):
        sys.exit(f"{multi30k} lacks one of {', '.join(_SPLITS.values())} in .en or .de.")
    if dry:
        _move_to_the_mock_card(logs, multi30k)
    elif "MOCKCARD" in os.environ:
        sys.exit("The mock card has no speed to measure. Give --dry.")
    if problem := cuda_setup.card_problem():
        sys.exit(f"Cannot use a GPU. {problem} (--dry needs none.)")
    try:
        logs.mkdir(parents=True, exist_ok=True)
        report = Report(logs / "report.log", dry)
    except OSError as error:
        sys.exit(f"Cannot keep logs in {logs}: {error.strerror}.")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so as to tidy up
    with tempfile.TemporaryDirectory() as scratch:
        if dry:
            os.environ["MINITRANSFORMER_CACHE"] = scratch  # no check made here may be remembered
        usual = _toy_multi30k(Path(scratch)) if dry else cache_folder() / "multi30k"
        card = "DRY RUN: no figure means anything" if dry else cuda_setup.current_card().name
        report.add(f"{card}; PyTorch {cuda_setup.installed('torch')}")
        if not (files := _find_multi30k(multi30k or usual)):
            report.add("Multi30k's files are not in the cache; give --multi30k FOLDER.")
        if not (sanitizers := [] if dry else sanitizer_suites()):
            report.add("compute-sanitizer: not measured. It must be on PATH, with a real card.")
        queues = [
            Queue(gpu_suites(dry), logs / "tests.log", report.add),
            Queue(sanitizers, logs / "sanitizer.log", report.add),
        ]
        try:
            well = run(_agenda(files, dry), queues, report.add, logs / "trials.log", _DONE_BY)
        finally:
            report.conclude()
    sys.exit(0 if well else 1)


if __name__ == "__main__":
    cyclopts.run(main)
