"""Training on plain text, generating, and filling in blanks."""

from dataclasses import replace

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.cli import main
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.tasks.language.training import task_for
from tests.corpus import MICRO, PAIRS, as_flags, metrics, model_bytes

RHYME = "one two three four\nfive six\n\nseven eight nine ten\n"
LEARNING = MICRO | {"d_model": 32, "max_length": 24, "max_steps": 150, "lr": 0.01, "threads": 1}


@pytest.fixture(scope="module")
def rhyme(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "rhyme.txt"
    path.write_text(RHYME * 100)
    path.with_name("short.txt").write_text(RHYME)
    return path


@pytest.fixture(scope="module")
def runs(rhyme):
    for kind in ("llama", "bert"):
        settings = LEARNING | {"max_steps": 300 if kind == "bert" else 100, "quiet": True}
        mt.train_lm(out=rhyme.parent / kind, kind=kind, train=rhyme, valid=rhyme, **settings)
    return rhyme.parent


def test_it_recites_across_lines_and_far_past_its_window(runs):
    generator = mt.TextGenerator.load(runs / "llama")
    text = generator.generate("one two", max_tokens=100, temperature=0)
    assert len(text) > 300 and (RHYME * 9).startswith("one two" + text)
    assert generator.generate("one ", 1, temperature=0) == "two"
    assert metrics(runs / "llama")[-1]["valid_perplexity"] < 1.3


def test_streaming_is_lazy_and_a_seed_repeats(runs):
    generator, hot = mt.TextGenerator.load(runs / "llama"), {"temperature": 5, "max_tokens": 30}
    assert next(generator.stream("one", 10**9, temperature=0)) == " two"
    assert (mt.Tensor(np.ones(1), requires_grad=True) * 2).requires_grad  # no_grad did not leak
    texts = [generator.generate(seed=seed, **hot) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2] and "<" not in "".join(texts)
    assert "".join(generator.stream(seed=1, **hot)) == texts[0]


def test_a_long_prompt_is_cut_with_a_warning(runs, capsys):
    generator = mt.TextGenerator.load(runs / "llama")
    assert generator.generate(RHYME * 5 + "one", 2, temperature=0) == " two three"
    assert "the model sees 23" in capsys.readouterr().err


def test_a_layer_that_ignores_the_cache_is_noticed(runs, capsys):
    class Forgetful(mt.GPT):
        def decode(self, ids, cache=None):
            return super().decode(ids)

    generator = mt.TextGenerator.load(runs / "llama")
    generator.model.__class__ = Forgetful
    assert generator.generate("nine ten\none", 4, temperature=0) == " two three four\n"
    assert "ignores the KV cache" in capsys.readouterr().err


def test_bert_fills_in_blanks_from_both_sides(runs):
    filler = mt.MaskFiller.load(runs / "bert")
    first, second = filler.fill(RHYME.replace("one", "[MASK]").replace("six", "[MASK]"), top=3)
    assert (first[0].text, second[0].text) == ("one", "six")
    assert 1 >= first[0].probability > first[1].probability > first[2].probability > 0
    words, weights = filler.attention("one two")
    assert words == ["one", "two", "</s>"] and weights.shape == (1, 2, 3, 3)
    np.testing.assert_allclose(weights.sum(-1), 1, rtol=1e-5)
    with pytest.raises(mt.UserError, match="the model reads 24"):
        filler.fill("one " * 30 + "[MASK]")


def test_subwords_that_are_spelt_alike_are_one_guess(runs):
    model = mt.MaskFiller.load(runs / "bert").model
    tokenizer = Tokenizer.train_on_stream(["a . b, a. b ,"] * 50, 20, ["[MASK]"])
    pieces = tokenizer.pieces(range(len(tokenizer)))
    model = mt.BERT(replace(model.config, vocab_size=len(pieces)), np.random.default_rng(0))
    filler = mt.MaskFiller(model, tokenizer)
    (guesses,) = filler.fill("[MASK]", top=len(pieces))
    assert len(dict(guesses)) == len(guesses)
    with mt.no_grad():
        p = mt.ops.softmax(model.logits(model.encode(filler._ids("[MASK]")[None]))).data[0, 0]
    assert dict(guesses)["."] == pytest.approx(p[pieces.index(".")] + p[pieces.index("▁.")])


def test_masking_follows_berts_shares():
    texts = [np.arange(100, 300, dtype="u2")] * 100
    batch = task_for("bert").batch([], texts, range(10_000), np.random.default_rng(0))
    shown = np.take_along_axis(batch.source, batch.target, 1)
    assert batch.tokens == 3000 and (batch.labels == batch.target + 100).all()
    shares = [(shown == 4).mean(), (shown == batch.labels).mean()]
    np.testing.assert_allclose(shares, [0.8, 0.1], atol=0.02)
    assert (batch.source != texts).sum() == (shown != batch.labels).sum() and shown.min() == 4


@pytest.mark.parametrize("kind", ["gpt", "llama", "bert"])
def test_a_resumed_run_is_the_uninterrupted_one(kind, tmp_path):
    (tmp_path / "text").write_text("\n".join(english for english, _ in PAIRS))
    same = MICRO | {"train": tmp_path / "text", "schedule": "paper", "valid_every": 7, "average": 1}
    mt.train_lm(out=tmp_path / "whole", kind=kind, **same | {"max_steps": 21})
    mt.train_lm(out=tmp_path / "parts", kind=kind, **same | {"max_steps": 7})
    resumed = mt.train_lm(out=tmp_path / "parts", resume=True, max_steps=21)
    assert type(resumed) is (mt.MaskFiller if kind == "bert" else mt.TextGenerator)
    assert model_bytes(tmp_path / "parts") == model_bytes(tmp_path / "whole")


def test_fine_tuning_keeps_the_kind(runs, rhyme, tmp_path):
    data = {"train": rhyme, "valid": rhyme, "max_steps": 1, "lr": 1e-5}
    tuned = mt.train_lm(out=tmp_path / "run", init_from=runs / "bert", **data)
    assert tuned.fill(RHYME.replace("six", "[MASK]"))[0][0].text == "six"


def test_a_config_file_names_the_kind_and_a_restated_preset_keeps_it(rhyme, tmp_path):
    (tmp_path / "c.toml").write_text('kind = "llama"')
    same = MICRO | {"out": tmp_path / "run", "train": rhyme, "valid": rhyme}
    mt.train_lm(config=tmp_path / "c.toml", **same | {"max_steps": 1})
    resumed = mt.train_lm(resume=True, preset="tiny", **same | {"max_steps": 2})
    assert resumed.model.config.activation == "swiglu"
    with pytest.raises(mt.UserError, match="Unknown setting 'kind'"):
        mt.train(config=tmp_path / "c.toml", out=tmp_path / "pairs", train=rhyme)


def test_unknown_characters_are_named(runs, capsys):
    mt.TextGenerator.load(runs / "llama").generate("one жж 今", 1)
    assert "never seen ж 今\n" in capsys.readouterr().err
    main(["fill", str(runs / "bert"), "- one [MASK]", "--top", "1"])
    assert "never seen -\n" in capsys.readouterr().err


@pytest.mark.parametrize(("place", "answer"), [([2], [7]), ([-1], [7]), ([0, 1], [7])])
def test_a_blank_outside_its_text_is_refused(place, answer):
    with pytest.raises(ValueError, match="within its text"):
        mt.Batch.blanks([[5, 4], [5, 4, 6]], [place, [1]], [answer, [8]])


def test_the_commands(runs, rhyme, tmp_path, capsys):
    flags = [
        *as_flags(MICRO),
        "--train",
        str(rhyme),
        "--valid",
        str(rhyme),
        "--kv-heads",
        "1",
        "--no-bias",
    ]
    main(["train-lm", "--out", str(tmp_path / "run"), "--positions", "alibi", *flags])
    config = mt.TextGenerator.load(tmp_path / "run").model.config
    assert (config.positions, config.kv_heads, config.bias) == ("alibi", 1, False)
    assert "perplexity" in capsys.readouterr().err
    main(["plot", "curves", str(tmp_path / "run"), "-o", str(tmp_path / "curves.png")])
    main(["generate", str(runs / "llama"), "--prompt", "one", "--max-tokens", "3", "--top-k", "1"])
    assert capsys.readouterr().out == "one two three four\n"
    main(["fill", str(runs / "bert"), RHYME.replace("six", "[MASK]"), "--top", "1"])
    assert capsys.readouterr().out.split("\t")[::2] == ["1", "six\n"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["generate", "bert"], "holds a model that fills in blanks: use fill"),
        (["fill", "llama", "[MASK]"], "use generate"),
        (["translate", "llama"], "use generate"),
        (["fill", "bert", "no blank"], "Write [MASK]"),
        (["fill", "bert", "[MASK]", "--top", "0"], "--top must be"),
        (["generate", "llama", "--max-tokens", "0"], "--max-tokens"),
        (["generate", "llama", "--seed", "-1"], "--seed"),
        (["generate", "llama", "--prompt", "\udcff"], "not valid UTF-8"),
        (["generate", "runs/none"], "no such folder"),
        (["train-lm", "--out", "new"], "Give the data"),
        (["train-lm", "--out", "llama", "--kind", "bert", "--resume"], "cannot become bert"),
        (["train-lm", "--out", "llama", "--kind", "gpt", "--resume"], "with --kind llama"),
        (
            ["train-lm", "--out", "new", "--kind", "gpt", "--init-from", "llama"],
            "become gpt",
        ),
        (["train-lm", "--out", "new", "--init-from", "runs/gone"], "takes one of your runs"),
        (["train-lm", "--out", "new", "--train", "x", "--max-length", "2048"], "does not fit"),
        (["train-lm", "--out", "new", "--train", "short.txt"], "too short to hold any out"),
        (["generate", "gpt2"], "with its owner, as in openai-community/gpt2"),
        (["classify", "llama", "rhyme.txt"], "one of your runs, and holds a model that continues"),
    ],
)
def test_mistakes(arguments, complaint, runs, monkeypatch, capsys):
    monkeypatch.chdir(runs)
    with pytest.raises(SystemExit):
        main(arguments)
    assert complaint in capsys.readouterr().err and not (runs / "new").exists()
