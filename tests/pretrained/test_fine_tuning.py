"""Runs that begin with a published model, on the tiny checkpoints in `stored/`."""

import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import minitransformer as mt
from benchmarks.exported import agreement, readme_program
from minitransformer.data.batching import marked_batch
from minitransformer.data.tokenizer import Specials
from minitransformer.runs.settings import read_file
from tests.corpus import metrics, model_bytes, write_aligned
from tests.pretrained import tiny
from tests.pretrained.tiny import STORED, TRANSLATORS

_WORDS = {"a": "ein", "dog": "Hund", "the": "Hund ein"}
_SOURCES = {" ".join(random.Random(n).choices(list(_WORDS), k=1 + n % 4)) for n in range(200)}
PAIRS = [(s, " ".join(map(_WORDS.get, s.split()))) for s in sorted(_SOURCES)]
SOURCES, TARGETS = ([pair[side] for pair in PAIRS] for side in (0, 1))
KINDS = *TRANSLATORS, "gpt2", "llama"
SETTINGS = {"max_steps": 6, "lr": 0.02, "warmup": 2, "batch_tokens": 200, "threads": 2}


@pytest.fixture
def tune(tmp_path):
    files = write_aligned(tmp_path, PAIRS)
    (tmp_path / "text").write_text("<pad> a dog sees the cat " * 150)  # <pad> is id 0

    def tune(kind, out="run", init_from=None, **changes):
        data, function = (
            (files, mt.train) if kind in TRANSLATORS else (tmp_path / "text", mt.train_lm)
        )
        settings = {"train": data, "valid": data, "device": "cpu"} | SETTINGS | changes
        return function(out=tmp_path / out, init_from=init_from or STORED / kind, **settings)

    return tune


def test_a_batch_with_other_marks():
    batch = marked_batch([[5], [6, 7]], [[8, 9], []], Specials(start=4, end=0, never=(4,)))
    assert batch.source.tolist() == [[5, 0, 0], [6, 7, 0]] and list(batch.source_lengths) == [2, 3]
    assert batch.target.tolist() == [[4, 8, 9], [4, 0, 0]]
    assert batch.labels.tolist() == [[8, 9, 0], [0, -1, -1]] and batch.tokens == 4
    assert (batch.rows(1, 2).labels.tolist(), batch.rows(1, 2).tokens) == ([[0]], 1)


@pytest.mark.parametrize("kind", ["flan", "marian"])
def test_greedy_output_is_that_of_transformers(kind):
    want = json.loads((STORED / kind / "expected.json").read_text())["greedy"]
    assert mt.Translator.load(STORED / kind, to="de").translate(["a dog"], 1)[0].split() == want


def test_marians_vocabulary(capsys):
    tokenizer = mt.Translator.load(STORED / "marian").tokenizer
    assert "--to chooses: de, fr" in capsys.readouterr().err
    (inline,), last = tokenizer.encode([">>fr<< a dog"]), len(tokenizer) - 1
    assert tokenizer.pieces(inline)[0] == ">>fr<<" and tokenizer.specials == (last, 0, (last,))
    tokenizer.choose("fr")
    assert tokenizer.encode(["a dog", " "]) == [inline, []]
    assert tokenizer.decode(tokenizer.encode_targets(["die Katze"])[0]) == "die Katze"
    assert tokenizer.lost_characters(["a 猫", "Katze"]) == ["猫"]


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_resumes_and_needs_the_original_no_more(kind, tune, tmp_path):
    tune(kind, "whole", schedule="paper", threads=1, valid_every=3)
    losses = [row["valid_loss"] for row in metrics(tmp_path / "whole") if "valid_loss" in row]
    assert len(losses) == 3 and losses[2] < losses[0]
    original = shutil.copytree(STORED / kind, tmp_path / "copy" / kind)
    first = tune(kind, init_from=original, schedule="paper", threads=1, valid_every=3, max_steps=3)
    shutil.rmtree(original)
    train = mt.train if kind in TRANSLATORS else mt.train_lm
    resumed = train(out=tmp_path / "run", resume=True, max_steps=6)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "whole")
    loaded = type(first).load(tmp_path / "run")
    assert loaded.tokenizer.encode(["a dog"]) == resumed.tokenizer.encode(["a dog"])
    assert type(loaded.model) is type(mt.load_pretrained(STORED / kind))
    tune(kind, "child", init_from=tmp_path / "run", lr=None, max_steps=1)
    assert json.loads((tmp_path / "child/config.json").read_text())["settings"]["lr"] <= 1e-3


