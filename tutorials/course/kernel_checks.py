"""What the checks of kernels share. They judge who did the work, as well as the result."""

from collections import Counter

import numpy as np
from minitransformer_kernels import emulator

from course.checking import Hint

UNWRITTEN = -12345
MOST_ACCESSES = 100_000  # several times what a right answer needs for the largest case
GUARD = "There can be more threads than work, so guard each index with an `if`, and check its axes."
NOT_A_KERNEL = "Kernels call this function, so the line above its `def` is @cuda.jit(device=True)."
_ARRAY_MAKERS = {name + end for name in ("zeros", "ones", "empty", "full") for end in ("", "_like")}


def random_arrays(rng, *shapes):
    return [(rng.normal(size=shape) + 0.5).astype(np.float32) for shape in shapes]


def traced(kernel, blocks, threads, *arguments):
    """Launch a kernel on the emulator, and list its accesses."""
    with emulator.tracing(MOST_ACCESSES) as accesses:
        kernel[blocks, threads](*arguments)
    return accesses


def run_kernel(kernel, blocks, threads, *inputs, names, share):
    """y, which has the first input's shape, and the accesses. A thread writes `share` entries.

    The accesses use `names` for the inputs, whatever the learner has called them.
    """
    if not hasattr(kernel, "py_func"):
        raise Hint("A kernel needs the line @cuda.jit above its `def`.")
    if _ARRAY_MAKERS & set(kernel.py_func.__code__.co_names):
        raise Hint(
            "A kernel cannot make a NumPy array. Use cuda.shared.array for one that a block "
            "shares, or cuda.local.array for a thread's own."
        )
    y = np.full_like(inputs[0], UNWRITTEN)
    renamed = dict(zip(kernel.py_func.__code__.co_varnames, [*names.split(), "y"], strict=False))
    accesses = [
        a if renamed.get(a.array, a.array) == a.array else a._replace(array=renamed[a.array])
        for a in traced(kernel, blocks, threads, *inputs, y)
    ]
    if any(a.is_write and a.array not in ("y", "shared") for a in accesses):
        raise Hint("It writes to an input, which the caller still needs. The result belongs in y.")
    if (y == UNWRITTEN).all():
        raise Hint("Nothing was written to y. A kernel stores its result, and returns nothing.")
    if (y == UNWRITTEN).any():
        raise Hint(
            "Part of y was never written. Does the index use the block's number too, does every "
            "loop cover its whole range, and is a result stored even when it is 0?"
        )
    writes = [a for a in accesses if a.array == "y" and a.is_write]
    if len({(a.block, a.thread, a.entry) for a in writes}) > y.size:
        raise Hint("Several threads write the same entry of y. Give each thread its own entries.")
    if len(writes) > y.size:
        raise Hint(
            "It writes an entry of y more than once. Keep unfinished results in the thread's "
            "own variables, and store only the last."
        )
    require_shared_out(writes, share)
    return y, accesses


def reads(accesses, array):
    return [a for a in accesses if a.array == array and not a.is_write]


def busiest(accesses):
    """The most of these accesses that any one thread made."""
    return max(Counter((a.block, a.thread) for a in accesses).values(), default=0)


def require_shared_out(accesses, share):
    """No thread may use more than `share` different entries."""
    if busiest(set(accesses)) > share:
        raise Hint(
            "One thread does the work of several, and a GPU would run it no faster than a loop. "
            "Let each thread find its own part from its number, and do only that part."
        )


def rereads(accesses, by=lambda access: None):
    """Whether an entry is read twice by one group of threads. `by` names an access's group."""
    return len({(by(a), a.entry) for a in accesses}) < len(accesses)
