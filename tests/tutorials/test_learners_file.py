"""What a chapter does with the learner's file, in each state that the file can be in."""

import os
import subprocess
import sys

import numpy as np
import pytest
from course import begin, begin_cuda, check, checking, expect, finish, ours
from course.sources import CUDA, NUMPY

from tests.tutorials import TUTORIALS
from tests.tutorials.sources import define_side, program_with, solution, stub

RELU, X = "return np.where(x > 0, x, 0.0)", np.array([-1.0, 2.0])
TOTAL = len(NUMPY.blanks())


@pytest.fixture
def file(tmp_path, monkeypatch, fresh_chapter):
    monkeypatch.setenv("COURSE_FILE", str(tmp_path / "mine.py"))
    return tmp_path / "mine.py"


@pytest.fixture
def said(capsys):
    return lambda: " ".join(capsys.readouterr().out.split())


def test_with_no_file_everything_is_ours(fresh_chapter, said):
    my = begin(4)
    check("relu")
    assert my.relu(X).tolist() == [0, 2]
    text = said()
    assert "start.py" in text and f"0 of {TOTAL}" in text and "relu: not yet" in text


def test_our_functions_call_the_learners_even_when_those_are_wrong(file, said):
    file.write_text(program_with(softmax="return np.ones_like(s)"))
    my, q = begin(6), np.eye(2)
    assert my.attention(q, q, q, np.ones((2, 2), bool)).tolist() == [[1, 1], [1, 1]]
    text = said()
    assert "Your softmax (chapter 5) fails its check" in text and str(file) in text


@pytest.mark.slow
def test_blame_falls_only_on_the_wrong_function(file, said):
    text = NUMPY.path.read_text("utf-8")
    wrong = "def softmax(s):\n    return s"
    file.write_text(text.replace(solution("softmax"), wrong), "utf-8")
    begin(6)
    text = said()
    assert f"{TOTAL - 1} of {TOTAL}" in text and text.count("fails its check") == 1


def test_a_function_cannot_lean_on_our_version_of_itself(file, said):
    file.write_text(
        program_with(attention_weights="return attention(q, k, np.eye(k.shape[-2]), mask)")
    )
    begin(6)
    check("attention_weights")
    assert "RecursionError" in said()


def test_an_edit_reaches_the_same_module_and_its_tensors(file, said):
    file.write_text(program_with())
    my = begin(4)
    earlier = my.Tensor(X)
    file.write_text(program_with(relu="return x * 3"))
    check("relu")
    assert "relu: not quite" in said() and my.relu(X).tolist() == [-3, 6]
    file.write_text(program_with(relu=RELU))
    check("relu")
    finish()
    assert said().startswith(f"relu: correct! [{'.' * 20}] 1 of {TOTAL}")
    assert isinstance(earlier, my.Tensor) and my.Tensor(X).number > earlier.number
    assert begin(4) is my


@pytest.mark.parametrize("broken", ["def oops(:\n", "1 / 0\n"])
def test_a_broken_edit_leaves_the_module_as_it_was(file, said, broken):
    file.write_text(program_with(relu="return x * 3"))
    my = begin(4)
    said()
    file.write_text(broken + program_with(relu=RELU))
    check("relu")
    assert "line 1" in said() and my.relu(X).tolist() == [-3, 6]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: (
            text.replace("import argparse", "from __future__ import annotations")
            .replace("def relu(x: Array)", "def relu(x: Undefined)")
            .encode()
        ),
    ],
    ids=["BOM", "CRLF", "tabs", "lazy annotations"],
)
def test_ways_of_saving_it(file, said, save):
    file.write_bytes(save(program_with(relu=RELU)))
    begin(4)
    assert f"1 of {TOTAL}" in said()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"x = 1\ndef f(:\n", r"(?s)cannot read.*line 2.*SyntaxError"),
        (b"return 1\n", "'return' outside function"),
        (b"x = '\xe4'\n", "(?i)utf-8"),
        ("x = 1".encode("utf-16"), "Save it as UTF-8"),
        (b"\nimport no_such_module\n", "line 2, with ModuleNotFoundError"),
        (b"raise SystemExit\n", "line 1, with SystemExit"),
        (None, "--use FILE"),
    ],
)
def test_a_file_that_cannot_run_stops_the_chapter(file, content, words):
    if content:
        file.write_bytes(content)
    with pytest.raises(SystemExit, match=words):
        begin(1)


def test_helpers_and_imports_of_their_own(file, said):
    file.with_name("a_learners_tools.py").write_text("ZERO = 0.0\n")
    helper = "\nfrom a_learners_tools import ZERO\ndef floor(x):\n    return x.clip(ZERO)\n"
    file.write_text(program_with(relu="return floor(x)") + helper)
    begin(4)
    check("relu")
    assert said().endswith("relu: correct!")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("def relu(", "def my_relu(", "renamed or deleted? Until then, ours stands in."),
        (RELU, "y = x * 2\n    raise NotImplementedError", "Write it in mine.py."),
        (RELU, f"{RELU}\n    raise NotImplementedError", "relu: correct!"),
    ],
)
def test_what_counts_as_blank(file, said, old, new, words):
    file.write_text(program_with(relu=RELU).replace(old, new))
    my = begin(4)
    check("relu")
    assert words in said() and my.relu(X).tolist() == [0, 2]


