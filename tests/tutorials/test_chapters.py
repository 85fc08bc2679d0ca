"""Every chapter runs from start to end, on blanks and on answers. It checks its own claims."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from course import ours
from course.sources import CUDA, NUMPY
from render import CHAPTERS

from tests.tutorials import TUTORIALS, calls
from tests.tutorials.sources import BLANKS, EXERCISES, program_with, section, solved

pytestmark = pytest.mark.slow
each_chapter = pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda path: path.stem)
DISAPPOINTED = "We expected this, but it is not so"


def run(folder, *command, files, path=()):
    """What Python prints, with its lines unwrapped. It must leave no file in its working folder."""
    environment = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "COURSE_FIGURES")}
    environment |= {source.variable: str(file) for source, file in files.items()}
    folders = [*map(str, path), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    (folder / "empty").mkdir()
    result = subprocess.run(
        [sys.executable, "-X", "utf8", *command],
        cwd=folder / "empty",
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=90,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert not list((folder / "empty").iterdir())
    return " ".join(result.stdout.split())


def exercises_of(chapter):
    return [name for name, home in EXERCISES.items() if home == chapter]


@cache
def used_by_the_translator():
    """The blanks that run when one_file.py trains a model, translates with it and scores it."""
    rng, words = np.random.default_rng(0), ["a", "b", "c", "d"]
    with calls.watching(NUMPY.blanks(), [ours.__file__]) as unused:
        vocabulary = ours.new_vocabulary([words])
        model = ours.new_model(len(vocabulary), rng, D=8, layers=1)
        ours.train([(words, words)], vocabulary, model, 1, rng)
        ours.bleu([ours.translate(words, vocabulary, model)], [words])
    return NUMPY.blanks().keys() - unused


@each_chapter
def test_blank(chapter, tmp_path):
    files = {source: tmp_path / f"my_{source.path.name}" for source in (NUMPY, CUDA)}
    for source, file in files.items():
        file.write_text(source.with_blanks(), "utf-8")
    output = run(tmp_path, chapter, files=files)
    assert sorted(re.findall(r"(\w+): not yet", output)) == sorted(exercises_of(chapter))
    assert "[Figure: " in output and "fails its check" not in output


@each_chapter
def test_solved_and_every_answer_is_put_to_use(chapter, tmp_path):
    files = {s: shutil.copy(s.path, tmp_path / f"my_{s.path.name}") for s in (NUMPY, CUDA)}
    script, names = tmp_path / chapter.name, exercises_of(chapter)
    script.write_text(solved(chapter), "utf-8")
    command = [calls.__file__, script, *set(names) - used_by_the_translator()]
    output = run(tmp_path, *command, files=files, path=[TUTORIALS])
    assert sorted(re.findall(r"(\w+): correct!", output)) == sorted(names)
    assert "fails its check" not in output and ": not yet" not in output
    if BLANKS.keys() & names:
        assert re.search(r"\[#+\] (\d+) of \1 functions are yours", output)


def test_an_answer_that_only_its_check_calls_is_noticed(tmp_path):
    file, script = shutil.copy(NUMPY.path, tmp_path / "mine.py"), tmp_path / "chapter.py"
    script.write_text("import course\nmy = course.begin(4)\nmy.relu(1.0)\ncourse.ours.softmax")
    command = [calls.__file__, script, "relu", "softmax"]
    with pytest.raises(AssertionError, match=r"Only their checks call softmax\."):
        run(tmp_path, *command, files={NUMPY: file}, path=[TUTORIALS])


def test_a_wrong_backward_spoils_the_training_and_is_named(tmp_path):
    uphill = "return -dy @ weight.T, -x.reshape(-1, len(weight)).T @ dy.reshape(-1, dy.shape[-1])"
    file = tmp_path / "mine.py"
    file.write_text(program_with(matmul_backward=uphill), "utf-8")
    output = run(tmp_path, TUTORIALS / "10_training.py", files={NUMPY: file})
    spoiled = re.findall(rf"{DISAPPOINTED}: (.*?) The likely cause .*?: (.*?)\.", output)
    assert spoiled and {cause for _, cause in spoiled} == {"matmul_backward (chapter 2)"}
    assert any(re.search("BLEU|loss|transl", claim) for claim, _ in spoiled)


@pytest.mark.parametrize("chapter", CHAPTERS[1:12], ids=lambda path: path.stem)
def test_pytorch_agrees(chapter):
    torch = pytest.importorskip("torch")
    blocks = re.findall(r"```python\n(.*?)```", section(chapter, "In PyTorch"), re.DOTALL)
    code, dtype = "\n".join(blocks), torch.get_default_dtype()
    assert "assert" in code and "torch" in code
    try:
        exec(compile(code, f"{chapter.name}, In PyTorch", "exec"), {"my": ours})
    finally:
        torch.set_default_dtype(dtype)
