"""Checks for chapter 12. They run on the emulator."""

import numpy as np
from minitransformer_kernels import emulator

import minitransformer as mt
from course.checking import Exercise, Hint

_UNTOUCHED = -12345
_ERRORS = {
    emulator.OutOfBoundsError: "There can be more threads than work, so guard each index.",
    emulator.BarrierError: "Call block_reduce from every thread, outside any `if` or loop.",
    emulator.UninitialisedError: "Each thread should read only the entries that it has kept.",
    emulator.RaceError: "Give each thread its own entries: range(me, D, THREADS).",
}


def _launch(kernel, blocks, threads, x, *others):
    y = np.full_like(x, _UNTOUCHED)
    traffic = kernel[blocks, threads](x, *others, y)
    if (y == _UNTOUCHED).any():
        raise Hint("Part of y was never written. Does the index use the block's number too?")
    return y, traffic


def _run_add_relu(kernel, x, bias):
    y, traffic = _launch(kernel, 3, 4, x, bias)
    if traffic.writes > y.size:
        raise Hint("It writes more than once for each entry. Keep the sum in a variable.")
    return y


def _run_by_block(kernel, x, gain, bias):
    y, traffic = _launch(kernel, len(x), 32, x, gain, bias)
    if traffic.reads > 3 * x.size:  # x, gain and bias
        raise Hint("It reads global memory more than it needs to. Keep the row in shared memory.")
    return y


def _rows(rng):
    shapes = [[(5, D), D, D] for D in (70, 7)]
    return [[(rng.normal(size=shape) + 1).astype("float32") for shape in case] for case in shapes]


def _layer_norm(*arrays):
    return mt.ops.layer_norm(*(mt.Tensor(x.astype(float)) for x in arrays)).data


def _with_variance(variance):
    def layer_norm(x, gain, bias):
        centred = x - x.mean(-1, keepdims=True)
        return gain * centred / np.sqrt(variance(x, centred)[:, None] + 1e-5) + bias

    return layer_norm


_NORM_MISTAKES = {
    "The variance is a mean of squares, so divide their sum by D.": (
        _with_variance(lambda x, centred: (centred**2).sum(-1))
    ),
    "Subtract the mean before you square.": _with_variance(lambda x, centred: (x**2).mean(-1)),
}

EXERCISES = {
    "add_relu": Exercise(
        cases=lambda rng: [tuple(rng.normal(size=(2, 10)).astype("float32"))],
        truth=lambda x, bias: np.maximum(x + bias, 0),
        run=_run_add_relu,
        mistakes={"Add the bias before the max.": lambda x, bias: np.maximum(x, 0) + bias},
        errors=_ERRORS,
        otherwise="Start from the relu kernel.",
    ),
    "layer_norm_by_thread": Exercise(
        cases=_rows,
        truth=_layer_norm,
        run=lambda kernel, *arrays: _launch(kernel, 2, 4, *arrays)[0],
        mistakes=_NORM_MISTAKES,
        errors=_ERRORS,
        otherwise="Loop along the row three times: for the mean, the variance, and the result.",
        tolerance=1e-4,
    ),
    "layer_norm_by_block": Exercise(
        cases=_rows,
        truth=_layer_norm,
        run=_run_by_block,
        mistakes=_NORM_MISTAKES,
        errors=_ERRORS,
        otherwise="A thread holds only part of each sum. Pass both through block_reduce.",
        tolerance=1e-4,
    ),
}
