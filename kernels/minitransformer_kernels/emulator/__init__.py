"""Runs the source of a Numba CUDA kernel on the CPU, slowly, counting and checking as it goes.

    from minitransformer_kernels.emulator import cuda  # on a GPU: from numba import cuda

    @cuda.jit
    def double(x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = 2 * x[i]

    traffic = double[4, 32](x, y)  # 4 blocks of 32 threads, on NumPy arrays
    print(traffic.reads, traffic.writes)

It sees what Python sees. Numba's typing, and races in global memory, are beyond it.
"""

from minitransformer_kernels.emulator.errors import (
    BarrierError,
    KernelError,
    OutOfBoundsError,
    RaceError,
    UninitialisedError,
)
from minitransformer_kernels.emulator.memory import Traffic
from minitransformer_kernels.emulator.threads import (
    counting,
    cuda,
    finish_copies,
    launch,
    warp_wide,
)
from minitransformer_kernels.emulator.trace import Access, tracing

__all__ = [
    "Access",
    "BarrierError",
    "KernelError",
    "OutOfBoundsError",
    "RaceError",
    "Traffic",
    "UninitialisedError",
    "counting",
    "cuda",
    "finish_copies",
    "launch",
    "tracing",
    "warp_wide",
]
