"""The two finished programs, the copies with blanks that learners get, and where those are."""

import ast
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from course.checking import exercises, home

TUTORIALS = Path(__file__).resolve().parents[1]


@cache
def _parsed(path):
    return ast.parse(path.read_bytes())


@dataclass(frozen=True)
class Source:
    path: Path  # the finished program
    chapters: range  # those that teach it
    variable: str  # names the learner's file, or is "none". It overrides the pointer.
    pointer: Path  # where start.py notes the learner's file
    start: str  # the command that makes that file

    def tree(self):
        return _parsed(self.path)

    def blanks(self):
        """The functions that the learner writes, each with its chapter's number."""
        defined = {node.name for node in self.tree().body if isinstance(node, ast.FunctionDef)}
        taught = {name: int(home(name)[:2]) for name in exercises() if name in defined}
        return {name: chapter for name, chapter in taught.items() if chapter in self.chapters}

    def with_blanks(self):
        """The program's text, with a `raise` in place of what follows each blank's docstring."""
        lines, blanks = self.path.read_text("utf-8").split("\n"), self.blanks()
        for node in reversed(self.tree().body):
            if isinstance(node, ast.FunctionDef) and node.name in blanks:
                message = f"Write {node.name}. Chapter {blanks[node.name]} teaches it."
                kept = node.body[0].end_lineno if ast.get_docstring(node) else node.lineno
                lines[kept : node.end_lineno] = [f'    raise NotImplementedError("{message}")']
        return "\n".join(lines)

    def learners_file(self):
        """Its path, or None if the learner has not started one."""
        name = os.environ.get(self.variable)
        if name is None and self.pointer.exists():
            name = self.pointer.read_text("utf-8").strip("\n")
        return None if name in (None, "", "none") else Path(name).expanduser().absolute()


NUMPY = Source(
    TUTORIALS / "one_file.py",
    range(1, 12),
    "COURSE_FILE",
    TUTORIALS / ".my_file",
    "python tutorials/start.py my_transformer.py",
)
CUDA = Source(
    TUTORIALS / "one_file_cuda.py",
    range(12, 14),
    "COURSE_CUDA_FILE",
    TUTORIALS / ".my_cuda_file",
    "python tutorials/start.py --cuda my_kernels.py",
)
