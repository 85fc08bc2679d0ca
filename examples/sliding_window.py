"""A sliding window: self-attention sees only the tokens fewer than `window` positions away.

    minitransformer train --train SRC TGT --out runs/window \\
        --model examples/sliding_window.py:WindowedTransformer --set window=4

Give the same --model to `translate`; the run remembers the window.
"""

import minitransformer as mt


class WindowedEncoderLayer(mt.nn.EncoderLayer):
    def __init__(self, config, rng, window):
        super().__init__(config, rng)
        self.window = window

    def forward(self, x, mask, cache=None):
        return super().forward(x, mask.replace(window=self.window), cache)


class WindowedDecoderLayer(mt.nn.DecoderLayer):
    def __init__(self, config, rng, window):
        super().__init__(config, rng)
        self.window = window

    def forward(self, x, memory, self_mask, cross_mask=None, cache=None):
        # Cross-attention keeps its mask: a word's translation may lie anywhere in the sentence.
        return super().forward(x, memory, self_mask.replace(window=self.window), cross_mask, cache)


class WindowedTransformer(mt.Transformer):
    def __init__(self, config, rng, window=8):
        super().__init__(config, rng)
        self.encoder = [WindowedEncoderLayer(config, rng, window) for _ in self.encoder]
        self.decoder = [WindowedDecoderLayer(config, rng, window) for _ in self.decoder]
