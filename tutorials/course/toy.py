"""The demo's English-German corpus, and a translator trained on it in seconds."""

from dataclasses import dataclass
from functools import cache
from types import ModuleType

import numpy as np
from threadpoolctl import threadpool_limits

from minitransformer.data.grammar import generate

BATCH, POOL, WARMUP = 32, 8, 100  # batches are cut from a sorted pool of POOL * BATCH pairs


@cache
def corpus():
    """12,000 training pairs and 200 held-out ones, as (English, German) texts.

    They are the training and validation files of `minitransformer demo`.
    """
    pairs = generate(12_500)
    return tuple(pairs[500:]), tuple(pairs[300:500])


def word_pairs(program):
    """The same two sets, with each sentence as a list of words."""
    return [[tuple(map(program.words_of, pair)) for pair in part] for part in corpus()]


@dataclass
class Trained:
    """A model of one_file.py, with the program (`my` or `ours`) that runs it."""

    program: ModuleType
    vocabulary: dict
    model: object
    losses: list
    held_out: list  # pairs of lists of words

    def translate(self, sentence, beam=4):
        """Text to text."""
        words = self.program.words_of(sentence)
        text = " ".join(self.program.translate(words, self.vocabulary, self.model, beam))
        return text.replace(" ,", ",").replace(" .", ".")

    def bleu(self, count=100, beam=1):
        """BLEU on the first `count` held-out pairs."""
        sources, references = zip(*self.held_out[:count], strict=True)
        outputs = [self.program.translate(s, self.vocabulary, self.model, beam) for s in sources]
        return self.program.bleu(outputs, list(references))


def train_translator(program, steps=500, seed=0, **shape):
    """Train `program.new_model(**shape)` with the program's own `train_step`.

    It is quicker than the program's `train`: it batches by length, and uses no dropout, which a
    run of about one epoch does not need.
    """
    rng = np.random.default_rng(seed)
    pairs, held_out = word_pairs(program)
    vocabulary = program.new_vocabulary([words for pair in pairs for words in pair])
    model = program.new_model(len(vocabulary), rng, **shape)
    moments, losses, D = {}, [], model.embedding.table.data.shape[1]
    for w in program.parameters(model).values():
        w.data = w.data.astype(np.float32)
        moments[w] = np.zeros_like(w.data), np.zeros_like(w.data)
    with threadpool_limits(1):  # more threads only slow down matrices this small
        for t, chosen in zip(range(1, steps + 1), _batches(pairs, rng), strict=False):
            batch = [program.to_ids(list(side), vocabulary) for side in zip(*chosen, strict=True)]
            cooling = min(1, 2 * (steps + 1 - t) / steps)
            rate = 0.4 * float(program.learning_rate(t, D, WARMUP)) * cooling
            losses.append(float(program.train_step(batch, model, moments, t, rate, None)))
    return Trained(program, vocabulary, model, losses, held_out)


def _batches(pairs, rng):
    while True:
        pool = [pairs[i] for i in rng.choice(len(pairs), POOL * BATCH, replace=False)]
        pool.sort(key=lambda pair: len(pair[1]))
        for i in rng.permutation(POOL):
            yield pool[i * BATCH : (i + 1) * BATCH]
