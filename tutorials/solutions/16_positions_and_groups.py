"""Solutions for chapter 16."""

import numpy as np


def rotate(x, angles):
    a, b = np.split(x, 2, axis=1)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=1)


def alibi(slopes, length):
    distance = abs(np.arange(length)[:, None] - np.arange(length))
    return -slopes[:, None, None] * distance


def cache_bytes(tokens, layers, kv_heads, d):
    return 4 * 2 * tokens * layers * kv_heads * d
