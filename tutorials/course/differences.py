"""The general hint. It quotes a wrong result only together with the input that gave it."""

import textwrap

import numpy as np

SMALL = 24  # the most entries of an array that a hint prints


def describe(which, got, want, given, advice):
    """How `got` differs from `want`. `given` holds the arguments by name, or is None."""
    if got.shape != want.shape:
        if given is None:
            return f"{which} has the wrong shape. {advice}"
        inputs = ", ".join(_outline(name, value) for name, value in given.items())
        return (
            f"{which} has shape {got.shape}, but should have {want.shape}, for {inputs}. {advice}"
        )
    if (np.isnan(got) & ~np.isnan(want)).any():
        fault = "holds NaN (not a number), which comes from 0 / 0, inf - inf, inf * 0 or the like"
    elif (np.isinf(got) & np.isfinite(want)).any():
        fault = "holds inf (infinity), which comes from an overflow, log(0) or a division by 0"
    else:
        fault = "is wrong"
    lines = [f"{which} {fault}. {advice}"]
    if given is not None and all(map(_small, [*given.values(), got])):
        lines += ["For this input:", *(_line(name, value) for name, value in given.items())]
        digits = 4 if _text(got, 4) != _text(want, 4) else 10
        lines += [f"{which} is:", _line("yours", got, digits), _line("expected", want, digits)]
    return "\n".join(lines)


def _small(value):
    if isinstance(value, np.ndarray):
        return value.size <= SMALL
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, tuple | list):
        return all(map(_small, value)) and len(repr(value)) <= 200
    return value is None or isinstance(value, int | float | str | np.generic)


def _outline(name, value):
    if hasattr(value, "grad"):
        value = getattr(value, "data", None)
    if isinstance(value, np.ndarray):
        return f"{name} of shape {value.shape}"
    return f"{name} = {_text(value, 4)}" if _small(value) else f"our {name}"


def _text(value, digits):
    if isinstance(value, np.ndarray | np.generic | float):
        style = {"float_kind": lambda x: f"{x:.{digits}g}"}
        return np.array2string(np.asarray(value), 70, separator=", ", formatter=style)
    return repr(value)


def _line(name, value, digits=4):
    label = f"  {name} = "
    text = _text(value, digits).replace("\n\n", "\n")
    return label + textwrap.indent(text, " " * len(label)).lstrip()
