"""The function under test, made repeatable: the same values always give the same output."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from minitransformer.autograd.engine import Node, count_users
from minitransformer.autograd.functions import concatenate
from minitransformer.autograd.modes import dropout_on, no_grad, recording, switched
from minitransformer.autograd.op_rules import BrokenOpError
from minitransformer.autograd.tensor import Function, Tensor
from minitransformer.backend import is_array, to_host

__all__ = ["Subject", "Values", "borrow"]

Values = dict[str, np.ndarray]  # a value for each checked tensor, by name


class Subject:
    """Finds the tensors to check, and runs the function with other values in them."""

    def __init__(self, function: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> None:
        if isinstance(function, type) and issubclass(function, Function):
            function = function.apply
        self.inputs: dict[str, Tensor] = {}
        self.constants: list[str] = []  # float inputs that are not checked
        everything = [*inputs, *options.values()]
        self._marked = any(isinstance(x, Tensor) and x.requires_grad for x in everything)
        if inputs and isinstance(inputs[0], float):
            inputs = np.array(inputs[0]), *inputs[1:]
        arguments = [self._adopt(name, x) for name, x in _name_inputs(function, inputs)]
        options = {n: self._adopt(n, x) if isinstance(x, Tensor) else x for n, x in options.items()}
        self._call: Callable[[], Any] = lambda: function(*map(_computed, arguments), **options)

        nearby = list(_nearby([function, *everything]))
        self._rewinds = [_bookmark(x) for x in [np.random, *nearby] if _is_random(x)]
        layers = [x for x in nearby if hasattr(type(x), "named_parameters")]
        self._attributes = [(layer, dict(vars(layer))) for layer in layers]
        self._arrays = [(x, x.copy()) for x in nearby if isinstance(x, np.ndarray)]
        self._originals: list[tuple[Tensor, Any]] = []
        self.ran_fused = False
        try:
            self.parameters = self._find_parameters(function, layers)
        finally:
            self.restore()
        self._originals = [(tensor, tensor.data) for tensor in self.parameters.values()]
        self.tensors = self.inputs | self.parameters

    def _adopt(self, name: str, x: Any) -> Any:
        """Stand a tensor of our own in for each float input, so the caller's is never touched."""
        if isinstance(x, list | tuple) and x and all(isinstance(item, Tensor) for item in x):
            return [self._adopt(f"{name}_{i}", item) for i, item in enumerate(x)]
        data: Any = x.data if isinstance(x, Tensor) else x
        if not is_array(data) or data.dtype.kind != "f":
            return x
        values = to_host(data).astype(np.float64)
        wanted = isinstance(x, Tensor) and x.requires_grad
        passed_over = isinstance(x, Tensor) and self._marked
        if not wanted and (passed_over or (self.inputs and _is_mask(values))):
            self.constants.append(name)
            return Tensor(values) if isinstance(x, Tensor) else values
        self.inputs[name] = Tensor(values, requires_grad=True)
        return self.inputs[name]

    def _find_parameters(self, function: Any, layers: list[Any]) -> dict[str, Tensor]:
        """A layer's own parameters, and any other leaf that the graph turns out to reach."""
        owner = getattr(function, "__self__", function)
        found = {t: name for name, t in getattr(owner, "named_parameters", dict)().items()}
        names = {t: name for layer in layers[::-1] for name, t in layer.named_parameters().items()}
        y, inputs = self._forward(), set(self.inputs.values())
        for leaf in count_users(y.node or y):
            if isinstance(leaf, Tensor) and leaf.requires_grad and leaf not in inputs:
                found.setdefault(leaf, names.get(leaf, "captured"))
        parameters: dict[str, Tensor] = {}
        for tensor, name in found.items():
            while name in parameters or name in self.inputs:
                name += "'"
            parameters[name] = tensor
        return parameters

    def _forward(self, record: bool = True) -> Tensor:
        try:
            with dropout_on(step=0), switched(recording, True) if record else no_grad():
                y = self._call()
                if isinstance(y, tuple | list) and any(isinstance(part, Tensor) for part in y):
                    y = concatenate([part.reshape(-1) for part in y if isinstance(part, Tensor)])
        finally:
            for rewind in self._rewinds:  # so that a learner's own dropout repeats its mask
                rewind()
        if not isinstance(y, Tensor):
            raise TypeError(f"gradcheck needs a function that returns a Tensor, not {type(y)}.")
        return y

    def _set(self, values: Values) -> None:
        for name, tensor in self.tensors.items():
            tensor.data = values[name].copy()

    def output(self, values: Values) -> np.ndarray:
        self._set(values)
        return self._forward(record=False).numpy()

    def gradients(self, values: Values, dy: np.ndarray) -> Values:
        """What the hand-written backward says, with zeros where it says nothing."""
        self._set(values)
        y = self._forward()
        for name, tensor in self.tensors.items():
            if not np.array_equal(tensor.data, values[name], equal_nan=True):
                raise BrokenOpError(f"forward changed {name} in place. Work on a copy.")
        ops = [node.op for node in count_users(y.node or y) if isinstance(node, Node)]
        self.ran_fused = any(
            type(op).__module__.startswith("minitransformer_kernels") for op in ops
        )
        for op in ops:
            op.backward = partial(_guarded, op.backward, type(op).__name__)
        found = dict(y.gradients(dy.copy())) if y.requires_grad else {}
        return {
            name: np.array(found[t], np.float64) if t in found else np.zeros(t.shape)
            for name, t in self.tensors.items()
        }

    def restore(self) -> None:
        for tensor, data in self._originals:
            if tensor.data is not data:
                tensor.data = data
        for layer, attributes in self._attributes:  # such as a running mean
            vars(layer).clear()
            vars(layer).update(attributes)
        for array, values in self._arrays:
            if array.tobytes() != values.tobytes():
                array[...] = values


