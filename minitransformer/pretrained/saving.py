"""The way back: one of our models, under the names and in the files that `transformers` reads."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from minitransformer.pretrained.loading import Published
from minitransformer.pretrained.terms import Renamer
from minitransformer.pretrained.vocabulary import PublishedVocabulary

__all__ = ["write_published"]

_UNPREFIXED = "lm_head.weight", "final_logits_bias"
_FILES = """
    config.json generation_config.json tokenizer.json tokenizer_config.json added_tokens.json
    special_tokens_map.json chat_template.jinja source.spm target.spm vocab.json
"""


class _Reverse(Renamer):
    """Takes a family's own renaming, and moves each tensor the other way."""

    def __init__(self, ours: dict[str, np.ndarray]) -> None:
        super().__init__({})
        self.ours, self.written, self._prefix = ours, dict[str, np.ndarray](), ""

    def without(self, prefix: str) -> None:
        self._prefix = prefix

    def copy(self, ours: str, theirs: str, *ties: str) -> None:
        self._put(theirs, self.ours[ours])

    def linear(self, ours: str, theirs: str, bias: bool = True) -> None:
        self._put(f"{theirs}.weight", self.ours[f"{ours}.weight"].T)
        if bias:
            self.copy(f"{ours}.bias", f"{theirs}.bias")

    def side_by_side(self, ours: list[str], theirs: str) -> None:
        self._put(theirs, np.concatenate([self.ours[name] for name in ours], -1))

    def row(self, ours: str, theirs: str, size: int) -> None:
        self._put(theirs, self.ours[ours][None])

    def _put(self, name: str, x: np.ndarray) -> None:
        name = name if name in _UNPREFIXED else self._prefix + name
        self.written[name] = np.ascontiguousarray(x, np.float32)


def write_published(
    weights: dict[str, np.ndarray], vocabulary: PublishedVocabulary, folder: Path
) -> None:
    """The files that the model came with, and new weights in float32."""
    published, move = Published.stored(vocabulary.to_bytes()), _Reverse(weights)
    published.family.rename(move, published.config)
    # A run may come from anyone, so it does not get to name the files.
    files = {name: data for name, data in vocabulary.files().items() if name in _FILES.split()}
    config = json.loads(files["config.json"]) | {"dtype": "float32", "torch_dtype": "float32"}
    config.pop("_name_or_path", None)
    files["config.json"] = json.dumps(config, indent=2).encode() + b"\n"
    files["model.safetensors"] = safetensors.numpy.save(move.written, {"format": "pt"})
    for name, data in files.items():
        (folder / name).write_bytes(data)
