"""Products with a weight that is not changing, as in decoding.

BLAS copies a weight into narrow panels for every product. A small model's products are so short
that this copying shows, so here it is done once. The bias, the residual sum and ReLU are applied
while the result is still in registers. A layer norm and the products that read it are one call,
because after each call a thread may have to wait for the GIL.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from minitransformer_kernels.cpu.jit import dense, helper, kernel
from minitransformer_kernels.cpu.norm import LayerNorm, normalise
from minitransformer_kernels.cpu.simd import (
    LANES,
    everywhere,
    multiply_add,
    pointers,
    processor_has,
)

__all__ = ["HEIGHT", "WIDTH", "Packed", "can_pack", "panels_of", "row_blocks"]

# A block of the result fills three quarters of the vector registers. The rest hold the factors.
HEIGHT, WIDTH = 6, 64 if processor_has("avx512f") else 16
_DEEPEST = 512  # inputs; with more, a panel leaves the nearest cache and BLAS is faster
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_NOTHING = np.empty((0, 0), np.float32)
_intrinsic: Any = extending.intrinsic  # callers leave out the first argument, `typing`


def can_pack(weight: np.ndarray, most: int) -> bool:
    """Other processors keep their BLAS, which on Apple's has matrix units that we cannot use."""
    return processor_has("fma") and len(weight) <= _DEEPEST and weight.size <= most


