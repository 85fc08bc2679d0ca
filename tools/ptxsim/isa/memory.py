"""Loads, stores, atomics, address conversion and asynchronous copies."""

from ..parser import TYPE_BITS
from .rules import FLOATS, INTEGERS, Form, Semantics, c_integer, lanewise, require, rule

_SPACES = {
    "": "GENERIC",
    "global": "GLOBAL",
    "shared": "SHARED",
    "shared::cta": "SHARED",
    "local": "LOCAL",
    **dict.fromkeys(("const", "param", "param::entry", "param::func"), "UNCOUNTED"),
}
# Every access is sequentially consistent and nothing is cached, so these change nothing.
_ORDERING = r"weak|volatile|relaxed|acquire|release|acq_rel|sc|cta|gpu|sys"
_CACHING = r"nc|ca|cg|cs|lu|cv|wb|wt|L[12]::(evict_\w+|no_allocate|\d+B)"
_INTEGER_ATOMICS = {
    "add": "old + b",
    "and": "old & b",
    "or": "old | b",
    "xor": "old ^ b",
    "min": "old < b ? old : b",
    "max": "old > b ? old : b",
    "inc": "old >= b ? 0 : old + 1",
    "dec": "old == 0 || old > b ? b : old - 1",
    "exch": "b",
    "cas": "old == b ? c : old",
}
_FLOAT_ATOMICS = {"add": "(double){} + {}", "min": "minimum({}, {})", "max": "maximum({}, {})"}


def request(
    space: str, size: int, mode: str, address: str, stage: str = "", **fields: object
) -> str:
    """C that checks a `Request q`; `stage` runs per lane first, to fill `q.data` for a store."""
    fields = {
        "mask": "mask",
        "space": space,
        "size": size,
        "mode": mode,
        "matrix": 0,
        "unread": 0,
        **fields,
    }
    setup = "".join(f"q.{name} = {value};" for name, value in fields.items())
    return f"Request q; {setup} LANEWISE(q.address[l] = {address}; {stage}) ptxsim_access(w, &q);"


def _drop_cache_hint(form: Form) -> None:
    if form.take("L2::cache_hint"):
        form.operands = form.operands[:-1]


def _access(form: Form) -> tuple[str, str, int, int]:
    """The space, element type, vector length and total bytes."""
    form.ignore(f"{_ORDERING}|{_CACHING}")
    _drop_cache_hint(form)
    element, length = form.type((*INTEGERS, *FLOATS)), int(form.take("v2", "v4", "v8")[1:] or 1)
    size = TYPE_BITS[element] // 8 * length
    require(size <= 32)
    return _SPACES[form.take(*_SPACES)], element, length, size


def _semantics(code: str, space: str, size: int) -> Semantics:
    return Semantics(
        code, "memory", shared_granule=min(size, 4) if space in ("SHARED", "GENERIC") else 4
    )


