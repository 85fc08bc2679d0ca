"""What `print(model)` shows: a tree of layers, with their weights' shapes and their settings."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from minitransformer.autograd import Tensor
from minitransformer.nn.module import Module

__all__ = ["summary"]


def summary(model: Module) -> str:
    """A line for each layer. Layers of a list that look alike are shown once, as "encoder.0-5"."""
    first, *rest = _lines(model, (model,))
    tensors = model.named_tensors().values()
    count = sum(x.data.size for x in tensors if x.requires_grad)
    return "\n".join([f"{first}: {count:,} parameters", *rest])


def _lines(layer: Module, parents: tuple[Module, ...]) -> list[str]:
    own, inner = [], []
    for name, value in vars(layer).items():
        if isinstance(value, Tensor) and value.node is None:
            own.append(f"{name}={value.shape}{'' if value.requires_grad else ' frozen'}")
        elif isinstance(value, int | float) and not name.startswith("_") and name != "site":
            own.append(f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}")
        for path, (first, *rest) in _within(name, value, parents):
            inner += [f"  {path}: {first}", *(f"  {line}" for line in rest)]
    return [type(layer).__name__ + (f"({', '.join(own)})" if own else ""), *inner]


def _within(path: str, value: Any, parents: tuple[Any, ...]) -> Iterator[tuple[str, list[str]]]:
    """The path and the lines of each layer in `value`."""
    if any(value is parent for parent in parents):  # a layer may keep a reference to its owner
        return
    if isinstance(value, Module):
        yield path, _lines(value, (*parents, value))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _within(f"{path}.{key}", item, (*parents, value))
    elif isinstance(value, list | tuple):
        shown, start = [list(_within("", item, (*parents, value))) for item in value], 0
        for found, alike in groupby(shown):
            count = len(list(alike))
            numbers = f"{start}-{start + count - 1}" if count > 1 else str(start)
            yield from ((f"{path}.{numbers}{rest}", lines) for rest, lines in found)
            start += count
