"""A run with a damaged file is mended where it can be. Otherwise the error says what to do."""

import json
import shlex
import shutil

import pytest

import minitransformer as mt
from minitransformer.cli import main
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.metrics import Metrics
from minitransformer.runs.settings import stored_config
from tests.corpus import MICRO, PAIRS, contents, model_bytes
from tests.training.test_runs import LONGER, Killed, crash, flip_a_bit

DAMAGE = {"cut": lambda d: d[: len(d) // 2], "emptied": lambda d: b"", "lost": None}
ODD = [None, True, -1, 1.5, 10**400, "x", "\0", [], [[1]], {}, {"a": 1}]


@pytest.fixture(scope="module")
def whole(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "run"
    mt.train(out=out, train=corpus, quiet=True, **MICRO | {"valid_every": 4})
    return out


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "my run")


def spoil(path, damage):
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()


def follow_the_advice(error):
    words = shlex.split(str(error).partition("run: ")[2])
    main(words[next(i for i, word in enumerate(words) if word.endswith("minitransformer")) + 1 :])


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.model"])
def test_the_command_in_the_error_rebuilds_the_same_bytes(whole, copy, name, damage, capsys):
    spoil(copy / name, DAMAGE[damage])
    with pytest.raises(mt.UserError) as error:
        mt.Translator.load(copy)
    follow_the_advice(error.value)
    assert (copy / name).read_bytes() == (whole / name).read_bytes()
    assert any(name in line and "Rebuil" in line for line in capsys.readouterr().err.splitlines())
    assert (copy / name).with_suffix(".damaged").exists() == (damage != "lost")


def test_each_task_names_its_own_command(tmp_path):
    (tmp_path / "text").write_text("".join(f"{en}\n" for en, _ in PAIRS))
    (tmp_path / "trees").write_text("(S (NP (N dogs)) (VP (V run)))\n(S (NP (N cats)))\n")
    quick = MICRO | {"max_steps": 1}
    for name, train, data in (("a", mt.train_lm, "text"), ("b", mt.train_parser, "trees")):
        product = type(train(out=tmp_path / name, train=tmp_path / data, **quick))
        before = model_bytes(tmp_path / name)
        spoil(tmp_path / name / "model.safetensors", flip_a_bit)
        with pytest.raises(mt.UserError, match="checksum") as error:
            product.load(tmp_path / name)
        follow_the_advice(error.value)
        assert model_bytes(tmp_path / name) == before


def test_an_unfinished_run_gets_its_best_model_back_at_once(train, at_step, tmp_path):
    at_step(22, crash)
    with pytest.raises(Killed):
        train(**LONGER)
    before = model_bytes(tmp_path / "run")
    spoil(tmp_path / "run/model.safetensors", flip_a_bit)
    at_step(21, crash)
    with pytest.raises(Killed):
        train(resume=True, **LONGER)
    assert model_bytes(tmp_path / "run") == before


def test_another_runs_model_is_set_aside(whole, copy, train):
    other = model_bytes(train(d_model=8, max_steps=1))
    (copy / "model.safetensors").write_bytes(other)
    mt.train(out=copy, resume=True)
    assert (model_bytes(copy), (copy / "model.damaged").read_bytes()) == (model_bytes(whole), other)


def test_without_checkpoints_no_rebuilding_is_promised(copy):
    shutil.rmtree(copy / "checkpoints")
    spoil(copy / "model.safetensors", flip_a_bit)
    for attempt in (lambda: mt.Translator.load(copy), lambda: mt.train(out=copy, resume=True)):
        with pytest.raises(mt.UserError, match="no checkpoint to rebuild it from"):
            attempt()


@pytest.mark.parametrize("damage", [*DAMAGE.values(), lambda d: b"[" * 10**5, lambda d: b"[1]"])
def test_the_lesser_files_cost_nothing_and_the_config_is_asked_for(whole, copy, damage):
    for name in ("result.json", "metrics.jsonl", "tokens.bin"):
        spoil(copy / name, damage)
    mt.train(out=copy, resume=True)
    assert model_bytes(copy) == model_bytes(whole)
    assert (copy / "result.json").read_bytes() == (whole / "result.json").read_bytes()
    spoil(copy / "config.json", damage)
    before = contents(copy)
    with pytest.raises(mt.UserError, match=r"copy its config\.json here"):
        mt.train(out=copy, resume=True)
    assert contents(copy) == before


def test_no_value_of_any_field_in_the_config_ends_in_a_traceback(copy):
    folder, record = RunFolder(copy), json.loads((copy / "config.json").read_text())
    edits = [record | {key: value} for key in record for value in ODD]
    for edit in edits:
        folder.config_path.write_text(json.dumps(edit))
        try:
            mt.train(out=copy, resume=True, quiet=True)
        except mt.UserError as error:
            assert copy.name in str(error) or "Cannot resume a" in str(error)
    settings, refused = record["settings"], 0
    for edit in (settings | {key: value} for key in settings for value in ODD):
        folder.config_path.write_text(json.dumps(record | {"settings": edit}))
        try:
            stored_config(folder)
        except mt.UserError as error:
            refused += "config.json is damaged" in str(error)
    assert refused > 8 * len(settings)


def test_the_model_file_is_not_mistaken_for_a_missing_folder(whole, train):
    with pytest.raises(mt.UserError, match="it is a file, and a run is a folder"):
        train(init_from=whole / "model.safetensors")


def test_metrics_keep_only_numbers(copy):
    rows = [{"step": 1, "loss": value, "lr": 0.5} for value in ODD if value not in (-1, 1.5)]
    lines = map(json.dumps, [*rows, *ODD, {"step": True}, {"step": 10**400}])
    (copy / "metrics.jsonl").write_text("\n".join(lines))
    assert Metrics(copy / "metrics.jsonl").read() == [{"step": 1, "lr": 0.5}] * len(rows)
