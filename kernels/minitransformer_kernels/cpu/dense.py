"""The affine map and the lookup table. BLAS does the products, and kernels the rest in place."""

from typing import Any

import numpy as np

from minitransformer_kernels.accumulation import Accumulating
from minitransformer_kernels.cpu.jit import dense, kernel, rows

__all__ = ["Embedding", "Linear", "LinearReLU", "Linears"]


class Linear:
    floor = np.float32(-np.inf)  # outputs are raised to this
    matmul: Any = staticmethod(np.matmul)

    def forward(self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        self.x, self.weight = rows(x), weight
        y = self.matmul(self.x, weight)
        _add_bias(y, dense(bias), self.floor)
        return y.reshape(*x.shape[:-1], -1)

    def backward(self, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        dbias = np.zeros(dy.shape[-1], np.float32)
        drows = self._before_bias(rows(dy), dbias)
        dx = self.matmul(drows, self.weight.T).reshape(*dy.shape[:-1], -1)
        return dx, self.matmul(self.x.T, drows), dbias

    def _before_bias(self, dy: np.ndarray, dbias: np.ndarray) -> np.ndarray:
        _sum_rows(dy, dbias)
        return dy


class LinearReLU(Linear):
    floor = np.float32(0)

    def forward(self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        self.y = super().forward(x, weight, bias)
        return self.y

    def _before_bias(self, dy: np.ndarray, dbias: np.ndarray) -> np.ndarray:
        gated = np.empty_like(dy)
        _gate_and_sum_rows(dy, rows(self.y), gated, dbias)
        return gated


class Linears:
    """A product for each weight."""

    matmul: Any = staticmethod(np.matmul)

    def forward(self, x: np.ndarray, *parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        self.x, self.weights = rows(x), parameters[::2]
        ys = [self.matmul(self.x, weight) for weight in self.weights]
        for y, bias in zip(ys, parameters[1::2], strict=True):
            _add_bias(y, dense(bias), Linear.floor)
        return tuple(y.reshape(*x.shape[:-1], -1) for y in ys)

    def backward(self, dys: tuple[np.ndarray | None, ...]) -> tuple[np.ndarray | None, ...]:
        dx: Any = None
        dparameters: list[Any] = []
        for dy, weight in zip(dys, self.weights, strict=True):
            if dy is None:
                dparameters += [None, None]
                continue
            drows, dbias = rows(dy), np.zeros(dy.shape[-1], np.float32)
            _sum_rows(drows, dbias)
            dparameters += [self.matmul(self.x.T, drows), dbias]
            share = self.matmul(drows, weight.T).reshape(*dy.shape[:-1], -1)
            dx = share if dx is None else np.add(dx, share, out=dx)
        return dx, *dparameters


@kernel
def _add_bias(y: np.ndarray, bias: np.ndarray, floor: np.float32) -> None:
    for n in range(y.shape[0]):
        for j in range(y.shape[1]):
            value = y[n, j] + bias[j]
            y[n, j] = floor if value < floor else value


@kernel
def _sum_rows(dy: np.ndarray, dbias: np.ndarray) -> None:
    for n in range(dy.shape[0]):
        for j in range(dy.shape[1]):
            dbias[j] += dy[n, j]


@kernel
def _gate_and_sum_rows(dy: np.ndarray, y: np.ndarray, gated: np.ndarray, dbias: np.ndarray) -> None:
    for n in range(dy.shape[0]):
        for j in range(dy.shape[1]):
            value = dy[n, j] * np.float32(y[n, j] > 0)
            gated[n, j] = value
            dbias[j] += value


class Embedding(Accumulating):
    def forward(self, table: np.ndarray, *, ids: np.ndarray, scale: float = 1.0) -> np.ndarray:
        self.shape, self.scale = table.shape, np.float32(scale)
        self.ids = ids.astype(np.int32, "C")  # a copy, because backward writes where they point
        y = table.take(self.ids, axis=0)
        y *= self.scale
        return y

    def backward(self, dy: np.ndarray) -> np.ndarray | None:
        dtable = self.total_or_zeros(0, np, self.shape)
        _scatter(dtable, self.ids.reshape(-1), rows(dy), self.scale)
        return self.not_yet_added(dtable)[0]


@kernel
def _scatter(dtable: np.ndarray, ids: np.ndarray, dy: np.ndarray, scale: np.float32) -> None:
    for n in range(dy.shape[0]):
        row = dtable[ids[n]]
        for j in range(dy.shape[1]):
            row[j] += scale * dy[n, j]
