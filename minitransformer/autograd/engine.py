"""The graph that a forward pass leaves behind, and the backward walk over it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from minitransformer.autograd.in_place import updates
from minitransformer.backend import Array

__all__ = ["BrokenOpError", "Node", "count_users", "leaf_gradients"]


@dataclass(eq=False, slots=True)
class Node:
    """One use of an op. It holds no values, so an array lives on only if `op` saved it."""

    op: Any  # has `backward`; None once the walk has passed
    inputs: list[Any]  # for each: the Node that made it, a leaf Tensor, or None for a constant
    shape: tuple[int, ...]  # of the output
    updates: int = field(default_factory=lambda: updates.count)  # in-place ones, before this op


def leaf_gradients(root: Any, dy: Array) -> Iterator[tuple[Any, Array]]:
    """Walk back from `root`, whose gradient is `dy`, and yield each leaf with its gradient.

    A value that was used twice gets a gradient from each use, and they add. So a node must
    wait for all of its users before it passes anything on: `waiting` counts them down.
    """
    waiting = count_users(root)
    updates.check(node for node in waiting if isinstance(node, Node))
    gradients = {root: dy}
    ready = [root]
    while ready:
        node = ready.pop()
        dy = gradients.pop(node, None)
        if not isinstance(node, Node):
            if dy is not None:
                yield node, dy
            continue
        for source, dx in zip(node.inputs, _backward(node, dy), strict=True):
            if source is None:
                continue
            if dx is not None:  # never +=, because an op may hand one array to two inputs
                gradients[source] = gradients[source] + dx if source in gradients else dx
            waiting[source] -= 1
            if waiting[source] == 0:
                ready.append(source)
        node.op, node.inputs = None, []  # frees what forward saved


def count_users(root: Any) -> dict[Any, int]:
    """How many times each node and leaf is used on the way to `root`."""
    users = {root: 0}
    stack = [root]  # a stack of our own: recursion would overflow on a deep graph
    while stack:
        node = stack.pop()
        if not isinstance(node, Node):
            continue
        if node.op is None:
            raise RuntimeError(
                "backward() has already been through this graph and freed it, or a copy of the "
                "tensor left it behind. Run the forward pass again, or add the losses and call "
                "backward() once."
            )
        for source in node.inputs:
            if source is not None:
                if source not in users:
                    stack.append(source)
                users[source] = users.get(source, 0) + 1
    return users


class BrokenOpError(ValueError):
    """An op broke the rules of `Function`, for instance with a gradient of the wrong shape."""


def _backward(node: Node, dy: Array | None) -> tuple[Array | None, ...]:
    """Call the op's `backward`, and hold it to one gradient per input, of that input's shape."""
    if dy is None:
        return (None,) * len(node.inputs)
    result = node.op.backward(dy)
    dxs = tuple(result) if isinstance(result, tuple | list) else (result,)
    name = f"{type(node.op).__name__}.backward"
    if len(dxs) != len(node.inputs):
        raise BrokenOpError(
            f"{name} returned {len(dxs)} gradient(s) for {len(node.inputs)} input(s). "
            "Return one for each positional input (None for a constant)."
        )
    for i, (source, dx) in enumerate(zip(node.inputs, dxs, strict=True)):
        if source is not None and dx is not None and getattr(dx, "shape", ()) != source.shape:
            raise BrokenOpError(_explain(name, i, getattr(dx, "shape", ()), source.shape))
    return dxs


def _explain(name: str, i: int, got: tuple[int, ...], want: tuple[int, ...]) -> str:
    message = f"{name} returned shape {got} for input {i}, which has shape {want}."
    if len(got) > 1 and want in (got[::-1], (*got[:-2], got[-1], got[-2])):
        return f"{message} It looks transposed."
    if len(got) >= len(want) and all(
        w in (1, g) for w, g in zip(want[::-1], got[::-1], strict=False)
    ):
        return f"{message} A sum over a broadcast axis is missing."
    return message
