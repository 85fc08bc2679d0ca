"""Checks for chapter 11."""

import numpy as np

import minitransformer as mt
from course.checking import Exercise, Hint
from minitransformer.decoding.beam import length_penalty
from minitransformer.scoring.bleu_chrf import score

_EOS = 3


def _counting_down(prefix):
    """Likes 6, 5, 4 and then EOS, and would carry on after that."""
    if len(prefix) > 50:
        raise Hint("It never stops. End at EOS, or at `limit` tokens.")
    return -1.0 - abs(np.arange(8) - ((prefix[-1] if len(prefix) else 7) - 1) % 8)


def _greedy(next_log_p, limit, eos=_EOS):
    def step(prefixes, parents):
        return np.array([next_log_p(prefix) for prefix in prefixes])

    return list(mt.beam_search(step, [limit], eos, beam=1)[0][0].tokens)


def _finished(rng):
    finished = [(-2.0, [4, 3]), (-2.6, [4, 5, 6, 7, 8, 3]), (-9.0, [5, 3]), (-3.6, [6] * 11 + [3])]
    return [(finished, alpha) for alpha in (1.0, 0.0, 0.6, 2.0)]


def _ranked_by(rank):
    return lambda finished, alpha: max(finished, key=lambda f: rank(f[0], len(f[1]), alpha))[1]


def _texts(rng):
    outputs = ["a b c d e a b", "f g h i j"]
    short, long = ["a b c d e", "f g h i k"], ["a b c d e a b x y z", "f g h i k l"]
    return [[[text.split() for text in side] for side in (outputs, refs)] for refs in (long, short)]


def _bleu(outputs, references):
    return score(*([" ".join(words) for words in side] for side in (outputs, references))).bleu


def _brevity(outputs, references):
    return np.exp(1 - sum(map(len, references)) / sum(map(len, outputs)))


def _attend(q, keys, values):
    tensors = (mt.Tensor(x.reshape(1, -1, 1, len(q))) for x in (q, keys, values))
    return mt.ops.attention(*tensors).data.ravel()


def _cached(q, k, v, keys, values):
    keys, values = np.vstack([keys, k]), np.vstack([values, v])
    return _attend(q, keys, values), keys, values


EXERCISES = {
    "greedy": Exercise(
        cases=lambda rng: [(_counting_down, 10), (_counting_down, 2)],
        truth=_greedy,
        mistakes={
            "Keep the EOS at the end.": lambda *case: [t for t in _greedy(*case) if t != _EOS],
            "Stop once you have written EOS.": lambda *case: _greedy(*case, eos=-1),
            "Stop at `limit` tokens, even with no EOS.": lambda model, limit: _greedy(model, 50),
            "That is one token more than `limit`.": lambda model, limit: _greedy(model, limit + 1),
        },
        otherwise="Start from an empty list, and append np.argmax of each answer.",
    ),
    "best_finished": Exercise(
        cases=_finished,
        truth=_ranked_by(lambda log_p, length, alpha: log_p / length_penalty(length, alpha)),
        mistakes={
            "The shortest won. Divide log P by the penalty, so that length is forgiven.": (
                _ranked_by(lambda log_p, length, alpha: log_p)
            ),
            "That is the worst. Scores are negative, and the best is the nearest to 0.": (
                _ranked_by(lambda log_p, length, alpha: -log_p / length_penalty(length, alpha))
            ),
        },
        otherwise="Use max with a key, and mind the brackets in ((5 + length) / 6) ** alpha.",
    ),
    "corpus_bleu": Exercise(
        cases=_texts,
        truth=_bleu,
        mistakes={
            "That is the mean of the sentences' scores. Add up the counts first.": (
                lambda *sides: np.mean([_bleu([a], [b]) for a, b in zip(*sides, strict=True)])
            ),
            "The brevity penalty is missing.": lambda *sides: _bleu(*sides) / _brevity(*sides),
            "A long output gets no bonus: the brevity penalty is at most 1.": (
                lambda *sides: _bleu(*sides) * _brevity(*sides)
            ),
        },
        otherwise="Are the matches clipped, the mean geometric, and the scale 0 to 100?",
    ),
    "cached_attention": Exercise(
        cases=lambda rng: [(*rng.normal(size=(3, 4)), *rng.normal(size=(2, 5, 4)))],
        truth=_cached,
        mistakes={
            "A token sees itself too. Add k and v to the cache before you attend.": (
                lambda q, k, v, keys, values: (_attend(q, keys, values), keys, values)
            ),
            "The scores still need dividing by sqrt(d).": lambda q, *rest: _cached(2 * q, *rest),
        },
        otherwise="np.vstack adds a row. The cache holds only the past, so no mask is needed.",
    ),
}
