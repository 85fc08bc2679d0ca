"""Solutions for chapter 6."""

import numpy as np


def visible_keys(lengths, T):
    i, j = np.arange(T)[:, None], np.arange(T)
    return (j <= i) & (j < lengths[:, None, None])


def masked_attention(q, k, v, visible):
    s = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
    s = np.where(visible, s, -np.inf)
    e = np.exp(s - s.max(-1, keepdims=True))
    p = e / e.sum(-1, keepdims=True)
    return p @ v


def attention_backward(q, k, v, p, dy):
    dp = dy @ v.T
    ds = p * (dp - (dp * p).sum(-1, keepdims=True))
    return ds.T @ q / np.sqrt(q.shape[-1]), p.T @ dy
