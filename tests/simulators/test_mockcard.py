"""The mock card keeps a driver's rules, and counts what it is given."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import mockcard
import numpy as np
import pytest
from minitransformer_kernels.cuda import KERNELS
from minitransformer_kernels.cuda import gemm as gemm_module
from minitransformer_kernels.cuda.gemm import gemm

from tests.cuda.cards import needs_mock, open_card

pytestmark = [pytest.mark.gpu, needs_mock]
RUN = Path(mockcard.__file__).with_name("run")


@pytest.fixture
def cupy():
    """Not `card`, which fails a test that makes the mock complain."""
    yield open_card()
    gemm_module._cublas.cache_clear()
    mockcard.clear_error()


def _capture(cupy, work, non_blocking=True, **mode):
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture(**mode)
        try:
            work()
        finally:
            graph = stream.end_capture()
    return graph


def _peek(array):
    """What the card's memory holds now, without waiting."""
    return np.frombuffer(ctypes.string_at(array.data.ptr, array.nbytes), array.dtype).tolist()


def test_work_runs_only_when_the_host_waits(cupy):
    x = cupy.zeros(1)
    cupy.cuda.Device().synchronize()
    x += 1
    assert _peek(x) == [0]
    assert x.tolist() == _peek(x) == [1]


_REFUSED = {
    "float": lambda cupy, x: float(x[0]),
    "get": lambda cupy, x: x.get(),
    "mask": lambda cupy, x: x[x > 1],
    "nonzero": lambda cupy, x: cupy.nonzero(x),
    "upload": lambda cupy, x: cupy.asarray(np.ones(3)),
    "host index": lambda cupy, x: x[np.array([0, 1])],
    "matmul": lambda cupy, x: cupy.outer(x, x) @ cupy.outer(x, x),
    "wait for the card": lambda cupy, x: cupy.cuda.Device().synchronize(),
    "wait for the stream": lambda cupy, x: cupy.cuda.get_current_stream().synchronize(),
    "wait for an event": lambda cupy, x: cupy.cuda.get_current_stream().record().synchronize(),
    "a new cuBLAS handle": lambda cupy, x: gemm_module._Cublas(),
}


@pytest.mark.parametrize("name", _REFUSED)
def test_a_capture_refuses(cupy, name):
    x = cupy.arange(3, dtype=np.float32)
    _REFUSED[name](cupy, x)
    with pytest.raises(RuntimeError, match=r"(?i)captur|cublasCreate"):
        _capture(cupy, lambda: _REFUSED[name](cupy, x))


def test_a_blocking_capture_refuses_the_default_stream_and_a_strict_one_an_allocation(cupy):
    x = cupy.zeros(3)
    with pytest.raises(RuntimeError, match="Invalidated"):
        _capture(cupy, lambda: x.data.memset_async(0, 8, cupy.cuda.Stream.null), non_blocking=False)
    with pytest.raises(RuntimeError, match="Invalidated"):
        _capture(cupy, lambda: cupy.cuda.Memory(8), mode=cupy.cuda.runtime.streamCaptureModeGlobal)


def test_a_captured_product_needs_a_workspace(cupy, monkeypatch):
    x = cupy.ones((2, 2), np.float32)
    out = gemm(x, x)
    monkeypatch.setattr(gemm_module._cublas(0)._library, "cublasSetWorkspace_v2", lambda *_: 0)
    with pytest.raises(RuntimeError, match="cublasGemmEx failed"):
        _capture(cupy, lambda: gemm(x, x, out))


def test_a_graph_freezes_scalars_and_addresses_but_not_contents(cupy):
    x, scalars = cupy.ones(1), [2.0]
    graph = _capture(cupy, lambda: cupy.multiply(x, scalars[0], out=x))
    assert x.tolist() == [1]  # capturing computes nothing
    scalars[0], x[0] = 100.0, 5
    graph.launch()
    graph.launch()
    assert x.tolist() == [20]


_USES = {
    "kernel": lambda x: x.__iadd__(1),
    "memset": lambda x: x.fill(0),
    "product": lambda x: gemm(x[:1], x, x[1:]),
}


@pytest.mark.parametrize("name", _USES)
def test_a_graph_that_uses_freed_memory_fails(cupy, name):
    with cupy.cuda.using_allocator(None):
        arrays = [cupy.ones((2, 2), np.float32)]
        _USES[name](arrays[0])
        graph = _capture(cupy, lambda: _USES[name](arrays[0]))
        arrays.clear()
        arrays.append(cupy.ones((2, 2), np.float32))  # which must not get the same address
    graph.launch()
    with pytest.raises(RuntimeError, match="IllegalAddress"):
        cupy.cuda.Device().synchronize()


def test_unpooled_arrays_start_as_nan_and_end_exactly(cupy):
    with cupy.cuda.using_allocator(None):
        arrays = [cupy.empty(8, np.float32) for _ in range(5)]
    assert np.isnan(arrays[0].get()).all()
    KERNELS["adam"][1](*arrays, 9)
    with pytest.raises(RuntimeError, match="IllegalAddress"):
        cupy.cuda.Device().synchronize()


_COUNTED = """
import cupy, mockcard
from minitransformer_kernels.cuda.gemm import gemm
x, y = cupy.ones((2, 2), "f4"), cupy.ones((2, 2), "f4")
gemm(x, x, y)
before = mockcard.launches()
with cupy.cuda.Stream(non_blocking=True) as stream:
    stream.begin_capture()
    x += 1
    gemm(x, x, y)
    graph = stream.end_capture()
graph.launch()
x.fill(0)
x[...] = y
print(x.get().sum(), mockcard.launches() - before, mockcard.COUNT["launch"] - before)
"""


@pytest.mark.parametrize(("null", "total"), [("", 32), ("1", 0), ("fast", 0)])
def test_every_mode_counts_each_launch(null, total):
    """A kernel, a product, a graph, a memset, a copy within the card and one from it."""
    environment = os.environ | {"MOCKCARD_NULL": null, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", _COUNTED], env=environment, text=True)
    got, launches, in_python = map(float, output.split())
    assert (got, launches) == (total, 6)
    assert in_python <= 0 if null == "fast" else in_python == 6


def test_processes_that_start_together_share_the_first_build(tmp_path):
    command = [RUN, sys.executable, sys.executable, "-c", "import cupy; cupy.empty(1)"]
    environment = os.environ | {"MOCKCARD_HOME": str(tmp_path)}
    jobs = [subprocess.Popen(command, env=environment) for _ in range(3)]
    assert [job.wait() for job in jobs] == [0] * 3
    assert len(list(tmp_path.glob("lib-*"))) == 1
