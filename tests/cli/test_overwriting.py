"""No command writes to a file that it reads, by whatever route."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from minitransformer.tasks.ablation.record import Record
from tests.corpus import contents

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs links and /dev")
STORED = Path(__file__).parents[1] / "pretrained/stored"


@pytest.fixture
def shell(cli, run, parser, tmp_path, monkeypatch):
    """Run a line with <, >, >>, 2>> or `cat F |`. Returns the status, the text and what changed."""
    monkeypatch.chdir(tmp_path)
    for name, folder in {"run": run, "other": run, "parser": parser, "t5": STORED / "t5"}.items():
        shutil.copytree(folder, name)
    shutil.copytree(parser.with_name("trees"), "trees")
    for name, data in ("run", "data"), ("parser", "trees"):
        record = json.loads(Path(name, "config.json").read_bytes())
        record["settings"]["train"] = [str(tmp_path / data)]
        Path(name, "config.json").write_text(json.dumps(record))
    for name in ("F", "G", "data", "mine.py"):
        Path(name).write_text(f"The dog sleeps.\nThe cat sees {name}.\n")
    Path("c.toml").write_text('train = ["F", "G"]\n')
    os.link("F", "hard")
    os.symlink("F", "soft")
    os.symlink("run/model.safetensors", "model.png")
    routes = {"<": ("stdin", "r"), ">": ("stdout", "w"), ">>": ("stdout", "a")}
    routes["2>>"] = "stderr", "a"

    def shell(line):
        words, streams = line.split(), {}
        if words[0] == "cat":
            reader, writer = os.pipe()
            os.write(writer, Path(words[1]).read_bytes())
            os.close(writer)
            words, streams["stdin"] = words[3:], open(reader)  # noqa: SIM115
        while words[-2] in routes:
            name, mode = routes[words[-2]]
            words, streams[name] = words[:-2], open(words[-1], mode)  # noqa: SIM115
        before = contents(tmp_path)
        with monkeypatch.context() as patch:
            for name, stream in streams.items():
                patch.setattr(sys, name, stream)
                words = [w.replace(name.upper(), f"/dev/fd/{stream.fileno()}") for w in words]
            status, out, err = cli(*words)
        for stream in streams.values():
            stream.close()
        changed = {path.name for path, _ in contents(tmp_path).items() ^ before.items()}
        return status, out + err, changed

    return shell


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("translate run -o F < F", "F is also the input"),
        ("translate run -i - -o hard < soft", "hard is also the input"),
        ("translate run -i hard -o soft", "soft is also the input"),
        ("translate run -i STDIN -o F < F", "also the input"),
        ("translate run -i F -o STDOUT >> F", "also the input"),
        ("translate run -i F >> hard", "also the input"),
        ("translate run < F >> F", "also the input"),
        ("translate run -i F > F", "the shell's > empties"),
        ("translate run < F > F", "the shell's > empties"),
        ("translate run -i F 2>> F", "Send standard error"),
        ("translate run -i F >> F 2>> F", ""),
        ("cat F | translate run -o F", "lines that are piped in"),
        ("cat F | translate run --n-best 2 -o soft", "lines that are piped in"),
        ("cat F | translate run >> F", "lines that are piped in"),
        ("cat F | translate run -o STDIN", "also the input"),
        ("translate run -i F -o data", "or its data"),
        ("translate run -i F >> run/metrics.jsonl", "part of a run"),
        ("translate run -i F > run/config.json", "the shell's > empties"),
        ("translate run -i F -o other/tokenizer.model", "part of a run"),
        ("translate t5 -i F -o t5/tokenizer.json", "part of a run"),
        ("generate t5 >> t5/model.safetensors", "part of a run"),
        ("classify t5 F >> F", "also an input"),
        ("evaluate run --test F G >> G", "also an input"),
        ("evaluate run --test F G --json > run/result.json", "part of a run"),
        ("plot curves run -o model.png", "part of a run"),
        ("plot tree parser dog -o model.png", "part of a run"),
        ("parse predict parser -o F < F", "also the input"),
        ("parse predict parser -i F -o trees/a.mrg", "or its data"),
        ("parse evaluate parser --test trees >> trees/a.mrg", "Send standard output"),
        ("train --train F G --out new 2>> G", "also an input"),
        ("train --config c.toml --out new >> G", "also an input"),
        ("train --config c.toml --out new > c.toml", "the shell's > empties"),
        ("train --out run --resume 2>> run/metrics.jsonl", "part of a run"),
        ("train --train F G --init-from run --out new >> run/config.json", "part of a run"),
        ("train --train F G --out F", "is a file"),
        ("translate run --model mine.py:Mine -i F -o mine.py", "mine.py is your own code"),
        ("gradcheck --model mine.py:Mine >> mine.py", "your own code"),
        ("train --train F G --optimizer mine.py:Mine --out new 2>> mine.py", "your own code"),
        ("classify t5 F >> t5/config.json", "part of a run"),
        ("ablate --train F G --variations c.toml --out new >> c.toml", "also an input"),
    ],
)
def test_an_output_that_is_an_input_is_refused(shell, line, message):
    status, text, changed = shell(line)
    assert (status, changed) == (1, set()) and message in text


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("translate run -o G < F", {"G"}),
        ("translate run -i F -o G < G", {"G"}),
        ("cat F | translate run -o G", {"G"}),
        ("cat F | translate run >> G", {"G"}),
        ("translate run -i F > run/notes.json", {"notes.json"}),
        ("translate run -i /dev/null -o /dev/null", set()),
        ("parse predict parser -i F > trees/new.mrg", {"new.mrg"}),
    ],
)
def test_any_other_output_is_written(shell, line, written):
    status, _, changed = shell(line)
    assert (status, changed) == (0, written)


def test_a_run_that_has_lost_its_model_is_still_guarded(shell):
    Path("other/model.safetensors").unlink()
    status, _, changed = shell("translate run -i F -o other/config.json")
    assert (status, changed) == (1, set())


def test_a_resumed_ablation_guards_the_data_that_it_stored(shell, tmp_path):
    Path("study").mkdir()
    Record({"train": [str(tmp_path / "G")]}, {"train": "", "valid": ""}).write(
        Path("study/ablation.json")
    )
    status, text, changed = shell("ablate --out study --resume >> G")
    assert (status, changed) == (1, set()) and "or its data" in text


def test_a_model_that_copies_its_input_may_be_run_twice(shell, monkeypatch):
    def copy(self, lines, *_, **__):
        return [[(line, 0.0)] for line in lines]

    monkeypatch.setattr("minitransformer.Translator.n_best", copy)
    assert [shell("cat F | translate run -o G")[0] for _ in range(2)] == [0, 0]
    assert Path("G").read_text() == Path("F").read_text()


def test_a_published_model_is_guarded_in_the_hubs_cache(
    shell, tmp_path, monkeypatch, set_hub_offline
):
    repository = tmp_path / "hub/models--owner--t5"
    shutil.copytree("t5", repository / "snapshots/abc")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    set_hub_offline(True)
    status, text, changed = shell(
        f"translate owner/t5 -i F >> {repository}/snapshots/abc/config.json"
    )
    assert (status, changed) == (1, set()) and "part of a run" in text
