"""One MPI rank on the mock card, with a stand-in for NCCL. `test_mpi.py` launches it."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import cupy
import numpy as np
import pytest
from mpi4py import MPI

import minitransformer as mt
from tests.cuda import toys

WORLD, SUM, FLOAT32 = MPI.COMM_WORLD, 0, 7


class Communicator:
    """Takes addresses, as NCCL does."""

    factor = 1

    def __init__(self, ndev, commId, rank):
        assert (ndev, commId, rank) == (WORLD.size, b"made by 0", WORLD.rank)

    def reduce(self, sendbuf, recvbuf, count, datatype, op, root, stream):
        assert op == SUM
        total = WORLD.reduce(floats(sendbuf, count, datatype, stream).get(), root=root)
        if WORLD.rank == root:
            floats(recvbuf, count, datatype, stream).set(self.factor * total)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        sent = WORLD.bcast(floats(sendbuff, count, datatype, stream).get(), root)
        floats(recvbuff, count, datatype, stream).set(sent)


def floats(address, count, datatype, stream):
    assert datatype == FLOAT32 and stream == 0
    memory = cupy.cuda.UnownedMemory(address, 4 * count, owner=None)
    return cupy.ndarray(count, np.float32, cupy.cuda.MemoryPointer(memory, 0))


def main(nccl, folder, patch):
    toys.skip_validation(patch)
    patch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: WORLD.size)
    Communicator.factor = 2 if nccl == "wrong" else 1
    module = SimpleNamespace(
        NcclCommunicator=Communicator,
        get_unique_id=lambda: b"made by %d" % WORLD.rank,
        NCCL_SUM=SUM,
        NCCL_FLOAT32=FLOAT32,
    )
    lacking = nccl == "missing" and WORLD.rank == 1  # CuPy then leaves the module empty
    patch.setitem(sys.modules, "cupy.cuda.nccl", SimpleNamespace() if lacking else module)

    settings = WORLD.bcast(toys.settings(folder) if WORLD.rank == 0 else None)
    settings |= {"batch_tokens": 20, "quiet": False, "precision": "float32", "lr": 0.001}
    mt.train(out=folder / "cuda", device="cuda", **settings)
    if WORLD.rank == 0:
        for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):
            os.environ.pop(name, None)
        mt.train(out=folder / "cpu", device="cpu", accumulate=WORLD.size, **settings)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), pytest.MonkeyPatch())
