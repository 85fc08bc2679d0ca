"""The training loss: cross-entropy, with label smoothing."""

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable
from minitransformer.ops.softmax import LogSoftmax

__all__ = ["CrossEntropy", "TokenCrossEntropy"]


@fusable
class CrossEntropy(Function):
    """L = -sum_v q_v log p_v with p = softmax(logits), summed over the tokens.

    Label smoothing (paper section 5.4) spreads a little of the target over all V classes:
        q = (1 - smoothing) * one_hot(target) + smoothing / V
    The gradient of log p_v with respect to logit_j is [v == j] - p_j. Weight that by -q_v and sum
    over v. Since q sums to 1, that leaves
        dlogits = p - q
    Tokens whose target is `ignore` (padding) add nothing.
    """

    def forward(
        self, logits: Array, *, targets: Array, smoothing: float = 0.0, ignore: int = -1
    ) -> Array:
        return self.token_losses(logits, targets, smoothing, ignore).sum()

    def token_losses(self, logits: Array, targets: Array, smoothing: float, ignore: int) -> Array:
        xp = array_module(logits)
        V = logits.shape[-1]
        log_p = LogSoftmax().forward(logits)  # (..., V)
        one_hot = (targets[..., None] == xp.arange(V)).astype(logits.dtype)
        q = (1 - smoothing) * one_hot + smoothing / V  # (..., V)
        real = (targets != ignore)[..., None]  # (..., 1): False for padding
        self.saved = log_p, q, real
        return -(q * xp.where(real & (q > 0), log_p, 0)).sum(-1)  # 0 log 0 counts as 0

    def backward(self, dloss: Array) -> Array:
        log_p, q, real = self.saved
        return dloss * real * (array_module(q).exp(log_p) - q)


class TokenCrossEntropy(CrossEntropy):
    """Each token's loss, not summed. Each has its own dloss, so dlogits = dloss * (p - q)."""

    def forward(
        self, logits: Array, *, targets: Array, smoothing: float = 0.0, ignore: int = -1
    ) -> Array:
        return self.token_losses(logits, targets, smoothing, ignore)

    def backward(self, dloss: Array) -> Array:
        return super().backward(dloss[..., None])
