"""Terminals, closed and full streams, and signals."""

import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import minitransformer as mt
from tests.corpus import MICRO, as_flags, metrics

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs terminals and /dev/full")
COMMAND = [sys.executable, "-m", "minitransformer"]
NASTY = "a\x1b[2J\x9b\x07\rb"
SHOWN = "a\ufffd[2J\ufffd\ufffd\ufffdb"


@pytest.fixture
def terminal():
    """A terminal's name, and a function that returns what has been shown on it."""
    screen, device = os.openpty()
    os.set_blocking(screen, False)

    def shown():
        os.write(device, b"END")
        text = b""
        while not text.endswith(b"END"):
            with suppress(BlockingIOError):
                text += os.read(screen, 65536)
        return text[:-3].decode().replace("\r\n", "\n")

    yield os.ttyname(device), shown, screen
    os.close(screen)
    os.close(device)


@pytest.fixture
def nasty(monkeypatch, tmp_path):
    """Every model answers with control characters."""

    class Model:
        def n_best(self, lines, *_, **__):
            return [[(NASTY, 0.0)] for _ in lines]

        def parse(self, lines, *_):
            return [NASTY for _ in lines]

        def stream(self, *_, **__):
            return [NASTY]

        def fill(self, *_):
            return [[(NASTY.replace("\r", "\0"), 1.0)]]

        def classify(self, *_):
            return self.fill()[0]

    for kind in (mt.Translator, mt.Parser, mt.TextGenerator, mt.MaskFiller, mt.ImageClassifier):
        monkeypatch.setattr(kind, "load", lambda *_, **__: Model())
    monkeypatch.chdir(tmp_path)
    Path("F").write_text("A dog.\n")


ANSWERS = {
    "translate m -i F": "{}\n",
    "translate m -i F --n-best 1": "1\t0.0000\t{}\n",
    "parse predict m -i F": "{}\n",
    "generate m": "{}\n",
    "fill m [MASK]": "1\t1.0000\t{}\n",
    "classify m F": "1.0000\t{}\n",
}


@pytest.mark.parametrize("line", ANSWERS)
def test_a_terminal_gets_no_controls_and_a_file_gets_all(cli, nasty, terminal, monkeypatch, line):
    name, shown, _ = terminal
    for target in (name, "out"):
        with open(target, "w") as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            assert cli(*line.split())[0] == 0
    assert shown() == ANSWERS[line].format(SHOWN)
    assert Path("out").read_bytes().decode().replace("\0", "\r") == ANSWERS[line].format(NASTY)


def test_one_terminal_may_be_the_input_and_the_output(cli, nasty, terminal, monkeypatch):
    name, shown, keyboard = terminal
    os.write(keyboard, b"A dog.\n\x04")
    with open(name) as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert cli("translate", "m", "-o", name)[0] == 0
    assert shown() == f"A dog.\n{SHOWN}\n"


def test_a_pipe_that_does_not_block_is_still_read_to_its_end(cli, nasty, monkeypatch):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    threading.Timer(0.2, lambda: (os.write(writer, b"A dog.\n"), os.close(writer))).start()
    with open(reader) as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert cli("translate", "m")[:2] == (0, f"{NASTY}\n")


