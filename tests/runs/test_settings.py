from pathlib import Path

import pytest

import minitransformer as mt
from minitransformer.runs.settings import resolve


def settle(file=None, preset=None, **given):
    return resolve({"dataset": "multi30k-en-de"} | given, preset, file, None)


def test_flags_beat_the_file_which_beats_the_preset(tmp_path):
    file = tmp_path / "settings.toml"
    text = 'preset = "base"\r\nlayers = 2\r\nd-ff = 64\r\nepochs = 3\r\nvalid = "v.tsv"\r\n'
    file.write_bytes(text.encode("utf-8-sig"))
    config = settle(file, layers=5)
    assert (config.layers, config.d_ff, config.d_model) == (5, 64, 512)
    assert (config.epochs, config.max_steps, config.valid) == (3, None, (str(tmp_path / "v.tsv"),))
    assert (settle(file, minutes=2).epochs, settle().epochs) == (None, 12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dropuot = 0.1", "'dropuot' in .*settings.toml. Did you mean 'dropout'"),
        ("learning_rate = 0.1", "Did you mean 'lr'"),
        ("[model]\nlayers = 2", r"remove the \[model\] line"),
        ("layers = ", "not valid TOML"),
        ("d-ff = 1\nd_ff = 2", "twice"),
        ('layers = "two"', "--layers must be a whole number"),
        ("layers = 2.5", "--layers must be a whole number"),
        ("layers = true", "--layers must be a whole number"),
        ("lr = nan", "--lr must be a number"),
        ("lr = 1e30", "--lr is far too large. A usual value is 0.004"),
        ("clip = -inf", "--clip is far too low"),
        ("max_steps = 1e5", "whole number, written as 100000"),
        ('positions = "rope"\nd_model = 12', "--d-model / --heads must be even, not 3"),
        ('valid = "a\\u0000"', "--valid must be text"),
        pytest.param("valid = " + "[" * 5000 + "]" * 5000, "nested too deeply", id="deep list"),
        pytest.param("a." * 5000 + "a = 1", "nested too deeply", id="deep key"),
        pytest.param("valid = " + "[" * 99 + "]" * 99, r"text, not .{,20}$", id="shown briefly"),
        pytest.param("seed = " + "9" * 5000, "not valid TOML", id="long number"),
        pytest.param("#\n" * 300_000, "too long for settings", id="long file"),
        ("lr = 0", "--lr must be above 0"),
        ("dropout = 1", "--dropout must be under 1"),
        ('norm = "middle"', "--norm must be pre or post"),
        ('preset = "huge"', "--preset must be one of"),
        ("heads = 3", "does not divide"),
        ("epochs = 1\nminutes = 1", "only one of --epochs and --minutes"),
        ("max_length = 100000", "at most 16384"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(mt.UserError, match=message):
        settle(tmp_path / "settings.toml")


@pytest.mark.parametrize("name", ["train", "valid", "extra"])
def test_a_corpus_is_one_or_two_files(tmp_path, name):
    with pytest.raises(mt.UserError, match=f"--{name} takes one or two files"):
        mt.train(out=tmp_path / "run", **{"train": "a", name: ["a", "b", "c"]})


def test_the_shipped_recipes_load_and_the_papers_take_its_steps():
    folder = Path(__file__).parents[2] / "recipes"
    recipes = {path.stem: settle(path) for path in folder.glob("*.toml")}
    base, big = recipes["wmt14-base"], recipes["wmt14-big"]
    assert base.batch_tokens * base.accumulate == big.batch_tokens * big.accumulate == 25_000
    assert (base.d_model, base.average, big.d_model, big.average) == (512, 5, 1024, 20)
    assert base.peak_rate == pytest.approx(512**-0.5 * 4000**-0.5)
    assert (recipes["wsj-parser"].layers, recipes["wsj-parser"].d_model) == (4, 1024)


def test_a_model_beyond_memory_is_refused_before_the_data_is_read(tmp_path):
    with pytest.raises(mt.UserError, match="GB of memory is free"):
        mt.train(out=tmp_path / "run", train="missing.tsv", d_model=2**20)


def test_a_misspelt_keyword_is_named(tmp_path):
    with pytest.raises(mt.UserError, match="Did you mean 'epochs'"):
        mt.train(out=tmp_path / "run", train="missing.tsv", epoch=3)
