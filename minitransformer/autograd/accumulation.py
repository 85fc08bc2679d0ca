"""Where `backward` adds the gradients that it finds. It can be skipped on a first reading.

They go to each leaf's `grad`. A training run may name other arrays, so that each worker has its
own, and so that fused kernels can add to them directly.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from minitransformer_kernels.accumulation import Accumulating

from minitransformer.autograd.engine import Node, count_users, leaf_gradients
from minitransformer.autograd.modes import switched
from minitransformer.backend import Array, array_module

__all__ = ["accumulate", "gradients_into"]

_totals: ContextVar[Mapping[Any, Array]] = ContextVar("totals", default={})  # noqa: B039


@contextmanager
def gradients_into(totals: Mapping[Any, Array]) -> Iterator[None]:
    """In the block, `backward` adds the gradient of each of these tensors to its array here."""
    with switched(_totals, totals):
        yield


def accumulate(root: Any, dy: Array) -> None:
    """Walk back from `root`, and add each leaf's gradient to its total."""
    totals = _totals.get()
    for node in count_users(root) if totals else ():
        if isinstance(node, Node) and isinstance(node.op, Accumulating):
            # A weight that an op takes twice is offered once, or two threads might add at once.
            offer = {source: totals.get(source) for source in node.inputs}
            node.op.totals = [offer.pop(source, None) for source in node.inputs]
    for leaf, gradient in leaf_gradients(root, dy):
        if (total := totals.get(leaf)) is not None:
            total += gradient
        elif leaf.requires_grad:  # it may have been frozen since the forward pass
            if leaf.grad is None:
                leaf.grad = array_module(leaf.data).zeros_like(leaf.data)
            leaf.grad += gradient
