"""R-Drop's loss (Liang and others, 2021): two passes with different dropout should agree."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable
from minitransformer.ops.sampled_loss import sampled_distributions

__all__ = ["ConsistentCrossEntropy"]


@fusable
class ConsistentCrossEntropy(Function):
    """The mean `SampledCrossEntropy` of two passes x (2, ..., D), plus a penalty if they differ.

    With p and r the two predictions, and gap = log p - log r, the penalty is `weight` times
        (KL(p || r) + KL(r || p)) / 2 = sum_j (p_j - r_j) gap_j / 2
    A logit of the first pass moves that sum through gap, which gives p - r, and through p, which
    gives softmax's own gradient, p * (gap - sum(p * gap)). The second pass is its mirror image.
    """

    def forward(
        self,
        x: Array,
        table: Array,
        *,
        targets: Array,
        counts: Array,
        weight: float,
        smoothing: float = 0.0,
        ignore: int = -1,
    ) -> Array:
        xp, targets = array_module(x), targets.reshape(-1)
        rows = x.reshape(2, -1, x.shape[-1])  # (2, N, D)
        log_p, q = sampled_distributions(rows @ table.T, targets, counts, smoothing)  # (2, N, C)
        p, gap = xp.exp(log_p), log_p - log_p[::-1]  # [::-1] is the other pass
        real = (targets != ignore)[:, None]
        self.saved = x.shape, rows, table, p, q, gap, real, weight
        fit = -q * (log_p - xp.log(counts.astype(x.dtype)))
        return (real * (fit + weight * p * gap)).sum() / 2

    def backward(self, dloss: Array) -> tuple[Array, Array]:
        shape, rows, table, p, q, gap, real, weight = self.saved
        apart = p - p[::-1] + p * (gap - (p * gap).sum(-1, keepdims=True))
        dlogits = dloss * real * (p - q + weight * apart) / 2  # (2, N, C)
        return (dlogits @ table).reshape(shape), (dlogits.swapaxes(1, 2) @ rows).sum(0)
