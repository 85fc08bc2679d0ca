"""The boxes of Figure 1 for any model, worked out from the layers that a forward pass called.

A layer may be called several times, so a call goes by its time: its place in `Recording.history`.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

from minitransformer import nn
from minitransformer.nn.positions import NoPositions

__all__ = ["Block", "Layout", "is_within"]

_SIDES = "source", "target"
_LISTED = re.compile(r"(.+?)\.\d+(?=\.|$)")  # "encoder.0", in the list "encoder"


class Block(NamedTuple):
    name: str  # as in `named_modules`
    time: int
    side: str  # "source" or "target"
    layer: int | None  # which layer of that side's stack it is a part of


def is_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(f"{outer}.")


class Layout:
    """A block is a sub-layer of a stack's layer, or any other part of the model by itself."""

    def __init__(
        self, modules: dict[str, nn.Module], history: list[tuple[str, Any]], sides: list[str | None]
    ) -> None:
        self._history = history
        calls = [(time, history[time][0], side) for time, side in enumerate(sides) if side]
        self._stacks = [_main_list([name for _, name, own in calls if own == s]) for s in _SIDES]

        self.layers: dict[str, list[int]] = {side: [] for side in _SIDES}  # when each returned
        whole = set()
        for time, name, side in calls:
            if self._layer_of(name) == name:
                self.layers[side].append(time)
                if not self._is_split(time):
                    whole.add(name)

        names = {name for _, name, _ in calls if name}  # "" is the model itself
        shown = {name for name in names if self._is_block(name, names, whole)}
        self.blocks = [
            Block(name, time, side, self._layer_at(name, time, side))
            for time, name, side in calls
            if name in shown and not isinstance(modules[name], nn.Dropout | NoPositions)
        ]

    def block_at(self, name: str, time: int) -> int | None:
        """The block that the layer `name` was working for, at this point of the history."""
        for number, block in enumerate(self.blocks):
            if block.time >= time:  # the next to return
                is_part = block.layer is not None and self._layer_of(name) not in (None, name)
                return number if is_part or is_within(name, block.name) else None
        return None

    def _is_block(self, name: str, names: set[str], whole: set[str]) -> bool:
        """`names` has every module that ran, and `whole` the layers that are shown in one piece."""
        outer = {other for other in names if is_within(name, other)} - {name}
        if layer := self._layer_of(name):
            parents = {other for other in outer if is_within(other, layer)}
            return name == layer if layer in whole else parents == {layer}
        return not self._holds_a_stack(name) and all(map(self._holds_a_stack, outer))

    def _holds_a_stack(self, name: str) -> bool:
        return any(is_within(stack, name) for stack in self._stacks)

    def _layer_of(self, name: str) -> str | None:
        listed = _LISTED.match(name)
        return listed[0] if listed and listed[1] in self._stacks else None

    def _layer_at(self, name: str, time: int, side: str) -> int | None:
        """By time, since a shared sub-layer is named after the first layer that has it."""
        later = (number for number, end in enumerate(self.layers[side]) if end >= time)
        return next(later, None) if self._layer_of(name) else None

    def _is_split(self, time: int) -> bool:
        """Whether the layer's output is that of a sub-layer, which returned just before it."""
        (part, last), (_, y) = self._history[time - 1], self._history[time]
        return self._layer_of(part) not in (None, part) and getattr(last, "data", None) is y.data


def _main_list(names: list[str]) -> str:
    """Of the lists of layers among these calls, the one with the most in it."""
    listed = [match for match in map(_LISTED.match, names) if match]
    lists = {match[1] for match in listed if match[0] == match.string}  # whose layers ran here
    counts = Counter(match[1] for match in listed if match[1] in lists)
    return max(counts, key=counts.__getitem__, default="")
