"""Solutions for chapter 17."""

import numpy as np


def nucleus(p, top_p):
    before = np.cumsum(p) - p
    kept = np.where(before < top_p, p, 0)
    return kept / kept.sum()


def hide(ids, hidden, mask_id):
    return np.where(hidden, mask_id, ids), np.where(hidden, ids, 0)


def patches(picture, P):
    n = len(picture) // P
    return picture.reshape(n, P, n, P).transpose(0, 2, 1, 3).reshape(n * n, P * P)