@contextmanager
def borrow(function: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> Iterator[Subject]:
    """A `Subject` whose parameters are put back as they were, whatever happens."""
    with np.errstate(all="ignore"):  # a NaN is reported in the table, not as a warning
        subject = Subject(function, inputs, options)
        try:
            yield subject
        finally:
            subject.restore()


def _computed(x: Any) -> Any:
    """An input as a layer meets it in a model: an op's result, on which `x *= 2` is allowed."""
    return x.reshape(x.shape) if isinstance(x, Tensor) and x.requires_grad else x


def _is_mask(x: np.ndarray) -> bool:
    """Zeros among ones, or among huge negatives. Nudging such an array would change its meaning."""
    return bool(((x == 0) | (x == 1) | (x <= -1e4)).all() and (x == 0).any() and x.any())


def _guarded(backward: Callable[[Any], Any], name: str, dy: Any) -> Any:
    if isinstance(dy, tuple):  # of an op with several outputs, which is one of ours
        return backward(dy)
    result = backward(lent := np.array(dy))
    if not np.array_equal(lent, dy, equal_nan=True):
        raise BrokenOpError(f"{name}.backward changed dy, which others may share. Work on a copy.")
    return result


def _is_random(x: Any) -> bool:
    return x is np.random or isinstance(x, np.random.Generator | np.random.RandomState)


def _bookmark(source: Any) -> Callable[[], None]:
    """A function that takes a source of random numbers back to where it is now."""
    if isinstance(source, np.random.Generator):
        return partial(setattr, source.bit_generator, "state", source.bit_generator.state)
    return partial(source.set_state, source.get_state())


def _name_inputs(function: Any, inputs: tuple[Any, ...]) -> list[tuple[str, Any]]:
    """Pair each input with the name that the function's `forward` gives it."""
    owner = getattr(function, "__self__", None)
    is_op = isinstance(owner, type) and issubclass(owner, Function)
    try:
        signature = inspect.signature(getattr(owner if is_op else function, "forward", function))
        names = [n for n, p in signature.parameters.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    names = names[1:] if is_op else names
    return [(names[i] if i < len(names) else f"input_{i}", x) for i, x in enumerate(inputs)]


def _nearby(objects: list[Any]) -> Iterator[Any]:
    """Everything that these objects hold or refer to: where layers and random generators hide."""
    seen: dict[int, Any] = {}
    while objects:
        x = objects.pop(0)
        if id(x) in seen:
            continue
        seen[id(x)] = x
        yield x
        if inspect.ismethod(x):
            objects += [x.__self__, x.__func__]
        elif isinstance(x, partial):
            objects += [x.func, x.args, x.keywords]
        elif inspect.isfunction(x) and not (x.__module__ or "").startswith("minitransformer."):
            objects += [x.__globals__.get(name) for name in x.__code__.co_names]
            objects += [x.__defaults__, x.__kwdefaults__]
            with suppress(ValueError):  # a closure's cell can be empty
                objects += [cell.cell_contents for cell in x.__closure__ or ()]
        elif isinstance(x, list | tuple | dict) and len(x) < 1000:
            objects += x.values() if isinstance(x, dict) else x
        elif isinstance(x, type) and issubclass(x, Function):
            objects += vars(x).values()
        elif hasattr(type(x), "named_parameters"):
            objects += [*vars(x).values(), *vars(type(x)).values()]
