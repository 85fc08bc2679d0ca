"""The table from opcode to semantics, and the vocabulary its rules are written in."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..abi import Kind
from ..errors import UnsupportedError
from ..parser import TYPE_BITS

INTEGERS = tuple(name for name in TYPE_BITS if re.fullmatch(r"[bus]\d+", name))
FLOATS = ("f16", "bf16", "f16x2", "bf16x2", "f32", "f64")
CATEGORIES = (
    "int",
    "fp16",
    "fp32",
    "fp64",
    "special",
    "convert",
    "move",
    "memory",
    "mma",
    "warp",
    "control",
)

Operands = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Semantics:
    code: str = ""
    category: str = ""
    kind: Kind = Kind.PLAIN
    writes_first_operand: bool = True
    shared_granule: int = 4  # the smallest piece of shared memory it may touch
    mma_flops: int = 0


class Mismatch(Exception):
    """A rule does not cover this form of its instruction."""


class Form:
    """An opcode with C expressions for its operands. A rule must consume every modifier."""

    def __init__(self, opcode: str, operands: Operands) -> None:
        self.name, *words = opcode.split(".")
        self.types = [word for word in words if word in TYPE_BITS]
        self.modifiers = [word for word in words if word not in TYPE_BITS]
        self.operands = operands

    def take(self, *choices: str) -> str:
        """Consume and return whichever of `choices` is present, or ''."""
        found = next((word for word in self.modifiers if word in choices), "")
        if found:
            self.modifiers.remove(found)
        return found

    def need(self, *choices: str) -> str:
        found = self.take(*choices)
        require(found)
        return found

    def ignore(self, pattern: str) -> None:
        self.modifiers = [word for word in self.modifiers if not re.fullmatch(pattern, word)]

    def type(self, allowed: Iterable[str]) -> str:
        require(len(self.types) == 1 and self.types[0] in allowed)
        return self.types[0]

    def groups(self, count: int) -> Operands:
        require(len(self.operands) == count)
        return self.operands

    def scalars(self, count: int) -> list[str]:
        require(all(len(operand) == 1 for operand in self.groups(count)))
        return [operand[0] for operand in self.operands]


Rule = Callable[[Form], Semantics]
_rules: dict[str, list[Rule]] = defaultdict(list)
_custom: dict[str, Callable[[Operands], Semantics]] = {}


def require(condition: object) -> None:
    if not condition:
        raise Mismatch


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for name in names:
            _rules[name].append(function)
        return function

    return register


def lanewise(statements: str, category: str) -> Semantics:
    return Semantics(f"LANEWISE({statements})", category)


def c_integer(element: str) -> str:
    """The C type for a PTX type's bits. Signed values are sign-extended in their 64-bit slot."""
    return f"{'s' if element[0] == 's' else 'u'}{max(TYPE_BITS[element], 8)}"


@functools.cache
def lower(opcode: str, operands: Operands) -> Semantics:
    if opcode in _custom:
        return _custom[opcode](operands)
    for candidate in _rules.get(opcode.partition(".")[0], ()):
        form = Form(opcode, operands)
        try:
            semantics = candidate(form)
        except Mismatch:
            continue
        if not form.modifiers:
            return semantics
    shape = ", ".join(str(len(operand)) for operand in operands)
    raise UnsupportedError(f"unsupported instruction {opcode} (operand sizes: {shape or 'none'})")


def register_instruction(
    opcode: str, code: str, *, category: str = "int", collective: bool = False
) -> None:
    """Define `opcode` (with all its modifiers) for kernels not yet launched.

    `code` is C in which `$n` is the 64-bit slot of the n-th operand, counting vector elements one
    by one, in lane `l`. It runs once per active lane; with `collective` it runs once, when all 32
    lanes have arrived, and loops over `l` itself. The functions in runtime/numeric.h are available.
    """
    if category not in CATEGORIES:
        raise ValueError(f"category must be one of {CATEGORIES}")

    def build(operands: Operands) -> Semantics:
        flat = [item for operand in operands for item in operand]
        if any(int(n) >= len(flat) for n in re.findall(r"\$(\d+)", code)):
            raise UnsupportedError(
                f"the code registered for {opcode} uses more than its {len(flat)} operands"
            )
        body = re.sub(r"\$(\d+)", lambda match: flat[int(match[1])], code)
        if collective:
            return Semantics(body, category, Kind.ALIGNED, writes_first_operand=False)
        return Semantics(
            f"EACH_ORDERED(w, l, mask) {{ {body} }}", category, writes_first_operand=False
        )

    _custom[opcode] = build
    lower.cache_clear()
