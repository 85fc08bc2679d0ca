"""What `grade.py` runs in a child process. It announces each step, for the parent to time."""

import builtins
import importlib
import os
import sys

from course.checking import BLANK, CORRECT, WRONG
from course.program import Program, Unusable

#: What a submission may use, besides the standard library.
ALLOWED = ("numpy", "minitransformer_kernels.emulator")
LONGEST_REASON = 2000


class Borrowed:
    """Stands for a module that a submission may not use, and for all that it contains."""

    def __init__(self, module, submission):
        self._module, self._submission = module, submission
        self.__all__ = list(submission.blanks)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments, **options):
        self._submission.borrowed = self._module
        raise RuntimeError(only_numpy(self._module))

    __getitem__ = __call__


def only_numpy(module):
    if module.startswith("numba"):
        return f"It uses {module}. Keep the line: from minitransformer_kernels.emulator import cuda"
    return f"It uses {module}. Only this file, NumPy and the standard library may do the work."


def allowed(module):
    in_package = any(f"{module}.".startswith(f"{package}.") for package in ALLOWED)
    return in_package or module.partition(".")[0] in sys.stdlib_module_names


class Submission(Program):
    """A program in which a top-level statement that fails is left out."""

    def __init__(self, source, path, skipped, send):
        super().__init__(source, path)
        self.skipped, self.send, self.borrowed = skipped, send, None

    def run_learners(self, tree):
        self.restrict_imports()
        for node in tree.body:
            place = (node.lineno, node.col_offset)
            if place not in self.skipped:
                self.send(("statement", place))
                try:
                    self.execute(node, self.path)
                except (Exception, SystemExit) as error:
                    reason = f"raised {type(error).__name__}: {error}".rstrip(".: ")
                    self.send(("skipped", (place, reason[:LONGEST_REASON])))

    def restrict_imports(self):
        def restricted(usual, parts):
            def load(name, *rest, **options):
                ours = sys._getframe(1).f_globals is not self.names
                wanted = [f"{name}.{part}" for part in parts(*rest, **options) or [""]]
                if ours or all(map(allowed, wanted)):
                    return usual(name, *rest, **options)
                return Borrowed(name, self)

            return load

        def listed(globals=None, locals=None, fromlist=(), level=0):
            return fromlist

        builtins.__import__ = restricted(builtins.__import__, listed)
        importlib.import_module = restricted(importlib.import_module, lambda package=None: ())

    def grade(self, name, seed):
        """One of grade.py's verdicts, and the reason."""
        if isinstance(answer := self.names.get(name), Borrowed):
            return "borrowed", only_numpy(answer._module)
        self.borrowed = None
        said = self.verdict(name, seed)
        if self.borrowed:
            return "borrowed", only_numpy(self.borrowed)
        kinds = {CORRECT: "correct", BLANK: "blank", WRONG: "wrong"}
        (start,) = (start for start in kinds if said.startswith(start))
        return kinds[start], said.removeprefix(start).strip()[:LONGEST_REASON]


def work(connection, source, path, seed, names, skipped):
    """Send ("statement", place) or ("function", name) before each step, and its result after."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    sys.argv, send = [str(path)], connection.send
    submission = Submission(source, path, skipped, send)
    try:
        submission.load(submission.read())
    except Unusable as problem:
        send(("unusable", str(problem)))
        return
    for name in names:
        send(("function", name))
        send(("graded", (name, *submission.grade(name, seed))))
