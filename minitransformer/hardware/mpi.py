"""Several processes under MPI. Rank 0 leads; the others listen, and add to its gradient."""

import importlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import psutil

from minitransformer.backend.arrays import Array, device_of, to_device, to_host
from minitransformer.errors import UserError
from minitransformer.hardware import cuda_setup
from minitransformer.hardware.gpu import choose_card
from minitransformer.hardware.nccl import Nccl, connect
from minitransformer.hardware.threads import usable_cores

__all__ = ["Ranks", "launched", "launched_ranks"]


def launched_ranks() -> int:
    """How many ranks the launcher started: MPICH's or Intel's, Open MPI's, or Slurm with PMIx."""
    names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"] + ["SLURM_NTASKS"] * ("PMIX_RANK" in os.environ)
    sizes = [os.environ.get(name, "") for name in names]
    return next((int(size) for size in sizes if size.isdecimal()), 1)


@contextmanager
def launched() -> Iterator["Ranks | None"]:
    """The ranks, or None for a lone process. However one rank fails, none is left waiting."""
    if (size := launched_ranks()) <= 1:
        yield None
        return
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise UserError(
            f'Training on {size} ranks needs mpi4py and an MPI library: `pip install ".[mpi]"` in '
            f"your clone, and `pip install mpich` if the machine has none. ({error})"
        ) from error
    if mpi.COMM_WORLD.size != size:
        raise UserError(
            f"The launcher started {size} ranks, but MPI sees {mpi.COMM_WORLD.size}. "
            "Use the mpiexec of the MPI library that mpi4py loads."
        )
    ranks = Ranks(mpi)
    try:
        yield ranks
    except BaseException as error:
        if getattr(error, "from_rank_0", False):
            raise
        if ranks.rank == 0 and not ranks.awaited:
            ranks.tell("failed", _for_the_others(error))
            raise
        reason = str(error) if isinstance(error, UserError) else traceback.format_exc()
        print(f"Error on rank {ranks.rank}: {reason}", file=sys.stderr, flush=True)
        time.sleep(0.2)  # for the launcher to pass that on
        mpi.COMM_WORLD.Abort(1)


def _for_the_others(error: BaseException) -> BaseException:
    """Every rank raises, so that a script which catches the error goes on in step."""
    copy: Any = RuntimeError(f"Rank 0 failed: {error!r}")
    if isinstance(error, KeyboardInterrupt):
        copy = KeyboardInterrupt()
    elif isinstance(error, UserError):
        copy = type(error)(*error.args)
    copy.from_rank_0 = True
    return copy


class Ranks:
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD
        self._nccl: Nccl | None = None
        self.rank, self.size = self._world.rank, self._world.size
        neighbours = self._world.Split_type(mpi.COMM_TYPE_SHARED)  # the ranks on this machine
        self._seat, self._seats, self._own_card = neighbours.rank, neighbours.size, False
        neighbours.Free()
        machine = psutil.cpu_count(logical=False) or 1  # the launcher may have bound us to fewer
        share = (
            usable_cores() if usable_cores() * self._seats <= machine else machine // self._seats
        )
        self.cores = max(min(share, usable_cores()), 1)
        self.awaited = False  # whether the others may be inside a collective call
        self.signals: list[int] = []

    def take_card(self, device: str) -> None:
        """Each rank on a machine takes its own GPU, as far as they go."""
        if device != "cpu" and cuda_setup.has_cupy():
            with suppress(Exception):  # `pick_device` explains a CuPy that does not work
                cards = importlib.import_module("cupy").cuda.runtime.getDeviceCount()
                choose_card(self._seat % cards)
                self._own_card = cards >= self._seats

    def tell(self, kind: str, *message: Any) -> None:
        """From rank 0 to all the others."""
        self.awaited = True
        for rank in range(1, self.size):
            self._world.send((kind, message), rank)
        self.awaited = False

    def listen(self) -> tuple[str, Any]:
        # A blocking call would spin, and take cores from rank 0 while it validates or saves.
        since = time.monotonic()
        while not self._world.iprobe(0):
            time.sleep(min((time.monotonic() - since) / 50, 0.02))
        kind, message = self._world.recv(source=0)
        if kind == "failed":
            raise message[0]
        return kind, message

    def link(self, device: str) -> str:
        """Agree on how arrays will travel, and say how. Every rank calls this, once."""
        with self.together():
            devices = self._world.allgather(device)
            if "cuda" not in devices:
                return "through MPI"
            if not all(self._world.allgather(device == "cuda" and self._own_card)):
                return "through host memory, since not every rank has a GPU of its own"
            self._nccl, problem = connect(self._world)
            return "through NCCL" if self._nccl else f"through host memory, since {problem}"

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that every rank enters. At its end, rank 0 gets any signal that another got."""
        self.awaited = True
        yield
        reports = self._world.gather(self.signals[:1], root=0)
        self.awaited = False
        if heard := [number for report in reports or () for number in report]:
            signal.raise_signal(signal.SIGTERM if heard[0] == signal.SIGINT else heard[0])

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in order, on rank 0. The others get an empty list."""
        return self._world.gather(value, root=0) or []

    def broadcast(self, flat: Array) -> None:
        """Overwrite every rank's array with rank 0's."""
        if self._nccl:
            return self._nccl.broadcast(flat)
        host = to_host(flat)
        self._world.Bcast(host, root=0)
        if self.rank and host is not flat:
            flat[...] = to_device(host, device_of(flat))

    def add_up(self, flat: Array) -> None:
        """Leave the sum of every rank's array in rank 0's."""
        if self._nccl:
            return self._nccl.add_up(flat)
        host = np.ascontiguousarray(to_host(flat))
        if self.rank:
            return self._world.Reduce(host, None, root=0)
        self._world.Reduce(self._mpi.IN_PLACE, host, root=0)
        if host is not flat:
            flat[...] = to_device(host, device_of(flat))
