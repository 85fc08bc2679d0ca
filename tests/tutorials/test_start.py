"""start.py makes the learner's file, and never harms one."""

import ast
import subprocess
from dataclasses import replace

import pytest
import start
from course.program import parts
from course.sources import CUDA, NUMPY

from tests.tutorials import TUTORIALS


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Work in an empty folder, with pointers that are not this clone's."""
    monkeypatch.chdir(tmp_path)
    for name, source in {"NUMPY": NUMPY, "CUDA": CUDA}.items():
        monkeypatch.setattr(start, name, replace(source, pointer=tmp_path / source.pointer.name))
        monkeypatch.delenv(source.variable)


@pytest.mark.parametrize("flags", [[], ["--cuda"]])
def test_it_blanks_the_exercises_and_nothing_else(flags, tmp_path, capsys):
    start.main([*flags, "my work/Müller.py"])
    source, other = (start.CUDA, start.NUMPY) if flags else (start.NUMPY, start.CUDA)
    assert source.learners_file() == (tmp_path / "my work/Müller.py").resolve()
    assert other.learners_file() is None
    tree = ast.parse(source.learners_file().read_bytes())
    finished, theirs = parts(source.tree()), parts(tree)
    assert {name for name in finished if finished[name] != theirs[name]} == source.blanks().keys()
    for node in tree.body:
        if chapter := source.blanks().get(getattr(node, "name", None)):
            _, blank = node.body
            assert f"{node.name}. Chapter {chapter} " in ast.unparse(blank)
    assert ("12_cuda_kernels.py" if flags else "01_derivatives.py") in capsys.readouterr().out


def test_it_never_overwrites_but_can_use_a_file(tmp_path, capsys):
    (mine := tmp_path / "mine.py").write_text("# a week's work")
    with pytest.raises(SystemExit):
        start.main(["mine.py"])
    assert "add --use" in capsys.readouterr().err and start.NUMPY.learners_file() is None
    start.main(["--use", "mine.py"])
    assert start.NUMPY.learners_file() == mine.resolve() and mine.read_text() == "# a week's work"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--use", "gone.py"], "there is no file"),
        (["."], "must end in .py"),
        ([str(TUTORIALS / "mine.py")], "outside"),
        (["--use", str(NUMPY.path)], "outside"),
        (["numpy.py"], "would hide"),
        (["random.py"], "would hide"),
    ],
)
def test_unsuitable_names(arguments, words, tmp_path, capsys):
    with pytest.raises(SystemExit):
        start.main(arguments)
    assert words in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_the_variable_overrides_the_pointer(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COURSE_FILE", "other.py")
    start.main(["mine.py"])
    assert "COURSE_FILE is set" in capsys.readouterr().out
    assert start.NUMPY.learners_file().name == "other.py"
    monkeypatch.setenv("COURSE_FILE", "none")
    assert start.NUMPY.learners_file() is None


@pytest.mark.skipif(not (TUTORIALS.parent / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("source", [NUMPY, CUDA], ids=["numpy", "cuda"])
def test_git_ignores_the_pointer(source):
    assert (
        subprocess.run(["git", "check-ignore", "-q", source.pointer], cwd=TUTORIALS).returncode == 0
    )
