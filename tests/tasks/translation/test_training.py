"""Training a translator on whatever people bring."""

import csv
import gzip
import io
import json
import unicodedata
import zipfile

import numpy as np
import pytest

import minitransformer as mt
from tests.corpus import MICRO, PAIRS, metrics, model_bytes, write_aligned


def table(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def zipped(text):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("_about.txt", "Made-up sentences.")
        archive.writestr("deu.txt", text)
    return data.getvalue()


TSV = "".join(f"{en}\t{de}\n" for en, de in PAIRS)
FORMS = {
    "plain.tsv": TSV.encode(),
    "packed.txt.gz": gzip.compress(f"1\t2\n{TSV}".encode()),
    "deu-eng.zip": zipped(TSV.replace("\n", "\tCC-BY 2.0 Attribution: nobody\n")),
    "windows ü [1].tsv": TSV.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf16.txt": TSV.encode("utf-16"),
    "decomposed.tsv": unicodedata.normalize("NFD", TSV).encode(),
    "stray.tsv": TSV.replace("the ", "the\u2028").replace(" die", "\x0cdie").encode(),
    "comma.csv": table([("source", "target"), *PAIRS], ",").encode(),
    "titled.csv": table([("My phrases",), (), ("English", "German"), *PAIRS], ";").encode(),
    "flat.jsonl": "\n".join(json.dumps({"en": en, "de": de}) for en, de in PAIRS).encode(),
    "nested.jsonl": "\n".join(
        json.dumps({"translation": {"en": en, "de": de}}) for en, de in PAIRS
    ).encode(),
}
WITH_FLAGS = {
    "swapped.csv": (
        table(
            [("id", "de", "en"), *((i, de, en) for i, (en, de) in enumerate(PAIRS))], ","
        ).encode(),
        {"columns": ("en", "de")},
    ),
    "latin.tsv": (TSV.encode("cp1252"), {"encoding": "cp1252"}),
}


@pytest.mark.slow
def test_every_form_of_one_corpus_trains_the_same_bytes(train, tmp_path):
    expected = model_bytes(train(max_steps=3))
    for name, (data, flags) in ({n: (d, {}) for n, d in FORMS.items()} | WITH_FLAGS).items():
        (tmp_path / name).write_bytes(data)
        run = train(f"run {name}", train=tmp_path / name, max_steps=3, **flags)
        assert model_bytes(run) == expected, name
    assert model_bytes(train("other seed", max_steps=3, seed=2)) != expected


@pytest.mark.parametrize("first", [0x4E00, 0x0E01, 0x0627, 0x1F600])
def test_fifty_pairs_of_any_script_train_and_translate(train, tmp_path, first):
    def unspaced(text):
        return "".join(chr(first + sum(map(ord, word)) % 19) for word in text.split())

    pairs = [(en, unspaced(de)) for en, de in PAIRS[:50]]
    translator = mt.Translator.load(train(train=write_aligned(tmp_path, pairs), vocab_size=8000))
    assert translator.model.config.vocab_size == len(translator.tokenizer) < 8000
    assert translator.evaluate(*zip(*pairs, strict=True)).sentences == 50


def test_the_report_accounts_for_every_pair(train, tmp_path, capsys):
    long = "dog " * 3000
    data = write_aligned(tmp_path, [*PAIRS, (long, "Hund"), ("dog", ""), ("\u200b", "Hund")])
    valid = write_aligned(tmp_path, [*PAIRS[:5], (long, long)], "valid")
    run = train(train=data, valid=valid, valid_every=6)
    report = capsys.readouterr().err
    assert "Read 243 pairs: 240 to train on, 6 more for validation." in report
    assert "2 (one side blank); 1 (longer than --max-length 48)" in report
    assert f"{PAIRS[0][0]}  ->  {PAIRS[0][1]}" in report and "Vocabulary: 200 subwords" in report
    assert sum("valid_loss" in row for row in metrics(run)) == 2


def test_a_pair_over_the_batch_budget_is_skipped_and_counted(train, capsys):
    train(batch_tokens=24, max_steps=1)
    assert "(longer than --batch-tokens 24)" in capsys.readouterr().err
    with pytest.raises(mt.UserError, match="No pair is left"):
        train("none", batch_tokens=2)


def test_hopeless_settings_are_warned_about(train, capsys):
    train(warmup=4000, schedule="paper", lr=1e-6)
    messages = capsys.readouterr().err
    assert "--warmup 4,000 outlasts the run's 12 steps" in messages
    train("collapsed", max_steps=30, d_model=2, heads=1, d_ff=1, lr=0.5, norm="post")
    assert "every sentence gets the same translation" in capsys.readouterr().err


@pytest.mark.slow
def test_a_tiny_corpus_is_at_least_remembered(train, tmp_path):
    """Fifty unrelated pairs teach nothing general; validation must not settle on blank weights."""
    pairs = [(en, de) for (en, _), (_, de) in zip(PAIRS[:50], PAIRS[50:100], strict=True)]
    changes = {"d_model": 64, "vocab_size": 1000, "max_steps": 300, "valid_every": 100}
    translator = mt.Translator.load(train(train=write_aligned(tmp_path, pairs), **changes))
    assert translator.evaluate(*zip(*pairs, strict=True)).bleu > 60


class Gate(mt.nn.Module):
    def __init__(self, d_model):
        self.mask = mt.Tensor(np.array([0, -np.inf], np.float32))  # is no sign of divergence
        self.slope = mt.nn.parameter([1.0] * d_model)

    def forward(self, x):
        return (x * self.slope).tanh()


class Gated(mt.Transformer):
    def __init__(self, config, rng):
        super().__init__(config, rng)
        self.encoder_norm = Gate(config.d_model)


def test_a_model_with_a_users_layer_trains_and_loads(corpus, tmp_path):
    trained = mt.train(out=tmp_path, train=corpus, model=Gated, **MICRO)
    assert (trained.model.encoder_norm.slope.data != 1).all()
    loaded = mt.Translator.load(tmp_path, model=Gated, device="cpu")
    assert loaded.n_best(["A dog."]) == trained.n_best(["A dog."])
    with pytest.raises(mt.UserError, match="pass model=Gated"):
        mt.Translator.load(tmp_path)
    namesake = type("Transformer", (mt.Transformer,), {})
    mt.train(out=tmp_path / "namesake", train=corpus, model=namesake, **MICRO)
    with pytest.raises(mt.UserError, match="your Transformer"):
        mt.train(out=tmp_path / "namesake", resume=True)


def test_fine_tuning_on_characters_that_the_vocabulary_lacks(run, tmp_path, capsys):
    def tune(name, pairs):
        mt.train(
            out=tmp_path / name, init_from=run, train=write_aligned(tmp_path, pairs), max_steps=1
        )

    tune("few", [(en, de + " €") for en, de in PAIRS])
    assert "of the target characters: €" in capsys.readouterr().err
    with pytest.raises(mt.UserError, match="without --init-from"):
        tune("most", [(en, "собака") for en, _ in PAIRS])
