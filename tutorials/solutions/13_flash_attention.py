"""Solutions for chapter 13."""

import math

import numpy as np


def join(first, second):
    top = max(first[0], second[0])
    a, b = np.exp(first[0] - top), np.exp(second[0] - top)  # one of the two is 1
    return top, a * first[1] + b * second[1], a * first[2] + b * second[2]


def tile_backward(q, k, v, y, dy, log_totals):
    scale = q.shape[-1] ** -0.5
    p = np.exp(q @ k.T * scale - log_totals[:, None])
    dp = dy @ v.T
    ds = p * (dp - (dy * y).sum(-1, keepdims=True))
    return ds @ k * scale, ds.T @ q * scale


def causal_tiles(T, tile):
    n = math.ceil(T / tile)
    return n * (n + 1) // 2
