"""Checks for chapter 1.

A graph is given as its leaves' values and a list of ops, each (kind, i, j) for inputs i and j.
The last op makes the loss.
"""

import numpy as np

from course import ours
from course.checking import Exercise, Hint
from course.slopes import measured_gradient, measured_gradients

_CHAIN = [("*", 0, 1)]
_CHAPTER = [("*", 0, 1), ("+", 3, 2), ("*", 3, 4)]
_MIRRORED = [("*", 0, 1), ("+", 2, 3), ("*", 4, 3), ("+", 5, 0)]
_SQUARES = [("*", 0, 0), ("*", 1, 1)]
_SHARED = [("pass", 0, 1), ("*", 0, 1), ("pass", 3, 2), ("pass", 4, 0), ("sum", 5, 5)]


def _random_ops(rng, leaves, count):
    """Each op uses the one before it, so the loss depends on all of them."""
    ops = [("+", 0, 1)]
    for made in range(leaves + 1, leaves + count):
        ops.append((rng.choice(["+", "*"]), *rng.permutation([made - 1, rng.integers(made)])))
    return ops


def _graphs(rng):
    def leaves(count, *shape):
        return [rng.uniform(0.3, 0.9, shape) for _ in range(count)]

    yield from [(leaves(2), _CHAIN), (leaves(1), _SQUARES)]
    yield from [(leaves(3), _CHAPTER), (leaves(3), _MIRRORED), (leaves(2, 2, 3), _SHARED)]
    yield from [(leaves(2), _random_ops(rng, 2, 5)) for _ in range(3)]


def _build(leaves, ops, moved=None, step=0.0):
    """Every tensor of the graph, in order. Tensor number `moved` has `step` added to its value."""
    kinds = {
        "+": lambda a, b: a + b,
        "*": lambda a, b: a * b,
        "pass": lambda a, b: ours.apply(np.add, lambda a, b, dy: (dy, dy), a, b),  # without copies
        "sum": lambda a, _: ours.apply(np.sum, lambda a, dy: dy * np.ones(a.shape), a),
    }
    tensors = []
    for i, part in enumerate([*leaves, *ops]):
        if i < len(leaves):
            tensors.append(ours.Tensor(part))
        else:
            tensors.append(kinds[part[0]](tensors[part[1]], tensors[part[2]]))
        if i == moved:
            tensors[-1].data = tensors[-1].data + step
    return tensors


class _Watched(ours.Tensor):
    """A tensor that stops a search which follows every route, since that would never end."""

    visits = 0

    def __getattribute__(self, name):
        if name == "inputs":
            self.visits += 1
            if self.visits > 5000:
                raise Hint(
                    "It explores a tensor again for each route that leads to it, which would take "
                    "for ever in a Transformer. Skip the inputs of a tensor that you have found."
                )
        return super().__getattribute__(name)


def _ladder():
    """The graph forks and joins 30 times, as a Transformer's does, so it has 2 ** 30 routes."""
    tensors = [_Watched(np.array(1.0))]
    for _ in range(30):
        fork = tuple(_Watched(np.array(1.0), (tensors[-1],)) for _ in range(2))
        tensors += [*fork, _Watched(np.array(1.0), fork)]
    return tensors


def _orders(rng):
    return [([np.array(1.0)], []), *_graphs(rng), (None, None)]


def _run_order(answer, leaves, ops):
    """Any topological order is right, so this tests the definition and not one list."""
    tensors = _build(leaves, ops) if leaves else _ladder()
    loss, inputs = tensors[-1], {x: x.inputs for x in tensors}
    order = answer(loss)
    if not isinstance(order, list | tuple) or not all(isinstance(x, ours.Tensor) for x in order):
        raise Hint("Return a list of the tensors themselves.")
    if any(x.inputs != before for x, before in inputs.items()):
        raise Hint("It changed a tensor's `inputs`, which the backward pass still needs.")
    if loss not in order:
        raise Hint("The list should include `loss` itself.")
    if len(set(order)) < len(order):
        raise Hint("A tensor that is used twice is in your list twice. List each one once.")
    if set(order) != set(tensors):
        raise Hint("Some tensors are missing. Follow the inputs of the inputs, down to the leaves.")
    place = {x: i for i, x in enumerate(order)}
    early = [place[y] < place[x] for y in order for x in y.inputs]
    if early and all(early):
        raise Hint(
            "For a small graph, the list came out backwards. The leaves come first, and `loss` "
            "comes last: sort the tensors by when they were made, earliest first."
        )
    if any(early):
        raise Hint(
            "A tensor comes before one of its own inputs. The order in which you find the tensors "
            "is not enough: sort them by when they were made."
        )
    return len(order)


def _flat(gradients):
    return np.concatenate([np.ravel(gradient) for gradient in gradients])


def _stops_at_a_leaf(answer):
    """Whether the gradient of a * a * b reaches a only if b was made before a * a."""
    a, b = ours.Tensor(np.array(2.0)), ours.Tensor(np.array(3.0))
    answer(a * a * b)
    reached = np.any(a.grad)
    answer(a * a * ours.Tensor(b.data))
    return reached and not np.any(a.grad)


