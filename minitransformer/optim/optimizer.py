"""`Optimizer`, the base class: it does everything but the update rule."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from types import MethodType
from typing import Any, TypeVar

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.autograd.in_place import updates
from minitransformer.backend import Array
from minitransformer.backend.pieces import in_pieces
from minitransformer.optim.flat import FlatParameters

__all__ = ["Optimizer", "elementwise"]

_Update = TypeVar("_Update", bound=Callable[..., None])
_Part = tuple[Array, Array, dict[str, Any], int]  # weight, grad, state, and the steps it missed
_ELEMENTWISE: dict[Callable[..., None], tuple[str, ...]] = {}


def elementwise(*keys: str) -> Callable[[_Update], _Update]:
    """Mark an `update` that treats each entry alone, so that one call can serve every parameter.

    `keys` name its state, which is then kept in flat arrays, as attributes of the optimiser.
    An override does not inherit the mark, so it is called for one parameter at a time.
    """

    def mark(update: _Update) -> _Update:
        _ELEMENTWISE[update] = keys
        return update

    return mark


class Optimizer(FlatParameters):
    """Subclass this and write `update`. Make an optimiser after moving the model to its device.

    A parameter stays as it is for as long as its `requires_grad` is False.

    `weight_decay` is not in the paper. Before each update it shrinks the weight by
    rate * weight_decay, apart from the gradient (as in AdamW: Loshchilov and Hutter, 2019).
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        if not weight_decay >= 0:
            raise ValueError(f"weight_decay must be 0 or more, not {weight_decay}.")
        super().__init__(parameters)
        self.weight_decay, self.steps = weight_decay, 0
        self.update_count = 0  # during `update`: this parameter's, the present one included
        self.missed = dict.fromkeys(self.parameters, 0)  # the steps that each has spent frozen
        self.states: dict[Tensor, dict[str, Any]] = {p: {} for p in self.parameters}
        self._inherited = _inherited_rule(type(self))
        self._flat_keys = self._elementwise_keys()
        for key in self._flat_keys:
            setattr(self, key, backend.array_module(self.weights).zeros_like(self.weights))

    def update(self, weight: Array, grad: Array, state: dict[str, Any], rate: float) -> None:
        """Change one parameter's array, `weight`, in place. `grad` has the same shape.

        `state` is this parameter's own dict. It is empty at first, and is saved in checkpoints.
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs a method update(self, weight, grad, state, rate)."
        )

    def step(self, rate: float) -> None:
        """Update the weights from their gradients, at this learning rate."""
        self._link()
        name, trained = type(self).__name__, [p for p in self.parameters if _trains(p)]
        flat = self.flat_state()
        shapes = [array.shape for array in (self.weights, self.grads, *flat.values())]
        if len(set(shapes)) > 1:
            raise ValueError(f"{name}'s weights, grads, {' and '.join(flat)} differ: {shapes}.")
        self.steps += 1

        def move(weight: Array, grad: Array, state: dict[str, Any]) -> None:
            if self.weight_decay:
                weight *= 1 - rate * self.weight_decay
            result = self._rule(weight, grad, state, rate)
            if result is not None and result is not weight:
                raise TypeError(f"{name}.update must change `weight` in place, and return nothing.")

        def move_flat(weight: Array, grad: Array, *state: Array) -> None:
            move(weight, grad, dict(zip(flat, state, strict=True)))

        for weight, grad, state, missed in self._stretches(flat) if flat else self._each(trained):
            self.update_count = self.steps - missed
            if flat:
                in_pieces(move_flat, weight, grad, *state.values())
            else:
                move(weight, grad, state)
        moved = [self.weights]
        if len(trained) < len(self.parameters):
            moved = [p.data for p in trained]
            for p in self.missed.keys() - set(trained):
                self.missed[p] += 1
        for array in moved:
            updates.note(array, f"{name}.step")

    def flat_state(self) -> dict[str, Array]:
        """An elementwise update's state, laid out like `weights`. Any other's is in `states`."""
        if self._flat_keys and not self._elementwise_keys():  # `update` has since been replaced
            for key in self._flat_keys:
                for p, view in self.views(vars(self).pop(key)).items():
                    self.states[p][key] = view
            self._flat_keys = ()
        return {key: getattr(self, key) for key in self._flat_keys}

    @property
    def _rule(self) -> Callable[..., Any]:
        return MethodType(self._inherited, self) if self._inherited else self.update

    def _elementwise_keys(self) -> tuple[str, ...]:
        return _ELEMENTWISE.get(getattr(self._rule, "__func__", self._rule), ())

    def _each(self, trained: list[Tensor]) -> Iterator[_Part]:
        return ((p.data, p.grad, self.states[p], self.missed[p]) for p in trained)

    def _stretches(self, flat: dict[str, Array]) -> Iterator[_Part]:
        """Parts of the flat arrays with the same history: just one, if nothing was ever frozen."""
        start = 0
        for (trains, missed, shape), group in groupby(
            self.parameters, lambda p: (_trains(p), self.missed[p], self._matrix_shape(p))
        ):
            part = slice(start, start + sum(p.data.size for p in group))
            if trains:
                arrays = self.weights, self.grads, *flat.values()
                weight, grad, *state = (array[part].reshape(-1, *shape) for array in arrays)
                yield weight, grad, dict(zip(flat, state, strict=True)), missed
            start = part.stop

    def _matrix_shape(self, p: Tensor) -> tuple[int, ...]:
        """For a rule that needs some matrices whole. Those come as a stack (N, *shape)."""
        return ()


def _inherited_rule(kind: type[Optimizer]) -> Callable[..., None] | None:
    """A subclass of Adam may use the name `update` for a job of its own. It keeps Adam's rule."""
    rules = [vars(base).get("update") for base in kind.__mro__]
    stock = next((rule for rule in rules if rule in _ELEMENTWISE), None)
    try:
        inspect.signature(kind.update).bind(*range(5))
    except TypeError:
        if stock:
            message = f"{kind.__name__}.update does not take (weight, grad, state, rate), so"
            warnings.warn(f"{message} `step` will use {stock.__qualname__}.", stacklevel=4)
        return stock
    return None


def _trains(p: Tensor) -> bool:
    """A tensor that never had `requires_grad` is not frozen: its `grad` may be set by hand."""
    return p.requires_grad or not p.is_parameter
