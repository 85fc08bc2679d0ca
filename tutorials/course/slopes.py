"""The slow way to a gradient, against which the chapters test each derivation."""

import numpy as np


def measured_gradient(function, x, dy, h=1e-6):
    """dL/dx for L = sum(function(x) * dy), found by a central difference for each entry."""
    dx = np.zeros(np.shape(x))
    for index in np.ndindex(dx.shape):
        step = np.zeros(dx.shape)
        step[index] = h
        dx[index] = np.sum((function(x + step) - function(x - step)) * dy) / (2 * h)
    return dx


def measured_gradients(function, inputs, dy):
    """`measured_gradient` for each of a function's inputs."""

    def varying(i):
        return lambda x: function(*inputs[:i], x, *inputs[i + 1 :])

    return tuple(measured_gradient(varying(i), x, dy) for i, x in enumerate(inputs))
