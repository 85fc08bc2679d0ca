"""The cvt instruction."""

from ..parser import TYPE_BITS
from .floating import ROUNDINGS, flushed, read, rounded
from .rules import INTEGERS, Form, Semantics, c_integer, lanewise, require, rule

_SCALAR_FLOATS = ("f16", "bf16", "f32", "f64")
_TO_INTEGRAL = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
# Exponent bits, fraction bits, position in the register, largest finite value.
_NARROW = {
    "f16": (5, 10, 0, "65504"),
    "bf16": (8, 7, 0, "0x1.fep127"),
    "tf32": (8, 10, 13, "0x1.ffcp127"),
}


def _limits(element: str) -> tuple[str, str]:
    bits = TYPE_BITS[element]
    return (f"INT{bits}_MIN", f"INT{bits}_MAX") if element[0] == "s" else ("0", f"UINT{bits}_MAX")


@rule("cvt")
def _to_integer(form: Form) -> Semantics:
    require(len(form.types) == 2 and form.types[0] in INTEGERS)
    (to, source), (d, a) = form.types, form.scalars(2)
    low, high = _limits(to)
    saturating = form.take("sat")
    if source in INTEGERS:
        value = f"({c_integer(source)}){a}"
        return lanewise(
            f"{d} = ({c_integer(to)}){f'clamp({value}, {low}, {high})' if saturating else value};",
            "int",
        )
    require(source in _SCALAR_FLOATS)
    whole = f"{_TO_INTEGRAL[form.need(*_TO_INTEGRAL)]}({read(a, source, form.take('ftz'))})"
    nan = f"1ull << {TYPE_BITS[to] - 1}" if 64 in (TYPE_BITS[to], TYPE_BITS[source]) else "0"
    t = c_integer(to)
    value = (
        f"x != x ? ({t})({nan}) : x <= {low} ? ({t}){low} : "
        f"x >= (double){high} ? ({t}){high} : ({t})x"
    )
    return lanewise(f"double x = {whole}; {d} = {value};", "convert")


@rule("cvt")
def _to_float(form: Form) -> Semantics:
    require(len(form.types) == 2)
    packed, source = form.types
    to = packed.removesuffix("x2")
    require(to in (*_SCALAR_FLOATS, "tf32") and source in (*INTEGERS, *_SCALAR_FLOATS))
    destination, *operands = form.scalars(2 if to == packed else 3)
    rounding = form.take(*ROUNDINGS, *_TO_INTEGRAL, *(("rna",) if to == "tf32" else ()))
    ftz, limiter = form.take("ftz"), form.take("sat", "relu")
    finite = to in _NARROW and form.take("satfinite")

    def convert(operand: str) -> str:
        value = (
            f"({c_integer(source)}){operand}"
            if source in INTEGERS
            else read(operand, source, ftz and source == "f32")
        )
        if rounding in _TO_INTEGRAL:
            value = f"{_TO_INTEGRAL[rounding]}({value})"
        if limiter:
            value = f"{'saturate' if limiter == 'sat' else 'relu'}({value})"
        if to not in _NARROW:
            return flushed(f"from_{to}({value})", to, ftz)
        exponent, fraction, position, largest = _NARROW[to]
        mode = "RN" if rounding in ("", *_TO_INTEGRAL) else rounding.upper()
        return (
            f"narrow({f'limit({value}, {largest})' if finite else value}, "
            f"{exponent}, {fraction}, {mode}) << {position}"
        )

    bits = (
        convert(operands[0])
        if to == packed
        else f"{convert(operands[0])} << 16 | {convert(operands[1])}"
    )
    return rounded(
        lanewise(f"{destination} = {bits};", "convert"), "" if to in _NARROW else rounding
    )
