"""Solutions for chapter 9."""

import numpy as np

BOS = 2


def feed_forward(x, w1, b1, w2, b2):
    hidden = np.maximum(x @ w1 + b1, 0)
    return hidden @ w2 + b2


def shift_right(labels):
    start = np.full((len(labels), 1), BOS)
    return np.concatenate([start, labels[:, :-1]], axis=1)


def pre_norm_decoder_layer(y, memory, attend, consult, think, norm):
    y = y + attend(norm(y))
    y = y + consult(norm(y), memory)
    return y + think(norm(y))
