"""Integer arithmetic, logic, bit manipulation and moves."""

from ..parser import TYPE_BITS
from .rules import INTEGERS, Form, Semantics, c_integer, lanewise, require, rule

# a, b, c, e are the source operands as type T; N is its width.
_SIMPLE = {
    "add": (2, "a + b"),
    "sub": (2, "a - b"),
    "neg": (1, "-a"),
    "abs": (1, "a < 0 ? -a : a"),
    "min": (2, "a < b ? a : b"),
    "max": (2, "a > b ? a : b"),
    "div": (2, "!b ? -1 : b < 0 && b == -1 ? -a : a / b"),
    "rem": (2, "!b ? a : b < 0 && b == -1 ? 0 : a % b"),
    "sad": (3, "c + (a < b ? b - a : a - b)"),
    "and": (2, "a & b"),
    "or": (2, "a | b"),
    "xor": (2, "a ^ b"),
    "not": (1, "~a"),
    "cnot": (1, "!a"),
    "popc": (1, "__builtin_popcountll(a)"),
    "clz": (1, "N - bit_length(a)"),
    "brev": (1, "reverse_bits(a, N)"),
    "shl": (2, "(u32){2} >= N ? 0 : (u64)a << (u32){2}"),
    "shr": (2, "(u32){2} >= N ? -(a < 0) : a >> (u32){2}"),
    "bfe": (3, "extract_field(a, (u8)b, (u8)c, N, (T)-1 < 0)"),
    "bfi": (4, "insert_field(a, b, (u8)c, (u8)e)"),
    "prmt": (3, "permute_bytes(a, b, c)"),
    "lop3": (4, "truth_table(a, b, c, e)"),
}


def _compute(element: str, operands: list[str], expression: str, result: str = "T") -> Semantics:
    sources = ", ".join(
        f"{name} = {operand}" for name, operand in zip("abce", operands[1:], strict=False)
    )
    setup = f"typedef {c_integer(element)} T; enum {{ N = {TYPE_BITS[element]} }}; T {sources};"
    return lanewise(f"{setup} {operands[0]} = ({result})({expression});", "int")


@rule(*_SIMPLE)
def _simple(form: Form) -> Semantics:
    arity, expression = _SIMPLE[form.name]
    element, operands = form.type((*INTEGERS, "pred")), form.scalars(arity + 1)
    if form.name in ("add", "sub") and element == "s32" and form.take("sat"):
        expression = f"clamp((s64){expression}, INT32_MIN, INT32_MAX)"
    if form.name in ("min", "max") and form.take("relu"):
        expression = f"clamp({expression}, 0, INT32_MAX)"
    return _compute(element, operands, expression.format(*operands))


def _product(part: str, element: str) -> tuple[str, str]:
    """The C expression for the chosen part of a * b, and its type."""
    wide = f"{c_integer(element)[0]}{2 * TYPE_BITS[element]}"
    if part == "lo":
        return "(T)((u64)a * b)", "T"
    return (f"({wide})a * b", wide) if part == "wide" else (f"(T)(({wide})a * b >> N)", "T")


@rule("mul", "mad")
def _multiply(form: Form) -> Semantics:
    element, operands = form.type(INTEGERS), form.scalars(3 if form.name == "mul" else 4)
    expression, result = _product(form.need("lo", "hi", "wide"), element)
    return _compute(
        element,
        operands,
        f"{expression} + {operands[3]}" if form.name == "mad" else expression,
        result,
    )


@rule("mul24", "mad24")
def _multiply24(form: Form) -> Semantics:
    element, operands = form.type(("s32", "u32")), form.scalars(3 if form.name == "mul24" else 4)
    shift = 16 if form.need("lo", "hi") == "hi" else 0
    product = f"((s64)(a << 8 >> 8) * (b << 8 >> 8) >> {shift})"
    return _compute(element, operands, product + (" + c" if form.name == "mad24" else ""))


@rule("add", "sub", "mad", "addc", "subc", "madc")
def _with_carry(form: Form) -> Semantics:
    element, carry_in, carry_out = form.type(INTEGERS), form.name.endswith("c"), form.take("cc")
    require(carry_in or carry_out)
    is_mad = form.name.startswith("mad")
    left, right = (_product(form.need("lo", "hi"), element)[0], "c") if is_mad else ("a", "b")
    sign, unsigned = "-" if form.name.startswith("sub") else "+", f"u{TYPE_BITS[element]}"
    total = f"(u128)({unsigned}){left} {sign} ({unsigned}){right}" + (
        f" {sign} w->carry[l]" if carry_in else ""
    )
    save = "w->carry[l] = total >> N & 1;" if carry_out else ""
    return _compute(
        element, form.scalars(4 if is_mad else 3), f"({{ u128 total = {total}; {save} total; }})"
    )


@rule("shf")
def _funnel_shift(form: Form) -> Semantics:
    amount = "(c & 31)" if form.need("wrap", "clamp") == "wrap" else "(c > 32 ? 32 : c)"
    shift = f"<< {amount} >> 32" if form.need("l", "r") == "l" else f">> {amount}"
    return _compute(form.type(("b32",)), form.scalars(4), f"((u64)b << 32 | a) {shift}")


@rule("bmsk", "szext")
def _bit_range(form: Form) -> Semantics:
    count = (
        "((u32){0} & 31)"
        if form.need("wrap", "clamp") == "wrap"
        else "((u32){0} > 32 ? 32 : (u32){0})"
    )
    a, b = count.format("a"), count.format("b")
    expression = (
        f"low_bits({b}) << {a}"
        if form.name == "bmsk"
        else f"extract_field(a, 0, {b}, N, (T)-1 < 0)"
    )
    return _compute(form.type(("b32", "u32", "s32")), form.scalars(3), expression)


@rule("bfind")
def _find_top_bit(form: Form) -> Semantics:
    length = "bit_length(a < 0 ? ~a : a)"
    expression = f"{length} ? N - {length} : -1" if form.take("shiftamt") else f"{length} - 1"
    return _compute(form.type(INTEGERS), form.scalars(2), expression, "u32")


@rule("mov")
def _move(form: Form) -> Semantics:
    element = form.type(TYPE_BITS)
    to, source = form.groups(2)
    require(1 in (len(to), len(source)) and max(len(to), len(source)) in (1, 2, 4))
    if len(to) == len(source):
        return lanewise(f"{to[0]} = {source[0]};", "move")
    width = TYPE_BITS[element] // max(len(to), len(source))
    if len(to) == 1:
        packed = " | ".join(
            f"(u64)(u{width}){part} << {i * width}" for i, part in enumerate(source)
        )
        return lanewise(f"{to[0]} = {packed};", "move")
    parts = "".join(f"{part} = (u{width})(whole >> {i * width});" for i, part in enumerate(to))
    return lanewise(f"u64 whole = {source[0]}; {parts}", "move")


@rule("selp")
def _select(form: Form) -> Semantics:
    form.type(TYPE_BITS)
    d, a, b, predicate = form.scalars(4)
    return lanewise(f"u64 a = {a}, b = {b}; {d} = {predicate} & 1 ? a : b;", "move")
