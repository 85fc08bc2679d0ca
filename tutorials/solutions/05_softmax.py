"""Solutions for chapter 5."""

import numpy as np


def stable_softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))  # the largest is exp(0), so the sum is at least 1
    return e / e.sum(-1, keepdims=True)


def softmax_backward(p, dp):
    return p * (dp - (dp * p).sum(-1, keepdims=True))


def cross_entropy_backward(p, targets, smoothing):
    V = p.shape[-1]
    q = (1 - smoothing) * np.eye(V)[targets] + smoothing / V
    return (p - q) * (targets != 0)[:, None]