def _run_backpropagate(answer, leaves, ops):
    tensors, results = _build(leaves, ops), []
    for _ in range(2):
        answer(tensors[-1])
        if any(x.grad is None for x in tensors):
            raise Hint("A tensor's `grad` is still None. Set it on every tensor, leaves included.")
        if any(np.shape(x.grad) != np.shape(x.data) for x in tensors):
            raise Hint("Each tensor's `grad` should have the shape of its `data`.")
        results.append(_flat([x.grad for x in tensors]))
    if not np.array_equal(*[_flat([x.data for x in xs]) for xs in (tensors, _build(leaves, ops))]):
        raise Hint("It changed a tensor's `data`. It should set only `grad`.")
    if not np.allclose(*results, equal_nan=True):
        raise Hint("A second call gives other gradients. Start from zeros on every call.")
    if _stops_at_a_leaf(answer):
        raise Hint("It stops at the first leaf that it meets. Skip a leaf, and go on to the rest.")
    return results[0]


def _gradients(leaves, ops):
    """Every tensor's gradient, by finite differences."""

    def gradient(i, x):
        zeros = np.zeros(np.shape(x.data))
        return measured_gradient(lambda step: _build(leaves, ops, i, step)[-1].data, zeros, 1)

    return _flat([gradient(i, x) for i, x in enumerate(_build(leaves, ops))])


def _flawed(update=np.add, order=reversed, first=1.0):
    def backpropagate(leaves, ops):
        tensors = _build(leaves, ops)
        grads = {x: np.zeros(np.shape(x.data)) for x in tensors} | {tensors[-1]: np.array(first)}
        for y in order(tensors[len(leaves) :]):
            for x, dx in zip(y.inputs, y.backward(grads[y]), strict=True):
                grads[x] = update(grads[x], dx)
        return _flat(grads.values())

    return backpropagate


def _triples(rng, *shapes):
    """a, b and dy. No value is near 0, where a quotient's finite difference is poor."""
    return [
        [rng.uniform(0.5, 3, shape) * rng.choice([-1, 1], shape) for _ in range(3)]
        for shape in shapes
    ]


EXERCISES = {
    "multiply_backward": Exercise(
        cases=lambda rng: [
            (2.0, 3.0, 10.0),
            *_triples(rng, (), (2, 3), (3, 3)),
            (np.array([0.0, 2.0]), np.array([3.0, 0.0]), rng.normal(size=2)),
        ],
        truth=lambda a, b, dy: measured_gradients(np.multiply, (a, b), dy),
        mistakes={
            "Those are the local derivatives. The chain rule multiplies each by dy.": (
                lambda a, b, dy: (b, a)
            ),
            "They are the wrong way round. As a grows by 1, by how much does a * b grow?": (
                lambda a, b, dy: (dy * a, dy * b)
            ),
        },
        otherwise="Hold b constant to find da, and hold a constant to find db.",
    ),
    "topological_order": Exercise(
        cases=_orders,
        truth=lambda leaves, ops: len(_build(leaves, ops) if leaves else _ladder()),
        run=_run_order,
        mistakes={},
        errors={TypeError: "If that is about `<`: to compare tensors, `sorted` needs a `key`."},
        otherwise="First collect the tensors by following `inputs`, and then sort them.",
    ),
    "backpropagate": Exercise(
        cases=_graphs,
        truth=_gradients,
        run=_run_backpropagate,
        mistakes={
            "Every gradient is 0. The loss's own gradient should start at 1.": _flawed(first=0.0),
            "A tensor that is used twice gets two gradients. Add them; do not overwrite.": (
                _flawed(update=lambda old, dx: dx)
            ),
            "Go through the order from its end, so that a gradient is complete before its use.": (
                _flawed(order=list)
            ),
        },
        errors={
            TypeError: "Is something None? A leaf's `backward` is, and so is a `grad` until set. "
            "So is the result of a list's .reverse(), for which you can use reversed(...).",
            AttributeError: "If that is about an int or a float: start from np.ones_like, not 1.",
        },
        otherwise="Give every tensor its own zeros. Then, from the loss backwards, add each "
        "gradient in y.backward(y.grad) to the matching tensor in y.inputs.",
    ),
    "divide_backward": Exercise(
        cases=lambda rng: [(3.0, 5.0, 10.0), *_triples(rng, (), (), ())],
        truth=lambda a, b, dy: measured_gradients(np.divide, (a, b), dy),
        mistakes={
            "Those are the local derivatives. The chain rule multiplies each by dy.": (
                lambda a, b, dy: (1 / b, -a / b**2)
            ),
            "Check the sign of db: for positive a and b, does a / b rise or fall as b grows?": (
                lambda a, b, dy: (dy / b, dy * a / b**2)
            ),
            "They are the wrong way round: return da first.": (
                lambda a, b, dy: (-dy * a / b**2, dy / b)
            ),
        },
        otherwise="Write y as a * b**-1. Differentiate it with b constant, then with a constant.",
    ),
}
