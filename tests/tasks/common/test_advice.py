"""Training that is allowed but pointless gets a warning, and sound training gets none."""

import math

import pytest

import minitransformer as mt
from minitransformer.models import Transformer
from tests.corpus import MICRO, PAIRS, metrics, write_aligned

DISTINCT = list(dict(PAIRS).items())


@pytest.mark.parametrize(
    ("setting", "missing", "cure"),
    [
        ({"rope_base": 10000}, "--positions rope", {"positions": "rope"}),
        ({"patience": 1}, "--valid-every", {"valid_every": 1}),
        ({"average": 3}, "--valid-every", {"valid_every": 1}),
        ({"header": False}, "one file", "table"),
        ({"columns": (1, 2)}, "one file", "table"),
        ({"delimiter": "\t"}, "one file", "table"),
        ({"init_from": ""}, "from scratch", {"init_from": None}),
        ({"graphs": True}, "--device cuda", {"graphs": False}),
    ],
)
def test_an_idle_setting_names_what_it_lacks(train, tmp_path, capsys, setting, missing, cure):
    train(max_steps=3, **setting)
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "no effect" in line)
    assert missing in line and f"--{next(iter(setting)).replace('_', '-')} has" in line
    if cure == "table":
        (tmp_path / "pairs.tsv").write_text("".join(f"{en}\t{de}\n" for en, de in PAIRS))
        cure = {"train": tmp_path / "pairs.tsv"}
    train("cured", max_steps=3, **setting | cure)
    assert "no effect" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_config_file_counts_but_stored_settings_do_not(train, tmp_path, capsys):
    (tmp_path / "own.toml").write_text("rope-base = 500")
    run = train(config=tmp_path / "own.toml", max_steps=9, warmup=6, accumulate=99)
    said = capsys.readouterr().err
    assert "--rope-base has no effect" in said and "--warmup 6 is cut to a third" in said
    assert "a higher --accumulate adds nothing" in said
    mt.train(out=run, resume=True, max_steps=10)
    assert "no effect" not in capsys.readouterr().err
    train("tuned", init_from=run, preset="small", max_steps=1)
    assert "--preset has no effect on the model's shape" in capsys.readouterr().err


def test_validation_sentences_in_the_training_data_are_counted(train, tmp_path, capsys):
    data = write_aligned(tmp_path, DISTINCT[:100])
    for name, part in (("shared", DISTINCT[95:115]), ("apart", DISTINCT[100:120])):
        train(name, train=data, valid=write_aligned(tmp_path, part, name), max_steps=1)
    mt.train_lm(out=tmp_path / "lm", train=data[0], valid=tmp_path / "shared.en", **MICRO)
    said = capsys.readouterr().err
    assert said.count("also in the training") == said.count("5 of the 20 validation sent") == 2


def test_a_model_that_is_no_better_than_chance_is_called_so(corpus, tmp_path, capsys):
    for name, rate, warned in (("stuck", 1e-7, True), ("sound", 0.02, False)):
        mt.train_lm(out=tmp_path / name, train=corpus[0], **MICRO | {"max_steps": 60, "lr": rate})
        assert ("by their frequency alone" in capsys.readouterr().err) == warned


def test_chance_is_the_loss_of_a_unigram_model(tmp_path, capsys):
    data = write_aligned(tmp_path, [(f"{i}", "a a a") for i in range(1000)])
    mt.train(out=tmp_path / "run", train=data, **MICRO | {"lr": 1e-7, "vocab_size": 20})
    stated = float(capsys.readouterr().err.split("alone gets ")[1][:4])
    (ids,) = mt.Translator.load(tmp_path / "run").tokenizer.encode(["a a a"])
    shares = [(ids.count(i) or 1) / (len(ids) + 1) for i in [*ids, "the end"]]
    assert stated == pytest.approx(-sum(map(math.log, shares)) / len(shares), abs=0.02)


def test_a_validation_loss_of_nan_never_wins(train, monkeypatch, tmp_path):
    loss = Transformer.loss

    def spoilt(self, batch, *smoothing):
        late = (tmp_path / "run/model.safetensors").exists()
        return loss(self, batch, *smoothing) * (math.nan if late and not smoothing else 1)

    monkeypatch.setattr(Transformer, "loss", spoilt)
    with pytest.raises(mt.UserError, match="validation loss is nan"):
        train(valid_every=8)
    assert [row["step"] for row in metrics(tmp_path / "run") if "valid_loss" in row] == [8]


@pytest.mark.parametrize(
    ("changes", "cause", "innocent"),
    [
        ({"lr": 1e18, "clip": 0, "weight_decay": 0}, "--lr under 1e\\+18.*--clip 1", "--norm"),
        ({"weight_decay": 1e18}, "--weight-decay", "--warmup"),
        ({"embedding_scale": 9e18, "norm": "post"}, "--embedding-scale", "--lr"),
    ],
)
def test_diverging_is_blamed_on_what_can_have_caused_it(train, changes, cause, innocent):
    with pytest.raises(mt.UserError, match=f"diverged.*{cause}") as error:
        train(**changes)
    assert innocent not in str(error.value)
