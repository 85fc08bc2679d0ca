"""Solutions for chapter 15."""

from collections import Counter

import numpy as np


def perplexity(p):
    return np.exp(np.mean(-np.log(p)))


def may_follow(written, length):
    opened = sum(token.startswith("(") for token in written)
    closed = sum(token.startswith(")") for token in written)
    words_left = len(written) - opened - closed < length
    may_close = opened > closed and not written[-1].startswith("(")
    return words_left, words_left, may_close


def bracket_f1(predicted, true):
    right = (Counter(predicted) & Counter(true)).total()
    return 2 * right / (len(predicted) + len(true))
