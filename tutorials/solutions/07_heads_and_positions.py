"""Solutions for chapter 7."""

import numpy as np


def split_heads(x, H):
    B, T, _ = x.shape
    return x.reshape(B, T, H, -1).swapaxes(1, 2)


def merge_heads(y):
    B, _, T, _ = y.shape
    return y.swapaxes(1, 2).reshape(B, T, -1)


def sinusoids(T, D):
    angles = np.arange(T)[:, None] * 10000.0 ** (-2 * np.arange(D // 2) / D)
    table = np.empty((T, D))
    table[:, 0::2], table[:, 1::2] = np.sin(angles), np.cos(angles)
    return table
