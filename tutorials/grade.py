"""Score a learner's file: check each of its functions on fresh random inputs.

    python tutorials/grade.py my_transformer.py
    python tutorials/grade.py --cuda my_kernels.py --json

This runs the file's code with your rights. It is not a sandbox.
"""

import argparse
import json
import math
import secrets
import time
from multiprocessing import get_context
from pathlib import Path

import psutil
from course.chapter import wrap
from course.sources import CUDA, NUMPY
from course.submission import work

START_LIMIT = 300  # seconds for a child to start, before any submitted code runs
MEMORY_LIMIT = 2 * 2**30


class Stopped(Exception):
    """A child had to be stopped, or died. The arguments are the verdict and what it did."""


def grade(path, source, seed, seconds):
    """The report. Whenever a step hangs or crashes, another child carries on without that step."""
    blanks, results, skipped, error = source.blanks(), {}, {}, None
    while names := [name for name in blanks if name not in results]:
        step = None
        try:
            for step in messages((source, path, seed, names, skipped), seconds):
                match step:
                    case "graded", (name, verdict, reason):
                        results[name] = verdict, reason
                    case "skipped", (place, reason):
                        skipped[place] = reason
                    case "unusable", error:
                        results = dict.fromkeys(blanks, ("unreadable", ""))
                if len(results) == len(blanks):
                    break
        except Stopped as stop:
            verdict, deed = stop.args
            match step:
                case "function", name:
                    results[name] = verdict, f"It {deed}."
                case "statement", place:
                    skipped[place] = deed
                case None:
                    raise RuntimeError(f"the checks did not start: the process {deed}") from None
    return {
        "passed": sum(verdict == "correct" for verdict, _ in results.values()),
        "total": len(blanks),
        "file": str(path),
        "seed": seed,
        "error": error,
        "notes": [f"Line {at[0]} was left out: it {why}." for at, why in sorted(skipped.items())],
        "functions": {
            name: {"chapter": chapter, "verdict": results[name][0], "reason": results[name][1]}
            for name, chapter in blanks.items()
        },
    }


def messages(arguments, seconds):
    """What a child sends, for as long as each message comes in time."""
    context = get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=work, args=(theirs, *arguments))
    child.start()
    theirs.close()
    try:
        yield receive(ours, child, START_LIMIT)
        while True:
            yield receive(ours, child, seconds)
    finally:
        child.kill()
        child.join()
        ours.close()


def receive(connection, child, seconds):
    deadline = time.monotonic() + seconds
    try:
        while not connection.poll(0.05):
            if time.monotonic() > deadline:
                raise Stopped("timeout", f"did not finish within {seconds:g} seconds")
            if psutil.Process(child.pid).memory_info().rss > MEMORY_LIMIT:
                raise Stopped("crashed", f"used over {MEMORY_LIMIT / 2**30:g} GiB of memory")
        return connection.recv()
    except (EOFError, OSError, psutil.Error):
        raise Stopped("crashed", "ended the Python process") from None


def as_text(report):
    lines = [f"Checking {report['file']} with --seed {report['seed']}"]
    lines += [report["error"]] if report["error"] else map(wrap, report["notes"])
    for name, result in () if report["error"] else report["functions"].items():
        line = f"chapter {result['chapter']:2}  {name}: {result['verdict']}. {result['reason']}"
        lines.append(wrap(line))
    return "\n".join([*lines, f"Passed {report['passed']} of {report['total']}."])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="a file that start.py made")
    parser.add_argument("--cuda", action="store_true", help="FILE is the file of CUDA kernels")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--seed", type=int, metavar="N", help="of the inputs (default: random)")
    parser.add_argument(
        "--time-limit", type=float, default=20, metavar="S", help="seconds for each function (20)"
    )
    args = parser.parse_args()
    if not args.file.is_file():
        parser.error(f"there is no file {args.file}")
    if args.seed is not None and args.seed < 0:
        parser.error("--seed cannot be negative")
    if not 0 < args.time_limit < math.inf:
        parser.error("--time-limit must be a positive number of seconds")
    seed = secrets.randbelow(10**9) if args.seed is None else args.seed
    report = grade(args.file, CUDA if args.cuda else NUMPY, seed, args.time_limit)
    print(json.dumps(report, indent=2) if args.json else as_text(report))


if __name__ == "__main__":
    main()
