"""The learner's file as a module, in which our functions stand in for the blank ones."""

import ast
import importlib
import linecache
import sys
import traceback
from contextlib import contextmanager
from types import ModuleType

from course.checking import BLANK, WRONG, verdict, watched
from course.sources import CUDA, NUMPY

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

    def altered(self):
        """The parts of our program, other than blanks, that the learner has changed."""
        ours, theirs = parts(self.source.tree()), parts(parse(self.text, self.path))
        given = [name for name in ours if name not in self.blanks]
        return [name for name in given if theirs.get(name, ours[name]) != ours[name]]

    def read(self):
        try:
            return self.path.read_bytes() if self.path else b""
        except OSError as error:
            raise Unusable(f"Cannot read {self.path}: {error.strerror}.") from None

    def load(self, text):
        """Run both programs. If the learner's fails, the module is left as it was."""
        tree, before = parse(text, self.path), dict(self.names)
        self.refuse_the_other_file(parts(tree))
        self.names.clear()
        self.names |= {"__name__": before["__name__"], "__file__": str(self.path)}
        for node in self.source.tree().body:
            self.execute(node, self.source.path)
        ours = dict(self.names)
        for name in self.blanks:
            del self.names[name]
        linecache.checkcache()  # so that tracebacks quote the file as it stands
        try:
            self.run_learners(tree)
        except (Exception, SystemExit) as error:
            self.names.clear()
            self.names |= before
            raise Unusable(stopped(error, self.path)) from None
        self.ours = ours

    def refuse_the_other_file(self, defined):
        def resembles(source):
            return 2 * len(source.blanks().keys() & defined.keys()) > len(source.blanks())

        other, advice = (NUMPY, "leave out") if self.source is CUDA else (CUDA, "add")
        if resembles(other) and not resembles(self.source):
            raise Unusable(
                f"{self.path} was made from {other.path.name}, not {self.source.path.name}. "
                f"With this file, {advice} --cuda when you run start.py or grade.py."
            )

    def run_learners(self, tree):
        if self.path and str(self.path.parent) not in sys.path:
            sys.path.append(str(self.path.parent))  # it may import a module that lies beside it
        for node in tree.body:
            self.execute(node, self.path)

    def execute(self, node, path):
        """Run one top-level statement."""
        lazy = getattr(self.names.get("annotations"), "compiler_flag", 0)  # from __future__
        exec(compile(ast.Module([node], []), str(path), "exec", lazy), self.names)
        if isinstance(node, ast.ClassDef):  # tensors made before a reload keep their class
            self.names[node.name] = self.classes.setdefault(ast.dump(node), self.names[node.name])

    def verdict(self, name, seed=0):
        if name not in self.names:
            return MISSING if self.path else BLANK
        if not callable(self.names[name]):
            return f"{WRONG} Your file uses this name for something that is not a function."
        with self.alone(name) as answer, watched(name):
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
            for name in self.blanks.keys() - before.keys():
                del self.names[name]


def parts(tree):
    """Each top-level definition, by name, in a form that ignores comments and layout."""
    found = {}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = ast.dump(node)
        elif isinstance(node, ast.Assign):
            found[ast.unparse(node.targets[0])] = ast.dump(node)
    return found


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
