"""The solutions of chapter 3's side exercises. `measured_slope` is in one_file.py."""

import numpy as np


def rotate_backward(x, dy):
    return np.roll(dy, -1)


def squash_backward(x, dy, gain):
    return dy * (1 - np.tanh(gain * x) ** 2) * gain


def pick_backward(x, dy, ids):
    dx = np.zeros(x.shape)
    np.add.at(dx, ids, 2 * x[ids] * dy)
    return dx
