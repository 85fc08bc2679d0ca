"""Sampled softmax and R-Drop. Each is `LinearCrossEntropy` with another way to score a row."""

from typing import Any

import numpy as np

from minitransformer_kernels.cpu.jit import dense, helper, kernel
from minitransformer_kernels.cpu.loss import LinearCrossEntropy
from minitransformer_kernels.cpu.simd import accumulate, exp, largest

__all__ = ["ConsistentCrossEntropy", "SampledCrossEntropy"]


class SampledCrossEntropy(LinearCrossEntropy):
    def forward(self, x: np.ndarray, table: np.ndarray, **options: Any) -> np.ndarray:
        self.counts = dense(options.pop("counts"))
        return super().forward(x, table, **options)

    def score(self, logits: np.ndarray, targets: np.ndarray, smoothing: np.float32) -> float:
        return _score(logits, targets, self.counts, smoothing, np.empty_like(self.counts))


class ConsistentCrossEntropy(SampledCrossEntropy):
    """A position's two passes become neighbouring rows."""

    together = 2

    def forward(self, x: np.ndarray, table: np.ndarray, **options: Any) -> np.ndarray:
        self.weight = np.float32(options.pop("weight"))
        options["targets"] = options["targets"][..., None].repeat(2, -1)
        return super().forward(np.moveaxis(x, 0, -2), table, **options)

    def backward(self, dloss: np.ndarray) -> tuple[np.ndarray | None, ...]:
        dx: Any
        dx, dtable = super().backward(dloss)
        return np.moveaxis(dx, -2, 0), dtable

    def score(self, logits: np.ndarray, targets: np.ndarray, smoothing: np.float32) -> float:
        scratch = np.empty_like(self.counts), np.empty_like(self.counts)
        return _score_both(logits, targets, self.counts, smoothing, self.weight, *scratch)


@helper
def _exponentiate(
    row: np.ndarray, target: int, counts: np.ndarray, smoothing: float, spread: float, e: np.ndarray
) -> tuple[Any, Any]:
    """Fill `e` with the softmax's numerators. Returns the row's loss, and 1 / their sum."""
    top = largest(row)
    everything = denominator = np.float32(0)
    for j in range(row.size):
        e[j] = counts[j] * exp(row[j] - top)
        everything = accumulate(everything, counts[j] * (row[j] - top))
        denominator = accumulate(denominator, e[j])
    chosen = (np.float32(1) - smoothing) * (row[target] - top)
    return np.log(denominator) - chosen - spread * everything, np.float32(1) / denominator


@helper
def _sum(x: np.ndarray) -> np.float32:
    total = np.float32(0)
    for j in range(x.size):
        total = accumulate(total, x[j])
    return total


@kernel
def _score(
    logits: np.ndarray, targets: np.ndarray, counts: np.ndarray, smoothing: float, e: np.ndarray
) -> float:
    """Return the summed loss, and overwrite the logits with p - q."""
    loss, spread = 0.0, smoothing / _sum(counts)
    for i in range(len(logits)):
        row = logits[i]
        more, inverse = _exponentiate(row, targets[i], counts, smoothing, spread, e)
        loss += more
        for j in range(row.size):
            row[j] = e[j] * inverse - spread * counts[j]
        row[targets[i]] -= np.float32(1) - smoothing
    return loss


@kernel
def _score_both(
    logits: np.ndarray, targets: np.ndarray, counts: np.ndarray, smoothing: float, weight: float,
    e: np.ndarray, f: np.ndarray,
) -> float:  # fmt: skip
    """The same for pairs of rows. Their difference serves as `gap`, since a constant cancels."""
    loss, spread, half = 0.0, smoothing / _sum(counts), np.float32(0.5)
    for i in range(0, len(logits), 2):
        first, second, target = logits[i], logits[i + 1], targets[i]
        first_loss, e_inverse = _exponentiate(first, target, counts, smoothing, spread, e)
        second_loss, f_inverse = _exponentiate(second, target, counts, smoothing, spread, f)
        p_gap = r_gap = np.float32(0)
        for j in range(first.size):
            p_gap = accumulate(p_gap, e[j] * (first[j] - second[j]))
            r_gap = accumulate(r_gap, f[j] * (first[j] - second[j]))
        p_gap, r_gap = p_gap * e_inverse, r_gap * f_inverse
        loss += half * (first_loss + second_loss + weight * (p_gap - r_gap))
        for j in range(first.size):
            p, r, q = e[j] * e_inverse, f[j] * f_inverse, spread * counts[j]
            gap = first[j] - second[j]
            first[j] = half * (p - q + weight * (p - r + p * (gap - p_gap)))
            second[j] = half * (r - q + weight * (r - p + r * (r_gap - gap)))
        first[target] -= half * (np.float32(1) - smoothing)
        second[target] -= half * (np.float32(1) - smoothing)
    return loss
