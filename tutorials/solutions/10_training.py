"""Solutions for chapter 10."""

import numpy as np


def merge(pieces, pair):
    merged, i = [], 0
    while i < len(pieces):
        if tuple(pieces[i : i + 2]) == pair:
            merged.append(pair[0] + pair[1])
            i += 2
        else:
            merged.append(pieces[i])
            i += 1
    return merged


def adam_step(w, g, m, v, t, rate):
    m = 0.9 * m + 0.1 * g
    v = 0.98 * v + 0.02 * g * g
    m_hat, v_hat = m / (1 - 0.9**t), v / (1 - 0.98**t)
    return w - rate * m_hat / (np.sqrt(v_hat) + 1e-9), m, v


def paper_schedule(step, D, warmup):
    return D**-0.5 * min(step**-0.5, step * warmup**-1.5)
