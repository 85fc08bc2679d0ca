"""R-Drop (Liang et al., 2021): run each batch twice, and pull the two predictions together.

    minitransformer train --train train.en train.de --out runs/r-drop \
        --model examples/r_drop.py:RDropTransformer --set weight=1.0
    minitransformer translate runs/r-drop -i test.en

Only the loss changes, so the run opens as the stock model, and may start from a stock run.
`--consistency 1.0` trains with this same loss, through a fused kernel.
"""

import minitransformer as mt


class RDropTransformer(mt.Transformer):
    def __init__(self, config, rng, weight=1.0):
        super().__init__(config, rng)
        self.kl_weight = weight

    def loss(self, batch, smoothing=0.0):
        first = self(batch)  # logits (B, T, V)
        with mt.fresh_dropout():  # or both passes would drop the same entries, and KL would be 0
            second = self(batch)
        fit = sum(mt.ops.cross_entropy(y, batch.labels, smoothing, 0) for y in (first, second)) / 2

        # KL(p || q) + KL(q || p) = sum over the vocabulary of (p - q) (log p - log q)
        log_p, log_q = mt.ops.log_softmax(first), mt.ops.log_softmax(second)
        both_ways = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(-1)  # (B, T)
        kl = (both_ways * (batch.labels != 0)).sum() / 2  # id 0 is padding
        mt.log_figure("kl", kl / batch.tokens)
        return fit + self.kl_weight * kl
