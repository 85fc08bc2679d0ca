"""No check can be fooled by a small change to its solution. See `mutants.py`."""

import sys

import pytest
from course.checking import by_chapter

from tests.tutorials import mutants
from tests.tutorials.mutations import mutations
from tests.tutorials.test_exercises import each_exercise

posix = pytest.mark.skipif(sys.platform == "win32", reason="limits a mutant with signals")


@posix
@pytest.mark.slow
@each_exercise
def test_every_survivor_is_listed_as_equivalent(name):
    alive, count = mutants.survivors(name)
    unexplained, stale = mutants.compare(name, alive)
    assert count > len(alive)
    assert not unexplained and not stale


def test_equivalents_are_of_their_chapters_exercises():
    for file in mutants.EQUIVALENT.glob("*.toml"):
        assert mutants.equivalents(file.stem).keys() <= by_chapter()[file.stem].keys()


@pytest.mark.parametrize(
    ("line", "mutant"),
    [
        ("return a + b", "return a - b"),
        ("return a / (b + 1e-09)", "return a / b"),
        ("return a >= b", "return a > b"),
        ("return -a", "return a"),
        ("return a @ b.T", "return a @ b"),
        ("return a @ b", "return b @ a"),
        ("return a.sum(-1)", "return a.sum(0)"),
        ("return a.sum(-1)", "return a.sum(-2)"),
        ("return a.sum(-1)", "return a.sum()"),
        ("return a.sum(-1)", "return a.mean(-1)"),
        ("return a.max(0, keepdims=True)", "return a.max(0)"),
        ("return np.sqrt(a)", "return a"),
        ("return g(a, b)", "return g(b, a)"),
        ("return 0.9 * a", "return 0.9 * b"),
        ("a += b", "a = b"),
        ("cuda.syncthreads()", "pass"),
    ],
)
def test_kinds_of_mutation(line, mutant):
    found = mutations(f'def f(a, b):\n    """Text."""\n    {line}')
    assert found[f"{line} -> {mutant}"] == f"def f(a, b):\n    {mutant}"


def test_the_list_needs_reasons_and_no_stale_entries(monkeypatch):
    entries = [["a -> <any>", "A reason."], ["b -> c", ""], ["gone -> d", "A reason."]]
    monkeypatch.setattr(mutants, "equivalents", lambda stem: {"softmax_backward": entries})
    assert mutants.compare("softmax_backward", ["a -> x", "a -> y", "b -> c"]) == (
        ["b -> c"],
        ["gone -> d"],
    )


@posix
def test_an_endless_loop_is_stopped():
    with pytest.raises(mutants.TooSlow), mutants.limits(0.02):
        while True:
            pass


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the address space")
def test_a_huge_allocation_is_refused():
    with pytest.raises(MemoryError), mutants.limits(10):
        bytes(4 * mutants.SPARE_MEMORY)
