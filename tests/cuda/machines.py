"""Made-up machines, for testing decisions: a driver, packages, and a card that computes nothing."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np

from minitransformer.backend import dispatch
from minitransformer.hardware import cuda_setup, devices, first_use, gpu

GOOD = {
    "cupy-cuda13x": "14.2.0",
    "numba-cuda": "0.30.4",
    "cuda-core": "1.2.2",
    "cuda-bindings": "13.0.3",
    "nvidia-nvvm": "13.0.88",
    "nvidia-nvjitlink": "13.5.79",
    "numpy": "2.1.2",
    "ml_dtypes": "0.5.0",
}
GOOD_12 = {
    "cupy-cuda12x": "14.2.0",
    "numba-cuda": "0.30.4",
    "cuda-core": "1.2.2",
    "cuda-bindings": "12.9.4",
    "nvidia-cuda-nvcc-cu12": "12.8.93",
    "nvidia-nvjitlink-cu12": "12.8.93",
    "numpy": "2.1.2",
    "ml_dtypes": "0.5.0",
}
CRASH, MISMATCH = first_use._Failure("it crashed"), first_use._Failure("it went wrong", True)


class Uploaded(Exception):
    """Ends a test at the first array that is sent to the card."""


class Machine:
    """`events` lists the checks that ran, and "open" for every call that would make a context.

    Its `cupy` has nothing but those calls and the few that make none, so any other fails.
    """

    def __init__(
        self, patch, folder, driver=(13, 0), packages=GOOD, arch=90, exclusive=False, cards=1
    ):
        self.events, self.plans, self.failures = [], [], {}
        self.packages, self.name, self.error, self.current = dict(packages), b"Toy", None, 0
        self._patch, self._arch, self._cards = patch, arch, cards
        runtime = SimpleNamespace(
            getDevice=lambda: self.current,
            getDeviceCount=lambda: cards,
            getDeviceProperties=self._properties,
            deviceGetAttribute=lambda which, _: {20: 3 * exclusive}[which],
        )
        cupy = SimpleNamespace(
            __spec__=ModuleSpec("cupy", None),
            cuda=SimpleNamespace(runtime=runtime, Device=self._device),
            ndarray=type("ndarray", (), {}),
            ones=self._ones,
            asarray=self._upload,
        )
        present = any(name.startswith("cupy") for name in packages)
        patch.setitem(sys.modules, "cupy", cupy if present else None)
        patch.setenv("MINITRANSFORMER_CACHE", str(folder / "cache"))
        patch.setattr(cuda_setup, "_ON_MACOS", False)
        patch.setattr(cuda_setup, "driver_version", lambda: driver)
        patch.setattr(cuda_setup, "installed", self.packages.get)
        patch.setattr(gpu, "_driver", self._driver)
        patch.setattr(gpu, "run_python", self._try_apart)
        patch.setattr(first_use, "_run_check", self._check)
        self.restart()

    @property
    def checks(self):
        return [event for event in self.events if event not in ("open", "trial apart")]

    def restart(self):
        """Leave only what a new process would find."""
        self._patch.setattr(gpu, "_chosen", None)
        self._patch.setattr(gpu, "_opened", False)
        self._patch.setattr(devices, "_card_failed", False)
        self._patch.setattr(first_use, "_results", {})
        dispatch._twins.cache_clear()
        self.events.clear()

    def _check(self, card, part, plan):
        self.events.append(part)
        self.plans.append((card.number, part, plan))
        return CRASH if self.error else self.failures.get(part)

    def _properties(self, number):
        if not self._cards:
            raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        major, minor = divmod(self._arch, 10)
        return {"name": self.name, "totalGlobalMem": 2**34, "major": major, "minor": minor}

    def _driver(self):
        def attribute(answer, which, device):
            answer._obj.value = {75: self._arch // 10, 76: self._arch % 10}[which]

        return SimpleNamespace(
            cuInit=lambda _: 0 if self._cards else 100,
            cuDeviceGet=lambda *_: 0,
            cuDeviceGetAttribute=attribute,
        )

    def _try_apart(self, *arguments, timeout):
        self.events.append("trial apart")
        return SimpleNamespace(returncode=int(bool(self.error)))

    def _device(self, number):
        self.events.append("open")
        return SimpleNamespace(use=lambda: setattr(self, "current", number))

    def _ones(self, shape, dtype):
        if self.error:
            raise RuntimeError(self.error)
        self.events.append("open")
        return np.ones(shape, dtype)

    def _upload(self, array):
        self.events.append("open")
        raise Uploaded
