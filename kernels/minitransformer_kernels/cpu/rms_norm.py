"""RMS norm a row at a time, keeping only each row's scale."""

import numpy as np

from minitransformer_kernels.cpu.jit import dense, kernel, rows
from minitransformer_kernels.cpu.simd import accumulate

__all__ = ["RMSNorm"]


class RMSNorm:
    def forward(self, x: np.ndarray, gain: np.ndarray, *, eps: float = 1e-5) -> np.ndarray:
        self.x, self.gain = rows(x), dense(gain)
        y, self.r = np.empty_like(self.x), np.empty(len(self.x), np.float32)
        _forward(self.x, self.gain, np.float32(eps), y, self.r)
        return y.reshape(x.shape)

    def backward(self, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        dx, dgain = np.empty_like(self.x), np.zeros_like(self.gain)
        _backward(rows(dy), self.x, self.gain, self.r, dx, dgain)
        return dx.reshape(dy.shape), dgain


@kernel
def _forward(
    x: np.ndarray, gain: np.ndarray, eps: np.float32, y: np.ndarray, scales: np.ndarray
) -> None:
    N, D = x.shape
    for i in range(N):
        squares = np.float32(0)
        for j in range(D):
            squares = accumulate(squares, x[i, j] * x[i, j])
        r = scales[i] = np.float32(1) / np.sqrt(squares / np.float32(D) + eps)
        for j in range(D):
            y[i, j] = gain[j] * (x[i, j] * r)


@kernel
def _backward(
    dy: np.ndarray,
    x: np.ndarray,
    gain: np.ndarray,
    scales: np.ndarray,
    dx: np.ndarray,
    dgain: np.ndarray,
) -> None:
    N, D = x.shape
    for i in range(N):
        r, mean_dn_n = scales[i], np.float32(0)
        for j in range(D):
            mean_dn_n = accumulate(mean_dn_n, dy[i, j] * gain[j] * (x[i, j] * r))
        mean_dn_n /= np.float32(D)
        for j in range(D):
            dx[i, j] = r * (dy[i, j] * gain[j] - x[i, j] * r * mean_dn_n)
        for j in range(D):
            dgain[j] += dy[i, j] * (x[i, j] * r)
