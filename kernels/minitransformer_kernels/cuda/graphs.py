"""CUDA graphs: record the launches that a function makes, then repeat them all with one call.

A small model's kernels finish sooner than Python can start them. A graph removes Python, at a
price: shapes, addresses and scalar arguments are frozen, and only what is in arrays can change.
"""

import sys
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from minitransformer_kernels.cuda.language import Array

__all__ = ["Graphs"]

_MOST_GRAPHS = 128
_SHARE_OF_MEMORY = 1 / 3  # of what is free. The rest is for uncaptured passes and validation.


class _Reserve:
    """The memory under the graphs' pool: no more than `limit`, and none of it ever given back.

    A pool knows nothing of graphs. Short of memory, it would free blocks that they still use.
    """

    def __init__(self, cuda: Any, limit: int) -> None:
        self._cuda, self.left = cuda, limit
        self._blocks: list[Any] = []

    def __call__(self, size: int) -> Any:
        if size > self.left:
            raise MemoryError("they would take over a third of the card's free memory")
        self._blocks.append(self._cuda.Memory(size))
        self.left -= size
        return self._cuda.MemoryPointer(self._blocks[-1], 0)


class Graphs:
    """Runs functions of one array (or of None), by replaying a graph wherever it has one.

    A function must leave its results in arrays that outlive this object. Its temporaries come from
    a private pool, which all the graphs share, since only one of them runs at a time.
    """

    def __init__(self, say: Callable[[str], None]) -> None:
        self._cupy, self._say = sys.modules["cupy"], say
        cuda = self._cupy.cuda
        self._stream = cuda.Stream(non_blocking=True)  # the default stream cannot be captured
        self._reserve: Any = _Reserve(cuda, int(cuda.Device().mem_info[0] * _SHARE_OF_MEMORY))
        self._pool = cuda.MemoryPool(self._reserve)
        self._anchor: list[Any] = []
        self._seen: set[Hashable] = set()
        self.captured: dict[Hashable, tuple[Any, Array]] = {}  # each graph, and the array it reads
        self.working = True
        self._release = weakref.finalize(
            self, _release, self.captured, self._anchor, self._pool, self._stream
        )
        self._release.atexit = False

    def run(
        self,
        key: Hashable,
        work: Callable[[Array], None],
        inputs: np.ndarray | None,
        warm: bool = False,
    ) -> None:
        """`work(inputs)` on the card. Calls with one key must make the very same launches.

        A key's first call is never captured. It loads the kernels, and lets the model make the
        tables that it keeps, which must not lie in the pool. `warm` says that other work has.
        """
        # The upload goes through pinned memory, so the host does not wait.
        fresh = None if inputs is None else self._cupy.asarray(inputs)
        room = self.working and len(self.captured) < _MOST_GRAPHS
        if room and (warm or key in self._seen) and key not in self.captured:
            reason = None
            try:
                self.captured[key] = self._capture(work, fresh), fresh
            except Exception as error:  # it ran uncaptured, so capturing is what went wrong
                reason = " ".join(str(error).split())[:200] or type(error).__name__
            if reason:  # only now has the error let go of its arrays in the pool
                self._give_up(reason)
        if key not in self.captured:
            self._seen.add(key)
            work(fresh)
            return
        graph, frozen = self.captured[key]
        if frozen is not fresh:
            frozen[...] = fresh
        graph.launch()

    def _capture(self, work: Callable[[Array], None], inputs: Array) -> Any:
        """Nothing is computed here, so a failure leaves every array as it was."""
        cuda = self._cupy.cuda
        if cuda.Device().mem_info[0] < self._reserve.left:  # CuPy's own pool has hoarded the rest
            self._cupy.get_default_memory_pool().free_all_blocks()
        with self._stream, cuda.using_allocator(self._pool.malloc):
            if not self._anchor:  # CuPy may forget a stream's blocks once none is in use
                self._anchor.append(self._pool.malloc(1))
            self._stream.begin_capture()
            try:
                work(inputs)
            except BaseException:
                with suppress(Exception):  # a spoilt capture complains again as it ends
                    self._stream.end_capture()
                raise
            return self._stream.end_capture()

    def _give_up(self, reason: str) -> None:
        self._say(f"Going on without CUDA graphs, which is slower: {reason.rstrip('.')}.")
        self._cupy.cuda.Device().synchronize()  # a replay may still be using the pool
        self._release()
        self._pool = self._reserve = None
        self.working = False


def _release(captured: dict[Hashable, Any], anchor: list[Any], pool: Any, stream: Any) -> None:
    """A CuPy pool that is merely dropped keeps its memory for good."""
    captured.clear()
    anchor.clear()
    pool.free_all_blocks(stream)
