"""Solutions for chapter 8."""

import numpy as np


def layer_norm(x, gain, bias, eps):
    c = x - x.mean(-1, keepdims=True)
    r = 1 / np.sqrt((c * c).mean(-1, keepdims=True) + eps)
    return gain * c * r + bias


def layer_norm_backward(n, r, gain, dy):
    dn = dy * gain
    dx = r * (dn - dn.mean(-1, keepdims=True) - n * (dn * n).mean(-1, keepdims=True))
    return dx, (dy * n).sum((0, 1)), dy.sum((0, 1))


def dropout(x, keep, rate, dy):
    factor = keep / (1 - rate)
    return x * factor, dy * factor
