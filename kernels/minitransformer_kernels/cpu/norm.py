"""Layer norm a row at a time, so that each row is read from memory once."""

from typing import Any

import numpy as np

from minitransformer_kernels.cpu.dropout import Residual
from minitransformer_kernels.cpu.jit import dense, kernel, rows
from minitransformer_kernels.cpu.simd import accumulate

__all__ = ["LayerNorm", "ResidualNorm", "normalise"]


class LayerNorm:
    def forward(
        self, x: np.ndarray, gain: np.ndarray, bias: np.ndarray, *, eps: float = 1e-5
    ) -> np.ndarray:
        self.x, self.gain = rows(x), dense(gain)
        self.stats = np.empty((len(self.x), 2), np.float32)  # each row's mean and r
        y = np.empty_like(self.x)
        normalise(self.x, self.gain, dense(bias), np.float32(eps), y, self.stats)
        return y.reshape(x.shape)

    def backward(self, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        dx, D = np.empty_like(self.x), len(self.gain)
        dgain, dbias = np.zeros(D, np.float32), np.zeros(D, np.float32)
        _backward(rows(dy), self.x, self.gain, self.stats, dx, dgain, dbias)
        return dx.reshape(dy.shape), dgain, dbias


class ResidualNorm:
    def forward(
        self,
        x: np.ndarray,
        update: np.ndarray,
        gain: np.ndarray,
        bias: np.ndarray,
        *,
        noise: Any,
        eps: float = 1e-5,
    ) -> np.ndarray:
        self.add, self.norm = Residual(), LayerNorm()
        return self.norm.forward(self.add.forward(x, update, noise=noise), gain, bias, eps=eps)

    def backward(self, dy: np.ndarray) -> tuple[np.ndarray, ...]:
        dsum, dgain, dbias = self.norm.backward(dy)
        return *self.add.backward(dsum), dgain, dbias


@kernel
def normalise(
    x: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    eps: np.float32,
    y: np.ndarray,
    stats: np.ndarray,
) -> None:
    N, D = x.shape
    for i in range(N):
        mean = variance = np.float32(0)
        for j in range(D):
            mean = accumulate(mean, x[i, j])
        mean /= np.float32(D)
        for j in range(D):  # a second pass: mean(x^2) - mean^2 would cancel badly
            variance = accumulate(variance, (x[i, j] - mean) * (x[i, j] - mean))
        r = np.float32(1) / np.sqrt(variance / np.float32(D) + eps)
        for j in range(D):
            y[i, j] = gain[j] * ((x[i, j] - mean) * r) + bias[j]
        stats[i, 0], stats[i, 1] = mean, r


@kernel
def _backward(
    dy: np.ndarray,
    x: np.ndarray,
    gain: np.ndarray,
    stats: np.ndarray,
    dx: np.ndarray,
    dgain: np.ndarray,
    dbias: np.ndarray,
) -> None:
    N, D = x.shape
    for i in range(N):
        mean, r = stats[i, 0], stats[i, 1]
        mean_dn = mean_dn_n = np.float32(0)
        for j in range(D):
            dn = dy[i, j] * gain[j]
            mean_dn = accumulate(mean_dn, dn)
            mean_dn_n = accumulate(mean_dn_n, dn * ((x[i, j] - mean) * r))
        mean_dn /= np.float32(D)
        mean_dn_n /= np.float32(D)
        for j in range(D):
            dx[i, j] = r * (dy[i, j] * gain[j] - mean_dn - (x[i, j] - mean) * r * mean_dn_n)
        for j in range(D):
            dgain[j] += dy[i, j] * ((x[i, j] - mean) * r)
            dbias[j] += dy[i, j]
