"""Finding and setting up GPUs, threads and MPI processes.

Importing this package tells the backend how to open a GPU, and which kernels are sound there.
"""

from minitransformer.backend import usable
from minitransformer.hardware import first_use

__all__: list[str] = []

usable.open_gpu = first_use.check_and_open
usable.kernel_problem = lambda part: first_use.kernel_problem(lambda _: None, part)
