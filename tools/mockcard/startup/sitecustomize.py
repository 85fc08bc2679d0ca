"""Python runs this as it starts, so every process under `run` gets the mock card with its CuPy."""

import os
from importlib.machinery import ExtensionFileLoader
from types import ModuleType

_PATCHED = ("cupy_backends.cuda.api.runtime", "cupy.cuda.cub", "cupy.cuda.thrust")
_exec_module = ExtensionFileLoader.exec_module


def _exec_with_mock(loader: ExtensionFileLoader, module: ModuleType) -> None:
    if loader.name in _PATCHED:
        from mockcard.attach import attach

        attach(loader.name.rpartition(".")[2], loader.path)
    _exec_module(loader, module)


if os.environ.get("MOCKCARD"):
    ExtensionFileLoader.exec_module = _exec_with_mock
