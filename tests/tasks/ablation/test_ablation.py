import json
import math

import pytest

import minitransformer as mt
from minitransformer.cli import main
from minitransformer.config import Config
from minitransformer.models.size import parameter_count
from minitransformer.tasks.ablation import running
from minitransformer.tasks.ablation.variations import PAPER, from_table_3
from tests.corpus import MICRO, as_flags, contents, metrics

TINY = MICRO | {"max_steps": 2, "max_length": 24}


@pytest.fixture(autouse=True)
def _quick_pictures(monkeypatch, request):
    if "command" not in request.node.name:
        monkeypatch.setattr(mt.plots, "ablation", lambda rows, path: None)


def test_on_the_papers_base_the_rows_are_the_papers():
    base = Config.preset("base")
    found, impossible = from_table_3(base, "ABCDE")
    assert not impossible and len(found) == 18
    for name, changes in found.items():
        assert changes == {PAPER[name].setting: PAPER[name].value}
        size = parameter_count(Config.preset("base", **changes), 37_000)
        assert size / 1e6 == pytest.approx(
            PAPER[name].millions, rel=0.07
        )  # it counts about 2M more


def test_the_rows_for_depth_scale_both_stacks():
    found, _ = from_table_3(Config(layers=6, decoder_layers=3), ["C1", "C3"])
    assert [(row["layers"], row["decoder_layers"]) for row in found.values()] == [(2, 1), (8, 4)]


def test_rows_scale_to_the_preset_and_leave_out_what_cannot_be():
    found, _ = from_table_3(Config(), ["a", "B1", "C1", "C5", "D2"])
    assert [value for changes in found.values() for value in changes.values()] == [
        1,
        2,
        8,
        16,
        8,
        1,
        256,
        0.2,
    ]
    found, impossible = from_table_3(Config(d_model=4, heads=2, dropout=0), ["A", "D1"])
    assert (list(found), impossible) == (["A1", "A3"], ["A2", "A4", "D1"])
    assert from_table_3(Config(d_k=16), ["A1"])[0] == {"A1": {"heads": 1, "d_k": 64}}


@pytest.mark.slow
def test_the_command_gives_equal_steps_one_split_and_a_table(corpus, tmp_path, capsys):
    (tmp_path / "own.toml").write_text(
        "[small-batch]\nbatch-tokens = 100\n[wild]\nlr = 1e18\nclip = 0\n"
    )
    flags = as_flags({k: v for k, v in TINY.items() if k != "max_steps"} | {"epochs": 1})
    out, more = (
        tmp_path / "out",
        ["--rows", "C4", "--base-seeds", "2", "--variations", tmp_path / "own.toml"],
    )
    main(["ablate", "--train", *map(str, [*corpus, "--out", out, *more]), *flags])
    table = capsys.readouterr().out
    assert table == (out / "table.md").read_text(encoding="utf-8")
    rows = {
        line.split()[1]: [c.strip() for c in line.split("|")[2:-1]]
        for line in table.splitlines()[2:6]
    }
    assert rows["base"][1] == "2" and "±" in rows["base"][2] and rows["wild"][1] == "0 + 1 diverged"
    assert rows["C4"][0] == "d_model 8" and rows["C4"][5:] == ["d_model 256", "5.75", "24.5", "28M"]
    assert rows["C4"][2] == f"{math.exp(metrics(out / 'C4-seed-1')[-1]['valid_loss']):.2f}"
    assert (out / "ablation.png").read_bytes().startswith(b"\x89PNG")

    runs = [
        out / name for name in ("base-seed-1", "base-seed-2", "C4-seed-1", "small-batch-seed-1")
    ]
    assert len({metrics(run)[-1]["step"] for run in runs}) == 1
    assert (
        len({json.loads((run / "config.json").read_bytes())["data"]["valid"] for run in runs}) == 1
    )


@pytest.mark.slow
def test_it_resumes_where_it_stopped_and_takes_more_rows(corpus, tmp_path, monkeypatch):
    whole = mt.ablate(out=tmp_path / "whole", train=corpus, rows=["E"], **TINY)
    fit, started = running.fit_into, []

    def stop_in_the_second(job, folder, config):
        started.append(folder.path.name)
        translator = fit(job, folder, config)
        if len(started) == 2:
            raise KeyboardInterrupt
        return translator

    monkeypatch.setattr(running, "fit_into", stop_in_the_second)
    with pytest.raises(KeyboardInterrupt):
        mt.ablate(out=tmp_path / "parts", train=corpus, rows=["E"], **TINY)
    assert mt.ablate(out=tmp_path / "parts", resume=True) == whole
    assert len(mt.ablate(out=tmp_path / "parts", resume=True, rows=["D1"])) == 3
    assert started == ["base-seed-1", "E1-seed-1", "E1-seed-1", "D1-seed-1"]

    before = contents(tmp_path / "parts")
    for changes, message in (
        ({"resume": False}, "Add --resume"),
        ({"max_steps": 3}, "--max-steps was 2 and is now 3"),
        ({"train": corpus[::-1]}, "the data has changed"),
    ):
        with pytest.raises(mt.UserError, match=message):
            mt.ablate(out=tmp_path / "parts", **{"resume": True} | changes)
    assert contents(tmp_path / "parts") == before


