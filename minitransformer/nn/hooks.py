"""Looking inside a model: `record` keeps each layer's output, and `intervene` changes one."""

import difflib
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from minitransformer import backend
from minitransformer.autograd import Function, Tensor
from minitransformer.autograd.modes import switched
from minitransformer.backend import Array
from minitransformer.errors import UserError
from minitransformer.nn.module import Module, output_hooks

__all__ = [
    "KeepGradient",
    "Recording",
    "intervene",
    "is_changed",
    "is_hooked",
    "record",
    "unrecorded",
]


class Recording(Mapping[str, Any]):
    """The latest output of each layer that ran, by name. `backward` fills in their `grad`."""

    def __init__(self, names: list[str]) -> None:
        self._outputs: dict[str, list[Any]] = {name: [] for name in names}
        self.history: list[tuple[str, Any]] = []  # every name and output, as the layers returned

    def add(self, name: str, y: Any) -> None:
        self._outputs[name].append(y)
        self.history.append((name, y))

    def calls(self, name: str) -> list[Any]:
        """Every output of a layer, in order. The embedding, for one, runs twice in a pass."""
        if name not in self._outputs:
            raise KeyError(_no_such_layer(name, self._outputs))
        return self._outputs[name]

    def __getitem__(self, name: str) -> Any:
        if not self.calls(name):
            raise KeyError(f"The layer {name!r} was not called inside the `with` block.")
        return self._outputs[name][-1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, outputs in self._outputs.items() if outputs)

    def __len__(self) -> int:
        return sum(map(bool, self._outputs.values()))


@contextmanager
def record(model: Module) -> Iterator[Recording]:
    """Keep the output of each of the model's layers, by the names of `model.named_modules()`."""
    layers, hooks = model.named_modules(), dict(output_hooks.get())
    seen = Recording(list(layers))
    for name, layer in layers.items():  # last, so that it sees what any intervention made
        hooks[id(layer)] = (*hooks.get(id(layer), ()), _Keep(seen, name))
    with switched(output_hooks, hooks):
        yield seen


@contextmanager
def intervene(model: Module, changes: Mapping[str, Callable[[Tensor], Any]]) -> Iterator[None]:
    """Pass the output of each named layer through a function, and go on with what that returns."""
    layers, hooks = model.named_modules(), dict(output_hooks.get())
    made = [_Change(name, function) for name, function in changes.items()]
    for change in made:
        if change.name not in layers:
            raise UserError(_no_such_layer(change.name, layers))
        key = id(layers[change.name])
        hooks[key] = (change, *hooks.get(key, ()))
    with switched(output_hooks, hooks):
        yield
    if idle := [change.name for change in made if not change.ran]:
        message = f"intervene changed nothing at {', '.join(map(repr, idle))}: it was not called."
        warnings.warn(message, stacklevel=3)


def is_hooked(model: object) -> bool:
    """Whether any of the model's layers is being recorded or changed."""
    hooks = output_hooks.get()
    if not hooks or not isinstance(model, Module):
        return False
    return any(id(layer) in hooks for layer in model.named_modules().values())


def is_changed(layer: object) -> bool:
    """Whether `intervene` is changing the output of this very layer."""
    return any(isinstance(hook, _Change) for hook in output_hooks.get().get(id(layer), ()))


def unrecorded() -> AbstractContextManager[None]:
    """For our own trial runs of a model, which are not what the user asked to see."""
    hooks = output_hooks.get()
    rest = {key: tuple(h for h in hooks[key] if not isinstance(h, _Keep)) for key in hooks}
    return switched(output_hooks, {key: own for key, own in rest.items() if own})


class KeepGradient(Function):
    """y = x, so dx = dy. On its way past, dy is left in the `grad` of the tensor y."""

    output: "weakref.ref[Tensor]"

    def forward(self, x: Array) -> Array:
        return x

    def backward(self, dy: Array) -> Array:
        if (y := self.output()) is not None:
            y.grad = dy.copy()
        return dy


class _Keep:
    def __init__(self, seen: Recording, name: str) -> None:
        self._seen, self._name = seen, name

    def __call__(self, y: Any) -> Any:
        y = _keeping_gradient(y)
        self._seen.add(self._name, y)
        return y


def _keeping_gradient(y: Any) -> Any:
    """The engine keeps only the gradients of leaves. A layer may return several tensors."""
    if type(y) in (tuple, list):
        return type(y)(map(_keeping_gradient, y))
    if not isinstance(y, Tensor):
        return y
    kept = KeepGradient.apply(y)
    if kept.node is not None:
        kept.node.op.output = weakref.ref(kept)
    return kept


class _Change:
    def __init__(self, name: str, function: Callable[[Tensor], Any]) -> None:
        if not callable(function):
            raise UserError(f"intervene needs a function for {name!r}, such as lambda y: y * 0.")
        self.name, self.ran, self._function = name, False, function

    def __call__(self, y: Any) -> Any:
        new, self.ran = self._function(y), True
        if not isinstance(y, Tensor):
            return new
        if backend.is_array(new):
            device, dtype = backend.device_of(y.data), backend.plain_dtype(y.dtype)
            new = Tensor(backend.to_device(new, device).astype(dtype))
        if not isinstance(new, Tensor) or new.shape != y.shape:
            found = f"shape {new.shape}" if isinstance(new, Tensor) else type(new).__name__
            raise UserError(
                f"The function for {self.name!r} must return a tensor of shape {y.shape}, "
                f"not {found}."
            )
        return new


def _no_such_layer(name: str, layers: Mapping[str, Any]) -> str:
    nearest = difflib.get_close_matches(str(name), layers, 1, 0)[0]
    return f"The model has no layer {name!r}. Did you mean {nearest!r}? See named_modules()."
