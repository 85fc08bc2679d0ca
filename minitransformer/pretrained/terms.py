"""Reading a model's settings and tensors so that nothing in them can go unnoticed."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minitransformer.config import ModelConfig
from minitransformer.errors import UserError
from minitransformer.nn import Module

__all__ = ["Family", "Renamer", "Settings"]

_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "swish": "swish",
    "silu": "swish",
}


class Settings:
    """A JSON file of settings. Each default is what `transformers` takes an absent one to mean.

    A field that nothing reads or skips is `unused`, and gets a warning.
    """

    def __init__(self, table: dict[str, Any], file: str = "config.json") -> None:
        self.table, self.file = dict(table), file
        self._used: set[str] = set()
        self._from: dict[str, str] = {}  # the file of each inherited field

    def get(self, key: str, default: Any = None) -> Any:
        self._used.add(key)
        return default if self.table.get(key) is None else self.table[key]

    def skip(self, keys: str) -> None:
        """For fields that cannot change a result, or that the caller's arguments replace."""
        self._used.update(keys.split())

    def doubt(self, key: str) -> None:
        self._used.discard(key)

    def unused(self) -> list[str]:
        return [
            f"{key!r:.50} = {value!r:.50} in {self._from.get(key, self.file)}"
            for key, value in self.table.items()
            if key not in self._used and value is not None and not key.startswith("_")
        ]

    def inherit(self, other: "Settings", *keys: str, override: bool = False) -> None:
        """Take these fields, or all, from another file."""
        for key in keys or other.table:
            if other.get(key) is not None and (override or self.table.get(key) is None):
                self.table[key], self._from[key] = other.get(key), other.file

    def alias(self, **names: str) -> None:
        """Each keyword is another name for a field, and wins over it."""
        for other, key in names.items():
            self.table[key] = self.get(other, self.table.get(key))

    def flag(self, key: str, default: bool | None = None) -> Any:
        if not isinstance(value := self.get(key, default), bool | None):
            raise self.refusal(key, "it must be true or false")
        return value

    def ids(self, key: str, size: int, found: list[Any] | None = None) -> list[int]:
        """A token's id or a list of them, or those `found` deeper in the field."""
        value = self.get(key, []) if found is None else found
        ids = value if isinstance(value, list) else [value]
        if not all(type(i) is int and 0 <= i < size for i in ids):
            raise self.refusal(key, "that is not in the vocabulary")
        return ids

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 1 <= value <= 10**6:
            raise self.refusal(key, "it must be a whole number from 1 to 1,000,000")
        return value

    def only(self, key: str, *supported: Any) -> Any:
        """The first supported value is the default."""
        if (value := self.get(key, supported[0])) not in supported:
            listed = " or ".join(repr(v) for v in supported if v is not None)
            raise self.refusal(
                key, f"only {listed} is supported" if listed else "it is unsupported"
            )
        return value

    def activation(self, key: str, default: str) -> str:
        return _ACTIVATIONS[self.only(key, *dict.fromkeys([default, *_ACTIVATIONS]))]

    def refusal(self, key: str, why: str) -> UserError:
        file = self._from.get(key, self.file)
        return UserError(f"{file} has {key} = {self.table.get(key)!r:.100}, but {why}.")


class Renamer:
    """Moves tensors from `theirs` to `ours`, as float32. Whatever stays behind is an error."""

    def __init__(self, theirs: dict[str, np.ndarray]) -> None:
        self.theirs = theirs
        self.ours: dict[str, np.ndarray] = {}

    def without(self, prefix: str) -> None:
        self.theirs = {name.removeprefix(prefix): x for name, x in self.theirs.items()}

    def take(self, name: str) -> np.ndarray:
        if name not in self.theirs:
            raise UserError(f"The weights lack {name}.")
        if (dtype := self.theirs[name].dtype.name) not in ("float32", "float16", "bfloat16"):
            raise UserError(f"{name} is {dtype}, but only 32-bit and 16-bit floats are supported.")
        return self.theirs.pop(name).astype(np.float32, copy=False)

    def copy(self, ours: str, theirs: str, *ties: str) -> None:
        """`ties` are other names under which the same tensor may have been saved."""
        first, *others = [name for name in (theirs, *ties) if name in self.theirs] or [theirs]
        self.ours[ours] = self.take(first)
        for name in others:
            if not np.array_equal(self.take(name), self.ours[ours]):
                raise UserError(
                    f"{name} differs from {first}, but only tied weights are supported."
                )

    def linear(self, ours: str, theirs: str, bias: bool = True) -> None:
        """Theirs are (outputs, inputs)."""
        self.ours[f"{ours}.weight"] = np.ascontiguousarray(self.take(f"{theirs}.weight").T)
        if bias:
            self.copy(f"{ours}.bias", f"{theirs}.bias")

    def side_by_side(self, ours: list[str], theirs: str) -> None:
        """Theirs holds these, joined along its last axis."""
        for name, part in zip(ours, np.array_split(self.take(theirs), len(ours), -1), strict=True):
            self.ours[name] = part.copy()

    def row(self, ours: str, theirs: str, size: int) -> None:
        """Theirs is (1, size), and zero if it is absent."""
        self.ours[ours] = self.take(theirs)[0] if theirs in self.theirs else np.zeros(size, "f4")

    def attention(self, ours: str, theirs: str, names: str, bias: bool = True) -> None:
        for part, name in zip(("query", "key", "value", "output"), names.split(), strict=True):
            self.linear(f"{ours}.layer.{part}", f"{theirs}.{name}", bias)

    def norm(self, ours: str, theirs: str, bias: bool = True) -> None:
        self.copy(f"{ours}.gain", f"{theirs}.weight", f"{theirs}.gamma")
        if bias:
            self.copy(f"{ours}.bias", f"{theirs}.bias", f"{theirs}.beta")

    def tables(self, tied: bool, theirs: str, *ties: str) -> None:
        """The embedding, and the output layer."""
        self.copy("embedding.table", theirs, *ties, *["lm_head.weight"] * tied)
        if not tied:
            self.copy("embedding.output", "lm_head.weight")

    def ignore(self, *names: str) -> None:
        """For what plays no part in the output: stored masks, and heads for other tasks."""
        for name in names:
            self.theirs.pop(name, None)


class Family(NamedTuple):
    task: str
    architectures: tuple[str, ...]  # as `transformers` names its class
    model: Callable[..., Module]
    settings: Callable[[Settings], tuple[dict[str, Any], dict[str, Any]]]  # for config, and model
    rename: Callable[[Renamer, ModelConfig], None]
    harmless: str  # its fields that are only for training, for other heads, or for no one
    recipe: Mapping[str, Any] = {}  # the settings with which to fine-tune it
