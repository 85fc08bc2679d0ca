"""GELU and SwiGLU, a thread for each vector. Given dy, a kernel does the backward pass instead."""

import math

from numpy import float32

from minitransformer_kernels.cuda.language import (
    ONE,
    ZERO,
    Array,
    Float,
    Int,
    MaybeReals,
    Reals,
    cuda,
    given,
)
from minitransformer_kernels.cuda.launch import empty, kernel_variants
from minitransformer_kernels.cuda.rows import THREADS, as_rows, from_rows, vector_blocks
from minitransformer_kernels.cuda.variants import DTYPES
from minitransformer_kernels.cuda.vectors import VECTOR, clear, load, store

__all__ = ["GELU", "SwiGLU"]

_HALF, _ROOT_HALF, _PEAK = float32(0.5), float32(0.5**0.5), float32((2 * math.pi) ** -0.5)
_LINEAR, _CUBIC = (float32(2 * math.sqrt(2 / math.pi) * c) for c in (1, 0.044715))


@cuda.jit(device=True)
def _sigmoid(x: Float) -> Float:
    e = float32(math.exp(-abs(x)))
    return (ONE if x >= ZERO else e) / (ONE + e)


@cuda.jit(device=True)
def _share(x: Float, tanh: int) -> tuple[Float, Float]:
    """GELU's P(x), and its slope."""
    if tanh:
        P = _sigmoid(x * (_LINEAR + _CUBIC * x * x))  # (1 + tanh(u)) / 2 is sigmoid(2u)
        return P, P * (ONE - P) * (_LINEAR + float32(3) * _CUBIC * x * x)
    return _HALF + _HALF * math.erf(x * _ROOT_HALF), _PEAK * math.exp(-_HALF * x * x)


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _gelu(x: Reals, dy: MaybeReals, out: Reals, tanh: Int, size: Int) -> None:
    values, d = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    at = cuda.grid(1) * VECTOR
    if at >= size:
        return
    load(values, x, at)
    clear(d)
    if given(dy):
        load(d, dy, at)
    for j in range(VECTOR):
        P, slope = _share(values[j], tanh)
        values[j] = d[j] * (P + values[j] * slope) if given(dy) else values[j] * P
    store(out, at, values)


@kernel_variants(block=(THREADS,), dtype=DTYPES)
def _swiglu(
    gate: Reals,
    value: Reals,
    dy: MaybeReals,
    out: Reals,  # y, or with dy, dvalue
    dgate: MaybeReals,
    size: Int,
) -> None:
    g, v = cuda.local.array(VECTOR, float32), cuda.local.array(VECTOR, float32)
    d = cuda.local.array(VECTOR, float32)
    at = cuda.grid(1) * VECTOR
    if at >= size:
        return
    load(g, gate, at)
    load(v, value, at)
    load(d, dy if given(dy) else value, at)  # y and dvalue are both gate * s times something
    for j in range(VECTOR):
        s = _sigmoid(g[j])
        v[j] *= d[j] * s * (ONE + g[j] * (ONE - s))
        d[j] *= g[j] * s
    store(out, at, d)
    if given(dgate):
        store(dgate, at, v)


class GELU:
    def forward(self, x: Array, *, tanh: bool = False) -> Array:
        self.x, self.tanh = as_rows(x), tanh
        return self._run(None, x.shape)

    def backward(self, dy: Array) -> Array:
        return self._run(as_rows(dy, self.x.dtype), dy.shape)

    def _run(self, dy: Array, shape: tuple[int, ...]) -> Array:
        out = empty(self.x, dtype=self.x.dtype)
        _gelu(out.dtype)[vector_blocks(out)](self.x, dy, out, self.tanh, out.size)
        return from_rows(out, shape)


class SwiGLU:
    def forward(self, gate: Array, value: Array) -> Array:
        self.inputs = as_rows(gate), as_rows(value)
        y = empty(self.inputs[0], dtype=gate.dtype)
        _swiglu(y.dtype)[vector_blocks(y)](*self.inputs, None, y, None, y.size)
        return from_rows(y, gate.shape)

    def backward(self, dy: Array) -> tuple[Array, Array]:
        dgate, dvalue = (empty(x, dtype=x.dtype) for x in self.inputs)
        launch = _swiglu(dgate.dtype)[vector_blocks(dgate)]
        launch(*self.inputs, as_rows(dy, dgate.dtype), dvalue, dgate, dgate.size)
        return from_rows(dgate, dy.shape), from_rows(dvalue, dy.shape)
