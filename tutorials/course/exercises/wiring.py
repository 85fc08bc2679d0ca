"""For the checks of chapters 8 and 9, whose functions wire tensors together and take an rng."""

import copy

import numpy as np

from course import ours
from course.checking import NO_RETURN, Hint

CUT = (
    "The values are right, but the gradients are not. Keep to `apply` and to operations on "
    "tensors: a Tensor that is made from another one's `.data` has no link back to it."
)


def values(result):
    if result is None:
        raise Hint(NO_RETURN)
    if not isinstance(result, ours.Tensor):
        raise Hint("It should return a Tensor, so that the backward pass can go through it.")
    return result.data


def close(a, b):
    return np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-7, 1e-7)


def gradients(result, arguments):
    """All the arguments' gradients in one vector, for an uneven gradient of the result."""
    dy = np.cos(np.arange(result.data.size)).reshape(result.data.shape)
    ours.backpropagate(result * ours.Tensor(dy))
    tensors = ours.parameters(list(arguments)).values()
    return np.concatenate([np.ravel(0 * x.data if x.grad is None else x.grad) for x in tensors])


def run_beside(finished, rng_hint=None):
    """An exercise's `run` that gives the values, and also compares the gradients with ours.

    The cases without an rng must come first: a later failure is then a fault in the dropout.
    """

    def run(answer, *arguments):
        copies = copy.deepcopy(arguments)
        result, wanted = answer(*arguments), finished(*copies)
        if close(values(result), wanted.data):
            if not close(gradients(result, arguments), gradients(wanted, copies)):
                raise Hint(CUT)
        elif rng_hint and isinstance(arguments[-1], np.random.Generator):
            raise Hint(f"It is right without an rng, but not with one. {rng_hint}")
        return result.data

    return run


def data_of(function):
    return lambda *arguments: function(*arguments).data
