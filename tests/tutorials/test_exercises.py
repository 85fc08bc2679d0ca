"""Each check waits for an untouched exercise, passes its solution, and names each usual mistake.

A mistake is an edit to the solution. `mistakes/` lists them as [old, new, words of the hint].
"""

import ast
import re
import tomllib
from pathlib import Path

import pytest
from course.checking import BLANK, CORRECT, WRONG, by_chapter, exercises
from render import CHAPTERS

from tests.tutorials import TUTORIALS
from tests.tutorials.sources import BLANKS, EXERCISES, solution, stub, verdict_on

each_exercise = pytest.mark.parametrize(
    "name", EXERCISES, ids=[f"{chapter.name[:2]}_{name}" for name, chapter in EXERCISES.items()]
)


def mistakes_in(stem):
    file = Path(__file__).with_name("mistakes") / f"{stem}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.exists() else {}


def test_names_are_unique_across_the_course():
    assert sum(map(len, by_chapter().values())) == len(EXERCISES) >= 50


@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda path: path.stem)
def test_chapter_checks_each_of_its_exercises_once(chapter):
    names, text = by_chapter().get(chapter.stem, {}), chapter.read_text("utf-8")
    calls = [f'check("{name}")' if name in BLANKS else f"{name} = check({name})" for name in names]
    assert sorted(re.findall(r"^(?:\w+ = )?check\(.*?\)", text, re.MULTILINE)) == sorted(calls)
    assert mistakes_in(chapter.stem).keys() == names.keys()
    assert (TUTORIALS / "solutions" / chapter.name).exists() == bool(names.keys() - BLANKS.keys())


@each_exercise
def test_untouched(name):
    assert verdict_on(name, stub(name)) == BLANK
    assert solution(name).startswith(stub(name).rpartition("    raise NotImplementedError")[0])
    if name in BLANKS:
        assert ast.get_docstring(ast.parse(stub(name)).body[0])


@each_exercise
def test_solution(name):
    assert verdict_on(name, solution(name)) == CORRECT


@pytest.mark.slow
@each_exercise
def test_solution_passes_for_many_seeds(name):
    said = {seed: verdict_on(name, solution(name), seed) for seed in range(1, 21)}
    assert not {seed: hint for seed, hint in said.items() if hint != CORRECT}


@each_exercise
def test_mistakes(name):
    said = []
    for old, new, words in mistakes_in(EXERCISES[name].stem)[name]:
        assert old in solution(name)
        said.append(verdict_on(name, solution(name).replace(old, new)))
        assert said[-1].startswith(WRONG) and words in said[-1], (new, said[-1])
    untested = [hint for hint in exercises()[name].mistakes if f"{WRONG} {hint}" not in said]
    assert said and not untested