@pytest.mark.parametrize("kind", TRANSLATORS)
def test_the_loss_uses_its_marks_and_prefix(kind, tune, tmp_path):
    """Against plain arrays, one pair at a time."""
    tune(kind, to="fr", max_steps=1, dropout=0.0, batch_tokens=4000)
    start = mt.Translator.load(STORED / kind, to="fr")
    model, tokenizer, log_p = start.model, start.tokenizer, []
    first, end, _ = tokenizer.specials
    for source, target in zip(
        tokenizer.encode(SOURCES), tokenizer.encode_targets(TARGETS), strict=True
    ):
        lengths = np.array([len(source) + 1])
        memory = model.encode(np.array([[*source, end]]), lengths)
        logits = model.logits(model.decode(np.array([[first, *target]]), memory, lengths))
        log_p.append(mt.ops.log_softmax(logits).data[0, range(len(target) + 1), [*target, end]])
    validated, trained = metrics(tmp_path / "run")[:2]
    want = pytest.approx(-np.concatenate(log_p).mean(), rel=1e-5)
    assert validated["valid_loss"] == want and trained["loss"] == want
    assert start.score(SOURCES, TARGETS) == pytest.approx([x.sum() for x in log_p], rel=1e-4)
    assert mt.Translator.load(tmp_path / "run").tokenizer.prefix == tokenizer.prefix


def test_id_0_of_a_language_model_is_learned(tune, tmp_path):
    (tmp_path / "text").write_text(text := "a <pad> <pad> dog <pad> the")
    tune("gpt2", max_steps=1, dropout=0.0)
    ids = np.array([[tiny.WORDS.index(word) for word in text.split()]])
    want = mt.ops.cross_entropy(mt.load_pretrained(STORED / "gpt2")(ids[:, :-1]), ids[:, 1:])
    assert metrics(tmp_path / "run")[1]["loss"] == pytest.approx(want.item() / 5, rel=1e-5)


@pytest.mark.parametrize("kind", ["flan", "marian"])
def test_every_command_opens_it(kind, tune, cli, tmp_path):
    tune(kind, sampled_softmax=4)
    run, test = tmp_path / "run", ("--test", tmp_path / "train.en", tmp_path / "train.de")
    assert "was trained on" in cli("evaluate", run, *test, "--beam", 1)[2]
    for command in (
        ("translate", run, "--ensemble", run, "-i", test[1], "--beam", 1),
        ("compare", STORED / kind, run, *test, "--to", "de", "--beam", 1),
        ("score", run, *test),
        ("plot", "attention", run, "a dog", "-o", tmp_path / "a.png", "--layer", 1),
        ("plot", "curves", run, "-o", tmp_path / "b.png"),
        ("train", "--out", run, "--resume", "--max-steps", 7),
    ):
        assert cli(*command)[0] == 0, command
    (run / "tokenizer.model").write_bytes((run / "tokenizer.model").read_bytes()[:-50])
    assert "damaged" in cli("score", run, *test)[2]
    assert "Rebuilt it" in cli("train", "--out", run, "--resume")[2]


def test_systems_with_different_prefixes(tune, cli, tmp_path):
    for language in ("de", "fr"):
        tune("t5", language, to=language, max_steps=1)
    t5, french, source = STORED / "t5", tmp_path / "fr", tmp_path / "train.en"
    test = "--test", source, tmp_path / "train.de", "--beam", 1
    assert "the prefixes differ" in cli("compare", t5, french, *test)[2]
    assert "the prefixes differ" not in cli("compare", t5, french, *test, "--to", "fr")[2]
    assert "need one prefix" in cli("evaluate", t5, "--ensemble", french, *test)[2]
    assert (
        "vocabularies differ"
        not in cli("plot", "curves", tmp_path / "de", french, "-o", tmp_path / "c.png")[2]
    )
    asked = ("--prefix", "to French"), ("--to", "fr"), ()
    own, named, usual = (cli("translate", t5, "-i", source, "--n-best", 1, *f)[1] for f in asked)
    assert own == named != usual


def test_the_recipe_replaces_any_preset(tune, tmp_path, capsys):
    tune("marian", preset="quick", lr=None, max_steps=1)
    settings = json.loads((tmp_path / "run/config.json").read_text())["settings"]
    assert (settings["lr"], settings["optimizer"], settings["weight_decay"]) == (5e-5, "adam", 0)
    said = capsys.readouterr().err
    assert "--preset has no effect" in said and "may undo" not in said
    tune("marian", "fast", lr=0.004, max_steps=1)
    assert "such as --lr 5e-05" in capsys.readouterr().err


def test_a_prefix_of_ones_own(tune, altered, tmp_path):
    bare = altered("t5", task_specific_params=None)
    with pytest.raises(mt.UserError, match="takes --prefix"):
        tune("t5", init_from=bare)
    tune("t5", init_from=bare, prefix="the cat")
    mt.export(tmp_path / "run", to="transformers", out=tmp_path / "out")
    for folder in ("run", "out"):
        tokenizer = mt.Translator.load(tmp_path / folder).tokenizer
        assert tokenizer.pieces(tokenizer.encode(["a"])[0]) == ["the", "cat", "a"]


def test_a_subclass_trains_but_is_exported_only_if_it_computes_the_same(tune, tmp_path):
    class Penalised(mt.T5):
        def loss(self, batch, smoothing=0.0):
            return super().loss(batch, smoothing) * 2

    class Louder(mt.T5):
        def logits(self, states):
            return super().logits(states) * 2

    mt.export(tune("t5", model=Penalised), to="transformers", out=tmp_path / "same")
    with pytest.raises(mt.UserError, match="cannot express this Louder"):
        mt.export(tune("t5", "louder", model=Louder), to="transformers", out=tmp_path / "other")
    with pytest.raises(mt.UserError, match="with --to transformers"):
        mt.export(tmp_path / "run", to="ctranslate2", out=tmp_path / "other")


