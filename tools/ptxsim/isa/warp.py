"""Barriers, traps, printing and the warp collectives that take a member mask."""

from ..abi import Kind
from .rules import Form, Semantics, c_integer, lanewise, require, rule

# The source lane j, and whether it lies inside this lane's segment.
_SHUFFLES = {
    "up": ("(s32)l - b", "j >= last"),
    "down": ("l + b", "j <= last"),
    "bfly": ("l ^ b", "j <= last"),
    "idx": ("first | (b & ~segment)", "j <= last"),
}
_VOTES = {
    "all": "ballot == mask",
    "any": "ballot != 0",
    "uni": "ballot == 0 || ballot == mask",
    "ballot": "ballot",
}
_REDUCTIONS = {
    "add": "x + v",
    "min": "v < x ? v : x",
    "max": "v > x ? v : x",
    "and": "x & v",
    "or": "x | v",
    "xor": "x ^ v",
}


def _masked(code: str) -> Semantics:
    return Semantics(code.replace("R(", "OWN("), "warp", Kind.MASKED)


@rule("bar", "barrier")
def _block_barrier(form: Form) -> Semantics:
    form.take("cta")
    aligned = bool(form.take("aligned")) or form.name == "bar"
    action = form.need("sync", "arrive", "red")
    operands = form.scalars(len(form.operands))
    predicate, result = "0", "0"
    if action == "red":
        require(len(operands) >= 3)
        action = f"red_{form.need('popc', 'and', 'or')}"
        predicate, result = f"{operands.pop()} & 1", f"&{operands.pop(0)}"
    require(len(operands) in (1, 2))
    number, count = (*operands, "0")[:2]
    code = (
        f"EACH(l, mask) ptxsim_arrive(w, l, {number}, {count}, "
        f"{action.upper()}, {aligned:d}, {predicate}, {result});"
    )
    return Semantics(code, "control", Kind.BARRIER, writes_first_operand=False)


@rule("bar")
def _warp_barrier(form: Form) -> Semantics:
    form.need("warp")
    form.need("sync")
    form.scalars(1)
    return Semantics(
        "ptxsim_order_lanes(w, mask);", "control", Kind.MASKED, writes_first_operand=False
    )


@rule("trap")
def _trap(form: Form) -> Semantics:
    return Semantics(
        'ptxsim_fail(w, __builtin_ctz(mask), E_TRAP, "trap or failed assertion");', "control"
    )


@rule("vprintf")
def _print(form: Form) -> Semantics:
    """Not PTX: program.py turns a call to vprintf into this."""
    text, values = form.scalars(2)
    return Semantics(f"EACH_ORDERED(w, l, mask) ptxsim_print(w, l, {text}, {values});", "control")


@rule("activemask")
def _active_mask(form: Form) -> Semantics:
    return lanewise(f"{form.scalars(1)[0]} = mask;", "warp")


@rule("shfl")
def _shuffle(form: Form) -> Semantics:
    form.need("sync")
    source, valid = _SHUFFLES[form.need(*_SHUFFLES)]
    (d, *in_range), (a,), (b,), (c,), _ = form.groups(5)
    return _masked(f"""
        u32 value[32];
        EACH(l, mask) value[l] = {a};
        EACH(l, mask) {{
            s32 b = {b} & 31, segment = {c} >> 8 & 31;
            s32 first = l & segment, last = first | ({c} & 31 & ~segment);
            s32 j = {source}, valid = {valid};
            if (!valid) j = l;
            if (!(mask >> j & 1) && !w->block->launch->allow_exited_threads)
                ptxsim_fail(w, l, E_COLLECTIVE,
                            "shuffle reads lane %d, which is not in member mask 0x%08x", j, mask);
            {d} = mask >> j & 1 ? value[j] : FULL;
            {"".join(f"{p} = valid;" for p in in_range)}
        }}""")


@rule("vote")
def _vote(form: Form) -> Semantics:
    form.need("sync")
    d, a, _ = form.scalars(3)
    outcome = _VOTES[form.need(*_VOTES)]
    return _masked(
        f"u32 ballot = 0; EACH(l, mask) ballot |= ({a} & 1) << l; EACH(l, mask) {d} = {outcome};"
    )


@rule("redux")
def _reduce(form: Form) -> Semantics:
    form.need("sync")
    d, a, _ = form.scalars(3)
    t, step = c_integer(form.type(("s32", "u32", "b32"))), _REDUCTIONS[form.need(*_REDUCTIONS)]
    return _masked(
        f"{t} x = 0, n = 0; EACH(l, mask) {{ {t} v = {a}; "
        f"x = n++ ? {step} : v; }} EACH(l, mask) {d} = x;"
    )


@rule("match")
def _match(form: Form) -> Semantics:
    form.need("sync")
    (d, *all_equal), (a,), _ = form.groups(3)
    outcome = "same" if form.need("any", "all") == "any" else "same == mask ? mask : 0"
    return _masked(f"""
        {c_integer(form.type(("b32", "b64")))} value[32];
        EACH(l, mask) value[l] = {a};
        EACH(l, mask) {{
            u32 same = 0;
            EACH(j, mask) same |= (u32)(value[j] == value[l]) << j;
            {d} = {outcome};
            {"".join(f"{p} = same == mask;" for p in all_equal)}
        }}""")
