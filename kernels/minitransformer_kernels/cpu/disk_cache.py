"""Numba's cache of machine code, made so that its failure costs only a compilation.

With `cache=True`, a full disk or an emptied file stops every later run, and damaged machine code is
run as it is.
"""

import contextlib
import warnings
import zlib
from pathlib import Path
from typing import Any

from numba.core import caching

__all__ = ["keep_on_disk"]

_said: list[str] = []


def keep_on_disk(kernel: Any) -> None:
    try:
        kernel._cache = _Cache(kernel.py_func)
    except RuntimeError:
        _say("has no folder that can be written. Set NUMBA_CACHE_DIR, or each run compiles them")


class _Cache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            _say(f"in {self.cache_path} is damaged or unreadable, so they are compiled again")
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception as error:  # it reads the index first
            _say(f"in {self.cache_path} cannot be written ({error}), so each run compiles them")


class _CheckedFiles(caching.IndexDataCacheFile):
    """A file ends with its checksum, and holds its key.

    The index is written first, so after a failed write it can point at code for another processor.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _dump(self, value: Any) -> bytes:
        content = super()._dump(value)
        return content + _checksum(content)

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        if content[-4:] != _checksum(content[:-4]):
            raise ValueError(f"{name} is damaged.")
        return super()._load_data(name)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _say(trouble: str) -> None:
    """Once, however many kernels meet it."""
    if not _said:
        _said.append(trouble)
        warnings.warn(f"The CPU kernels' cache {trouble}.", stacklevel=2)
