"""one_file.py is short, stands alone, computes what the library does, and learns to translate."""

import ast
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import one_file
import pytest
import sacrebleu

import minitransformer as mt
from minitransformer.data.grammar import generate

PATH = Path(one_file.__file__)
TEXT = PATH.read_text("utf-8")
PAIRS = generate(400)


def write(folder, pairs, encoding="utf-8", newline="\n"):
    files = [str(folder / "train.en"), str(folder / "train.de")]
    for file, lines in zip(files, zip(*pairs, strict=True), strict=True):
        Path(file).write_text("\n".join(lines) + "\n", encoding, newline=newline)
    return files


@pytest.fixture
def command(monkeypatch):
    """Run `main` on an ASCII console, and return what it printed."""

    def command(*arguments):
        console = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
        monkeypatch.setattr(sys, "stdout", console)
        monkeypatch.setattr(sys, "__stdout__", console)
        monkeypatch.setattr(sys, "argv", ["one_file.py", *arguments])
        one_file.main()
        return console.buffer.getvalue().decode()

    return command


def test_it_has_at_most_500_lines():
    assert len(TEXT.splitlines()) <= 500


def test_it_imports_only_numpy_and_the_standard_library():
    nodes = list(ast.walk(ast.parse(TEXT)))
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    modules += [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    assert {name.split(".")[0] for name in modules} - sys.stdlib_module_names == {"numpy"}


def test_loss_and_every_gradient_equal_the_librarys():
    rng, V, D = np.random.default_rng(0), 13, 12
    model = one_file.new_model(V, rng, D, layers=2, heads=3)
    config = mt.ModelConfig(vocab_size=V, layers=2, d_model=D, d_ff=4 * D, heads=3, norm="post")
    library = mt.Transformer(config, rng).astype(np.float64)
    weights = one_file.parameters(model)
    for w in weights.values():
        w.data = rng.normal(size=w.data.shape) / 2  # the first biases and gains would hide mistakes
    library.load_weights({name: w.data for name, w in weights.items()})

    sources = [rng.integers(4, V, n).tolist() for n in (5, 2, 3)]
    targets = [rng.integers(4, V, n).tolist() for n in (1, 6, 4)]
    vocabulary = {word: word for word in range(V)}
    source, labels = one_file.to_ids(sources, vocabulary), one_file.to_ids(targets, vocabulary)
    loss = one_file.batch_loss(source, labels, model, None)
    one_file.backpropagate(loss)
    batch = mt.Batch.of(sources, targets)
    expected = library.loss(batch, smoothing=one_file.SMOOTHING) / batch.tokens
    expected.backward()

    assert abs(loss.data - expected.item()) < 1e-8
    for name, w in library.named_parameters().items():
        np.testing.assert_allclose(weights.pop(name).grad, w.grad, rtol=0, atol=1e-8, err_msg=name)
    assert not weights


@pytest.mark.parametrize(("kept", "added"), [(1, 0), (0.8, 0), (0.9, 3), (0.1, 0), (0, 0)])
def test_bleu_equals_sacrebleus(kept, added):
    rng = np.random.default_rng(0)
    references = [one_file.words_of(german) for _, german in PAIRS[:30]]
    outputs = [[w for w in words + words[:added] if rng.random() < kept] for words in references]
    texts, truths = ([" ".join(words) for words in side] for side in (outputs, references))
    expected = sacrebleu.corpus_bleu(texts, [truths], tokenize="none", smooth_method="none")
    assert one_file.bleu(outputs, references) == pytest.approx(expected.score)


def test_training_stays_in_float32():
    rng, pairs = np.random.default_rng(0), [(["a"], ["b", "c"])]
    vocabulary = one_file.new_vocabulary(pairs[0])
    model = one_file.new_model(len(vocabulary), rng, D=8, layers=1)
    one_file.train(pairs, vocabulary, model, 2, rng)
    assert {w.grad.dtype for w in one_file.parameters(model).values()} == {np.dtype("float32")}


def test_the_gradient_check_passes_our_backward():
    assert all(one_file.gradients_agree(np.random.default_rng(seed)) for seed in range(3))


@pytest.mark.parametrize("name", re.findall(r"^def (\w+_backward)", TEXT, re.MULTILINE))
def test_the_gradient_check_notices_a_backward_that_is_one_percent_out(name, monkeypatch):
    right = getattr(one_file, name)

    def wrong(*arrays, **options):
        result = right(*arrays, **options)
        return tuple(1.01 * dx for dx in result) if isinstance(result, tuple) else 1.01 * result

    monkeypatch.setattr(one_file, name, wrong)
    assert not one_file.gradients_agree(np.random.default_rng(0))


def test_files_from_windows_are_read_alike(tmp_path):
    plain = one_file.read_pairs(*write(tmp_path, PAIRS))
    assert one_file.read_pairs(*write(tmp_path, PAIRS, "utf-8-sig", "\r\n")) == plain


def test_empty_repeated_and_long_pairs_are_left_out(tmp_path):
    unusable = [("", "Leer."), ("Empty.", " "), ("a " * 51, "Lang."), PAIRS[0]]
    pairs = one_file.read_pairs(*write(tmp_path, unusable + PAIRS))
    assert pairs == [tuple(map(one_file.words_of, pair)) for pair in PAIRS]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "No such file"),
        (lambda file: file.write_bytes(b"Ein Hund.\n"), "they have 400 and 1 lines"),
        (lambda file: file.write_text(file.read_text("utf-8"), "utf-16"), "UTF-8 files"),
        (lambda file: file.write_text(file.read_text("utf-8"), "latin-1"), "UTF-8 files"),
        (lambda file: write(file.parent, PAIRS[:399]), "400 different pairs"),
    ],
    ids=["missing", "unequal", "utf-16", "latin-1", "few"],
)
def test_bad_files_get_a_message(command, tmp_path, spoil, message):
    files = write(tmp_path, PAIRS)
    spoil(Path(files[1]))
    with pytest.raises(SystemExit, match=message):
        command(*files)


def test_no_steps_is_refused(command, tmp_path, capsys):
    with pytest.raises(SystemExit):
        command(*write(tmp_path, PAIRS), "--steps", "0")
    assert "--steps must be 1 or more" in capsys.readouterr().err


@pytest.mark.slow
def test_it_warns_of_a_wrong_backward_and_of_unknown_words(command, tmp_path, monkeypatch):
    monkeypatch.setattr(one_file, "HELD_OUT", 2)
    monkeypatch.setattr(one_file, "relu_backward", lambda x, dy: dy)
    printed = command(*write(tmp_path, PAIRS), "--steps", "1", "The café sleeps.", "")
    assert "Warning: the gradient check failed" in printed
    assert r"The (unknown word: caf\xe9) sleeps . ->" in printed


@pytest.mark.slow
def test_the_command_learns_the_demos_grammar(tmp_path):
    files = write(tmp_path, generate(12_500)[500:])  # the demo's training files
    command = [sys.executable, PATH, *files, "The dog sees the cat."]
    done = subprocess.run(command, capture_output=True, timeout=180, check=True)
    printed = done.stdout.decode(errors="replace")
    assert "Warning" not in printed
    assert "The dog sees the cat . -> Der Hund sieht die Katze ." in printed
    assert float(re.fullmatch(r"BLEU (\S+)", printed.splitlines()[-1])[1]) >= 90
