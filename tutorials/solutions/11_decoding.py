"""Solutions for chapter 11's side exercises. The rest are in one_file.py."""

import numpy as np
from course import ours as my


def greedy(predict, limit):
    ids = [my.BOS]
    for _ in range(limit):
        (log_p,) = predict(np.array([ids]))
        word = int(log_p.argmax())
        if word == my.EOS:
            break
        ids.append(word)
    return ids[1:]


def cached_attention(q, k, v, keys, values):
    keys, values = np.concatenate([keys, k], axis=2), np.concatenate([values, v], axis=2)
    everything = np.full(keys.shape[2], True)  # the cache holds nothing from the future
    return my.attention(q, keys, values, everything), keys, values