@pytest.mark.parametrize(
    ("kind", "changes", "complaint"),
    [
        ("t5", {"to": "es"}, "--to must be one of de, fr"),
        ("t5", {"to": "de", "prefix": "a"}, "only one of --to and --prefix"),
        ("t5", {"layers": 3}, "--layers was 2 and is now 3"),
        ("t5", {"init_from": STORED / "gpt2"}, "holds a model that continues text"),
        ("gpt2", {"init_from": STORED / "t5"}, "holds a translator"),
        ("gpt2", {"init_from": STORED / "bert"}, "takes T5, Marian, GPT-2 and LLaMA"),
        ("gpt2", {"to": "de"}, "--to does not apply"),
    ],
)
def test_a_mistake_leaves_no_folder(kind, changes, complaint, tune, tmp_path):
    with pytest.raises(mt.UserError, match=complaint):
        tune(kind, **changes)
    assert not (tmp_path / "run").exists()


def test_a_prefix_needs_a_published_model(train, run):
    for more in ({}, {"init_from": run, "d_model": 32, "vocab_size": 1000}):
        with pytest.raises(mt.UserError, match="are for a published translator"):
            train(to="de", **more)


def test_a_config_file_may_name_a_published_model(tmp_path):
    (tmp_path / "mine").mkdir()
    for name, want in (("google/t5", "google/t5"), ("mine/run", str(tmp_path / "mine/run"))):
        (tmp_path / "c.toml").write_text(f'init_from = "{name}"')
        assert read_file(tmp_path / "c.toml")["init_from"] == want


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_has_the_tensors_that_transformers_wrote(kind, cli, tmp_path):
    assert cli("export", STORED / kind, "--to", "transformers", "--out", tmp_path)[0] == 0
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (tmp_path, STORED / kind))
    assert ours.keys() == theirs.keys() and all((ours[k] == theirs[k]).all() for k in ours)


def test_a_published_translator_can_be_saved_as_a_run(tmp_path):
    translator = mt.Translator.load(STORED / "t5", to="fr")
    translator.save(tmp_path)
    assert mt.Translator.load(tmp_path).n_best(["a dog"]) == translator.n_best(["a dog"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_transformers_reads_a_fine_tuned_export(kind, tune, tmp_path):
    pytest.importorskip("torch")
    hf = pytest.importorskip("transformers")
    ours = tune(kind)
    mt.export(tmp_path / "run", to="transformers", out=tmp_path / "out")
    auto = hf.AutoModelForSeq2SeqLM if kind in TRANSLATORS else hf.AutoModelForCausalLM
    theirs, report = auto.from_pretrained(tmp_path / "out", output_loading_info=True)
    want = tiny.their_logits(kind, theirs).detach()
    np.testing.assert_allclose(tiny.our_logits(ours.model).data, want, atol=1e-4)
    assert not any(report.values())


@pytest.mark.slow
def test_an_untied_llama(tmp_path):
    pytest.importorskip("torch")
    hf = pytest.importorskip("transformers")
    config = hf.AutoConfig.from_pretrained(STORED / "llama", tie_word_embeddings=False)
    (theirs := hf.LlamaForCausalLM(config)).save_pretrained(tmp_path)
    want = tiny.their_logits("llama", theirs).detach()
    np.testing.assert_allclose(tiny.our_logits(mt.load_pretrained(tmp_path)).data, want, atol=1e-6)


@pytest.mark.slow
def test_a_marian_that_has_learned_translates_alike_in_transformers(tune, tmp_path):
    pytest.importorskip("torch")
    hf = pytest.importorskip("transformers")
    ours = tune("marian", to="de", max_steps=400, dropout=0.0).tokenizer
    theirs = hf.AutoTokenizer.from_pretrained(STORED / "marian")
    texts = ["a dog sees 猫 the Katze", "ein Hund sieht die cat"]
    want = theirs([f">>de<< {text}" for text in texts], text_target=texts)
    assert [[*ids, 0] for ids in ours.encode(texts)] == want.input_ids
    assert [[*ids, 0] for ids in ours.encode_targets(texts)] == want.labels
    same, distinct = agreement(tmp_path / "run", "transformers", SOURCES, sys.executable)
    assert same == len(SOURCES) and distinct > 5


@pytest.mark.slow
def test_the_readme_of_a_language_model_runs(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    try:
        writer = mt.TextGenerator.load("distilbert/distilgpt2")
    except mt.UserError as error:
        pytest.skip(f"needs Hugging Face: {error}")
    mt.export(writer, to="transformers", out=tmp_path)
    printed = subprocess.check_output(
        [sys.executable, "-c", readme_program(tmp_path)], cwd=tmp_path
    )
    assert printed.decode().startswith(
        "Once upon a time" + writer.generate("Once upon a time", 20, temperature=0)
    )
