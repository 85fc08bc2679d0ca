"""grade.py gives a mark to each function that deserves it, whatever the rest of the file does."""

import json
import subprocess
import sys

import grade
import pytest
from course.sources import CUDA, NUMPY

from tests.tutorials import TUTORIALS
from tests.tutorials.sources import program_with, solution, stub

pytestmark = pytest.mark.slow
each_source = pytest.mark.parametrize("source", [NUMPY, CUDA], ids=["numpy", "cuda"])
RELU = "return np.maximum(x, 0)"


@pytest.fixture
def report(tmp_path):
    def report(text, *flags):
        (tmp_path / "mine.py").write_text(text, "utf-8")
        result = run(tmp_path / "mine.py", "--json", *flags)
        assert result.returncode == 0 and not result.stderr
        return json.loads(result.stdout)

    return report


def run(*arguments):
    command = [sys.executable, TUTORIALS / "grade.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def verdicts(report):
    return {k: v["verdict"] for k, v in report["functions"].items() if v["verdict"] != "blank"}


@each_source
def test_the_finished_file_gets_full_marks_and_a_blank_one_none(report, source):
    flags = ["--cuda"] * (source is CUDA)
    finished = report(source.path.read_text("utf-8"), *flags)
    assert finished["passed"] == finished["total"] == len(source.blanks()) > 0, finished
    blank = report(source.with_blanks(), *flags)
    assert blank["passed"] == 0 and not verdicts(blank) and not blank["notes"]
    assert blank["seed"] != finished["seed"]


def test_a_function_that_misbehaves_costs_only_its_own_mark(report):
    text = program_with(
        multiply_backward="while True:\n    pass",
        unbroadcast="import os\nos._exit(0)",
        embedding="import sys\nsys.exit()",
        measured_slope="return input('h? ')",
        relu=f"import os\nprint('{{')\nos.write(1, b'}}' * 100_000)\n{RELU}",
        softmax="return s",
        bleu="raise KeyboardInterrupt",
    )
    found = report(text, "--time-limit", "4")
    assert verdicts(found) == {
        "multiply_backward": "timeout",
        "unbroadcast": "crashed",
        "embedding": "wrong",
        "measured_slope": "wrong",
        "relu": "correct",
        "softmax": "wrong",
        "bleu": "crashed",
    }
    assert found["passed"] == 1 and "EOFError" in found["functions"]["measured_slope"]["reason"]


def test_a_statement_that_misbehaves_is_left_out(report):
    first = "print(1)\ninput()\nraise SystemExit\nimport os; os._exit(1)\nwhile True: pass\n"
    found = report(first + program_with(relu=RELU) + "\nmain()\n", "--time-limit", "4")
    assert verdicts(found) == {"relu": "correct"}
    for note, words in zip(
        found["notes"], ["EOFError", "SystemExit", "ended", "4 seconds", "SystemExit"], strict=True
    ):
        assert words in note
    assert found["notes"][0].startswith("Line 2 ")


def test_a_function_that_eats_memory_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(grade, "MEMORY_LIMIT", 2**29)
    hungry = "import time\nkept = np.ones(2**26)\ntime.sleep(100)"
    (tmp_path / "mine.py").write_text(program_with(relu=RELU, embedding=hungry), "utf-8")
    found = grade.grade(tmp_path / "mine.py", NUMPY, 0, 60)
    assert verdicts(found) == {"embedding": "crashed", "relu": "correct"}
    assert "memory" in found["functions"]["embedding"]["reason"]


def test_borrowed_answers_earn_nothing(report):
    text = program_with(
        unbroadcast="from course import ours\nreturn ours.unbroadcast(dy, shape)",
        embedding="return importlib.import_module('one_file').embedding(table, ids)",
        relu=RELU,
        softmax="return mt.ops.softmax(mt.Tensor(s)).data",
        log_softmax="return torch.tensor(s).log_softmax(-1).numpy()",
    )
    found = report(
        f"import importlib, torch, minitransformer as mt\n{text}\nfrom one_file import adam\n"
    )
    modules = {
        "unbroadcast": "course",
        "embedding": "one_file",
        "softmax": "minitransformer",
        "log_softmax": "torch",
        "adam": "one_file",
    }
    assert verdicts(found) == dict.fromkeys(modules, "borrowed") | {"relu": "correct"}
    assert all(f"uses {m}." in found["functions"][name]["reason"] for name, m in modules.items())


@each_source
def test_importing_the_whole_answer_earns_nothing(report, source):
    found = report(f"from {source.path.stem} import *", *["--cuda"] * (source is CUDA))
    assert verdicts(found) == dict.fromkeys(source.blanks(), "borrowed")


def test_numbas_cuda_in_place_of_the_emulators_is_named(report):
    text = CUDA.path.read_text("utf-8").replace(
        "from minitransformer_kernels.emulator", "from numba"
    )
    found = report(text, "--cuda")
    assert found["passed"] == 0 and "Keep the line" in json.dumps(found)


def test_a_syntax_error_is_reported(report):
    found = report(program_with(relu="return ("))
    assert found["passed"] == 0 and "SyntaxError" in found["error"]


def test_the_seed_decides_the_inputs(tmp_path):
    wrong = solution("softmax_backward") + " + 1"
    (tmp_path / "mine.py").write_text(program_with().replace(stub("softmax_backward"), wrong))
    first, again, other = (run(tmp_path / "mine.py", "--seed", seed).stdout for seed in "112")
    assert "--seed 1" in first and f"Passed 0 of {len(NUMPY.blanks())}." in first
    assert first == again and first.splitlines()[1:] != other.splitlines()[1:]


@pytest.mark.parametrize("flags", [["gone.py"], ["--seed", "-1"], ["--time-limit", "nan"]])
def test_bad_arguments(flags, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["grade.py", *flags, *[str(NUMPY.path)] * (len(flags) > 1)])
    with pytest.raises(SystemExit):
        grade.main()
    assert flags[0] in capsys.readouterr().err.splitlines()[-1]
