"""The reductions, scans and sorts that CuPy takes from CUB and Thrust, in NumPy.

The wheel has them as machine code only. The names are those of CuPy's C++ wrappers, mangled.
"""

import math

import numpy as np

from mockcard.hooks import Int, Pointer, mock, view
from mockcard.memory import on_card
from mockcard.streams import enqueue

# In the order of CuPy's own enums.
_DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "?"]
_OPS = [np.sum, np.min, np.max, np.argmin, np.argmax, np.cumsum, np.cumprod, np.prod]


@mock(
    "_Z34cub_device_scan_get_workspace_sizePvS_iP11CUstream_stii",
    "_Z36cub_device_reduce_get_workspace_sizePvS_iP11CUstream_stii",
    "_Z46cub_device_segmented_reduce_get_workspace_sizePvS_iiP11CUstream_stii",
)
def _workspace_size() -> int:
    return 256


def _along_rows(x: int, y: int, shape: tuple[int, int], stream: int, op: int, kind: int) -> None:
    @np.errstate(all="ignore")
    def work() -> None:
        result = _OPS[op](on_card(x, math.prod(shape), _DTYPES[kind]).reshape(shape), axis=1)
        dtype = "i4" if _OPS[op] in (np.argmin, np.argmax) else _DTYPES[kind]
        np.copyto(on_card(y, result.size, dtype), result.ravel(), "unsafe")

    enqueue(stream, work)


@mock(
    "_Z17cub_device_reducePvRmS_S_iP11CUstream_stii",
    "_Z15cub_device_scanPvRmS_S_iP11CUstream_stii",
)
def _reduce_or_scan(
    workspace: Pointer,
    workspace_size: Pointer,
    x: Pointer,
    y: Pointer,
    size: Int,
    stream: Pointer,
    op: Int,
    kind: Int,
) -> None:
    _along_rows(x, y, (1, size), stream, op, kind)


@mock("_Z27cub_device_segmented_reducePvRmS_S_iiP11CUstream_stii")
def _reduce_rows(
    workspace: Pointer,
    workspace_size: Pointer,
    x: Pointer,
    y: Pointer,
    rows: Int,
    width: Int,
    stream: Pointer,
    op: Int,
    kind: Int,
) -> None:
    _along_rows(x, y, (rows, width), stream, op, kind)


def _shape(vector: int) -> list[int]:
    first, end = view(vector, 2, "u8").tolist()  # how a std::vector begins
    return view(first, (end - first) // 8, "i8").tolist()


@mock("_Z11thrust_sortiPvPmRKSt6vectorIlSaIlEElS_")
def _sort(kind: Int, x: Pointer, keys: Pointer, shape_vector: Pointer, stream: Pointer) -> None:
    if math.prod(shape := _shape(shape_vector)):
        enqueue(stream, lambda: on_card(x, math.prod(shape), _DTYPES[kind]).reshape(shape).sort())


@mock("_Z14thrust_argsortiPmPvS0_RKSt6vectorIlSaIlEElS0_")
def _argsort(
    kind: Int, out: Pointer, x: Pointer, keys: Pointer, shape_vector: Pointer, stream: Pointer
) -> None:
    shape = _shape(shape_vector)

    def work() -> None:
        values = on_card(x, math.prod(shape), _DTYPES[kind]).reshape(shape)
        on_card(out, values.size, "i8")[:] = np.argsort(values, kind="stable").ravel()

    if math.prod(shape):
        enqueue(stream, work)