def test_a_change_to_a_given_part_is_pointed_out(file, said):
    file.write_text(program_with() + "\n# A comment.\n")
    begin(1)
    assert "differ from ours" not in said()
    file.write_text(program_with() + "\ndef add_backward(a, b, dy):\n    return dy, dy\n")
    begin(1)
    assert "differ from ours: add_backward." in said()


def test_expect_blames_a_failing_function_or_else_fails(file, said):
    file.write_text(program_with(relu=RELU))
    begin(4)
    with pytest.raises(AssertionError, match="the loss falls"):
        expect(False, "the loss falls")
    file.write_text(program_with(relu="return x"))
    check("relu")
    said()
    expect(True, "the loss falls")
    assert not said()
    expect(False, "the loss falls")
    assert said().endswith("fails its check: relu (chapter 4).")


def test_the_last_cell_repeats_the_hints_of_any_chapter(file, said):
    file.write_text(program_with(relu="pass"))
    begin(9)
    said()
    finish()
    assert "Your relu (chapter 4) fails its check. It returned nothing." in said()


def test_a_side_exercise(fresh_chapter, said):
    name = "divide_backward"
    standing_in = check(define_side(name, stub(name)))
    assert "not yet" in said() and standing_in(6.0, 2.0, 1.0) == (0.5, -1.5)
    assert check(standing_in) is standing_in and "not yet" in said()  # its cell, run twice
    right = define_side(name, solution(name))
    assert check(right) is right and said() == f"{name}: correct!"
    wrong = define_side(name, f"def {name}(a, b, dy):\n    return dy, dy")
    assert check(wrong) is wrong and "not quite" in said()
    expect(False, "it works")
    assert f"{name} (chapter 1)" in said()


def test_a_renamed_side_exercise(fresh_chapter, said):
    def my_answer(): ...

    assert check(my_answer) is my_answer and "no exercise of this name" in said()


def test_kernels_have_a_file_of_their_own(file, said, monkeypatch):
    file.write_text(program_with(CUDA, relu_by_thread="pass"))
    monkeypatch.setenv("COURSE_FILE", "none")
    monkeypatch.setenv("COURSE_CUDA_FILE", str(file))
    my, kernels = begin(12), begin_cuda(12)
    assert "Your relu_by_thread (chapter 12) fails" in said()
    assert kernels.add_relu.py_func.__globals__ is vars(kernels) and my is not ours


@pytest.mark.parametrize(("source", "start"), [(CUDA, begin), (NUMPY, begin_cuda)])
def test_the_two_files_are_not_confused(file, monkeypatch, source, start):
    file.write_text(program_with(source))
    monkeypatch.setenv("COURSE_CUDA_FILE", str(file))
    with pytest.raises(SystemExit, match=f"was made from {source.path.name}"):
        start(12)


def test_a_check_that_does_not_end_is_named(file, said, monkeypatch):
    monkeypatch.setattr(checking, "PATIENCE", 0.05)
    file.write_text(program_with(relu="import time\ntime.sleep(0.5)"))
    begin(4)
    assert "relu: its check has run for 0.05 seconds" in said()


@pytest.mark.parametrize("x", ["x.data", "x.data.data.T"])
def test_an_array_in_place_of_a_tensor(file, said, x):
    file.write_text(program_with(linear=f"return apply(np.matmul, matmul_backward, {x}, w.weight)"))
    begin(4)
    check("linear")
    assert "where a tensor belongs" in said()


def python(*command):
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    options = {"cwd": TUTORIALS, "env": environment, "capture_output": True, "encoding": "utf-8"}
    return subprocess.run([sys.executable, *command], timeout=90, **options)


@pytest.mark.slow
def test_a_crash_is_followed_by_the_failing_functions(file):
    file.write_text(program_with(relu="pass"))
    result = python("-c", "import course; course.begin(9).relu(1) + 1")
    traceback, _, after = result.stderr.partition("TypeError")
    assert result.returncode and "Traceback" in traceback and "relu (chapter 4)" in after
    assert "`return` missing" in after


@pytest.mark.slow
def test_run_by_itself_it_stops_at_a_blank_and_names_its_chapter(file):
    file.write_text(NUMPY.path.read_text("utf-8").replace(solution("softmax"), stub("softmax")))
    lines = file.with_name("lines.txt")
    lines.write_text("\n".join(f"sentence {i}" for i in range(500)))
    result = python(file, lines, lines)
    assert result.stderr.rstrip().endswith("Write softmax. Chapter 5 teaches it.")
