"""Cross-entropy that turns each row of logits into its gradient while the row is in cache."""

from typing import Any

import numpy as np

from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cpu.jit import dense, kernel, rows
from minitransformer_kernels.cpu.simd import accumulate, exp, largest

__all__ = ["CrossEntropy", "LinearCrossEntropy"]

_PIECE = 2**22  # logits held at once; fewer would spend the time on repacking the table for BLAS


class CrossEntropy:
    def forward(
        self, logits: np.ndarray, *, targets: np.ndarray, smoothing: float = 0.0, ignore: int = -1
    ) -> np.ndarray:
        self.shape, self.real = logits.shape, np.flatnonzero(targets != ignore)
        self.dlogits = rows(logits)[self.real]
        targets = dense(targets, np.int32).reshape(-1)[self.real]
        return np.asarray(_score(self.dlogits, targets, np.float32(smoothing)), np.float32)

    def backward(self, dloss: np.ndarray) -> np.ndarray:
        return _spread(self.dlogits * dloss, self.real, self.shape)


class LinearCrossEntropy(Accumulating):
    """The loss is one number, so its gradients can be found now and merely scaled in backward."""

    needs_grad = True
    matmul: Any = staticmethod(np.matmul)
    together = 1  # rows that `score` needs in the same piece

    def forward(
        self,
        x: np.ndarray,
        table: np.ndarray,
        *,
        targets: np.ndarray,
        smoothing: float = 0.0,
        ignore: int = -1,
    ) -> np.ndarray:
        self.shape, self.real = x.shape, np.flatnonzero(targets != ignore)
        x, targets = rows(x)[self.real], dense(targets, np.int32).reshape(-1)[self.real]
        self.dx = np.empty_like(x)
        self.dtable = (np.empty if len(x) else np.zeros)(table.shape, np.float32)
        pieces = -(-len(x) // max(_PIECE // len(table), 256))
        height = -(-len(x) // max(pieces, 1))
        height += -height % self.together
        buffer, loss = np.empty((height, len(table)), np.float32), 0.0
        for i in range(0, len(x), height or 1):
            part = slice(i, i + height)
            logits = self.matmul(x[part], table.T, out=buffer[: len(x[part])])
            loss += self.score(logits, targets[part], np.float32(smoothing))  # now they are dlogits
            if self.needs_grad:
                self.matmul(logits, table, out=self.dx[part])
                if i == 0:  # often the only piece, so spare it a pass over the table
                    self.matmul(logits.T, x[part], out=self.dtable)
                else:
                    self.dtable += self.matmul(logits.T, x[part])
        return np.asarray(loss, np.float32)

    def score(self, logits: np.ndarray, targets: np.ndarray, smoothing: np.float32) -> float:
        return _score(logits, targets, smoothing)

    def backward(self, dloss: np.ndarray) -> tuple[np.ndarray | None, ...]:
        dtable = self.total_or_zeros(1, np, self.dtable.shape)
        _add_scaled(dtable, self.dtable, np.float32(dloss))
        return self.not_yet_added(_spread(self.dx * dloss, self.real, self.shape), dtable)


@kernel
def _add_scaled(total: np.ndarray, x: np.ndarray, factor: np.float32) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total[i, j] += factor * x[i, j]


def _spread(values: np.ndarray, real: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Put the rows back among the ignored ones, whose gradient is zero."""
    full = np.zeros(shape, np.float32)
    full.reshape(-1, shape[-1])[real] = values
    return full


@kernel
def _score(logits: np.ndarray, targets: np.ndarray, smoothing: np.float32) -> float:
    """Return the summed loss, and overwrite the logits with p - q."""
    N, V = logits.shape
    loss, spread, peak = 0.0, smoothing / np.float32(V), np.float32(1) - smoothing
    for i in range(N):
        row = logits[i]
        top = largest(row)
        chosen = row[targets[i]] - top
        everything = denominator = np.float32(0)
        for j in range(V):
            shifted = row[j] - top
            row[j] = exp(shifted)
            everything = accumulate(everything, shifted)
            denominator = accumulate(denominator, row[j])
        loss += np.log(denominator) - (peak * chosen if peak else 0)  # 0 log 0 counts as 0
        loss -= spread * everything if spread else 0
        inverse = np.float32(1) / denominator
        for j in range(V):
            row[j] = row[j] * inverse - spread
        row[targets[i]] -= peak
    return loss
