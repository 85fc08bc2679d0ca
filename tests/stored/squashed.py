"""The class that trained format-1-custom. Its parameters are those of the stock model."""

import minitransformer as mt


class Squashed(mt.Transformer):
    def encode(self, source, lengths):
        return super().encode(source, lengths).tanh()
