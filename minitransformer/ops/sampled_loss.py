"""Sampled softmax (Jean and others, 2015): the loss, estimated from a sample of the vocabulary."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable
from minitransformer.ops.softmax import LogSoftmax

__all__ = ["SampledCrossEntropy", "sampled_distributions"]


def sampled_distributions(
    logits: Array, targets: Array, counts: Array, smoothing: float
) -> tuple[Array, Array]:
    """log p and q (N, C): what the model and the smoothed target give each sampled token.

    Token j stands for counts[j] tokens of the vocabulary, so it gets that many shares of both.
    """
    xp, counts = array_module(logits), counts.astype(logits.dtype)
    log_p = LogSoftmax().forward(logits + xp.log(counts))
    one_hot = (targets[:, None] == xp.arange(len(counts))).astype(logits.dtype)
    return log_p, (1 - smoothing) * one_hot + smoothing * counts / counts.sum()


@fusable
class SampledCrossEntropy(Function):
    """The cross-entropy of x (..., D), scored against only C of the table's rows (C, D).

    Softmax divides by a sum over all V tokens. If token j had one chance in counts[j] of being
    sampled, then the sum of counts[j] exp(logit_j) over the sample estimates that without bias.
    One token's own probability is p_j / counts[j], so
        L = -sum_j q_j log(p_j / counts[j])        dlogits = p - q
    `targets` are places in the sample. With every token and counts of 1, this is `CrossEntropy`.
    """

    def forward(
        self,
        x: Array,
        table: Array,
        *,
        targets: Array,
        counts: Array,
        smoothing: float = 0.0,
        ignore: int = -1,
    ) -> Array:
        rows, targets = x.reshape(-1, x.shape[-1]), targets.reshape(-1)  # (N, D), (N,)
        log_p, q = sampled_distributions(rows @ table.T, targets, counts, smoothing)
        real = (targets != ignore)[:, None]  # (N, 1): False for padding
        self.saved = x.shape, rows, table, log_p, q, real
        return -(real * q * (log_p - array_module(x).log(counts.astype(x.dtype)))).sum()

    def backward(self, dloss: Array) -> tuple[Array, Array]:
        shape, rows, table, log_p, q, real = self.saved
        dlogits = dloss * real * (array_module(q).exp(log_p) - q)  # (N, C)
        return (dlogits @ table).reshape(shape), dlogits.T @ rows
