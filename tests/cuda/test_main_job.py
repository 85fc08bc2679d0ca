"""`train` and `translate` as people type them, on the whole CUDA stack, beside the CPU.

The sentences are Multi30k's if the variable MULTI30K names its folder, and else the demo's.
"""

import os
from pathlib import Path

import pytest
from minitransformer_kernels.cuda.graphs import Graphs

from minitransformer.cli import main
from minitransformer.data.corpus import read_corpus
from minitransformer.data.grammar import generate
from tests.corpus import as_flags, metrics, write_aligned

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
_FOLDER = os.environ.get("MULTI30K")
_SHAPE = {"layers": 1, "d_model": 32, "d_ff": 64, "heads": 1, "max_length": 32, "vocab_size": 500}


@pytest.fixture
def command(capsys):
    def command(*words):
        main([str(word) for word in words])
        result = capsys.readouterr()
        assert "slower" not in result.err
        return result

    return command


@pytest.fixture(params=["Multi30k" if _FOLDER else "made-up"])
def files(tmp_path):
    if _FOLDER:
        paths = [next(Path(_FOLDER).glob(f"train.{language}*")) for language in ("en", "de")]
    pairs = read_corpus(paths).pairs if _FOLDER else generate(6000)
    short = [pair for pair in pairs if max(map(len, pair)) < 50]
    return write_aligned(tmp_path, short[12:2000]), write_aligned(tmp_path, short[:12], "valid")


@pytest.fixture
def train(command, files):
    def train(out, device, **settings):
        flags = as_flags(_SHAPE | {"device": device, "warmup": 10, "lr": 0.01} | settings)
        return command("train", "--train", *files[0], "--valid", *files[1], "--out", out, *flags)

    return train


@pytest.fixture
def replayed(monkeypatch):
    """The key of each graph that is launched: a batch's shape, or a decoding step's name."""
    keys, run = [], Graphs.run

    def noted(graphs, key, *arguments, **options):
        run(graphs, key, *arguments, **options)
        keys.extend([key] * (key in graphs.captured))

    monkeypatch.setattr(Graphs, "run", noted)
    return keys


def test_training_follows_the_cpu_within_a_hundredth(card, train, launched, replayed, tmp_path):
    settings = {"max_steps": 60, "batch_tokens": 128, "valid_every": 60}
    said = train(tmp_path / "cuda", "cuda", **settings).err
    assert "fused kernels" in said and "16, tensor-core attention, CUDA graphs" in said
    assert any(name.startswith("attention_backward_kv_") and "_d32" in name for name in launched)
    assert sum(isinstance(key, tuple) for key in replayed) >= 10 and "next" in replayed
    train(tmp_path / "cpu", "cpu", **settings)
    cuda, cpu = (
        [
            row[key]
            for row in metrics(tmp_path / run)
            for key in ("loss", "valid_loss")
            if key in row
        ]
        for run in ("cuda", "cpu")
    )
    print("furthest apart:", max(abs(a / b - 1) for a, b in zip(cuda, cpu, strict=True)))
    assert len(cpu) > 6 and cpu[-1] < 0.9 * cpu[0]
    assert cuda == pytest.approx(cpu, rel=0.01)


def test_translation_gives_the_cpus_output_in_float32(
    card, command, train, files, replayed, tmp_path
):
    train(tmp_path / "run", "cpu", max_steps=600, batch_tokens=512)

    def translate(device, beam, *flags):
        how = "--device", device, "--beam", beam, "--batch-size", 4, *flags
        return command("translate", tmp_path / "run", "-i", files[1][0], *how).out.splitlines()

    for beam in (4, 1):
        wanted = translate("cpu", beam)
        assert len(set(wanted)) > 8
        assert translate("cuda", beam, "--precision", "float32") == wanted
    assert {*replayed} == {"first", "next"}
    in_16_bits = translate("cuda", 1)
    assert sum(a == b for a, b in zip(in_16_bits, wanted, strict=True)) >= 8  # near ties may flip
