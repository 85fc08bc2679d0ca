"""Compare a hand-written backward with slopes measured from the forward pass.

The output y is reduced to one number, L = sum(y * dy), with a random dy. (With dy all ones the
gradient of a softmax is zero, and so is that of many wrong ones.) Backward claims dL/dx; moving x
a little each way measures it.
"""

from typing import Any

import numpy as np

from minitransformer.autograd.checking.diagnosis import diagnose
from minitransformer.autograd.checking.differences import Differences
from minitransformer.autograd.checking.report import Report, Row
from minitransformer.autograd.checking.subject import Subject, Values, borrow
from minitransformer.autograd.op_rules import BrokenOpError
from minitransformer.backend import use_kernels

__all__ = ["gradcheck"]

_TOLERANCE = 1e-6  # relative
_GROUPS = 24  # a larger tensor's entries are moved in this many groups, each in a random direction


def gradcheck(function: Any, /, *inputs: Any, **options: Any) -> Report:
    """Check the gradients of `function(*inputs, **options)`: a function, an op or a layer.

    Float inputs and parameters are checked, in float64, with the parameters randomised and
    dropout on but frozen. Masks, and arrays passed by keyword, are constants. Nothing that is
    passed in is changed. In a test, write

        assert mt.gradcheck(MyLayer(8, rng), rng.normal(size=(2, 3, 8)))
    """
    rng = np.random.default_rng(20170612)
    with borrow(function, inputs, options) as subject:
        if not subject.tensors:
            raise ValueError("gradcheck found nothing to check: no float input and no parameter.")
        values = {name: tensor.numpy() for name, tensor in subject.inputs.items()}
        values |= {name: _randomised(p.numpy(), rng) for name, p in subject.parameters.items()}
        y = subject.output(values)
        if problem := _unfit(y, subject.output(values)):
            return Report(problem=problem)
        dy = np.asarray(rng.uniform(0.5, 1.5, y.shape) * rng.choice([-1, 1], y.shape))
        try:
            rows = _against_differences(subject, values, dy, rng)
        except BrokenOpError as error:
            return Report(problem=str(error))
        if not any(row.problem for row in rows):
            _fused_against_plain(subject, values, dy, rows)
    return Report(rows, constants=subject.constants)


def _randomised(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gains of one and biases of zero hide mistakes. Signs are kept, in case they matter."""
    sign = np.where(x == 0, rng.choice([-1, 1], x.shape), np.sign(x))
    return np.asarray(sign * (abs(x) + 0.1) * rng.uniform(0.5, 1.5, x.shape))


def _unfit(y: np.ndarray, again: np.ndarray) -> str:
    if not np.isfinite(y).all():
        return f"forward gives {_first_not_finite('y', y)}."
    if y.dtype != np.float64:
        return f"forward turns float64 into {y.dtype}, which is too coarse for finite differences."
    if not np.array_equal(y, again):
        return "forward gives two answers for one input: keep its random generator on the layer."
    return ""


def _first_not_finite(name: str, x: np.ndarray) -> str:
    index = np.unravel_index(np.argmin(np.isfinite(x)), x.shape)
    return f"{x[index]} at {name}[{', '.join(map(str, index))}]"


def _against_differences(
    subject: Subject, values: Values, dy: np.ndarray, rng: np.random.Generator
) -> list[Row]:
    at_given, moved = subject.gradients(values, dy), _off_any_kink(subject, values, rng)
    claims = subject.gradients(moved, dy)
    largest = max(abs(g[np.isfinite(g)]).max(initial=0) for g in claims.values())
    rows = []
    for name in claims:
        # A NaN counts at either point: it often needs the exact zero that the caller passed.
        finite = np.isfinite(at_given[name]).all()
        point, claimed = (moved, claims) if finite else (values, at_given)
        rows.append(_compare(Differences(subject, point, name, dy), claimed[name], largest, rng))
    return rows


def _off_any_kink(subject: Subject, values: Values, rng: np.random.Generator) -> Values:
    """Move the values a little: at a kink, like ReLU's at exactly 0, no slope is the true one."""
    moved = {
        name: np.where(x == 0, nudge, x * (1 - nudge))
        for name, x in values.items()
        for nudge in [rng.uniform(1e-4, 1e-3, x.shape)]
    }
    return moved if np.isfinite(subject.output(moved)).all() else values


def _compare(
    measure: Differences, claimed: np.ndarray, largest: float, rng: np.random.Generator
) -> Row:
    row = Row(measure.name, claimed.shape, 0.0)
    if not np.isfinite(claimed).all():
        slope = measure.slope(measure.direction(np.argmin(np.isfinite(claimed))))
        problem = f"backward gives {_first_not_finite(row.name, claimed)}, finite differences give"
        return Row(row.name, row.shape, np.nan, f"{problem} {slope:.7g}.")
    x = measure.values[row.name]
    movable = rng.permutation(np.flatnonzero(np.isfinite(x)))  # -inf is a mask, not a place
    scale = np.asarray(
        np.maximum(abs(x), 1)
    )  # a large entry needs a large move, or rounding swallows it
    own = abs(claimed.flat[movable] * scale.flat[movable]).max(initial=0)
    for entries in np.array_split(movable, _GROUPS)[: len(movable)]:
        weights = rng.uniform(0.5, 1, len(entries)) * rng.choice([-1, 1], len(entries))
        direction = measure.direction(entries, weights * scale.flat[entries])
        claim, slope, doubt = (claimed * direction).sum(), measure.slope(direction), 0.0
        allowed = _TOLERANCE * abs(claim) + 1e-14 * max(largest, 1)  # a true zero is rarely 0.0
        if not abs(slope - claim) <= allowed:
            slope, doubt = measure.careful_slope(direction)
        row.error = max(row.error, abs(slope - claim) / max(own, abs(slope), 1e-3 * largest, 1e-9))
        if not abs(slope - claim) <= allowed + doubt:
            row.problem = diagnose(measure, claimed, entries)
            break
        if abs(slope - claim) > max(3e-4 * own, 1e-6):  # within the doubt, but that proves little
            row.problem = f"{row.name}: forward is too noisy here to measure. Does it use float32?"
            break
    return row


def _fused_against_plain(subject: Subject, values: Values, dy: np.ndarray, rows: list[Row]) -> None:
    """The second link: where float32 takes a kernel, it must do about as well as the plain op."""
    single = {name: x.astype(np.float32) for name, x in values.items()}
    with use_kernels("fused"):
        fused = subject.gradients(single, dy)
    if not subject.ran_fused:
        return
    with use_kernels("plain"):
        plain = subject.gradients(single, dy)
    exact = subject.gradients(values, dy)
    largest = max(abs(g).max(initial=0) for g in exact.values())
    for row in rows:
        size = max(abs(exact[row.name]).max(initial=0), 0.1 * largest, 1e-1)
        gap = abs(fused[row.name] - plain[row.name])
        rounding = abs(plain[row.name] - exact[row.name]).max(initial=0)
        row.fused_error = gap.max(initial=0) / size
        if not row.fused_error <= 1e-4 + 20 * rounding / size:
            at = np.unravel_index(np.argmax(gap), row.shape)
            row.problem = (
                f"{row.name}[{', '.join(map(str, at))}]: the fused kernels give "
                f"{fused[row.name][at]:.7g}, the plain ops give {plain[row.name][at]:.7g}."
            )
