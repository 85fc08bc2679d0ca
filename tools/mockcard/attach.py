"""Putting the mocks in place, in this process's memory. No installed file is changed.

The driver and cuBLAS are libraries of our own, from `build.py`. The CUDA runtime, CUB and Thrust
are linked into CuPy's modules, so their functions are found by offset as each module loads. From
14.3, CuPy reaches the runtime and the driver through cuda-bindings, which lists its functions.
"""

import atexit
import ctypes
import importlib
import json
from ctypes import c_char_p, c_void_p, py_object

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
    if module == "runtime" and "cudaMalloc" not in offsets:
        _install(_exports("cuda.bindings.cyruntime") | _exports("cuda.bindings.cydriver"))


def _exports(module: str) -> dict[str, int]:
    """The addresses of the C functions that a Cython module offers to others."""
    name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    unwrap = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsules = importlib.import_module(module).__pyx_capi__
    return {name: unwrap(capsule, name_of(capsule)) for name, capsule in capsules.items()}


@atexit.register
def _detach() -> None:
    """CuPy frees its memory as Python shuts down, when a callback can no longer run."""
    for place in _redirected:
        redirect(place, address_of(driver.mock_nothing))


for _library in driver, blas:
    _install({name: address_of(_library[name]) for name in MOCKS if hasattr(_library, name)})
