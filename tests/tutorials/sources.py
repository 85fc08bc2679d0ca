"""The exercises as they stand in the chapters, the two programs and the solutions."""

import ast
import re
import runpy
import textwrap
from functools import cache

from course.checking import exercises, home, verdict
from course.program import Program
from course.sources import CUDA, NUMPY

from tests.tutorials import TUTORIALS

#: The name of each exercise, with its chapter.
EXERCISES = {name: TUTORIALS / f"{home(name)}.py" for name in exercises()}
#: Those that are blanks in the learner's files, each with its program. The rest are side exercises.
BLANKS = {name: source for source in (NUMPY, CUDA) for name in source.blanks()}


def solution_file(name):
    return BLANKS[name].path if name in BLANKS else TUTORIALS / "solutions" / EXERCISES[name].name


@cache
def definition(text, name):
    """The source of a top-level function, with its decorators."""
    (node,) = (n for n in ast.parse(text).body if getattr(n, "name", None) == name)
    first = min(part.lineno for part in [node, *node.decorator_list])
    return "\n".join(text.split("\n")[first - 1 : node.end_lineno])


@cache
def stub(name):
    text = BLANKS[name].with_blanks() if name in BLANKS else EXERCISES[name].read_text("utf-8")
    return definition(text, name)


def solution(name):
    return definition(solution_file(name).read_text("utf-8"), name)


@cache
def _program(source):
    program = Program(source, None)
    program.refresh()
    return program


@cache
def _solutions(path):
    return runpy.run_path(str(path))


def define_side(name, text):
    """The side exercise in `text`, with the imports and helpers of its solution."""
    names = dict(_solutions(solution_file(name)))
    exec(compile(text, "<answer>", "exec"), names)
    return names[name]


def verdict_on(name, text, seed=0):
    """What the check says if the learner writes `text` for the exercise."""
    if name not in BLANKS:
        return verdict(name, define_side(name, text), seed)
    program = _program(BLANKS[name])
    program.names |= program.ours
    exec(compile(text, "<answer>", "exec"), program.names)
    return program.verdict(name, seed)


def solved(chapter):
    """The chapter's source as a learner leaves it, with every side exercise typed in."""
    text = chapter.read_text("utf-8")
    for name, place in EXERCISES.items():
        if place == chapter and name not in BLANKS:
            text = text.replace(stub(name), solution(name))
    return text


def program_with(source=NUMPY, **bodies):
    """The text of a file fresh from start.py, in which these functions have these bodies."""
    text = source.with_blanks()
    for name, body in bodies.items():
        head = stub(name).rpartition("    raise NotImplementedError")[0]
        text = text.replace(stub(name), head + textwrap.indent(body, "    "))
    return text


def prose(chapter):
    """The chapter's Markdown cells, one after another."""
    cells = re.split(r"^# %%", chapter.read_text("utf-8"), flags=re.MULTILINE)
    texts = [cell.partition("\n")[2] for cell in cells if cell.startswith(" [markdown]")]
    return re.sub(r"^# ?", "", "".join(texts), flags=re.MULTILINE)


def section(chapter, title):
    """What stands under one of the chapter's closing headings, or "" if it has none."""
    after = prose(chapter).partition(f"\n## {title}\n")[2]
    return re.split(r"^## |^\*\*Read next:", after, flags=re.MULTILINE)[0].strip()
