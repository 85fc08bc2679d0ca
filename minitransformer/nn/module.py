"""`Module`, the base of every layer and model."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from minitransformer import backend
from minitransformer.autograd import Tensor
from minitransformer.autograd.in_place import updates

__all__ = ["AS_WRITTEN", "Hooks", "Module", "output_hooks", "parameter"]

Hooks = Mapping[int, tuple[Callable[[Any], Any], ...]]  # by a module's id: what to do to its output
output_hooks: ContextVar[Hooks] = ContextVar("output_hooks", default={})  # noqa: B039
AS_WRITTEN: dict[str, dict[str, Any]] = {}  # the methods of our own classes, for `overrides.py`


def parameter(values: Any) -> Tensor:
    """A float32 tensor for training to adjust."""
    return Tensor(np.array(values, np.float32), requires_grad=True)


class Module:
    """Keep parameters and other modules as attributes, alone or in lists, and write `forward`."""

    forward: Callable[..., Any]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        y = self.forward(*inputs, **options)
        if hooks := output_hooks.get():  # only inside `record` or `intervene`
            for hook in hooks.get(id(self), ()):
                y = hook(y)
        return y

    def __repr__(self) -> str:
        from minitransformer.nn.summary import summary

        return summary(self)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("minitransformer."):
            AS_WRITTEN.setdefault(cls.__name__, dict(vars(cls)))

    def __setattr__(self, name: str, value: Any) -> None:
        if _trains(vars(self).get(name)) and hasattr(value, "dtype") and not _trains(value):
            warnings.warn(
                f"{type(self).__name__}.{name} was a parameter, and will no longer be trained. "
                f"To change its values, assign to .{name}.data, or use mt.nn.parameter.",
                stacklevel=2,
            )
        super().__setattr__(name, value)

    def named_modules(self) -> dict[str, "Module"]:
        """This module, as "", and each one in it, by a path such as "encoder.0.feed_forward"."""
        return {name: x for name, x in _walk(self, (), set()) if isinstance(x, Module)}

    def named_parameters(self) -> dict[str, Tensor]:
        """Every parameter, by a path such as "encoder.0.feed_forward.widen.bias"."""
        found = dict(_walk(self, (), set()))
        _warn_of_copied_dropout(found)
        return {name: x for name, x in found.items() if _trains(x)}

    def parameters(self) -> list[Tensor]:
        return list(self.named_parameters().values())

    def zero_grad(self) -> None:
        for tensor in self.named_tensors().values():
            tensor.grad = None

    def to(self, device: str) -> Self:
        """Move to "cpu" or "cuda", in place."""
        for tensor in self.named_tensors().values():
            if backend.device_of(tensor.data) != device:
                tensor.data = backend.to_device(tensor.data, device)
            tensor.grad = None
        return self

    def astype(self, dtype: Any) -> Self:
        """Change the precision of every tensor of floats, in place."""
        if np.dtype(dtype).kind in "iub":
            raise TypeError(f"Parameters must be floats, not {np.dtype(dtype)}.")
        for tensor in self.named_tensors().values():
            if tensor.dtype.kind == "f":
                tensor.data, tensor.grad = tensor.data.astype(dtype), None
        return self

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of every tensor, frozen ones included, by name."""
        return {name: tensor.numpy().copy() for name, tensor in self.named_tensors().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """The reverse of `weights`. Nothing changes unless every name and shape fits."""
        tensors = self.named_tensors()
        for name in sorted(tensors.keys() | weights.keys()):
            ours, theirs = (d[name].shape if name in d else "nothing" for d in (tensors, weights))
            if ours != theirs:
                raise ValueError(f"For {name} the model has {ours} but the weights have {theirs}.")
        for name, tensor in tensors.items():
            tensor.data[...] = backend.to_device(weights[name], backend.device_of(tensor.data))
            updates.note(tensor.data, "load_weights")

    def named_tensors(self) -> dict[str, Tensor]:
        """An activation that is kept on a layer is not a weight."""
        found = _walk(self, (), set())
        return {name: x for name, x in found if isinstance(x, Tensor) and x.node is None}


_HOLDERS = Tensor, Module, dict, list, tuple


def _walk(value: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Every tensor and module within `value`, with its path."""
    if id(value) in seen:  # a tied weight is listed once, under its first name
        return
    seen.add(id(value))
    if isinstance(value, Tensor | Module):
        yield ".".join(path), value
    if not isinstance(value, Tensor):
        children = vars(value) if isinstance(value, Module) else value
        for key, child in children.items() if isinstance(children, dict) else enumerate(children):
            if isinstance(child, _HOLDERS):
                yield from _walk(child, (*path, str(key)), seen)


def _trains(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and value.node is None


def _warn_of_copied_dropout(parts: dict[str, Any]) -> None:
    """A mask depends on its layer's `site`, which `deepcopy` repeats."""
    first: dict[int, str] = {}
    for name, layer in parts.items():
        drops = (
            isinstance(layer, Module) and hasattr(layer, "site") and getattr(layer, "rate", None)
        )
        if drops and first.setdefault(layer.site, name) != name:
            warnings.warn(
                f"{first[layer.site]} and {name} will drop the same entries, as one is a copy of "
                "the other. Build each layer anew, from one random generator.",
                stacklevel=3,
            )
            return
