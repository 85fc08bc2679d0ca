"""`verdict`, which tries a learner's answer and recognises the usual mistakes.

Each file in `exercises/` holds one chapter's `EXERCISES`, by the name of the function to write.
"""

import copy
import importlib
import inspect
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from course.differences import describe

CORRECT, BLANK, WRONG = "correct!", "not yet.", "not quite."
NO_RETURN = "It returned nothing. Is a `return` missing?"
PATIENCE = 15  # seconds, after which a check says that it may be stuck


class Hint(Exception):
    """Raised by an exercise's `run` to reject an answer in its own words."""


@dataclass(frozen=True)
class Exercise:
    cases: Callable[[np.random.Generator], Iterable[tuple]]  # the arguments, smallest first
    truth: Callable  # the right result, from the library or from finite differences
    mistakes: dict[str, Callable]  # each hint, with a function that makes that mistake
    otherwise: str  # the hint for any other mistake
    errors: dict[type[Exception], str] = field(default_factory=dict)  # hints for exceptions
    run: Callable = lambda answer, *arguments: answer(*arguments)
    tolerance: float = 1e-6
    in_place: bool = False  # whether the answer may write to the arrays that it is given


@cache
def by_chapter():
    """Each chapter's exercises, under the chapter's name, such as "06_attention"."""
    stems = sorted(file.stem for file in Path(__file__).with_name("exercises").glob("[0-9]*.py"))
    return {stem: importlib.import_module(f"course.exercises.{stem}").EXERCISES for stem in stems}


def exercises():
    """Every exercise of the course, by name."""
    return {name: e for chapter in by_chapter().values() for name, e in chapter.items()}


def home(name):
    """The name of the chapter that teaches an exercise."""
    return next(stem for stem, chapter in by_chapter().items() if name in chapter)


def function_of(answer):
    """The plain function inside a kernel or a decorated function."""
    return inspect.unwrap(getattr(answer, "py_func", answer))


def verdict(name, answer, seed=0):
    """CORRECT, BLANK, or WRONG followed by a hint."""
    exercise = exercises()[name]
    with np.errstate(all="ignore"):
        for arguments in exercise.cases(np.random.default_rng(seed)):
            try:
                _try(exercise, answer, arguments)
            except NotImplementedError:
                return BLANK
            except Hint as hint:
                return f"{WRONG} {hint}"
    return CORRECT


@contextmanager
def watched(name):
    """Name the function whose check does not end. The learner decides whether to stop it."""
    message = (
        f"{name}: its check has run for {PATIENCE} seconds. Does it have a loop that never ends?\n"
        "    To stop it, press Ctrl-C, or interrupt the notebook's kernel."
    )
    timer = threading.Timer(PATIENCE, print, [message], {"flush": True})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _try(exercise, answer, arguments):
    result = _run(exercise, answer, copy.deepcopy(arguments))
    truth = exercise.truth(*copy.deepcopy(arguments))
    count = len(truth) if isinstance(truth, tuple) else None
    got, want = _parts(result, count), _parts(truth, count)

    def same(a, b):
        return a.shape == b.shape and np.allclose(a, b, *[exercise.tolerance] * 2, equal_nan=True)

    def gives(function, which):
        """Whether `function` agrees with the answer in any of these parts."""
        try:
            made = _parts(function(*copy.deepcopy(arguments)), count)
        except Exception:  # a mistake need not fit every case's shapes
            return False
        return any(same(got[i], made[i]) for i in which)

    wrong = [i for i in range(len(want)) if not same(got[i], want[i])]
    if not wrong:
        return
    for hint, mistake in exercise.mistakes.items():
        if gives(mistake, wrong):
            raise Hint(hint)
    i = wrong[0]
    # Numbers are quoted only if the learner would get them by calling the function on this case.
    direct = exercise.run is Exercise.run or gives(answer, [i])
    given = _named(answer, arguments) if direct else None
    which = f"Result {i + 1} of {count}" if direct and count else "The result"
    raise Hint(describe(which, got[i], want[i], given, exercise.otherwise))


def _run(exercise, answer, arguments):
    watched = [] if exercise.in_place else [(a, a.tobytes()) for a in _arrays(arguments)]
    try:
        result = exercise.run(answer, *arguments)
    except (NotImplementedError, Hint):
        raise
    except (Exception, SystemExit) as error:  # whatever the learner's code raises is feedback
        raise Hint(_explain(exercise, answer, error)) from error
    if result is None:
        raise Hint(NO_RETURN)
    if any(array.tobytes() != before for array, before in watched):
        raise Hint(
            "It changed an array that it was given, which the caller still needs. "
            "Make another array: write x = x + y, not x += y or x[...] = y."
        )
    return result


def _arrays(thing):
    """The arrays in a case, including those in its tensors and weights."""
    if isinstance(thing, np.ndarray):
        return [thing]
    if hasattr(thing, "grad"):
        return _arrays(getattr(thing, "data", None))
    if isinstance(thing, SimpleNamespace):
        thing = vars(thing)
    if isinstance(thing, dict):
        thing = list(thing.values())
    return [a for part in thing for a in _arrays(part)] if isinstance(thing, tuple | list) else []


def _named(answer, arguments):
    try:
        return inspect.signature(answer).bind(*arguments).arguments
    except (TypeError, ValueError):
        return None


def _parts(result, count):
    """The result as a list of float arrays: `count` of them, or one if that is None."""
    if count is not None and not (isinstance(result, tuple | list) and len(result) == count):
        raise Hint(f"It should return {count} things, separated by commas.")
    parts = []
    for part in [result] if count is None else result:
        if part is None:
            raise Hint("One of its results is None. Is a `return` or an assignment missing?")
        try:
            parts.append(np.asarray(part, float))
        except (TypeError, ValueError):
            kind = type(part).__name__
            raise Hint(f"It should return numbers or NumPy arrays, not this {kind}.") from None
    return parts


def _explain(exercise, answer, error):
    file = getattr(getattr(function_of(answer), "__code__", None), "co_filename", None)
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    if not lines and "NoneType" in str(error):  # the check itself tripped over the result
        return NO_RETURN
    where = f"Line {lines[-1]}" if lines else "It"
    hints = (hint for kind, hint in exercise.errors.items() if isinstance(error, kind))
    reason = f"{type(error).__name__}: {error}".rstrip(".: ")
    # An array's `.data` is a memoryview, and an array cannot join the graph's set of tensors.
    if "memoryview" in reason or (not lines and "unhashable type: 'numpy.ndarray'" in reason):
        reason += ". A NumPy array is used where a tensor belongs"
    return f"{where} raised {reason}. {next(hints, exercise.otherwise)}"
