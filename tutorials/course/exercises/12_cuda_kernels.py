"""Checks for chapter 12. They run on the emulator."""

import math

import numpy as np
from minitransformer_kernels import emulator
from minitransformer_kernels.emulator import cuda
from one_file_cuda import MAX_WIDTH, THREADS

from course import ours
from course.checking import NO_RETURN, Exercise, Hint
from course.kernel_checks import (
    GUARD,
    NOT_A_KERNEL,
    busiest,
    random_arrays,
    reads,
    require_shared_out,
    rereads,
    run_kernel,
    traced,
)


def _by_thread(names, row_each=False):
    """Start more threads than there is work, in several blocks."""

    def run(kernel, x, *others):
        share = x.shape[1] if row_each else 1
        blocks = x.size // share // 3 + 1
        y, accesses = run_kernel(kernel, blocks, 3, x, *others, names=names, share=share)
        require_shared_out(reads(accesses, "x"), share)
        return y

    return run


def _both_signs(rng, shape):
    signs = np.resize([1, -1, 1], shape)
    return np.float32(signs * rng.uniform(0.1, 0.9, shape))


def _run_block_sum(block_sum, values):
    """Two sums, one straight after the other, as in layer norm, in each of two blocks."""
    if hasattr(block_sum, "py_func"):
        raise Hint(NOT_A_KERNEL)
    sums = np.zeros_like(values)

    @cuda.jit
    def two_sums():
        scratch, me = cuda.shared.array(THREADS, np.float32), cuda.threadIdx.x
        for call in range(2):
            if (total := block_sum(values[cuda.blockIdx.x, call, me], scratch)) is None:
                raise Hint(f"{NO_RETURN} Every thread needs the sum.")
            sums[cuda.blockIdx.x, call, me] = total

    if busiest(reads(traced(two_sums, 2, THREADS), "shared")) >= 2 * (THREADS - 1):
        raise Hint(
            "One thread adds up all the values, one after another. "
            "Add them in pairs, so that each round halves their number."
        )
    return sums


def _run_by_block(kernel, x, *others):
    (N, D), names = x.shape, "x gain bias eps"
    share = math.ceil(D / THREADS)
    y, accesses = run_kernel(kernel, N, THREADS, x, *others, names=names, share=share)
    require_shared_out(reads(accesses, "x"), share)
    if rereads(reads(accesses, "x")):
        raise Hint("It reads an entry of x more than once. Keep the row in shared memory.")
    for name in ("gain", "bias"):
        require_shared_out(reads(accesses, name), share)
    if D == MAX_WIDTH and busiest(reads(accesses, "shared")) >= D:
        raise Hint(
            "One thread goes through the whole row in shared memory. "
            "Let each thread add up its own entries, and pass that sum to block_sum."
        )
    return y


def _rows(*shapes):
    """A large eps shows whether it is used, and where."""
    return lambda rng: [
        (*random_arrays(rng, (N, D), D, D), np.float32(0.5 if D < 9 else 1e-5)) for N, D in shapes
    ]


def _with_deviation(deviation):
    def layer_norm(x, gain, bias, eps):
        return gain * (x - x.mean(-1, keepdims=True)) / deviation(x, eps)[:, None] + bias

    return layer_norm


_NORM_MISTAKES = {
    "The variance is a mean of squares, so divide their sum by D.": (
        _with_deviation(lambda x, eps: np.sqrt(x.var(-1) * x.shape[1] + eps))
    ),
    "Subtract the mean before you square.": (
        _with_deviation(lambda x, eps: np.sqrt((x**2).mean(-1) + eps))
    ),
    "Add the argument eps to the variance.": _with_deviation(lambda x, eps: x.std(-1)),
    "eps belongs inside the square root.": _with_deviation(lambda x, eps: x.std(-1) + eps),
    "Divide by the square root of the variance.": _with_deviation(lambda x, eps: x.var(-1) + eps),
}
_BARRIER = "A barrier must come between one thread's write and another thread's use of that entry."

EXERCISES = {
    "relu_by_thread": Exercise(
        cases=lambda rng: [(_both_signs(rng, size),) for size in (5, 10)],
        truth=ours.relu,
        run=_by_thread("x"),
        mistakes={"The negative entries are still there. Take the max with 0.": lambda x: x},
        errors={emulator.OutOfBoundsError: f"{GUARD} Use the one entry x[i], and never all of x."},
        otherwise="Start from the chapter's `add` kernel, and change what it stores.",
    ),
    "add_relu": Exercise(
        cases=lambda rng: [
            (_both_signs(rng, (N, D)), -_both_signs(rng, D) / 10)
            for N, D in [(2, 4), (3, 3), (5, 2)]
        ],
        truth=lambda x, bias: ours.relu(x + bias),
        run=_by_thread("x bias"),
        mistakes={
            "Add the bias before the max.": lambda x, bias: ours.relu(x) + bias,
            "The bias has an entry for each column, not for each row.": (
                lambda x, bias: ours.relu(x + bias[: len(x), None])
            ),
        },
        errors={emulator.OutOfBoundsError: f"{GUARD} Entry i is in row i // D, column i % D."},
        otherwise="Entry i is in row i // D and column i % D. Give x both, as in x[row, column].",
    ),
    "layer_norm_by_thread": Exercise(
        cases=_rows((2, 3), (4, 4), (5, 20)),
        truth=ours.layer_norm,
        run=_by_thread("x gain bias eps", row_each=True),
        mistakes=_NORM_MISTAKES,
        errors={emulator.OutOfBoundsError: GUARD},
        otherwise="Loop along the row three times: for the mean, the variance, and the result.",
        tolerance=1e-4,
    ),
    "block_sum": Exercise(
        cases=lambda rng: [random_arrays(rng, (2, 2, THREADS))],
        truth=lambda values: values.sum(-1, keepdims=True).repeat(THREADS, -1),
        run=_run_block_sum,
        mistakes={},
        errors={
            emulator.OutOfBoundsError: (
                "A thread's entry is cuda.threadIdx.x, its number within the block. "
                "Only the threads below `half` have a partner."
            ),
            emulator.BarrierError: "Keep each cuda.syncthreads() outside any `if`.",
            emulator.UninitialisedError: _BARRIER,
            emulator.RaceError: (
                f"{_BARRIER} One is needed after each round, outside any `if`, and one after "
                "reading the sum, since the next call writes over it."
            ),
        },
        otherwise="Use rounds with half = 16, 8, 4, 2 and 1. Then every thread returns scratch[0].",
        tolerance=1e-4,
    ),
    "layer_norm_by_block": Exercise(
        cases=_rows((2, 3), (2, THREADS + 5), (1, MAX_WIDTH)),
        truth=ours.layer_norm,
        run=_run_by_block,
        mistakes=_NORM_MISTAKES,
        errors={
            emulator.OutOfBoundsError: (
                "D can be anything up to MAX_WIDTH, so guard each index: range(me, D, THREADS) "
                "does that for you. The row is the block's number."
            ),
            emulator.BarrierError: "Call block_sum from every thread, outside any `if` or loop.",
            emulator.UninitialisedError: "Each thread should read only entries that it has kept.",
            emulator.RaceError: "Give each thread its own entries: range(me, D, THREADS).",
        },
        otherwise=(
            "Compare it with the three formulas. A thread holds only part of each sum, "
            "so both sums must go through block_sum."
        ),
        tolerance=1e-4,
    ),
}