@rule("ld", "ldu")
def _load(form: Form) -> Semantics:
    space, element, length, size = _access(form)
    values, address = form.groups(2)
    require(len(values) == length)
    reads = "".join(
        f"{value} = (({c_integer(element)} *)q.host[l])[{i}];" for i, value in enumerate(values)
    )
    unread = f"in->unread == {(1 << length) - 1} ? 0 : in->unread"
    check = request(space, size, "LOAD", address[0], unread=unread, element=size // length)
    return _semantics(f"{check} EACH(l, mask) {{ {reads} }}", space, size)


@rule("st")
def _store(form: Form) -> Semantics:
    space, element, length, size = _access(form)
    address, values = form.groups(2)
    require(len(values) == length)
    stage = "".join(
        f"(({c_integer(element)} *)q.data[l])[{i}] = {value};" for i, value in enumerate(values)
    )
    return _semantics(request(space, size, "STORE", address[0], stage), space, size)


def _atomic_update(form: Form, packed: str, space: str) -> str:
    if packed in INTEGERS:
        return _INTEGER_ATOMICS[form.need(*_INTEGER_ATOMICS)]
    form.take("noftz")
    element, template = packed.removesuffix("x2"), _FLOAT_ATOMICS[form.need(*_FLOAT_ATOMICS)]

    def update(old: str, b: str) -> str:
        return f"from_{element}({template.format(f'as_{element}({old})', f'as_{element}({b})')})"

    if element != packed:
        return f"{update('old', 'b')} | {update('old >> 16', 'b >> 16')} << 16"
    if element == "f32" and space != "SHARED":  # global f32 atomics flush subnormals
        flushing = f"flush_f32({update('flush_f32(old)', 'flush_f32(b)')})"
        return f"IN_WINDOW(q.address[l], SHARED_WINDOW) ? {update('old', 'b')} : {flushing}"
    return update("old", "b")


@rule("atom", "red")
def _atomic(form: Form) -> Semantics:
    space, element, length, size = _access(form)
    returns, is_cas = form.name == "atom", "cas" in form.modifiers
    operands = form.groups(2 + returns + is_cas)
    address, values, *swap = operands[returns:]
    require(len(values) == length and (not returns or len(operands[0]) == length))
    t, update = c_integer(element), _atomic_update(form, element, space)
    body = (
        f"{t} *cell = ({t} *)q.host[l], given[] = {{{', '.join(values)}}}, "
        f"c = {swap[0][0] if swap else 0};"
    )
    for i in range(length):
        keep = f"{operands[0][i]} = old;" if returns else ""
        body += f"{{ {t} old = cell[{i}], b = given[{i}]; cell[{i}] = {update}; {keep} }}"
    return _semantics(
        f"{request(space, size, 'ATOMIC', address[0])} EACH_ORDERED(w, l, mask) {{ {body} }}",
        space,
        size,
    )


@rule("cvta")
def _convert_address(form: Form) -> Semantics:
    form.type(("u64",))
    d, a = form.scalars(2)
    space = _SPACES[form.need(*_SPACES)]
    sign, window = (
        "-" if form.take("to") else "+",
        f"{space}_WINDOW" if space in ("SHARED", "LOCAL") else "0",
    )
    return lanewise(f"{d} = {a} {sign} {window};", "move")


@rule("isspacep")
def _is_space(form: Form) -> Semantics:
    d, a = form.scalars(2)
    shared, local = f"IN_WINDOW({a}, SHARED_WINDOW)", f"IN_WINDOW({a}, LOCAL_WINDOW)"
    tests = {
        "shared": shared,
        "shared::cta": shared,
        "local": local,
        "global": f"!{shared} && !{local}",
    }
    return lanewise(f"{d} = {tests[form.need(*tests)]};", "int")


@rule("cp")
def _copy_async(form: Form) -> Semantics:
    form.need("async")
    action = form.need("ca", "cg", "commit_group", "wait_group", "wait_all")
    commit = "w->copies[l].groups++;"
    if action == "commit_group":
        code = f"EACH(l, mask) {commit}"
    elif action == "wait_all":
        code = f"EACH(l, mask) {{ {commit} ptxsim_wait_copies(w, l, 0); }}"
    elif action == "wait_group":
        code = f"EACH(l, mask) ptxsim_wait_copies(w, l, {form.scalars(1)[0]});"
    else:
        form.need("shared", "shared::cta")
        form.need("global")
        form.ignore(r"L2::\d+B")
        _drop_cache_hint(form)
        to, source, size, *limit = form.scalars(4 if len(form.operands) == 4 else 3)
        given = limit[0] if limit else size
        if given.startswith("PREDICATE"):  # the ignore-src form
            given = f"{given} ? 0 : {size}"
        code = (
            f"u64 to[32], from[32]; u32 size = 0, given[32];"
            f"EACH(l, mask) {{ to[l] = {to}; from[l] = {source}; "
            f"size = {size}; given[l] = {given}; }}"
            f"if (size != 16{' && size != 8 && size != 4' if action == 'ca' else ''})"
            'ptxsim_fail(w, __builtin_ctz(mask), E_ALIGN, "invalid cp.async size %u", size);'
            "ptxsim_copy_async(w, mask, to, from, size, given);"
        )
    return Semantics(code, "memory", writes_first_operand=False)


@rule("membar", "fence", "prefetch", "nanosleep")
def _no_effect(form: Form) -> Semantics:
    form.ignore(rf"{_ORDERING}|gl|global|local|L[12](::evict_\w+)?")
    return Semantics(";", "memory", writes_first_operand=False)
