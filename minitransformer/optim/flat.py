"""All of a model's parameters in one flat array, and their gradients in another."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.autograd.in_place import updates
from minitransformer.backend import Array

__all__ = ["FlatParameters", "checked_parameters", "clip_gradient", "flattened"]


@backend.fusable
def clip_gradient(grads: Array, *, max_norm: float) -> float:
    """Shrink a flat gradient to `max_norm`, in place, if it is longer. Returns its old norm."""
    norm = math.sqrt(float(grads @ grads))
    if 0 < max_norm < norm < math.inf:
        grads *= max_norm / norm
    return norm


def flattened(*arrays: Array) -> tuple[Array, ...]:
    """Flat views, as fused kernels need, or the arrays as they are if a view would be a copy."""
    if all(x.flags.c_contiguous and x.shape == arrays[0].shape for x in arrays):
        return tuple(x.reshape(-1) for x in arrays)
    return arrays


class FlatParameters:
    """Moves the parameters into one flat array, `weights`, and their gradients into `grads`.

    Each tensor keeps a view of its part, so one operation clears or clips the whole gradient.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = checked_parameters(parameters, type(self).__name__)
        xp = backend.array_module(self.parameters[0].data)
        self.weights = xp.concatenate([p.data.reshape(-1) for p in self.parameters])
        self.grads = xp.zeros_like(self.weights)
        self._cut()

    def views(self, flat: Array) -> dict[Tensor, Array]:
        """Cut an array that is laid out like `weights` into one view for each parameter."""
        views, start = {}, 0
        for p in self.parameters:
            views[p] = flat[start : start + p.data.size].reshape(p.shape)
            start += p.data.size
        return views

    def zero_grad(self) -> None:
        """`backward` adds to the gradients, so clear them before each step."""
        self._link()
        self.grads.fill(0)

    def clip(self, max_norm: float) -> float | Array:
        """Shrink the whole gradient to `max_norm` if it is longer (0: never). Returns its norm.

        A GPU returns it as an array, so that the host waits only if it asks, with `float`.
        """
        self._link()
        clip = backend.choose(clip_gradient, self.grads, max_norm=max_norm)
        return clip(self.grads, max_norm=max_norm)

    def _cut(self) -> None:
        self._weight_views, self._grad_views = self.views(self.weights), self.views(self.grads)
        self._link()

    def _link(self) -> None:
        """Take in any `data` or `grad` that was replaced, and point it at our arrays again."""
        for p in self.parameters:
            p.is_parameter |= bool(p.requires_grad)
            data, grad = self._weight_views[p], self._grad_views[p]
            if p.data is not data:
                p.data = _filled(data, p.data)
                updates.note(data, f"{type(self).__name__}, taking in a tensor's new .data,")
            if p.grad is not grad:
                p.grad = _filled(grad, 0 if p.grad is None else p.grad)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`deepcopy` and `pickle` turn views into separate arrays, so cut them again."""
        vars(self).update(state)
        self._cut()


def checked_parameters(parameters: Iterable[Tensor], who: str) -> list[Tensor]:
    if isinstance(parameters, Tensor):
        raise TypeError(f"{who} takes a list of tensors, even for one: [tensor].")
    given = list(parameters)
    if not all(isinstance(p, Tensor) and p.dtype.kind == "f" for p in given):
        raise TypeError(f"{who} takes tensors of floats, such as those of model.parameters().")
    if any(p.node for p in given):
        raise ValueError(
            f"The result of an op gets no gradient. Give {who} mt.nn.parameter(x.data)."
        )
    if not given:
        raise ValueError(f"{who} was given no parameters.")
    if len({p.dtype for p in given}) > 1:
        raise ValueError("The parameters mix precisions. nn.parameter makes them all float32.")
    return list(dict.fromkeys(given))  # a tied weight is updated once


def _filled(view: Array, values: Any) -> Array:
    if (shape := np.shape(values)) not in (view.shape, ()):
        raise ValueError(f"A parameter of shape {view.shape} was given a data or grad of {shape}.")
    view[...] = values
    return view
