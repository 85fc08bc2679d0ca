import os

import mockcard
import numpy as np
import pytest
from minitransformer_kernels.cuda import gemm, launch

from minitransformer.backend import dispatch
from tests.cuda import cards


def _needs_card(request):
    return request.node.get_closest_marker("gpu") is not None


@pytest.fixture(scope="session")
def cubin_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _isolated(request, monkeypatch, cubin_cache):
    """No test reads the user's cache, or inherits another test's card."""
    if not (mockcard.is_active() and _needs_card(request)):  # the mock has its own cache
        monkeypatch.setenv("MINITRANSFORMER_CACHE", str(cubin_cache))
    dispatch._twins.cache_clear()
    yield
    dispatch._twins.cache_clear()
    launch._load.cache_clear()
    gemm._cublas.cache_clear()


@pytest.fixture
def shared_cubins(_isolated, monkeypatch):
    """Where the mock card has a home, use its cache, so that no kernel is compiled twice."""
    if home := os.environ.get("MOCKCARD_HOME"):
        monkeypatch.setenv("MINITRANSFORMER_CACHE", os.path.join(home, "cache", "minitransformer"))


@pytest.fixture
def card(request):
    """`cupy`, for a test marked `gpu`. A kernel that goes wrong fails the test that launched it."""
    assert _needs_card(request), "A test that takes `card` must be marked `gpu`."
    cupy, warnings = cards.open_card(), mockcard.COUNT["WARNING"]
    yield cupy
    try:
        cupy.cuda.Device().synchronize()
    finally:
        if mockcard.is_active():
            mockcard.clear_error()
    assert mockcard.COUNT["WARNING"] == warnings, "the mock card complained: see stderr"


@pytest.fixture
def unpooled(card):
    """`card`, with an allocation for each array, so that an access just past its end is caught.

    On the mock, `empty` then always gives NaN, so an entry that is never written shows too.
    """
    with card.cuda.using_allocator(None):
        yield card


@pytest.fixture(params=["emulator", pytest.param("card", marks=pytest.mark.gpu)])
def xp(request):
    """Runs a test twice. Given NumPy's arrays a kernel is emulated, and given CuPy's, compiled."""
    return np if request.param == "emulator" else request.getfixturevalue("unpooled")


@pytest.fixture
def launched(monkeypatch):
    """The name of the kernel, for each launch that Python has made."""
    names, start = [], launch.Kernel._launch
    monkeypatch.setattr(
        launch.Kernel, "_launch", lambda k, *a: names.append(k.name) or start(k, *a)
    )
    return names
