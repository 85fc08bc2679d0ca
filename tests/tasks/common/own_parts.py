"""Models and a tokenizer such as a user might write."""

import contextlib

import numpy as np

import minitransformer as mt


class Penalised(mt.Transformer):
    """Changes only the loss, with a parameter that nothing else uses."""

    def __init__(self, config, rng, weight=1.0):
        super().__init__(config, rng)
        self.weight, self.centre = weight, mt.nn.parameter(0.5)

    def loss(self, batch, smoothing=0.0):
        penalty = ((self.embedding.table - self.centre) ** 2).mean() * batch.tokens
        return super().loss(batch, smoothing) + self.weight * penalty


class TwoPasses(mt.Transformer):
    def __init__(self, config, rng, fresh=True):
        super().__init__(config, rng)
        self.second = mt.fresh_dropout if fresh else contextlib.nullcontext

    def loss(self, batch, smoothing=0.0):
        first = super().loss(batch, smoothing)
        with self.second():
            return (first + super().loss(batch, smoothing)) / 2


class _Window(mt.nn.Module):
    """Wraps causal attention: each position sees only the last `size`."""

    def __init__(self, inner, size):
        self.inner, self.size = inner, size

    def forward(self, x, mask=None, cache=None):
        a, (B, T, _) = self.inner, x.shape
        q, k, v = (f(x).reshape(B, T, a.heads, -1) for f in (a.query, a.key, a.value))
        far = np.arange(T)[:, None] - np.arange(T) >= self.size
        bias = mt.Tensor(np.tile(-1e9 * far, (a.heads, 1, 1)).astype(np.float32))
        y = mt.ops.attention(q, k, v, mt.ops.Mask(causal=True), bias=bias)
        return a.output(y.reshape(B, T, -1))


class Windowed(mt.Transformer):
    def __init__(self, config, rng, window=4):
        super().__init__(config, rng)
        for block in self.decoder:
            block.self_attention.layer = _Window(block.self_attention.layer, window)


class Scaled(mt.Transformer):
    """Has the stock weights and one more, and at `start=1` computes the same."""

    def __init__(self, config, rng, start=1.0):
        super().__init__(config, rng)
        self.scale = mt.nn.parameter(start)

    def encode(self, source, lengths):
        return super().encode(source, lengths) * self.scale


class GRU(mt.nn.Module):
    def __init__(self, D, rng):
        self.reset, self.update, self.new = (mt.nn.Linear(2 * D, D, rng) for _ in range(3))

    def forward(self, xs, h):  # (B, T, D), (B, 1, D) -> (B, T, D)
        states = []
        for t in range(xs.shape[1]):
            x = xs[:, t : t + 1]
            both = mt.concatenate([x, h], -1)
            r, z = self.reset(both).sigmoid(), self.update(both).sigmoid()
            h = z * h + (1 - z) * self.new(mt.concatenate([x, r * h], -1)).tanh()
            states.append(h)
        return mt.concatenate(states, 1)


class Recurrent(mt.nn.Module):
    """No Transformer, no `forward`, and no use for the cache."""

    def __init__(self, config, rng):
        self.config, D = config, config.d_model
        self.words = mt.nn.Embedding(config.vocab_size, D, rng)
        self.reader, self.writer = GRU(D, rng), GRU(D, rng)
        self.scorer = mt.nn.Linear(D, config.vocab_size, rng)

    def encode(self, source, lengths):
        x, rows = self.words(source), mt.array_module(lengths).arange(len(lengths))
        return self.reader(x, x[:, :1] * 0)[rows, lengths - 1][:, None]

    def decode(self, target, memory, source_lengths, cache=None):
        return self.writer(self.words(target), memory)

    def logits(self, states):
        return self.scorer(states)

    def loss(self, batch, smoothing=0.0):
        memory = self.encode(batch.source, batch.source_lengths)
        logits = self.logits(self.decode(batch.target, memory, batch.source_lengths))
        return mt.ops.cross_entropy(logits, batch.labels, smoothing, ignore=0)


class Words:
    def __init__(self, texts):
        self.words = ["", "?", "", "", *sorted({word for text in texts for word in text.split()})]
        self.ids = {word: i for i, word in enumerate(self.words)}

    def __len__(self):
        return len(self.words)

    def encode(self, texts):
        return [[self.ids.get(word, 1) for word in text.split()] for text in texts]

    def decode(self, ids):
        return " ".join(self.pieces(ids))

    def pieces(self, ids):
        return [self.words[i] for i in ids]
