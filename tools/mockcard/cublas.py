"""cuBLAS's matrix products, in NumPy. A matrix is an address, and is stored column by column."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mockcard import streams
from mockcard.device import CAPABILITY
from mockcard.hooks import (
    Int,
    Long,
    Pointer,
    Refusal,
    Size,
    mock,
    native,
    new_handle,
    put_int,
    view,
)
from mockcard.memory import is_on_card, on_card

# The numbers are those of cublas_api.h and library_types.h.
_NOT_INITIALIZED, _INVALID_VALUE, _NOT_SUPPORTED = 1, 7, 15
_F32, _F64, _FP16, _BF16 = 0, 1, 2, 14
_SUM_IN_F32, _SUM_IN_F64 = (68, 77, _F32), (70, _F64)  # a compute type, or as of old a data type
_ALGORITHMS = -1, 99  # the defaults
_MATH_FLAG = 16


@dataclass
class Handle:
    stream: int = streams.DEFAULT_STREAM
    has_workspace: bool = False


class Matrix(NamedTuple):
    address: int
    kind: int
    leading: int  # entry (i, j) is at i + j * leading
    flip: int = 0
    stride: int | None = 0  # to the batch's next matrix. With None, `address` is a list of theirs.

    @property
    def dtype(self) -> np.dtype:
        if self.kind == _BF16:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype({_F32: "f4", _F64: "f8", _FP16: "f2"}[self.kind])

    def read(self, index: int, rows: int, columns: int) -> np.ndarray:
        """Matrix `index` of the batch, as `rows` by `columns` once it is flipped."""
        (height, width), dtype = (columns, rows) if self.flip else (rows, columns), self.dtype
        size = dtype.itemsize
        if self.stride is None:
            start = int(on_card(self.address, index + 1, "u8")[index])
        else:
            start = self.address + index * self.stride * size
        memory = on_card(start, ((width - 1) * self.leading + height) * size)
        stored = np.ndarray((height, width), dtype, memory, strides=(size, self.leading * size))
        return stored.T if self.flip else stored


_handles: dict[int, Handle] = {}

native("mock_nothing", "cublasDestroy_v2", "cublasSetPointerMode_v2")


def _known(handle: int) -> Handle:
    if handle not in _handles:
        raise Refusal(_NOT_INITIALIZED)
    return _handles[handle]


@mock("cublasCreate_v2")
def _create(out: Pointer) -> None:
    if streams.captures:  # it allocates and waits
        raise Refusal(_NOT_INITIALIZED)
    _handles[new_handle(out)] = Handle()


@mock("cublasSetStream_v2")
def _set_stream(handle: Pointer, stream: Pointer) -> None:
    _known(handle).stream, _known(handle).has_workspace = stream, False


@mock("cublasSetWorkspace_v2")
def _set_workspace(handle: Pointer, at: Pointer, size: Size) -> None:
    state = _known(handle)
    if at % 256 or not is_on_card(at, size):
        raise Refusal(_INVALID_VALUE)
    state.has_workspace = True


@mock("cublasSetMathMode")
def _set_math_mode(handle: Pointer, mode: Int) -> int:
    _known(handle)
    return 0 if 0 <= mode & ~_MATH_FLAG <= 3 else _INVALID_VALUE


@mock("cublasGetMathMode", "cublasGetPointerMode_v2")
def _get_mode(handle: Pointer, out: Pointer) -> None:
    put_int(out, 0)


@mock("cublasGetVersion_v2")
def _version(handle: Pointer, out: Pointer) -> None:
    put_int(out, 130000)


def _multiply(
    handle: int, sizes: tuple[int, int, int], alpha: int, beta: int, *abc: Matrix, batch: int = 1
) -> None:
    """C (m, n) = alpha * A (m, k) @ B (k, n) + beta * C. With beta = 0, C is not read."""
    state, (m, n, k), (A, B, C) = _known(handle), sizes, abc
    heights = k if A.flip else m, n if B.flip else k, m
    for matrix, height in zip(abc, heights, strict=True):
        if matrix.leading < max(1, height) or matrix.flip not in (0, 1, 2):
            raise Refusal(_INVALID_VALUE)
    widened = C.kind == _F32 and A.kind in (_FP16, _BF16)
    if A.kind != B.kind or not (C.kind == A.kind or widened):
        raise Refusal(_NOT_SUPPORTED)
    if A.kind == _BF16 and CAPABILITY < 80:
        raise Refusal(_NOT_SUPPORTED)
    if state.stream in streams.captures and not state.has_workspace:
        raise Refusal(_NOT_SUPPORTED)  # stricter than cuBLAS, which would allocate inside the graph
    wide = np.float64 if C.kind == _F64 else np.float32
    times, keep = view(alpha, 1, wide)[0], view(beta, 1, wide)[0]  # now: a graph freezes them

    @np.errstate(all="ignore")  # a card overflows in silence
    def work() -> None:
        for i in range(batch):
            a, b, c = A.read(i, m, k), B.read(i, k, n), C.read(i, m, n)
            product = times * (a.astype(wide) @ b.astype(wide))
            c[...] = product + keep * c.astype(wide) if keep else product

    streams.enqueue(state.stream, work)


def _require_wide_sums(kind: int, compute: int, algorithm: int) -> None:
    sums = _SUM_IN_F64 if kind == _F64 else _SUM_IN_F32
    if compute not in sums or algorithm not in _ALGORITHMS:
        raise Refusal(_NOT_SUPPORTED)


# The prototypes have a line for the shape, and one for each matrix.
# fmt: off
@mock("cublasGemmStridedBatchedEx")
def _strided(
    handle: Pointer, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int,
    alpha: Pointer, a: Pointer, a_kind: Int, lda: Int, a_stride: Long,
    b: Pointer, b_kind: Int, ldb: Int, b_stride: Long,
    beta: Pointer, c: Pointer, c_kind: Int, ldc: Int, c_stride: Long,
    batch: Int, compute: Int, algorithm: Int,
) -> None:
    _require_wide_sums(c_kind, compute, algorithm)
    A, B = Matrix(a, a_kind, lda, flip_a, a_stride), Matrix(b, b_kind, ldb, flip_b, b_stride)
    C = Matrix(c, c_kind, ldc, stride=c_stride)
    _multiply(handle, (m, n, k), alpha, beta, A, B, C, batch=batch)


@mock("cublasGemmEx")
def _gemm(
    handle: Pointer, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int,
    alpha: Pointer, a: Pointer, a_kind: Int, lda: Int,
    b: Pointer, b_kind: Int, ldb: Int,
    beta: Pointer, c: Pointer, c_kind: Int, ldc: Int,
    compute: Int, algorithm: Int,
) -> None:
    _require_wide_sums(c_kind, compute, algorithm)
    A, B = Matrix(a, a_kind, lda, flip_a), Matrix(b, b_kind, ldb, flip_b)
    _multiply(handle, (m, n, k), alpha, beta, A, B, Matrix(c, c_kind, ldc))


@mock("cublasSgemmEx")
def _sgemm(
    handle: Pointer, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int,
    alpha: Pointer, a: Pointer, a_kind: Int, lda: Int,
    b: Pointer, b_kind: Int, ldb: Int,
    beta: Pointer, c: Pointer, c_kind: Int, ldc: Int,
) -> None:
    A, B = Matrix(a, a_kind, lda, flip_a), Matrix(b, b_kind, ldb, flip_b)
    _multiply(handle, (m, n, k), alpha, beta, A, B, Matrix(c, c_kind, ldc))


def _declare(letter: str, kind: int) -> None:
    """The older functions, whose names give the type."""

    @mock(f"cublas{letter}gemm_v2")
    def single(
        handle: Pointer, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int,
        alpha: Pointer, a: Pointer, lda: Int,
        b: Pointer, ldb: Int,
        beta: Pointer, c: Pointer, ldc: Int,
    ) -> None:
        A, B = Matrix(a, kind, lda, flip_a), Matrix(b, kind, ldb, flip_b)
        _multiply(handle, (m, n, k), alpha, beta, A, B, Matrix(c, kind, ldc))

    @mock(f"cublas{letter}gemmBatched")
    def batched(
        handle: Pointer, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int,
        alpha: Pointer, a_list: Pointer, lda: Int,
        b_list: Pointer, ldb: Int,
        beta: Pointer, c_list: Pointer, ldc: Int,
        batch: Int,
    ) -> None:
        A = Matrix(a_list, kind, lda, flip_a, stride=None)
        B = Matrix(b_list, kind, ldb, flip_b, stride=None)
        C = Matrix(c_list, kind, ldc, stride=None)
        _multiply(handle, (m, n, k), alpha, beta, A, B, C, batch=batch)
# fmt: on


_declare("S", _F32)
_declare("D", _F64)