def panels_of(weight: np.ndarray) -> np.ndarray:
    """(I, O) as (panels, I, WIDTH), with zeros to fill the last panel."""
    depth, count = len(weight), -(-weight.shape[1] // WIDTH)
    room = np.empty(count * depth * WIDTH + LANES, np.float32)
    start = -room.ctypes.data // 4 % LANES  # so that no vector straddles two cache lines
    panels = room[start : start - LANES].reshape(count, depth, WIDTH)
    if missing := -weight.shape[1] % WIDTH:
        weight = np.pad(weight, ((0, 0), (0, missing)))
    panels[...] = weight.reshape(depth, count, WIDTH).swapaxes(0, 1)
    return panels


class Packed:
    """x @ weight + bias for rows x (N, I), and for each of G weights (I, O) and biases (O,).

    `norm` is the gain, bias and eps of a layer norm that x goes through first.
    """

    def __init__(self, weights: list[np.ndarray], biases: list[np.ndarray], norm: Any = ()) -> None:
        self.weights, self.biases, self.norm = weights, np.array(biases, np.float32), norm
        whole = weights[0].shape[1] % WIDTH == 0 and can_pack(weights[0], 2**17)
        self.panels = panels_of(np.hstack(weights)) if whole else None
        gain, shift, eps = norm or ([], [], 0)
        self._norm = dense(gain), dense(shift), np.float32(eps)

    def __call__(
        self, x: np.ndarray, onto: np.ndarray = _NOTHING, floor: float = -np.inf
    ) -> np.ndarray:
        """(G, N, O). Each result is added to `onto`, if that is given, and raised to `floor`."""
        x, onto, shape = dense(x), dense(onto), self.weights[0].shape
        if x.shape[1] != shape[0] or (onto.size and onto.shape != (len(x), shape[1])):
            raise ValueError(f"A weight {shape} does not fit {x.shape, onto.shape}.")
        y, least = np.empty((len(self.weights), len(x), shape[1]), np.float32), np.float32(floor)
        if self.panels is None:
            x = LayerNorm().forward(x, *self.norm[:2], eps=self.norm[2]) if self.norm else x
            for own, weight, bias in zip(y, self.weights, self.biases, strict=True):
                _finish(np.matmul(x, weight, out=own), bias, onto, least)
        else:
            room = np.empty((HEIGHT, shape[0]), np.float32), np.empty((HEIGHT, 2), np.float32)
            _product(y, x, self.panels, self.biases, onto, least, *self._norm, *room)
        return y


@kernel
def _finish(y: np.ndarray, bias: np.ndarray, onto: np.ndarray, floor: np.float32) -> None:
    for n in range(y.shape[0]):
        for j in range(y.shape[1] if onto.size else 0):
            y[n, j] += onto[n, j]
        for j in range(y.shape[1]):
            y[n, j] = floor if y[n, j] + bias[j] < floor else y[n, j] + bias[j]


@kernel
def _product(
    y: np.ndarray, x: np.ndarray, panels: np.ndarray, biases: np.ndarray, onto: np.ndarray,
    floor: np.float32, gain: np.ndarray, shift: np.ndarray, eps: np.float32, normed: np.ndarray,
    stats: np.ndarray,
) -> None:  # fmt: skip
    each = len(panels) // len(y)
    for top in range(0, len(x), HEIGHT):
        rows = x[top : top + HEIGHT]
        if gain.size:
            normalise(rows, gain, shift, eps, normed, stats)
            rows = normed[: len(rows)]
        for g in range(len(y)):
            own = panels[g * each : (g + 1) * each]
            row_blocks(y[g, top:], rows, own, biases[g], onto[top:], floor)


@helper
def row_blocks(
    y: np.ndarray, x: np.ndarray, panels: np.ndarray, bias: np.ndarray, onto: np.ndarray,
    floor: np.float32,
) -> None:  # fmt: skip
    """The first HEIGHT rows of y, or as many as x has."""
    (rows, depth), pitch, add = x.shape, y.shape[1], len(onto) > 0
    for p in range(len(panels)):
        _block(y, x, panels[p], bias, onto, p * WIDTH, pitch, rows, depth, add, floor)


@_intrinsic
def _block(
    typing: Any, y: Any, x: Any, panel: Any, bias: Any, onto: Any, left: Any, pitch: Any,
    rows: Any, depth: Any, add: Any, floor: Any,
) -> Any:  # fmt: skip
    """HEIGHT rows of y, at the WIDTH columns from `left`. If x has fewer, its last is repeated.

    The loops over rows and columns run while compiling, and leave the sums in registers.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        y, x, panel, bias, onto = (
            pointers(context, builder, signature.args[i], args[i], to)
            for i, to in enumerate((_FLOATS, _FLOATS.element, _FLOATS, _FLOATS, _FLOATS))
        )
        left, pitch, rows, depth, add, floor = args[5:]
        n, times, columns = depth.type, builder.mul, range(0, WIDTH, LANES)
        row = [
            builder.select(builder.icmp_signed("<", n(i), rows), n(i), builder.sub(rows, n(1)))
            for i in range(HEIGHT)
        ]
        sums = {
            (i, j): cgutils.alloca_once_value(builder, builder.load(bias(left, n(j)), align=4))
            for i, j in product(range(HEIGHT), columns)
        }
        with builder.if_then(add):
            for (i, j), total in sums.items():
                more = builder.load(onto(times(row[i], pitch), left, n(j)), align=4)
                builder.store(builder.fadd(builder.load(total), more), total)
        with cgutils.for_range(builder, depth) as loop:
            k = loop.index
            line = {j: builder.load(panel(times(k, n(WIDTH)), n(j)), align=4) for j in columns}
            for i in range(HEIGHT):
                factor = everywhere(builder, builder.load(x(times(row[i], depth), k)))
                for j in columns:
                    terms = factor, line[j], builder.load(sums[i, j])
                    builder.store(multiply_add(builder, *terms), sums[i, j])
        floor = everywhere(builder, floor)
        for (i, j), place in sums.items():
            total = builder.load(place)
            total = builder.select(builder.fcmp_ordered("<", total, floor), floor, total)
            builder.store(total, y(times(row[i], pitch), left, n(j)), align=4)

    form = y, x, panel, bias, onto, *[types.intp] * 4, types.boolean, types.float32
    return types.void(*form), build
