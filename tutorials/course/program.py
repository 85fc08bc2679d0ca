"""The learner's file as a module, in which our functions stand in for the blank ones."""

import ast
import importlib
import linecache
import sys
import traceback
from contextlib import contextmanager
from types import ModuleType

from course.checking import BLANK, WRONG, verdict

MISSING = f"{BLANK} Your file has no function of this name. Was it renamed or deleted?"


class Unusable(Exception):
    """The learner's file cannot be read, or stops when it is run."""


class Program:
    """Our program and then the learner's run in one namespace, so each calls the other's parts."""

    def __init__(self, source, path):
        self.source, self.path, self.blanks = source, path, source.blanks()
        self.module = ModuleType(f"my_{source.path.stem}")
        self.names = vars(self.module)
        self.text, self.verdicts, self.classes = None, {}, {}
        sys.modules[self.module.__name__] = self.module  # dataclasses and pickle look it up

    def refresh(self):
        """Load and check the file, if it has changed. `module` stays the same object."""
        text = self.read()
        if text != self.text:
            self.load(text)
            self.verdicts = {name: self.verdict(name) for name in self.blanks}
            self.names |= {name: self.ours[name] for name in self.having(BLANK)}
            self.text = text

    def having(self, result):
        return [name for name, said in self.verdicts.items() if said.startswith(result)]

    def read(self):
        try:
            return self.path.read_bytes() if self.path else b""
        except OSError as error:
            raise Unusable(f"Cannot read {self.path}: {error.strerror}.") from None

    def load(self, text):
        """Run both programs. If the learner's fails, the module is left as it was."""
        tree, before = parse(text, self.path), dict(self.names)
        self.names.clear()
        self.names |= {"__name__": before["__name__"], "__file__": str(self.path)}
        self._execute(self.source.tree(), self.source.path)
        ours = dict(self.names)
        linecache.checkcache()  # so that tracebacks quote the file as it stands
        try:
            self._execute(tree, self.path)
        except (Exception, SystemExit) as error:
            self.names.clear()
            self.names |= before
            raise Unusable(stopped(error, self.path)) from None
        self.ours = ours

    def _execute(self, tree, path):
        for node in tree.body:
            self.execute(node, path)
            if isinstance(node, ast.ClassDef):  # tensors made before a reload keep their class
                made = self.names[node.name]
                self.names[node.name] = self.classes.setdefault(ast.dump(node), made)

    def execute(self, node, path):
        """Run one top-level statement."""
        lazy = getattr(self.names.get("annotations"), "compiler_flag", 0)  # from __future__
        exec(compile(ast.Module([node], []), str(path), "exec", lazy), self.names)

    def verdict(self, name, seed=0):
        if self.names.get(name, self.ours[name]) is self.ours[name]:
            return MISSING if self.path else BLANK
        if not callable(self.names[name]):
            return f"{WRONG} Your file uses this name for something that is not a function."
        with self.alone(name) as answer:
            return verdict(name, answer, seed)

    @contextmanager
    def alone(self, name):
        """The learner's function, while all else that our program defines is ours."""
        answer, before = self.names[name], dict(self.names)
        finished = vars(importlib.import_module(self.source.path.stem))
        classes = {k: v for k, v in finished.items() if isinstance(v, type)}  # as in the cases
        self.names |= self.ours | classes | {name: answer}
        try:
            yield answer
        finally:
            self.names |= before


def parse(text, path):
    if text[:2] in (b"\xff\xfe", b"\xfe\xff"):
        raise Unusable(f"{path} is saved as UTF-16, which Python cannot run. Save it as UTF-8.")
    try:
        compile(text, str(path), "exec")  # finds more than ast.parse, such as a stray `return`
        return ast.parse(text)
    except (SyntaxError, ValueError) as error:
        details = "".join(traceback.format_exception_only(error)).rstrip()
        raise Unusable(f"Python cannot read {path}:\n{details}") from None


def stopped(error, path):
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    reason = f"{type(error).__name__}: {error}".rstrip(".: ")
    return (
        f"Loading {path} stopped at line {lines[0]}, with {reason}. Code outside a function runs "
        'whenever the file is loaded, so put experiments under `if __name__ == "__main__":`.'
    )
