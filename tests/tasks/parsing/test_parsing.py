"""Training, using and scoring a parser, on a made-up treebank."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minitransformer as mt
from minitransformer.cli import main
from minitransformer.data.trees import Tree, read_treebank, split_words
from minitransformer.scoring.brackets import score_trees
from tests.corpus import MICRO, as_flags, metrics, model_bytes


def treebank(path, count, seed):
    pick = random.Random(seed).choice

    def noun(tag="NP"):
        adjective = pick(["", "(JJ red)", "(JJ old)"])
        return f"({tag} (DT {pick(['a', 'the'])}) {adjective} (NN {pick(['dog', 'cat', 'hat'])}))"

    def verb():
        return pick(["(VBZ sits)", f"(VBZ sees) {noun()}", f"(VBZ sits) (PP (IN on) {noun()})"])

    path.write_text(
        "".join(f"( (S {noun('NP-SBJ')}\n (VP {verb()}) (. .)))\n" for _ in range(count))
    )
    return path


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    return treebank(tmp_path_factory.mktemp("trees") / "a.mrg", 300, 0)


@pytest.fixture(scope="module")
def parser_run(trees):
    changes = {"d_model": 32, "max_steps": 250, "lr": 0.01, "dropout": 0}
    main(
        [
            "parse",
            "train",
            "--train",
            str(trees),
            "--out",
            str(trees.parent / "run"),
            *as_flags(MICRO | changes),
        ]
    )
    return trees.parent / "run"


def test_it_learns_the_grammar(parser_run, tmp_path, capsys):
    test = treebank(tmp_path / "test.mrg", 60, 1)
    main(["parse", "evaluate", str(parser_run), "--test", str(test), "--json", "--max-words", "7"])
    scores = json.loads(capsys.readouterr().out)
    assert scores["f1"] > 95 and scores["baseline_f1"] < 60 and 20 < scores["sentences"] < 60
    assert metrics(parser_run)[-1]["valid_f1"] > 95


def test_predict_answers_every_line_and_plot_draws(parser_run, tmp_path, capfd):
    (tmp_path / "in.txt").write_text("the dog sees a cat .\n\n" + "the dog ( a hat ) " * 20 + "\n")
    main(["parse", "predict", str(parser_run), "-i", str(tmp_path / "in.txt")])
    out, err = capfd.readouterr()
    first, blank, long = out.splitlines()
    assert (
        " ".join(Tree.read(first).linearised())
        == "(S (NP the dog )NP (VP sees (NP a cat )NP )VP . )S"
    )
    assert blank == "" and len(Tree.read(long).words()) == 120 and "in parts" in err

    main(["plot", "tree", str(parser_run), "the dog sits .", "-o", str(tmp_path / "tree.png")])
    assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")
    drawn = [text.get_text() for text in mt.plots.tree("(S (NP (X -LRB-)) (X $a$))").axes[0].texts]
    assert drawn == ["(", "NP", "$a$", "S"]
    assert mt.plots.curves(parser_run).axes[1].lines[0].get_ydata()[-1] > 95


def test_saved_trees_have_the_gold_tags_and_no_treebank_is_overwritten(tmp_path, capsys):
    (tmp_path / "bank").mkdir()
    file, run, saved = (
        treebank(tmp_path / "bank/a.mrg", 40, 0),
        tmp_path / "run",
        tmp_path / "saved",
    )
    parser, before = mt.train_parser(out=run, train=file.parent, **MICRO), file.read_bytes()
    scores = parser.evaluate(file, save=saved)
    gold, guess = (list(read_treebank([saved / f"{name}.mrg"])) for name in ("gold", "predicted"))
    assert gold == list(read_treebank([file])) and score_trees(guess, gold).f1 == scores.f1 < 100
    assert [tree.words() for tree in guess] == [tree.words() for tree in gold]

    with pytest.raises(mt.UserError, match="names a new folder"):
        parser.evaluate(file, save=file.parent)
    with pytest.raises(SystemExit):
        main(["parse", "predict", str(run), "-i", str(saved / "gold.mrg"), "-o", str(file)])
    assert file.read_bytes() == before and "or its data" in capsys.readouterr().err
    parser.parse([str(gold[0])])
    assert "looks like a tree" in capsys.readouterr().err


WORDS = ["dog", "the", "(NP", ")", "☃", "\u200b", "a\u00a0b", "hat" * 40, "<s>", "▁"]


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=9), min_size=1, max_size=3),
    st.integers(0, 99),
    st.sampled_from([2, 5, 30]),
    st.sampled_from([1, 3]),
)
def test_even_random_weights_give_a_tree_over_the_words(parser_run, sentences, seed, most, beam):
    tokenizer = mt.Parser.load(parser_run, device="cpu").tokenizer
    shape = mt.ModelConfig(vocab_size=len(tokenizer), layers=1, d_model=8, d_ff=8, max_length=most)
    parser = mt.Parser(mt.Transformer(shape, np.random.default_rng(seed)), tokenizer, quiet=True)
    texts = [" ".join(words) for words in sentences]
    for text, written in zip(texts, parser.parse(texts, beam=beam), strict=True):
        assert [word.text for word in Tree.read(written).words()] == split_words(text)
        assert str(Tree.read(written)) == written  # so no phrase is empty


def test_extra_trees_are_learned_from_but_never_validated_on(trees, tmp_path, capsys):
    extra = tmp_path / "silver.ptb"
    extra.write_text("(ROOT (FRAG (NN zebra)))\n" * 50 + trees.read_text())
    runs = [tmp_path / "gold", tmp_path / "both"]
    mt.train_parser(out=runs[0], train=trees, **MICRO)
    parser = mt.train_parser(out=runs[1], train=trees, extra=extra, **MICRO)
    gold, both = (json.loads((run / "config.json").read_bytes())["data"] for run in runs)
    assert gold["valid"] == both["valid"] and gold["train"] != both["train"]
    assert "(FRAG" in parser.tokenizer.pieces(range(len(parser.tokenizer)))
    assert "15 (extra, with a validation sentence)" in capsys.readouterr().err


def test_a_parser_resumes_exactly(trees, tmp_path):
    same = MICRO | {"schedule": "paper", "train": trees, "average": 1}
    mt.train_parser(out=tmp_path / "whole", **same)
    mt.train_parser(out=tmp_path / "parts", **same | {"max_steps": 5})
    mt.train_parser(out=tmp_path / "parts", resume=True, max_steps=12)
    assert (
        metrics(tmp_path / "parts")[-1]["valid_loss"]
        == metrics(tmp_path / "whole")[-1]["valid_loss"]
    )


def test_parsers_and_translators_are_not_mistaken_for_each_other(parser_run, run, trees, tmp_path):
    before = model_bytes(parser_run)
    for mistake in (
        lambda: mt.Translator.load(parser_run),
        lambda: mt.train(out=parser_run, resume=True),
    ):
        with pytest.raises(mt.UserError, match="holds a parser: use parse"):
            mistake()
    for mistake in (
        lambda: mt.Parser.load(run),
        lambda: mt.train_parser(out=tmp_path / "new", train=trees, init_from=run),
    ):
        with pytest.raises(mt.UserError, match="holds a translator"):
            mistake()
    assert model_bytes(parser_run) == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("the dog sits.", "joined to the last word"),
        ("the dog sits . The cat sits .", "several sentences were parsed as one"),
        ("the ☃ sits .", "never seen ☃"),
        ("the dog sees a cat " * 6, "too long, so parsed in parts"),
    ],
)
def test_misread_lines_are_named_once(parser_run, capsys, line, warning):
    parser = mt.Parser.load(parser_run, device="cpu")
    parser.parse(["the dog sits .", ""])
    assert capsys.readouterr().err == ""
    parser.parse(["the dog sits .", line, "", line])
    (found,) = (said for said in capsys.readouterr().err.splitlines() if warning in said)
    assert "(lines 2, 4: " in found


def test_a_tree_with_no_room_for_its_brackets_is_reported(parser_run, capsys):
    parser = mt.Parser.load(parser_run, device="cpu")
    parser.model.config = replace(parser.model.config, max_length=12)
    parser.parse(["the dog sees a cat ."])  # 6 words, 8 brackets and the end mark
    assert "the tree reached its length limit" in capsys.readouterr().err


def test_trees_that_were_trained_on_are_counted(parser_run, trees, tmp_path, capsys):
    new = "(S (NP (NN dog)) (VP (VBZ sees) (NP (NN dog))))\n"
    (tmp_path / "test.mrg").write_text(new)
    parser = mt.Parser.load(parser_run, device="cpu")
    parser.evaluate(tmp_path / "test.mrg", beam=1)
    assert capsys.readouterr().err == ""
    parser.evaluate(trees, beam=1)
    assert "trained on 285 of these 300 test sentences" in capsys.readouterr().err


def test_predict_numbers_its_warnings_across_chunks(parser_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("minitransformer.data.streaming._MOST_LINES", 1)
    (tmp_path / "in").write_text("the dog sits .\n\nthe dog sits.\n")
    main(["parse", "predict", str(parser_run), "-i", str(tmp_path / "in")])
    assert "(line 3: " in capsys.readouterr().err
