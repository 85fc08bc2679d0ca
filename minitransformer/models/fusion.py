"""The fused forms of the models' output layers. `nn/overrides.py` says how such forms work."""

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.data.batching import Batch
from minitransformer.models.bert import BERT
from minitransformer.models.gpt import GPT
from minitransformer.models.marian import Marian
from minitransformer.models.transformer import Transformer
from minitransformer.nn.overrides import fused_form_of, is_stock, logit_table

__all__: list[str] = []


@fused_form_of(Transformer.loss)
def _translation_loss(self: Transformer, batch: Batch, smoothing: float = 0.0) -> Tensor | None:
    """The output projection and the loss as one op, which never holds all the logits at once."""
    if not is_stock(self, "Transformer") or (table := logit_table(self)) is None:
        return None
    memory = self.encode(batch.source, batch.source_lengths)
    states = self.decode(batch.target, memory, batch.source_lengths)
    return ops.linear_cross_entropy(states, table, batch.labels, smoothing, batch.padding)


@fused_form_of(GPT.loss)
def _language_loss(self: GPT, batch: Batch, smoothing: float = 0.0) -> Tensor | None:
    if not is_stock(self, "GPT") or (table := logit_table(self)) is None:
        return None
    states = self.decode(batch.target)
    return ops.linear_cross_entropy(states, table, batch.labels, smoothing, batch.padding)


@fused_form_of(BERT.logits)
def _blank_logits(self: BERT, states: Tensor) -> Tensor | None:
    if not is_stock(self.embedding, "Embedding", "scores"):
        return None
    x = self.head_norm(ops.gelu(self.head(states)))
    return ops.linear(x, self.embedding.table.T, self.token_bias)


@fused_form_of(Marian.logits)
def _biased_logits(self: Marian, states: Tensor) -> Tensor | None:
    if not is_stock(self.embedding, "Embedding", "scores"):
        return None
    return ops.linear(states, self.embedding.table.T, self.token_bias)
