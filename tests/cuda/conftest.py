import os

import pytest
from minitransformer_kernels.cuda import gemm, launch

from minitransformer.backend import cuda_setup, twins
from tests.cuda import cards


def _needs_card(request):
    return request.node.get_closest_marker("gpu") is not None


@pytest.fixture(scope="session")
def cubin_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _isolated(request, monkeypatch, cubin_cache):
    """No test reads the user's cache, or inherits another test's card."""
    if not (os.environ.get("MOCKCARD") and _needs_card(request)):  # the mock has its own cache
        monkeypatch.setenv("MINITRANSFORMER_CACHE", str(cubin_cache))
    twins._twins.cache_clear()
    yield
    twins._twins.cache_clear()
    launch._load.cache_clear()
    gemm._cublas.cache_clear()


@pytest.fixture
def card(request, monkeypatch):
    """Makes the device "cuda" work, and gives its `cupy`. By default kernels are emulated."""
    kind = getattr(request, "param", "gpu" if _needs_card(request) else "emulator")
    if kind == "gpu":
        if problem := cuda_setup.card_problem():
            pytest.skip(problem)
        return pytest.importorskip("cupy")
    cards.skip_checks(monkeypatch)
    return cards.plug_in(monkeypatch, kind)


@pytest.fixture
def launched(card, monkeypatch):
    """The name of the kernel, for each launch that Python has made."""
    names, start = [], launch.Kernel._launch
    monkeypatch.setattr(
        launch.Kernel, "_launch", lambda k, *a: names.append(k.name) or start(k, *a)
    )
    return names
