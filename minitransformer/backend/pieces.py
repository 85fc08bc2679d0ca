"""Doing one job on large arrays a piece at a time, so that several threads can share it."""

from collections.abc import Callable
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

from minitransformer.backend.arrays import Array, device_of

__all__ = ["in_pieces", "sharing"]

_LEAST, _MOST = 2**15, 2**18  # entries: enough to be worth a call, and few enough for the cache
sharing: ContextVar[Any] = ContextVar("sharing", default=None)  # in a training step, its `Workers`


def in_pieces(work: Callable[..., None], *arrays: Array) -> None:
    """`work(*arrays)`, for work that is done in place and treats each row of the arrays alone."""
    workers, size, rows = sharing.get(), arrays[0].size, len(arrays[0])
    if workers is None or size <= _LEAST or device_of(arrays[0]) != "cpu":
        return work(*arrays)
    count = min(workers.count * -(-size // (_MOST * workers.count)), size // _LEAST, rows)
    pieces = [slice(*ends) for ends in pairwise(i * rows // count for i in range(count + 1))]
    workers.map(lambda piece: work(*(x[piece] for x in arrays)), pieces)
