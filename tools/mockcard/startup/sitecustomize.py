"""With MOCKCARD set, gives every Python process (first-use subprocesses too) the mock card."""

import os

if os.environ.get("MOCKCARD"):
    from importlib.machinery import ExtensionFileLoader as _L

    _exec = _L.exec_module

    def exec_module(self, module):
        if self.name in ("cupy_backends.cuda.api.runtime", "cupy.cuda.cub", "cupy.cuda.thrust"):
            import mockcard

            mockcard.attach(self.name.rpartition(".")[2], self.path)
        _exec(self, module)

    _L.exec_module = exec_module