def test_the_help_keeps_its_own_styles(cli, terminal, monkeypatch):
    name, shown, _ = terminal
    monkeypatch.setenv("TERM", "xterm")
    with open(name, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        patch.setattr("minitransformer.cli._app._fallback_console", None, raising=False)
        assert cli("kernels", "--help")[0] == 0
    assert "--arch" in (text := shown()) and "\ufffd" not in text


def test_names_in_errors_and_warnings_are_shown_not_obeyed(cli, monkeypatch):
    assert SHOWN in cli("translate", "m", "-i", NASTY)[2]
    assert "\x1b" not in cli("translate", "m", f"--{NASTY}")[2]
    target = "minitransformer.tasks.translation.demo.run_demo"
    monkeypatch.setattr(target, lambda *_: [warnings.warn(NASTY)])  # noqa: B028
    assert cli("demo")[2] == f"Warning: {SHOWN}\n"


@pytest.mark.parametrize("line", ANSWERS)
def test_results_that_cannot_be_written_are_an_error(cli, nasty, monkeypatch, line):
    with open("/dev/full", "w") as full:
        for stream, why in (None, "it is closed"), (full, "No space left on device"):
            with monkeypatch.context() as patch:
                patch.setattr(sys, "stdout", stream)
                status, _, err = cli(*line.split())
            assert (status, err) == (1, f"Error: Cannot write to standard output: {why}.\n")


@pytest.mark.parametrize(
    ("line", "flag", "other"),
    [
        ("translate m -i F", "--beam", "--batch-tokens"),
        ("generate m", "--max-tokens", "--batch"),
        ("train --out m", "--d-model", "--batch-size"),
    ],
)
def test_memory_advice_names_the_commands_own_flags(cli, nasty, monkeypatch, line, flag, other):
    def fail(*_, **__):
        raise MemoryError

    for name in ("Translator.load", "TextGenerator.load", "tasks.common.fitting.fit"):
        monkeypatch.setattr(f"minitransformer.{name}", fail)
    status, _, err = cli(*line.split())
    assert status == 1 and "Out of memory" in err and flag in err and other not in err


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("line", ["translate m -i F -o old", "demo --out a/b --device cpu"])
def test_a_signal_leaves_nothing_behind(cli, nasty, monkeypatch, line, name):
    number = getattr(signal, name)
    for place in ("Translator.load", "tasks.translation.demo.fit_into"):
        monkeypatch.setattr(
            f"minitransformer.{place}", lambda *_, **__: signal.raise_signal(number)
        )
    monkeypatch.setattr(
        "minitransformer.tasks.translation.demo._SIZES", {"test": 1, "valid": 1, "train": 1}
    )
    Path("old").write_text("old")
    before = signal.signal(number, signal.SIG_DFL)  # whatever the tests were started with
    try:
        assert cli(*line.split())[0] == 128 + number
    finally:
        assert signal.signal(number, before) == signal.SIG_DFL
    assert sorted(os.listdir()) == ["F", "old"] and Path("old").read_text() == "old"


@pytest.mark.slow
def test_a_whole_process_shows_its_answer_and_nothing_else(parser, terminal):
    name, shown, _ = terminal
    with open(name, "w") as stream:
        words = [*COMMAND, "parse", "predict", parser, "--device", "cpu"]
        subprocess.run(words, input=b"a \x1b[2J b\n", stdout=stream, check=True)
    assert (text := shown()).endswith(")\n") and "\ufffd[2J" in text and "\x1b" not in text


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status", "lines", "message"),
    [
        ("-i F 2>&- >out", 0, 1, ""),
        ("-i F 2>/dev/full >out", 0, 1, ""),
        ("-i F -o out <&- >&- 2>&-", 0, 1, ""),
        ("-i F --beam 0 2>&- >out", 1, 0, ""),
        ("-i F >&-", 1, 0, "standard output: it is closed"),
        ("-i F -o /dev/stdout >&-", 1, 0, "standard output: it is closed"),
        ("-i F >/dev/full", 1, 0, "standard output: No space"),
        ("-i /dev/stdin -o out <&-", 1, 0, "Standard input is closed"),
    ],
)
def test_streams_that_the_shell_closed_or_filled(run, tmp_path, ending, status, lines, message):
    (tmp_path / "F").write_text("The dog " * 100 + "\n")  # long enough for a warning
    (tmp_path / "out").touch()
    words = ["sh", "-c", f'"$@" {ending}', "sh", *COMMAND, "translate", run, "--device", "cpu"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and message in done.stderr
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    assert (tmp_path / "out").read_text().count("\n") == lines


@pytest.mark.slow
@pytest.mark.parametrize("hang_up", [False, True])
def test_training_survives_its_terminal_or_saves_on_sighup(corpus, tmp_path, hang_up):
    screen, device = os.openpty()
    flags = as_flags(MICRO | {"max_steps": 100_000 if hang_up else 600, "valid_every": 150})
    words = [*COMMAND, "train", "--train", *corpus, "--out", tmp_path / "run", *flags]
    process = subprocess.Popen(
        words,
        stdout=device,
        stderr=device,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    os.close(device)
    log = tmp_path / "run/metrics.jsonl"
    try:
        wait_for(lambda: log.exists() and log.stat().st_size, process)
        os.close(screen)
        if hang_up:
            process.send_signal(signal.SIGHUP)
        assert process.wait(120) == (129 if hang_up else 0)
    finally:
        process.kill()
    saved = [int(path.stem[5:]) for path in tmp_path.glob("run/checkpoints/step-*")]
    assert max(saved) >= (metrics(tmp_path / "run")[-1]["step"] if hang_up else 600)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "send"), [("SIGTERM", "kill"), ("SIGHUP", "killpg")])
def test_a_terminated_gradcheck_leaves_no_process(name, send):
    code = "import minitransformer.diagnostics.catalogue as c; c.usable_cores = lambda: 2; "
    code += "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
    code += "from minitransformer.cli import main; main(['gradcheck'])"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], process_group=0, **pipes) as process:
        assert process.stdout.readline() and process.stdout.readline()
        assert len(psutil.Process(process.pid).children()) >= 2
        getattr(os, send)(process.pid, getattr(signal, name))
        _, errors = process.communicate(timeout=120)  # the pipes stay open while any child lives
    assert (process.returncode, errors) == (128 + getattr(signal, name), b"")