def test_a_refused_variation_blocks_nothing_and_can_be_withdrawn(corpus, tmp_path):
    own, out = tmp_path / "own.toml", tmp_path / "out"
    own.write_text("[bad]\nvocab_size = 10\n[good]\nd_ff = 8\n")
    with pytest.warns(UserWarning, match="no result for bad"):
        rows = mt.ablate(out=out, train=corpus, variations=own, rows=["A1"], **TINY)
    assert [row["name"] for row in rows] == ["base", "A1", "good"]
    own.write_text("[good]\nd_ff = 8\n")
    assert mt.ablate(out=out, resume=True, variations=own, rows=["A2"]) == rows  # A2 equals A1
    assert list(json.loads((out / "ablation.json").read_bytes())["variations"]) == ["A1", "good"]


def test_a_base_that_diverged_can_be_corrected(corpus, tmp_path):
    with pytest.raises(mt.UserError, match="diverged"):
        mt.ablate(out=tmp_path / "out", train=corpus, rows=["E"], lr=1e18, clip=0, **TINY)
    assert len(mt.ablate(out=tmp_path / "out", resume=True, lr=0.001)) == 2


@pytest.mark.parametrize(
    ("changes", "own", "message"),
    [
        ({"rows": ["F"]}, None, "--rows takes"),
        ({"vocab_size": 10}, None, "too small"),
        ({"seeds": 0}, None, "how many seeds"),
        ({"minutes": 1, "max_steps": None}, None, "--minutes does not apply"),
        ({}, "layers = 2", r"under a \[name\]"),
        ({}, "[x]\nlayer = 2", "Did you mean 'layers'"),
        ({}, "[x]\nheads = 3", r"\[x\]: --heads 3"),
        ({}, "[x]\nepochs = 3", "same for every variation"),
        ({}, '["../x"]\nlayers = 2', "rename"),
        ({}, "[a1]\nlayers = 2", "rename"),
    ],
)
def test_mistakes_are_refused_before_any_run(corpus, tmp_path, changes, own, message):
    if own:
        (tmp_path / "own.toml").write_text(own)
        changes = {"variations": tmp_path / "own.toml"}
    with pytest.raises(mt.UserError, match=message):
        mt.ablate(out=tmp_path / "out", train=corpus, **TINY | changes)
    assert not (tmp_path / "out").exists()


def test_a_damaged_record_is_named_and_can_be_made_again(corpus, tmp_path):
    first = {"out": tmp_path / "out", "train": corpus, "rows": ["E"], **TINY}
    rows, path = mt.ablate(**first), tmp_path / "out/ablation.json"
    record = json.loads(path.read_bytes())
    run = record["results"]["base"]["1"]
    edits = [{key: value} for key in record for value in (None, "x", [1])]
    edits.remove({"model": "x"})  # which could be a model's name
    edits += [{"results": {"base": {"1": run | {key: x}}}} for key in run for x in ("1", -1, None)]
    edits += [{"results": {"E1": {"1": run}}}, {"variations": {"a/b": {}}}, {"seeds": 10**9}]
    for text in ("", "[" * 10**5, *(json.dumps(record | edit) for edit in edits)):
        path.write_text(text)
        with pytest.raises(mt.UserError, match=r"ablation\.json is damaged.*Delete it"):
            mt.ablate(out=path.parent, resume=True)
    path.unlink()
    (tmp_path / "out/base-seed-1/metrics.jsonl").write_text("")
    assert mt.ablate(resume=True, **first) == rows


def test_what_changes_nothing_is_warned_of(corpus, tmp_path, capsys):
    own = tmp_path / "own.toml"
    own.write_text("[slow]\nrope_base = 50\n[same]\nlayers = 1\n")
    mt.ablate(out=tmp_path / "out", train=corpus, variations=own, average=3, **TINY)
    said = capsys.readouterr().err
    assert said.count("--rope-base has no effect") == said.count("--average has no effect") == 1
    assert "[same] has the same settings as the base" in said


def test_stopping_before_the_first_run_removes_only_what_it_made(corpus, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(running, "read_texts", stop)
    (tmp_path / "mine").mkdir()
    for out in ("mine", "mine/new/deeper"):
        with pytest.raises(KeyboardInterrupt):
            mt.ablate(out=tmp_path / out, train=corpus, **TINY)
        assert list(tmp_path.rglob("*")) == [tmp_path / "mine"]
