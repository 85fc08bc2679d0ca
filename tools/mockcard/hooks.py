"""Declaring a Python function as the body of a C function, and reaching memory by its address."""

import ctypes
import os
import sys
import traceback
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import numpy as np

from mockcard import COUNT

# A mock's annotations are its C prototype. Arguments after the last that it names are ignored.
Int = Annotated[int, c_int]
Unsigned = Annotated[int, ctypes.c_uint]
Long = Annotated[int, ctypes.c_longlong]
Size = Annotated[int, c_size_t]
Pointer = Annotated[int, c_size_t]  # an address or a handle
Text = Annotated[bytes, ctypes.c_char_p]

LIBRARIES = Path(os.environ["MOCKCARD_LIB"])
driver = ctypes.CDLL(str(LIBRARIES / "libcuda.so.1"))
blas = ctypes.CDLL(str(next(LIBRARIES.glob("libcublas.so.*"))))
native_launches = ctypes.c_long.in_dll(driver, "mock_launches")

MOCKS: dict[str, int] = {}  # a C function's name, and the address of what runs in its place
_callbacks: list[Any] = []  # ctypes frees a callback that nothing refers to
_libc = ctypes.CDLL(None)


class Error(IntEnum):
    """The numbers are those of driver_types.h, which cuda.h shares."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    DEVICE_UNAVAILABLE = 46
    INVALID_IMAGE = 200
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_INVALIDATED = 901
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    UNKNOWN = 999


class Refusal(Exception):
    """Raised with a status, which the mocked function then returns."""


def mock(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Run the decorated function whenever one of these C functions is called."""

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        hints = get_type_hints(function, include_extras=True)
        types = [hint.__metadata__[0] for name, hint in hints.items() if name != "return"]
        for name in names:
            _callbacks.append(ctypes.CFUNCTYPE(c_int, *types)(_guarded(name, function)))
            MOCKS[name] = address_of(_callbacks[-1])
        return function

    return declare


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., int]:
    def call(*arguments: Any) -> int:
        COUNT[name] += 1
        try:
            return function(*arguments) or 0
        except Refusal as refusal:
            return refusal.args[0]
        except Exception:  # ctypes would return rubbish
            warn(traceback.format_exc())
            return Error.UNKNOWN

    return call


def native(function: str, *names: str) -> None:
    """Run a function of `native.c` whenever one of these C functions is called."""
    MOCKS.update(dict.fromkeys(names, address_of(driver[function])))


def redirect(start: int, target: int) -> None:
    """Overwrite a loaded function's first instructions with `mov r11, target; jmp r11`."""
    code = b"\x49\xbb" + target.to_bytes(8, "little") + b"\x41\xff\xe3"
    page, read_write_execute = start & ~4095, 7
    if _libc.mprotect(c_void_p(page), c_size_t(start + len(code) - page), read_write_execute):
        raise OSError("mockcard: this system does not let a process change its own code.")
    ctypes.memmove(start, code, len(code))


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def new_handle(out: int) -> int:
    """Write a fresh handle at `out`, and return it."""
    driver.mock_handle(c_void_p(out))
    return c_size_t.from_address(out).value


def put_int(at: int, value: int) -> None:
    c_int.from_address(at).value = value


def put_size(at: int, value: int) -> None:
    c_size_t.from_address(at).value = value


def view(at: int, count: int, dtype: Any = np.uint8) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(at), dtype)


def warn(text: str) -> None:
    COUNT["WARNING"] += 1
    print("mockcard:", text, file=sys.stderr)
