"""Backpropagation: the chain rule, applied to the computation graph from the loss to the leaves."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from minitransformer.autograd.in_place import updates
from minitransformer.autograd.op_rules import checked_gradients
from minitransformer.autograd.sparse import SparseGradient
from minitransformer.backend import Array

__all__ = ["Node", "count_users", "leaf_gradients"]


@dataclass(eq=False, slots=True)
class Node:
    """One use of an op. It holds no values, so an array lives on only if `op` saved it."""

    op: Any  # has `backward`; None once the walk has passed
    inputs: list[Any]  # for each: the Node that made it, a leaf Tensor, or None for a constant
    shape: tuple[int, ...]  # of the output
    updates: int = field(default_factory=lambda: updates.count)  # in-place updates before this op


def leaf_gradients(root: Any, dy: Array) -> Iterator[tuple[Any, Array]]:
    """Walk back from `root`, whose gradient is `dy`, and yield each leaf with its gradient.

    A value that was used twice gets a gradient from each use, and they add. So a node must
    wait for all of its users before it passes anything on: `waiting` counts them down.
    This visits the graph in reverse topological order.
    """
    waiting = count_users(root)
    updates.check(node for node in waiting if isinstance(node, Node))  # are saved values intact?
    gradients = {root: dy}
    ready = [root]
    while ready:
        node = ready.pop()
        dy = gradients.pop(node, None)
        if isinstance(dy, SparseGradient):  # slices hand back their gradients without the zeros
            dy = dy.dense()
        if not isinstance(node, Node):  # a leaf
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


def _backward(node: Node, dy: Array | None) -> tuple[Array | None, ...]:
    """One step of the chain rule: from the gradient of an op's output to those of its inputs."""
    if dy is None:  # no gradient reached this node
        return (None,) * len(node.inputs)
    return checked_gradients(node, node.op.backward(dy))
