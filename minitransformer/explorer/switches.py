"""The parts of a model that can be switched off: heads, sub-layers, layers and positions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from minitransformer import nn
from minitransformer.autograd import Tensor, no_grad
from minitransformer.explorer.blocks import Block, is_within
from minitransformer.explorer.example import Example
from minitransformer.nn.hooks import intervene

__all__ = ["Switch", "is_shared", "switched_off", "switches_of"]


class Switch(NamedTuple):
    kind: str  # "head", "block", "layer" or "positions"
    block: int  # where it is, or for a layer its first block
    factors: dict[str, Any]  # what to multiply the output of each named layer by
    methods: tuple[tuple[nn.Module, str, Callable[..., Any]], ...] = ()  # to put in a layer's place
    heads: tuple[int, ...] = ()


@contextmanager
def switched_off(model: Any, switches: Iterable[Switch]) -> Iterator[None]:
    with ExitStack() as stack:
        for switch in switches:
            changes = {name: _times(factor) for name, factor in switch.factors.items()}
            stack.enter_context(intervene(model, changes))
            # `intervene` sees only outputs, from which positions cannot be taken out again.
            for layer, method, other in switch.methods:
                stack.enter_context(_replaced(layer, method, other))
        yield


def switches_of(example: Example) -> list[Switch]:
    blocks, found, done = example.layout.blocks, [], set()
    for number, block in enumerate(blocks):
        if block.name not in done:  # a layer that is used twice has one switch
            done.add(block.name)
            found += [*_sublayer(example, number, block), *_heads(example, number, block)]
    for side in ("source", "target"):
        own = [number for number, block in enumerate(blocks) if block.side == side]
        for layer in range(len(example.layout.layers[side])):
            parts = [number for number in own if blocks[number].layer == layer]
            ready = [s for s in found if s.kind == "block" and s.block in parts]
            if parts and len(ready) == len(parts):
                found.append(Switch("layer", parts[0], {n: 0 for s in ready for n in s.factors}))
        if methods := tuple(m for i in own for m in _without_positions(example, blocks[i])):
            found.append(Switch("positions", own[0], {}, methods))
    return found


def is_shared(example: Example, switch: Switch) -> bool:
    """Whether it changes a layer that is called more than once, and so changes every call."""
    names = [*switch.factors, *(example.subject.names[id(m[0])] for m in switch.methods)]
    return any(len(example.seen.calls(name)) > 1 for name in names)


def _sublayer(example: Example, number: int, block: Block) -> Iterator[Switch]:
    """Only what it adds to the residual stream goes. Its input still passes, and any norm."""
    inner = f"{block.name}.layer"
    if (
        isinstance(example.subject.modules[block.name], nn.PreNorm | nn.PostNorm)
        and inner in example.seen
    ):
        yield Switch("block", number, {inner: 0})


def _heads(example: Example, number: int, block: Block) -> Iterator[Switch]:
    """With values of zero a head adds nothing. Heads that share their values go together."""
    for name, layer in _parts(example, block):
        if isinstance(layer, nn.MultiHeadAttention) and (value := f"{name}.value") in example.seen:
            features, group = example.seen[value].shape[-1], layer.heads // layer.kv_heads
            owner = np.arange(features) * layer.kv_heads // features
            for i in range(layer.kv_heads):
                heads = tuple(range(i * group, (i + 1) * group))
                yield Switch("head", number, {value: owner != i}, heads=heads)


def _without_positions(example: Example, block: Block) -> Iterator[tuple[Any, str, Any]]:
    def unchanged(x: Tensor, *_: Any, **__: Any) -> Tensor:
        return x

    output = example.seen.history[block.time][1]
    if "position" in block.name and _only_adds(example.subject.modules[block.name], output):
        yield example.subject.modules[block.name], "forward", unchanged
    for _, layer in _parts(example, block):
        if isinstance(layer, nn.RotaryAttention):
            yield layer, "prepare_queries", unchanged
            yield layer, "prepare_keys", unchanged
        if isinstance(layer, nn.AlibiAttention | nn.BucketAttention):
            yield layer, "score_terms", lambda *_: {}


def _only_adds(layer: nn.Module, x: Tensor) -> bool:
    """Whether layer(x) = x + something, so that x alone can stand in for it."""
    try:
        with no_grad():
            difference = (layer.forward(x) - layer.forward(x * 0)).numpy()
        return bool(np.allclose(difference, x.numpy(), atol=1e-3))
    except Exception:  # a user's layer that takes other arguments
        return False


def _parts(example: Example, block: Block) -> list[tuple[str, nn.Module]]:
    return [
        (name, layer)
        for name, layer in example.subject.modules.items()
        if is_within(name, block.name)
    ]


def _times(factor: Any) -> Callable[[Tensor], Tensor]:
    return lambda y: y * factor


@contextmanager
def _replaced(layer: nn.Module, method: str, other: Callable[..., Any]) -> Iterator[None]:
    own = vars(layer).get(method)
    setattr(layer, method, other)
    try:
        yield
    finally:
        delattr(layer, method)
        if own is not None:
            setattr(layer, method, own)
