"""No module reaches into another's private names."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
STANDARD = {
    "_replace",
    "_make",
    "_asdict",
    "_fields",
    "_exit",
}  # the standard library's, and public


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_own(node):
    """`self.x`, `cls.x` and `super().x` may be inherited."""
    return ast.unparse(node.value) in ("self", "cls", "super()")


def borrowed(source):
    """The private names that this module imports, or uses without defining them."""
    nodes = list(ast.walk(ast.parse(source)))
    defined = {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    defined |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    attributes = [n for n in nodes if isinstance(n, ast.Attribute)]
    defined |= {n.attr for n in attributes if is_own(n) and isinstance(n.ctx, ast.Store)}
    used = {n.attr for n in attributes if not is_own(n)} - defined - STANDARD
    used |= {alias.name for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names}
    return sorted(filter(is_private, used))


def test_the_check_sees_both_kinds_of_use():
    source = "from a import _b\nclass C:\n def _d(self, e): return e._d, e._f, self._g"
    assert borrowed(source) == ["_b", "_f"]


def test_no_module_uses_a_private_name_of_another():
    paths = sorted((ROOT / "minitransformer").rglob("*.py"))
    found = {str(path.relative_to(ROOT)): borrowed(path.read_bytes()) for path in paths}
    assert {path: names for path, names in found.items() if names} == {}
