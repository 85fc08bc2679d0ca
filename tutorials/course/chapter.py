"""What a chapter calls to run on the learner's code, check it, and report on it."""

import runpy
import sys
import textwrap
from functools import cache

from course.checking import BLANK, CORRECT, WRONG, exercises, function_of, home, verdict, watched
from course.program import Program, Unusable
from course.sources import CUDA, NUMPY, TUTORIALS

programs = {}  # the learner's program for each source that the chapter has begun
chapters = {}  # and the chapter's number
side_verdicts = {}  # of the exercises that are written in the chapter itself


def say(text):
    """`render.py` replaces this function, to keep progress off its pages."""
    print(wrap(text))


def wrap(text):
    first, *rest = text.split("\n")
    first = textwrap.fill(
        first, 96, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    return "\n    ".join([first, *rest])


def begin(chapter):
    """The learner's file as a module. Each function that is still blank is ours."""
    return _begin(NUMPY, chapter)


def begin_cuda(chapter):
    """The same for the learner's file of kernels."""
    return _begin(CUDA, chapter)


def _begin(source, chapter):
    path = source.learners_file()
    if source not in programs:
        programs[source] = Program(source, path)
    program, chapters[source] = programs[source], chapter
    program.path = path
    if path and not path.is_file():
        sys.exit(
            f"Your file should be {path}, but it is not there. If it has moved, run: "
            f"python tutorials/start.py {'--cuda ' * (source is CUDA)}--use FILE"
            f" (the variable {source.variable}, if set, overrides that)."
        )
    try:
        program.refresh()
    except Unusable as problem:
        sys.exit(str(problem))
    if path:
        say(f"This chapter runs on {path}.")
    else:
        say(f"This chapter runs on our {source.path.name}. To write your own, run:\n{source.start}")
    if altered := program.altered():
        say(
            f"These given parts differ from ours: {', '.join(altered)}. The checks use ours. "
            "The chapter uses yours, so its results may differ from its text."
        )
    _progress(source)
    for name in program.having(WRONG):
        say(f"Your {_titled(name)} fails its check. The chapter uses it all the same.")
    _watch_for_crashes()
    return program.module


def check(exercise):
    """Try a blank of the learner's file, given by name, or a function written in the chapter.

    For a function, return it, or our solution while it is blank.
    """
    if isinstance(exercise, str):
        return _check_blank(exercise)
    _watch_for_crashes()
    name = function_of(exercise).__name__
    if name not in exercises():
        say(f"{name}: there is no exercise of this name. Keep the name that the chapter gave it.")
        return exercise
    solution = _solutions(home(name)).get(name)
    with watched(name):  # a notebook's cell that runs twice passes our solution back in
        said = side_verdicts[name] = BLANK if exercise is solution else verdict(name, exercise)
    if said == BLANK:
        say(f"{name}: {BLANK} Replace its `raise` with your answer. Until then, ours stands in.")
        return solution
    say(f"{name}: {said}")
    return exercise


def _check_blank(name):
    homes = [program for program in programs.values() if name in program.blanks]
    if not homes:
        raise ValueError(f"{name} is not a blank of the learner's file, or begin() has not run")
    (program,) = homes
    if _refreshed(program):
        said = program.verdicts[name]
        if said == BLANK:
            said += f" Write it in {program.path.name if program.path else 'your own file'}."
        say(f"{name}: {said}" + " Until then, ours stands in." * said.startswith(BLANK))


def _refreshed(program):
    try:
        program.refresh()
    except Unusable as problem:
        say(str(problem))
        return False
    return True


@cache
def _solutions(stem):
    path = TUTORIALS / "solutions" / f"{stem}.py"
    return runpy.run_path(str(path)) if path.exists() else {}


def expect(condition, claim):
    """Like `assert`, unless a function of the learner's fails its check and may be the cause."""
    if condition:
        return
    message = f"We expected this, but it is not so: {claim.rstrip('.')}."
    if not _failing():
        raise AssertionError(message)
    print(wrap(f"{message} {_blame()}"))


def finish():
    """Say how far the learner has come, and repeat each hint where it is easy to find."""
    for source, program in programs.items():
        if _refreshed(program):
            _progress(source)
    for name, hint in _failing().items():
        say(f"Your {_titled(name)} fails its check.{hint}")


def _progress(source):
    program, chapter = programs[source], chapters[source]
    done, total = len(program.having(CORRECT)), len(program.blanks)
    filled = 20 * done // total
    line = f"[{'#' * filled}{'.' * (20 - filled)}] {done} of {total} functions are yours."
    if left := [name for name in program.having(BLANK) if program.blanks[name] == chapter]:
        line += f" To write in this chapter: {', '.join(left)}."
    say(line)


def _failing():
    """The hint for each function of the learner's that fails its check."""
    verdicts = [pair for program in programs.values() for pair in program.verdicts.items()]
    verdicts += side_verdicts.items()
    return {name: said.removeprefix(WRONG) for name, said in verdicts if said.startswith(WRONG)}


def _titled(name):
    return f"{name} (chapter {int(home(name)[:2])})"


def _blame():
    names = ", ".join(map(_titled, _failing()))
    return f"The likely cause is code of yours that fails its check: {names}."


@cache
def _watch_for_crashes():
    """Follow each traceback with the names of the learner's failing functions."""

    def explain():
        if _failing():
            print(wrap(_blame()), file=sys.stderr)
        for name, hint in _failing().items():
            print(wrap(f"{name}:{hint}"), file=sys.stderr)

    def after_script(*error, usual=sys.excepthook):
        sys.stdout.flush()
        usual(*error)
        explain()

    def after_cell(cell):
        if isinstance(cell.error_in_exec, Exception):
            explain()

    ipython = sys.modules.get("IPython")
    if shell := ipython and ipython.get_ipython():
        shell.events.register("post_run_cell", after_cell)
    else:
        sys.excepthook = after_script
