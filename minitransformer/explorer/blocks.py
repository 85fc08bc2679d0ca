"""The boxes of Figure 1 for any model, worked out from the layers that a forward pass called."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from minitransformer import nn
from minitransformer.autograd import Tensor
from minitransformer.data.batching import Batch
from minitransformer.explorer.subjects import Pair
from minitransformer.nn.hooks import Recording
from minitransformer.nn.positions import NoPositions

__all__ = ["Block", "Layout", "is_within"]

_LISTED = re.compile(r"(.+?)\.\d+(?=\.|$)")  # "encoder.0", in the list "encoder"


class Block(NamedTuple):
    name: str  # as in `named_modules`
    time: int  # its place in the recording's history
    side: str  # "source" or "target"
    layer: str | None  # the layer of its stack that it is a part of, such as "encoder.0"


def is_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(f"{outer}.")


class Layout:
    """A block is a sub-layer of a stack's layer, or any other part of the model by itself."""

    def __init__(
        self, modules: dict[str, nn.Module], seen: Recording, pair: Pair, batch: Batch
    ) -> None:
        self._modules, self._history = modules, seen.history
        self.lengths = {"source": len(pair.source), "target": len(pair.inputs)}
        self.sides = {len(pair.source): "source", batch.labels.shape[1]: "target"}  # by length
        self.blocks = self._find()

    def side_of(self, y: Any) -> str | None:
        """The sequence for whose positions `y` has a vector each."""
        fits = isinstance(y, Tensor) and y.ndim == 3 and y.shape[0] == 1
        return self.sides.get(y.shape[1]) if fits else None

    def rows(self, block: Block, array: np.ndarray) -> np.ndarray:  # (1, L, D) -> (L, D)
        return array[0, : self.lengths[block.side]]

    def layers(self, side: str) -> list[str]:
        return [*dict.fromkeys(b.layer for b in self.blocks if b.side == side and b.layer)]

    def block_at(self, name: str, time: int) -> int | None:
        """The block that the layer `name` was working for, at this point of the history."""
        later = ((i, block) for i, block in enumerate(self.blocks) if block.time >= time)
        return next((i for i, block in later if is_within(name, block.name)), None)

    def _find(self) -> list[Block]:
        outputs = [(t, name, self.side_of(y)) for t, (name, y) in enumerate(self._history)]
        calls = [(time, name, side) for time, name, side in outputs if name and side]
        stacks, blocks = {side: self._stack(calls, side) for side in self.lengths}, []
        names = {name for _, name, _ in calls}
        # Besides the model, a module that holds a stack is only a container.
        containers = {name for name in names for s in stacks.values() if is_within(s, name)}
        for time, name, side in calls:
            listed = _LISTED.match(name)
            layer = listed[0] if listed and listed[1] == stacks[side] else None
            outer = {other for other in names - containers if is_within(name, other)} - {name}
            if layer and self._has_sublayers(layer):
                is_block = outer == {layer}
            else:
                is_block = not outer and name not in containers
            if is_block and not isinstance(self._modules[name], nn.Dropout | NoPositions):
                blocks.append(Block(name, time, side, layer))
        return blocks

    def _stack(self, calls: list[tuple[int, str, str]], side: str) -> str:
        """Of the lists of layers that work on this side, the one with the most in it."""
        listed = (_LISTED.match(name) for _, name, own in calls if own == side)
        counts = Counter(match[1] for match in listed if match)
        return max(counts, key=counts.__getitem__, default="")

    def _has_sublayers(self, layer: str) -> bool:
        """Whether the layer's output is that of its last part. If not, it is shown whole."""
        time = next((t for t, (name, _) in enumerate(self._history) if name == layer), 0)
        (part, last), (_, y) = self._history[time - 1], self._history[time]
        both = isinstance(last, Tensor) and isinstance(y, Tensor)
        return bool(time) and is_within(part, layer) and both and last.data is y.data
