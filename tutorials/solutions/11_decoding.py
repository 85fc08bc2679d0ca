"""Solutions for chapter 11."""

import math
from collections import Counter

import numpy as np

EOS = 3


def ngrams(words, n):  # as in the chapter
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def greedy(next_log_p, limit):
    tokens = []
    while len(tokens) < limit and EOS not in tokens:
        tokens.append(int(np.argmax(next_log_p(tokens))))
    return tokens


def best_finished(finished, alpha):
    def penalised(entry):
        log_p, tokens = entry
        return log_p / ((5 + len(tokens)) / 6) ** alpha

    return max(finished, key=penalised)[1]


def corpus_bleu(outputs, references):
    precisions = []
    for n in (1, 2, 3, 4):
        matches = total = 0
        for output, reference in zip(outputs, references, strict=True):
            matches += (ngrams(output, n) & ngrams(reference, n)).total()
            total += ngrams(output, n).total()
        precisions.append(matches / total if total else 0)
    c, r = sum(map(len, outputs)), sum(map(len, references))
    brevity = min(math.exp(1 - r / c), 1)
    return 100 * brevity * math.prod(precisions) ** (1 / 4)


def cached_attention(q, k, v, keys, values):
    keys, values = np.vstack([keys, k]), np.vstack([values, v])
    s = keys @ q / np.sqrt(len(q))  # no mask: the cache holds nothing from the future
    e = np.exp(s - s.max())
    return e @ values / e.sum(), keys, values
