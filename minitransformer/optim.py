"""Adam, gradient clipping and the two learning-rate schedules."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.autograd.in_place import updates
from minitransformer.backend import Array

__all__ = ["Adam", "linear_rate", "paper_rate"]


@backend.fusable
def adam_update(weights: Array, grads: Array, m: Array, v: Array, settings: Array) -> None:
    """One step of Adam (Kingma and Ba, 2015), in place, on flat arrays.

    m and v are running means of the gradient and its square. They start at zero, so at step t
    they are too small by the factors 1 - beta^t, which `m_debias` and `v_debias` undo.
    """
    rate, beta1, beta2, eps, m_debias, v_debias = (settings[i] for i in range(6))
    m[...] = beta1 * m + (1 - beta1) * grads
    v[...] = beta2 * v + (1 - beta2) * grads * grads
    weights -= rate * (m * m_debias) / ((v * v_debias) ** 0.5 + eps)


@backend.fusable
def clip_gradient(grads: Array, *, max_norm: float) -> float:
    """Shrink a flat gradient to `max_norm`, in place, if it is longer. Returns its old norm."""
    norm = math.sqrt(float(grads @ grads))
    if 0 < max_norm < norm < math.inf:
        grads *= max_norm / norm
    return norm


class Adam:
    """Adam, with the paper's settings as defaults (section 5.3).

    It moves all the parameters into one flat array, `weights`, and their gradients into `grads`.
    Each tensor keeps a view of its part, so one operation clips or updates the whole model.
    Make the optimiser after moving the model to its device. A parameter stays as it is for as
    long as its `requires_grad` is False.

    `weight_decay` is not in the paper. It shrinks every weight a little at each step, apart from
    the gradient (AdamW: Loshchilov and Hutter, 2019).
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-9,
        weight_decay: float = 0.0,
    ) -> None:
        self.parameters = _checked(parameters)
        if not (all(0 <= beta < 1 for beta in betas) and eps >= 0 and weight_decay >= 0):
            raise ValueError(
                "Adam needs betas from 0 to under 1, and an eps and a weight_decay of 0 or more, "
                f"not {betas}, {eps} and {weight_decay}."
            )
        self.betas, self.eps, self.weight_decay, self.steps = betas, eps, weight_decay, 0
        self._missed = dict.fromkeys(self.parameters, 0)  # the steps that each has spent frozen
        xp = backend.array_module(self.parameters[0].data)
        self.weights = xp.concatenate([p.data.reshape(-1) for p in self.parameters])
        self.grads, self.m, self.v = (xp.zeros_like(self.weights) for _ in range(3))
        self._weight_views, self._grad_views = self.views(self.weights), self.views(self.grads)
        self._link()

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

    def step(self, rate: float) -> None:
        """Update the weights from their gradients, at this learning rate."""
        self._link()
        flat = self.weights, self.grads, self.m, self.v
        if len({array.shape for array in flat}) > 1:
            raise ValueError(f"Adam's weights, grads, m and v differ: {[a.shape for a in flat]}.")
        self.steps += 1
        for part, steps in self._trained_parts():
            weights, grads, m, v = (array[part] for array in flat)
            if self.weight_decay:
                weights *= 1 - rate * self.weight_decay
            debias = [1 / (1 - beta**steps) for beta in self.betas]
            settings = np.array([rate, *self.betas, self.eps, *debias], weights.dtype)
            arrays = weights, grads, m, v, backend.array_module(weights).asarray(settings)
            backend.choose(adam_update, *arrays)(*arrays)
        frozen = {p for p in self.parameters if not _trains(p)}
        for p in frozen:
            self._missed[p] += 1
        moved = [p.data for p in self.parameters if p not in frozen] if frozen else [self.weights]
        for array in moved:
            updates.note(array, "Adam.step")

    def _trained_parts(self) -> Iterator[tuple[slice, int]]:
        """Stretches of the flat arrays, and their steps so far: one, if nothing is frozen."""
        start = 0
        for (trains, missed), group in groupby(
            self.parameters, lambda p: (_trains(p), self._missed[p])
        ):
            stop = start + sum(p.data.size for p in group)
            if trains:
                yield slice(start, stop), self.steps - missed
            start = stop

    def _link(self) -> None:
        """Take in any `data` or `grad` that was replaced, and point it at our arrays again."""
        for p in self.parameters:
            p.is_parameter |= bool(p.requires_grad)
            data, grad = self._weight_views[p], self._grad_views[p]
            if p.data is not data:
                p.data = _filled(data, p.data)
                updates.note(data, "Adam, taking in a tensor's new .data,")
            if p.grad is not grad:
                p.grad = _filled(grad, 0 if p.grad is None else p.grad)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`deepcopy` and `pickle` turn views into separate arrays, so cut them again."""
        vars(self).update(state)
        self._weight_views, self._grad_views = self.views(self.weights), self.views(self.grads)
        self._link()


def _trains(p: Tensor) -> bool:
    """A tensor that never had `requires_grad` is not frozen: its `grad` may be set by hand."""
    return p.requires_grad or not p.is_parameter


def _checked(parameters: Iterable[Tensor]) -> list[Tensor]:
    if isinstance(parameters, Tensor):
        raise TypeError("Adam takes a list of tensors, even for one: [tensor].")
    given = list(parameters)
    if not all(isinstance(p, Tensor) and p.dtype.kind == "f" for p in given):
        raise TypeError("Adam takes tensors of floats, such as those of model.parameters().")
    if any(p.node for p in given):
        raise ValueError("The result of an op gets no gradient. Give Adam mt.nn.parameter(x.data).")
    if not given:
        raise ValueError("Adam was given no parameters.")
    if len({p.dtype for p in given}) > 1:
        raise ValueError("The parameters mix precisions. nn.parameter makes them all float32.")
    return list(dict.fromkeys(given))  # a tied weight is updated once


def _filled(view: Array, values: Any) -> Array:
    if (shape := np.shape(values)) not in (view.shape, ()):
        raise ValueError(f"A parameter of shape {view.shape} was given a data or grad of {shape}.")
    view[...] = values
    return view


def paper_rate(step: int, peak: float, warmup: int) -> float:
    """The paper's equation 3: rise for `warmup` steps, then fall as 1 / sqrt(step).

    Steps count from 1. The paper's own peak is 1 / sqrt(d_model * warmup).
    """
    warmup = max(warmup, 1)
    return peak * min(step / warmup, math.sqrt(warmup / step))


def linear_rate(step: int, peak: float, warmup: int, spent: float) -> float:
    """Rise for `warmup` steps, then fall in a line to zero at the end of the budget.

    `spent` is the share of the budget used, be it steps or minutes. So that a short run still
    has time to fall, the rise ends at a third of the budget at the latest.
    """
    top = min(spent * warmup / step, 1 / 3)  # the share of the budget at which the rise ends
    return peak * (spent / top if spent < top else max(1 - spent, 0) / (1 - top))
