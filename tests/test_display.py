"""Users' text stays text, in progress output and in pictures."""

import errno
import io
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.progress import Progress
from minitransformer.tasks.translation.translator import AttentionMaps


@pytest.mark.parametrize("terminal", [False, True])
def test_markup_and_escapes_are_shown_not_obeyed(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    progress = Progress()
    with progress.bar():
        progress.say("[/bold] :dog: [red]x \x1b[2J")
    assert "[/bold] :dog: [red]x \ufffd[2J" in capsys.readouterr().err


def test_plain_lines_give_loss_speed_and_time_left(capsys, monkeypatch):
    monkeypatch.setattr("time.monotonic", iter([0, 10]).__next__)
    progress = Progress()
    progress.step(1, spent=0.0, loss=9.0, tokens=100, seconds=8.0)
    progress.step(2, spent=0.1, loss=2.5, tokens=3000, seconds=2.0)
    assert capsys.readouterr().err == " 10%  step 2  loss 2.500  1,500 tokens/s  1:30 left\n"


@pytest.mark.parametrize("kind", ["cross", "encoder", "decoder"])
def test_tokens_are_not_read_as_formulas(kind, tmp_path):
    tokens, weights = ["▁$\\nope{$", "▁猫", "_x", "</s>"], np.full((1, 2, 4, 4), 0.25)
    maps = AttentionMaps(tokens, tokens, weights, weights, weights)
    figure = mt.plots.attention(maps, tmp_path / "a.png", kind)
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels == ["$\\nope{$", "猫", "_x", "</s>"]


@pytest.mark.parametrize("lost", ["never there", "closed", "hung up"])
def test_training_goes_on_without_standard_error(lost, train, capsys, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return not super().isatty()  # which raises once it is closed

        def write(self, text):
            raise OSError(errno.EIO, "Input/output error")

    stream = None if lost == "never there" else Terminal()
    if lost == "closed":
        stream.close()
    monkeypatch.setattr(sys, "stderr", stream)
    assert (train(max_steps=2) / "result.json").exists() and capsys.readouterr().out == ""


def test_results_reach_their_file_while_the_bar_is_shown(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Progress().bar():
        print("a table")
    assert capsys.readouterr().out == "a table\n"


def test_an_ablations_names_cannot_break_its_picture(tmp_path, capsys):
    figures = {"perplexity": [9.0], "bleu": [1.0], "parameters": 5, "paper": None}
    mt.plots.ablation([{"name": "a\x1b$b$", "change": "\udcff", **figures}], tmp_path / "a.svg")
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    assert "no installed font" not in capsys.readouterr().err
