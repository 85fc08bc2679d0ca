"""Which card is played, and the calls that describe it."""

import ctypes
import os
from ctypes import c_size_t, c_void_p

from mockcard.hooks import Error, Int, Pointer, driver, mock, native, put_int, put_size

CAPABILITY = int(os.environ["MOCKCARD"])
MEMORY = int(float(os.environ.get("MOCKCARD_GB", 15 if CAPABILITY == 75 else 79)) * 2**30)
EXCLUSIVE = bool(os.environ.get("MOCKCARD_EXCLUSIVE"))
NULL = bool(os.environ.get("MOCKCARD_NULL"))  # no work is run
FAST = os.environ.get("MOCKCARD_NULL") == "fast"
USUAL_SHARED = 48 * 1024  # bytes a block, unless its kernel asks for more
MOST_SHARED = {70: 96, 75: 64, 80: 163, 90: 227}.get(CAPABILITY, 99) * 1024
MOST_THREADS = 1024
_PROCESSORS = 132
_ATTRIBUTES = {  # by enum cudaDeviceAttr
    1: MOST_THREADS,
    8: USUAL_SHARED,
    10: 32,  # a warp's threads
    16: _PROCESSORS,
    20: 3 if EXCLUSIVE else 0,  # the compute mode
    75: CAPABILITY // 10,
    76: CAPABILITY % 10,
    97: MOST_SHARED,
}
_ERROR_NAMES = {e: ctypes.create_string_buffer(f"CUDA_ERROR_{e.name}".encode()) for e in Error}

native("mock_nothing", "cudaSetDevice", "cudaGetLastError", "cuCtxSetCurrent")
native("mock_zero", "cudaGetDevice", "cuCtxGetDevice")
native("mock_context", "cuCtxGetCurrent")
native("cuDriverGetVersion", "cudaDriverGetVersion")


@mock("cudaGetDeviceCount")
def _count(out: Pointer) -> None:
    put_int(out, 1)


@mock("cudaDeviceGetAttribute")
def _attribute(out: Pointer, attribute: Int) -> None:
    put_int(out, _ATTRIBUTES.get(attribute, 0))


@mock("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2")
def _properties(out: Pointer) -> None:
    driver.mock_describe(c_void_p(out), CAPABILITY, c_size_t(MEMORY), _PROCESSORS)


@mock("cuGetErrorName", "cuGetErrorString")
def _error_name(error: Int, out: Pointer) -> None:
    put_size(out, ctypes.addressof(_ERROR_NAMES.get(error, _ERROR_NAMES[Error.UNKNOWN])))
