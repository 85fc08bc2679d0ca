"""Change each solution in every small way, and list the mutants that its check calls correct.

    python -m tests.tutorials.mutants              every exercise
    python -m tests.tutorials.mutants 6 adam       chapter 6's exercises, and one more

Such a survivor shows a gap in the check, unless it is as right as the solution. Those that are
belong in `equivalent/NN_name.toml`, under their exercise, as [mutant, reason]:

    relu_backward = [
        ["return dy * (x > 0) -> return dy * (x >= 0)", "Either slope is valid at exactly 0."],
    ]

Copy the mutant as this program prints it. In an entry, `<any>` stands for any text, so that one
entry can cover several mutants that share a reason.
An entry that matches no survivor is stale, and must go.

It needs a POSIX system, to limit a mutant's time and memory.
"""

import argparse
import gc
import json
import re
import signal
import sys
import time
import tomllib
import warnings
from contextlib import contextmanager
from pathlib import Path

import psutil
from course.checking import CORRECT

from tests.tutorials.mutations import mutations
from tests.tutorials.sources import EXERCISES, solution, verdict_on

EQUIVALENT = Path(__file__).with_name("equivalent")
SPARE_MEMORY = 2**29


class TooSlow(BaseException):
    """Not an Exception, or the check would report it as the answer's own."""


@contextmanager
def limits(seconds):
    """Stop an endless loop after this much processor time, and refuse a huge allocation."""
    import resource

    def stop(*_):
        raise TooSlow

    memory, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, stop)
    if sys.platform == "linux":
        in_use = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_MEMORY, memory[1]))
    gc.disable()  # in a large process, one collection can take longer than the limit
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, memory)
        gc.enable()


def survivors(name):
    """The mutants that pass, and how many were tried."""
    if (said := verdict_on(name, solution(name))) != CORRECT:  # this also fills any caches
        raise ValueError(f"the solution of {name} does not pass: {said}")
    start = time.process_time()
    verdict_on(name, solution(name))
    seconds = 0.3 + 5 * (time.process_time() - start)
    mutants = mutations(solution(name))
    return [label for label, text in mutants.items() if _passes(name, text, seconds)], len(mutants)


def _passes(name, text, seconds):
    try:
        with warnings.catch_warnings(action="ignore"), limits(seconds):
            return verdict_on(name, text) == CORRECT
    except (TooSlow, MemoryError, SyntaxError):
        return False


def equivalents(stem):
    file = EQUIVALENT / f"{stem}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.exists() else {}


def compare(name, alive):
    """The survivors that have no entry with a reason, and the entries that have no survivor."""
    entries = equivalents(EXERCISES[name].stem).get(name, [])
    matches = {entry: _matching(entry, alive) for entry, reason in entries if reason.strip()}
    unexplained = [label for label in alive if not any(label in m for m in matches.values())]
    return unexplained, [entry for entry, found in matches.items() if not found]


def _matching(entry, labels):
    pattern = ".*".join(map(re.escape, entry.split("<any>")))
    return [label for label in labels if re.fullmatch(pattern, label)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME|CHAPTER")
    chosen, faults = [], 0
    for word in parser.parse_args().names:
        found = [n for n, path in EXERCISES.items() if word == n or word.zfill(2) == path.name[:2]]
        chosen += found or parser.error(f"{word} is not an exercise, or a chapter that has any")
    for name in chosen or EXERCISES:
        start = time.process_time()
        try:
            alive, count = survivors(name)
        except ValueError as error:
            print(f"# {error}")
            faults += 1
            continue
        unexplained, stale = compare(name, alive)
        print(
            f"# {name}: {count} mutants, {len(alive) - len(unexplained)} equivalent, "
            f"{len(unexplained)} unexplained, {time.process_time() - start:.1f} s"
        )
        for label in unexplained:
            print(f'    [{json.dumps(label)}, ""],')
        for entry in stale:
            print(f"    # stale: {entry}")
        faults += len(unexplained) + len(stale)
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
