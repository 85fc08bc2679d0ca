"""Checks for chapter 14."""

from types import SimpleNamespace

import numpy as np
from minitransformer_kernels import emulator
from minitransformer_kernels.emulator import cuda

from course.checking import Exercise, Hint


def _steps(rng):
    """Unscaled, the gradients are too small for fp16. The rate is large enough to show them."""
    weights, grads = rng.normal(size=5).astype(np.float32), np.float16(rng.normal(size=5) * 1e-4)
    for bad in (grads[3], np.inf, -np.inf, np.nan):
        yield weights, np.where(np.arange(5) == 3, np.float16(bad), grads), 2.0**15, 1e4
    yield weights, np.full_like(grads, np.inf), 1.0, 0.1
    yield weights, np.float16(rng.uniform(1e3, 1e4, 5)), 2.0**42, 5e7  # too large for fp16


def _step(weights, grads, scale, rate, overflowed=lambda grads: ~np.isfinite(grads)):
    if overflowed(grads).any():
        return weights, scale / 2
    return weights - rate * grads.astype(float) / scale, scale


def _in_a_warp(answer, matrix):
    sums = [None] * 32

    def kernel():
        sums[cuda.laneid] = answer(*matrix.reshape(32, 2)[cuda.laneid])

    emulator.launch(kernel, 1, 32)
    return None if None in sums else sums


def _sums_of(lanes):
    """What each lane gets from a sum over groups of this many neighbours."""
    return lambda matrix: matrix.reshape(-1, 2 * lanes).sum(1).repeat(lanes)


def _seen_by_graph(answer, last, batch):
    buffer, seen = last.copy(), []
    answer(SimpleNamespace(replay=lambda: seen.append(buffer.copy())), buffer, batch)
    if len(seen) != 1:
        raise Hint(f"It should call graph.replay() once, and called it {len(seen)} times.")
    return seen[0]


def _laid_over(background, batch):
    result = background.copy()
    result[: batch.shape[0], : batch.shape[1]] = batch
    return result


EXERCISES = {
    "scaled_step": Exercise(
        cases=_steps,
        truth=_step,
        mistakes={
            "The gradients are still `scale` times too large.": (
                lambda weights, grads, scale, rate: _step(weights, grads, scale, rate * scale)
            ),
            "Divided in fp16, the gradients vanish after all. Convert them to float32 first.": (
                lambda weights, grads, scale, rate: _step(
                    weights, grads / scale * scale, scale, rate
                )
            ),
            "One `inf` or `nan` spoils the step: keep all the weights, and halve the scale.": (
                lambda *case: _step(*case, overflowed=np.zeros_like)
            ),
            "The rate and the scale can overflow in fp16. Convert grads to float32 first.": (
                lambda weights, grads, scale, rate: (weights - rate * grads / scale, scale)
            ),
        },
        otherwise=(
            "Either skip the step and halve the scale, or convert grads to float32 and "
            "subtract rate * grads / scale."
        ),
    ),
    "row_sum": Exercise(
        cases=lambda rng: [(rng.normal(size=(8, 8)),)],
        run=_in_a_warp,
        truth=_sums_of(4),
        mistakes={
            "That is only this lane's pair. Three other lanes hold the rest.": _sums_of(1),
            "That is half of the row. Swap again, with the other two lanes.": _sums_of(2),
            "That is two rows. A row has 8 entries, but only 4 lanes.": _sums_of(8),
            "That is the whole matrix. Stop once 4 lanes have been added.": _sums_of(32),
        },
        errors={emulator.BarrierError: "All 32 lanes must make the same shuffles."},
        otherwise="Add your pair, then the total of lane ^ 1, then the new total of lane ^ 2.",
    ),
    "replay_on": Exercise(
        cases=lambda rng: [
            (rng.integers(1, 99, (4, 8)), rng.integers(1, 99, shape)) for shape in [(4, 8), (3, 5)]
        ],
        run=_seen_by_graph,
        truth=lambda last, batch: _laid_over(0 * last, batch),
        mistakes={
            "The graph saw the old batch. Write into the buffer itself, and before the replay.": (
                lambda last, batch: last
            ),
            "Tokens of the last batch are still there, around the new one.": _laid_over,
        },
        errors={ValueError: "The batch may be smaller than the buffer: assign to a slice."},
        otherwise="Fill the buffer with 0, copy the batch into its top left corner, and replay.",
    ),
}
