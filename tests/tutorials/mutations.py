"""Every small change to a function that `mutants.py` tries."""

import ast
import copy
from itertools import pairwise

OPERATORS = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Mult, ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.MatMult: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
    ast.BitXor: [ast.BitOr],
    ast.LShift: [ast.RShift],
    ast.RShift: [ast.LShift],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
}
ORDERED = (ast.Sub, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult)
#: Names that are easily taken for one another.
FAMILIES = [
    family.split()
    for family in (
        "min max sum mean",
        "minimum maximum",
        "argmin argmax",
        "any all",
        "sin cos",
        "exp log",
        "var std",
        "zeros ones",
        "zeros_like ones_like",
        "PAD UNK BOS EOS",
        "softmax log_softmax",
        "threadIdx blockIdx",
        "blockDim gridDim",
        "query key value output",
        "widen narrow",
        "gain bias",
        "self_attention cross_attention",
    )
]
#: Calls of these are never dropped, since they change only a type, or only add a safeguard.
CASTS = {"astype", "float32", "float", "int"}


def mutations(source):
    """The source of each mutant, under the lines in which it differs, as "old -> new"."""
    tree = ast.parse(source)
    (function,) = tree.body
    if ast.get_docstring(function):
        del function.body[0]
    original, found = ast.unparse(tree), {}
    free = _free_sizes(function)
    for holder, key, node in list(_places(function.body)):
        for other in [] if node in free else _instead_of(node, _variables(function, node)):
            holder[key] = other
            mutant = ast.unparse(ast.fix_missing_locations(tree))
            holder[key] = node
            if mutant != original and mutant not in found.values():
                label = _label(original, mutant)
                repeats = sum(known.partition("  #")[0] == label for known in found)
                found[f"{label}  #{repeats + 1}" if repeats else label] = mutant
    return found


def _free_sizes(function):
    """The 1 of each -1 that is given to reshape, which reads -2 in the same way."""
    calls = [n for n in ast.walk(function) if isinstance(n, ast.Call)]
    sizes = [a for call in calls if getattr(call.func, "attr", "") == "reshape" for a in call.args]
    return [size.operand for size in sizes if ast.unparse(size) == "-1"]


def _label(original, mutant):
    for old, new in zip(original.split("\n"), mutant.split("\n"), strict=False):
        if old != new:
            return f"{old.strip()} -> {new.strip()}"


def _places(holder):
    """Each node, with the list or the dictionary of fields that holds it, and its key there."""
    for key, child in list(enumerate(holder) if isinstance(holder, list) else holder.items()):
        if isinstance(child, list):
            yield from _places(child)
        elif isinstance(child, ast.AST) and not isinstance(child, ast.JoinedStr):
            yield holder, key, child
            if not (isinstance(child, ast.keyword) and child.arg == "strict"):
                yield from _places(vars(child))


def _variables(function, node):
    """What a variable may be confused with: those that the function binds just before and after."""
    if not (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)):
        return []
    stored = [n for n in ast.walk(function) if isinstance(getattr(n, "ctx", None), ast.Store)]
    stored = sorted(stored, key=lambda n: (n.lineno, n.col_offset))
    names = [a.arg for a in function.args.args] + [n.id for n in stored if hasattr(n, "id")]
    pairs = pairwise(dict.fromkeys(names))
    return [b if a == node.id else a for a, b in pairs if node.id in (a, b)]


def _with(node, **fields):
    other = copy.copy(node)
    vars(other).update(fields)
    return other


def _relatives(name):
    return [other for family in FAMILIES if name in family for other in family if other != name]


def _swaps(items):
    for i in range(len(items) - 1):
        yield [*items[:i], items[i + 1], items[i], *items[i + 2 :]]


def _instead_of(node, variables):
    match node:
        case ast.operator() | ast.boolop() | ast.cmpop():
            yield from (kind() for kind in OPERATORS.get(type(node), []))
        case ast.BinOp(left, op, right):
            yield from (left, right)
            if isinstance(op, ORDERED):
                yield ast.BinOp(right, op, left)
        case ast.BoolOp(_, values):
            yield from values
        case ast.UnaryOp(_, operand):
            yield operand
            if ast.unparse(node) == "-1":
                yield ast.Constant(0)
        case ast.IfExp(_, body, orelse):
            yield from (body, orelse)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(float(value)):
            yield from map(ast.Constant, (value * 2, value / 2, 0.0) if value else (1.0,))
        case ast.Name(name, ast.Load()):
            others = [other for other in _relatives(name) if other != "mean"]
            yield from (_with(node, id=other) for other in dict.fromkeys(variables + others))
        case ast.Attribute(value, name):
            yield from (_with(node, attr=other) for other in _relatives(name))
            if name in ("T", "mT"):
                yield value
            if name == "mT":
                yield _with(node, attr="T")
            if name == "inf":
                yield ast.Constant(0.0)
        case ast.Slice(lower, upper, step):
            yield from (ast.Slice(None, upper, step), ast.Slice(lower, None, step))
        case ast.Tuple(items, ast.Load()) | ast.List(items, ast.Load()):
            yield from (_with(node, elts=swapped) for swapped in _swaps(items))
        case ast.Call():
            yield from _calls(node)
        case ast.comprehension(ifs=[_, *_]):
            yield _with(node, ifs=[])
        case ast.If():
            yield from (_with(node, test=ast.Constant(always)) for always in (True, False))
        case ast.AugAssign(target, _, value):
            yield from (ast.Pass(), ast.Assign([target], value))
        case ast.Assign() | ast.Expr() | ast.Break() | ast.Continue():
            yield ast.Pass()


def _calls(call):
    method = isinstance(call.func, ast.Attribute)
    name = call.func.attr if method else getattr(call.func, "id", "")
    if name in CASTS:
        return
    if method and ast.unparse(call.func.value) not in ("np", "math", "cuda"):
        yield call.func.value  # x.sum(-1) becomes x
    elif call.args and not isinstance(call.args[0], ast.Starred):
        yield call.args[0]  # np.sqrt(x) becomes x
    symmetric = name in ("swapaxes", "min", "max", "minimum", "maximum") and len(call.args) == 2
    if not symmetric:
        yield from (_with(call, args=swapped) for swapped in _swaps(call.args))
    if call.args and (method or len(call.args) > 1):
        yield _with(call, args=call.args[:-1])  # often an axis, or an rng
    for keyword in call.keywords:
        if keyword.arg != "strict":
            yield _with(call, keywords=[other for other in call.keywords if other is not keyword])
