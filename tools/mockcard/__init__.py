"""A mock card under the real CuPy. See ../README.md.

This module is what a test or a benchmark may ask of it, and is safe to import anywhere. To read the
rest, start at `hooks.py`, then `streams.py`, `memory.py`, `kernels.py` and `cublas.py`.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

__all__ = ["COUNT", "clear_error", "is_active", "launches", "peak_memory", "recording"]

# Each mocked function by its name, and also: "kernel NAME"; "copy kind 1" (to the card), 2 (from
# it) and 3 (within it); "launch" for all work given to a stream; "wait" when the host waits for the
# card; and "WARNING". Calls that MOCKCARD_NULL=fast answers in C are only in `launches()`.
COUNT: Counter[str] = Counter()


def is_active() -> bool:
    return bool(os.environ.get("MOCKCARD"))


def launches() -> int:
    """How many kernels, products, memsets, copies and graphs the host has given to a stream."""
    from mockcard import hooks

    return COUNT["launch"] + hooks.native_launches.value


def clear_error() -> None:
    """Make the card usable again after a kernel has failed, as no real driver would."""
    from mockcard import streams

    streams.card.error = 0


def peak_memory() -> int:
    """The most bytes of the card's memory that this process has held."""
    from mockcard import memory

    return memory.usage.peak


@contextmanager
def recording(**options: Any) -> Iterator[list[Any]]:
    """Gives a list that, after the block, has ptxsim's `Stats` for each kernel that ran in it.

    `options` are those of `ptxsim.launch`, such as `reverse=True`.
    """
    from mockcard import kernels, streams

    streams.finish()
    kernels.recordings.append(([], options))
    try:
        yield kernels.recordings[-1][0]
        streams.finish()
    finally:
        kernels.recordings.pop()
