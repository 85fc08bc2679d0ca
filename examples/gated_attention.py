"""Gated attention: each position learns how much of its attention's output to let through.

    minitransformer train --train SRC TGT --out runs/gated \\
        --model examples/gated_attention.py:GatedTransformer

Give the same --model to `translate`. The idea is from Qiu et al. (2025), "Gated Attention for
Large Language Models", who try the gate in several places. Here it follows the output projection.
"""

import minitransformer as mt


class GatedAttention(mt.nn.Module):
    """Wraps any attention layer, and passes its memory, mask and KV cache straight on."""

    def __init__(self, attention, d_model, rng):
        self.attention = attention
        self.gate = mt.nn.Linear(d_model, d_model, rng)

    def forward(self, x, *args, **kwargs):  # (B, T, D)
        return self.attention(x, *args, **kwargs) * self.gate(x).sigmoid()


class GatedTransformer(mt.Transformer):
    def __init__(self, config, rng):
        super().__init__(config, rng)
        sublayers = [block.self_attention for block in self.encoder + self.decoder]
        sublayers += [block.cross_attention for block in self.decoder]
        for sublayer in sublayers:  # each is a residual connection around its `.layer`
            sublayer.layer = GatedAttention(sublayer.layer, config.d_model, rng)
