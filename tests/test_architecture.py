"""Imports point down the layers, and every module says what it offers."""

import ast
import importlib
from pathlib import Path

import pytest

import minitransformer as mt

ROOT = Path(__file__).parent.parent
LAYERS = [
    {"cli", "__main__"},
    {"diagnostics"},
    {"tasks"},
    {"pretrained"},
    {"training"},
    {"plots", "models"},
    {"runs"},
    {"decoding", "scoring"},
    {"nn", "optim", "interfaces"},
    {"ops"},
    {"data"},
    {"hardware"},
    {"autograd"},
    {"backend"},
    {"config", "files", "progress", "user_code"},
    {"errors", "__version__"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
LIBRARY = sorted((ROOT / "minitransformer").rglob("*.py"))
KERNELS = sorted((ROOT / "kernels/minitransformer_kernels").rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down():
    upward = []
    for path in LIBRARY:
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        used = [name[1] for name in imports(path) if name[0] == "minitransformer"]
        if part != "__init__":
            upward += [(path, other) for other in used if DEPTH[other] < DEPTH[part]]
    assert len(LIBRARY) > 50 and upward == []


def test_no_framework_no_pickle_and_kernels_that_stand_alone():
    banned = {"torch", "jax", "tensorflow", "autograd", "transformers", "pickle"}
    for paths, more in ((LIBRARY, set()), (KERNELS, {"minitransformer"})):
        assert [p for p in paths if {name[0] for name in imports(p)} & (banned | more)] == []


def test_every_module_has_all():
    assert [path for path in LIBRARY + KERNELS if b"\n__all__" not in path.read_bytes()] == []


@pytest.mark.parametrize(
    "package", ["minitransformer", "minitransformer.nn", "minitransformer.ops"]
)
def test_every_public_name_exists_and_is_documented(package):
    module = importlib.import_module(package)
    manual = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
    assert [name for name in module.__all__ if name not in manual] == []
    assert not hasattr(mt, "nonsense")
