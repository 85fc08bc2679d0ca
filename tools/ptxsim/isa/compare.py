"""Comparisons and floating-point classification."""

from ..parser import TYPE_BITS
from .floating import category, read
from .rules import FLOATS, INTEGERS, Form, Semantics, c_integer, lanewise, require, rule

_ORDERED = {
    "eq": "a == b",
    "ne": "a < b || a > b",
    "lt": "a < b",
    "le": "a <= b",
    "gt": "a > b",
    "ge": "a >= b",
}
_INTEGER = {**_ORDERED, "lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b"}
_FLOAT = {
    **_ORDERED,
    **{f"{name}u": f"a != a || b != b || {test}" for name, test in _ORDERED.items()},
    "num": "a == a && b == b",
    "nan": "a != a || b != b",
}
_COMBINE = {"and": "&", "or": "|", "xor": "^"}
_CLASSES = {
    "finite": "isfinite(a)",
    "infinite": "isinf(a)",
    "number": "a == a",
    "notanumber": "a != a",
    "normal": "isnormal(a) || a == 0",
    "subnormal": "fpclassify(a) == FP_SUBNORMAL",
}
_ONE = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}


def _outcomes(form: Form, packed: str) -> tuple[str, str]:
    """C that sets p and q (the negation, or the upper half's outcome), and its category."""
    require(packed in (*INTEGERS, *FLOATS))
    combine = form.take(*_COMBINE)
    _, (a,), (b,), *extra = form.groups(4 if combine else 3)
    element = packed.removesuffix("x2")
    if element in INTEGERS:
        test = _INTEGER[form.need(*_INTEGER)]
        code = f"{c_integer(element)} a = {a}, b = {b}; u64 p = {test}, q = !p;"
    else:
        test, ftz = _FLOAT[form.need(*_FLOAT)], form.take("ftz")
        code = (
            f"__auto_type a = {read(a, element, ftz)}; "
            f"__auto_type b = {read(b, element, ftz)}; u64 p = {test}, q = !p;"
        )
        if element != packed:
            code += (
                f"a = {read(f'{a} >> 16', element, ftz)}; "
                f"b = {read(f'{b} >> 16', element, ftz)}; q = {test};"
            )
    if combine:
        code += "".join(f"{name} {_COMBINE[combine]}= {extra[0][0]} & 1;" for name in "pq")
    return code, "int" if element in INTEGERS else category(element)


@rule("setp")
def _set_predicate(form: Form) -> Semantics:
    code, counted_as = _outcomes(form, form.type(TYPE_BITS))
    return lanewise(
        code + "".join(f"{d} = {name};" for d, name in zip(form.operands[0], "pq", strict=False)),
        counted_as,
    )


@rule("set")
def _set_value(form: Form) -> Semantics:
    require(len(form.types) == 2)
    result, source = form.types
    code, counted_as = _outcomes(form, source)
    if source.endswith("x2"):
        value = f"(p | q << 16) * {_ONE.get(result.removesuffix('x2'), 0xFFFF)}"
    else:
        value = f"p * {_ONE.get(result, 0xFFFFFFFF)}"
    return lanewise(f"{code} {form.operands[0][0]} = {value};", counted_as)


@rule("testp")
def _classify(form: Form) -> Semantics:
    element = form.type(("f32", "f64"))
    d, a = form.scalars(2)
    return lanewise(
        f"__auto_type a = {read(a, element)}; {d} = !!({_CLASSES[form.need(*_CLASSES)]});",
        category(element),
    )
