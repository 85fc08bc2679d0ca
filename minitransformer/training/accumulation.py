"""The backward pass of a training step, which adds into the flat gradient."""

from collections.abc import Mapping

from minitransformer_kernels.accumulation import Accumulating

from minitransformer.autograd import Tensor
from minitransformer.autograd.engine import Node, count_users
from minitransformer.backend import Array

__all__ = ["accumulate_gradients"]


def accumulate_gradients(
    loss: Tensor, totals: Mapping[Tensor, Array], dloss: Array | None = None
) -> None:
    """Add each parameter's gradient to its array in `totals`. Fused kernels do so themselves."""
    for node in count_users(loss._node):
        if isinstance(node, Node) and isinstance(node.op, Accumulating):
            # A weight that an op takes twice is offered once, or two threads might add at once.
            offer = {source: totals.get(source) for source in node.inputs}
            node.op.totals = [offer.pop(source, None) for source in node.inputs]
    for parameter, gradient in loss._walk(dloss):
        totals[parameter] += gradient  # type: ignore[index]
