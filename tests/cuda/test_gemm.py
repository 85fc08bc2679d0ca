"""`gemm` through ctypes, into cuBLAS or the mock card's copy of it."""

import numpy as np
import pytest
from minitransformer_kernels.cuda import gemm as module
from minitransformer_kernels.cuda.gemm import gemm
from minitransformer_kernels.cuda.variants import numpy_dtype

from tests.cuda.cards import needs_mock, require
from tests.cuda.cases import normal

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["f32", "bf16", "fp16"])
@pytest.mark.parametrize("sizes", [(3, 5, 7), (1, 4, 2), (4, 1, 2), (4, 2, 1), (16, 8, 24)])
def test_every_layout_and_dtype(unpooled, precision, sizes):
    card = unpooled
    require(card, precision)
    (M, K, N), dtype = sizes, numpy_dtype(precision)
    a, b = np.round(normal(M, K)).astype(dtype), np.round(normal(K, N)).astype(dtype)
    want = a.astype(float) @ b.astype(float)  # whole numbers, so every dtype is exact
    for left in (card.asarray(a), card.asarray(a.T.copy()).T):
        for right in (card.asarray(b), card.asarray(b.T.copy()).T):
            got = gemm(left, right).get()
            assert got.dtype == dtype
            np.testing.assert_array_equal(got.astype(float), want)
            total = card.full((M + 1, N), 0.001, dtype=np.float32)
            gemm(left, right, total[1:], add=True)
            np.testing.assert_allclose(total.get() - 0.001, [[0] * N, *want], atol=1e-5)


def test_what_cublas_would_misread_is_refused(card):
    x = card.ones((4, 4), np.float32)
    with pytest.raises(ValueError, match="must be contiguous"):
        gemm(x[:, :2], x[:2])
    with pytest.raises(ValueError, match="Cannot multiply"):
        gemm(x, x[:2])
    with pytest.raises(ValueError, match="contiguous"):
        gemm(x, x, x.copy().T)
    with pytest.raises(TypeError, match="float16"):
        gemm(x, x, x.astype(np.float16))


@pytest.mark.parametrize(("status", "error"), [(3, MemoryError), (13, RuntimeError)])
def test_a_failure_in_cublas_is_raised(card, monkeypatch, status, error):
    library = module._cublas(card.cuda.Device().id)._library
    monkeypatch.setattr(library, "cublasGemmEx", lambda *arguments: status)
    with pytest.raises(error, match=f"cublasGemmEx failed with status {status}"):
        gemm(*[card.ones((2, 2), np.float32)] * 2)


@needs_mock
def test_the_mock_notices_an_undeclared_prototype(card, monkeypatch):
    monkeypatch.delitem(module._ARGUMENTS, "cublasSetWorkspace_v2")
    with pytest.raises(RuntimeError, match="cublasSetWorkspace_v2 failed"):
        gemm(*[card.ones((2, 2), np.float32)] * 2)
