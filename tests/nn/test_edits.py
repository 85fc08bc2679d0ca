"""An edit to a textbook method takes effect, although a fused form usually runs in its place."""

import shutil
import subprocess
import sys

import pytest

import minitransformer as mt
from minitransformer.nn import overrides
from minitransformer.nn.edits import CHECKSUMS, checksum
from minitransformer.nn.module import AS_WRITTEN
from tests.manual import ROOT
from tests.nn.test_overrides import BATCHES, PAIRS, build


def test_the_checksums_are_those_of_the_source():
    """If this fails, see that the method's fused form still agrees, then update nn/edits.py."""
    names = [name.split(".") for name in CHECKSUMS]
    assert {f"{kind}.{name}": checksum(AS_WRITTEN[kind][name]) for kind, name in names} == CHECKSUMS


def test_every_method_that_can_be_skipped_has_a_checksum(monkeypatch):
    asked = set()
    monkeypatch.setattr(overrides, "is_edited", lambda method: asked.add(method.__qualname__))
    for kind, changes in ((mt.Transformer, {"norm": "post"}), (mt.GPT, {}), (mt.BERT, {})):
        build(kind, **changes).loss(BATCHES.get(kind, PAIRS))
    build(mt.Marian).loss(PAIRS)
    build(mt.Transformer, tie_embeddings=False).loss(PAIRS)
    with mt.no_grad():
        for positions in ("sinusoidal", "rope"):
            build(mt.GPT, positions=positions).decode(PAIRS.target, mt.nn.KVCache())
    assert asked == CHECKSUMS.keys()


@pytest.mark.slow
def test_an_edited_layer_runs_as_it_is_written(tmp_path):
    shutil.copytree(ROOT / "minitransformer", tmp_path / "minitransformer")
    layers = tmp_path / "minitransformer/nn/layers.py"
    layers.write_bytes(
        layers.read_bytes().replace(b"ops.relu(self.widen(x))", b"0 * self.widen(x)")
    )
    program = (
        "import numpy as np, minitransformer as mt\n"
        "layer = mt.nn.FeedForward(2, 8, np.random.default_rng(0))\n"
        "print(layer(mt.Tensor(np.ones(2, 'f4'))).data.any())"
    )
    for folder, is_unedited in ((ROOT, b"True"), (tmp_path, b"False")):
        assert (
            subprocess.check_output([sys.executable, "-c", program], cwd=folder).strip()
            == is_unedited
        )
