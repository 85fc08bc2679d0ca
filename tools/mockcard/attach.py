"""Putting the mocks in place, in this process's memory. No installed file is changed.

The driver and cuBLAS are libraries of our own, from `build.py`. The CUDA runtime, CUB and Thrust
are linked into CuPy's modules, so their functions are found by offset as each module loads.
"""

import atexit
import ctypes
import json

from mockcard import algorithms, cublas, device, kernels, memory, streams  # noqa: F401
from mockcard.hooks import LIBRARIES, MOCKS, address_of, blas, driver, native, redirect

if device.FAST:  # no Python under what a step calls, so that a clock sees only the caller's time
    native("mock_launch", "cuLaunchKernel", "cudaGraphLaunch", "cudaMemset", "cudaMemsetAsync")
    native("mock_launch", *(name for name in MOCKS if "gemm" in name.lower()))
    native("mock_copy", "cudaMemcpy", "cudaMemcpyAsync")
    native("mock_is_capturing", "cudaStreamIsCapturing")
    native("mock_nothing", "cudaDeviceSynchronize", "cudaStreamSynchronize")
    native("mock_nothing", "cudaEventRecord", "cudaEventQuery", "cudaEventSynchronize")
    native("mock_nothing", "cublasSetStream_v2", "cublasSetWorkspace_v2")

_redirected: list[int] = []


def _install(places: dict[str, int]) -> None:
    for name in places.keys() & MOCKS.keys():
        redirect(places[name], MOCKS[name])
        _redirected.append(places[name])


def attach(module: str, path: str) -> None:
    """Redirect the functions inside one of CuPy's extension modules, before it first runs."""
    offsets = json.loads((LIBRARIES / f"{module}.json").read_text())
    base = address_of(ctypes.CDLL(path)[f"PyInit_{module}"]) - offsets[f"PyInit_{module}"]
    # CUB and Thrust have their own copies of the runtime, which their mocks never reach.
    prefix = "cuda" if module == "runtime" else "_Z"
    _install({name: base + at for name, at in offsets.items() if name.startswith(prefix)})


@atexit.register
def _detach() -> None:
    """CuPy frees its memory as Python shuts down, when a callback can no longer run."""
    for place in _redirected:
        redirect(place, address_of(driver.mock_nothing))


for _library in driver, blas:
    _install({name: address_of(_library[name]) for name in MOCKS if hasattr(_library, name)})
