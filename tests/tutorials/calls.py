"""Which of a learner's functions run, outside their checks.

    python tests/tutorials/calls.py CHAPTER [NAME ...]

runs the chapter, and fails if it calls any of those functions only to check it.
"""

import os
import runpy
import sys
from contextlib import contextmanager

import course.chapter
import course.program
from course.checking import verdict


@contextmanager
def watching(names, files):
    """The set of `names`, from which each is removed when its definition in `files` is called."""
    waiting, files, before = set(names), set(map(str, files)), sys.gettrace()

    def trace(frame, event, argument):
        if frame.f_code.co_name in waiting and frame.f_code.co_filename in files:
            waiting.remove(frame.f_code.co_name)
        if not waiting:
            sys.settrace(before)

    sys.settrace(trace)
    try:
        yield waiting
    finally:
        sys.settrace(before)


def unwatched_verdict(*arguments):
    trace = sys.gettrace()
    sys.settrace(None)
    try:
        return verdict(*arguments)
    finally:
        sys.settrace(trace)


if __name__ == "__main__":
    course.chapter.verdict = course.program.verdict = unwatched_verdict
    script, *wanted = sys.argv[1:]
    sys.argv = [script]
    learners = [script, os.environ["COURSE_FILE"], os.environ["COURSE_CUDA_FILE"]]
    with watching(wanted, learners) as unused:
        runpy.run_path(script, run_name="__main__")
    if unused:
        sys.exit(f"Only their checks call {', '.join(sorted(unused))}.")
