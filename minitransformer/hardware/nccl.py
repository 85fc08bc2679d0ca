"""Moving float32 arrays from GPU to GPU with NCCL. MPI only introduces the ranks."""

import importlib
import warnings
from typing import Any

from minitransformer.backend.arrays import Array

__all__ = ["Nccl", "connect"]


class Nccl:
    """Calls are queued on the current stream, behind the step's kernels, so the host runs on."""

    def __init__(self, nccl: Any, size: int, ticket: Any, rank: int) -> None:
        self._nccl, self._cupy = nccl, importlib.import_module("cupy")
        self._communicator = nccl.NcclCommunicator(size, ticket, rank)

    def broadcast(self, flat: Array) -> None:
        self._communicator.broadcast(*self._in_place(flat), 0, self._stream())

    def add_up(self, flat: Array) -> None:
        self._communicator.reduce(*self._in_place(flat), self._nccl.NCCL_SUM, 0, self._stream())

    def _in_place(self, flat: Array) -> tuple[int, int, int, int]:
        if flat.dtype != "float32":
            raise TypeError(f"Ranks on GPUs exchange float32 parameters, not {flat.dtype}.")
        return flat.data.ptr, flat.data.ptr, flat.size, self._nccl.NCCL_FLOAT32

    def _stream(self) -> int:
        return self._cupy.cuda.get_current_stream().ptr


def connect(world: Any) -> tuple[Nccl | None, str]:
    """A link that has passed a trial on every rank, or else None and the reason."""
    try:
        with warnings.catch_warnings(action="ignore"):  # CuPy's own says the same as ours below
            nccl = importlib.import_module("cupy.cuda.nccl")
        ticket = nccl.get_unique_id()
    except Exception:  # an import, a missing attribute or a missing library, by CuPy's version
        ticket = None
    tickets = world.allgather(ticket)
    if None in tickets:
        return None, "NCCL is missing (`pip install nvidia-nccl-cu13`, or `-cu12`)"
    link, problem = None, ""
    try:
        link = Nccl(nccl, world.size, tickets[0], world.rank)
        trial = importlib.import_module("cupy").full(5, world.rank + 1, "float32")
        link.add_up(trial)
        link.broadcast(trial)
        if trial.tolist() != [world.size * (world.size + 1) / 2] * 5:
            problem = "NCCL added up wrongly"
    except RuntimeError as error:
        problem = f"NCCL failed ({error})"
    problem = next(filter(None, world.allgather(problem)), "")
    return (None if problem else link), problem
