"""Control-flow passes over a flattened kernel: block order and register-slot reuse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from .abi import Kind
from .isa import Semantics
from .parser import Statement


@dataclass(eq=False)
class Register:
    slot: int = -1  # fixed for special registers and constants, otherwise set by `assign_slots`
    type: str = ""


@dataclass(eq=False)
class Op:
    statement: Statement
    semantics: Semantics
    operands: list[Register] = field(default_factory=list)
    n_results: int = 0  # how many leading operands are written
    guard: Register | None = None
    negated: bool = False
    target: BasicBlock | None = None


@dataclass(eq=False)
class BasicBlock:
    ops: list[Op] = field(default_factory=list)
    fallthrough: BasicBlock | None = None

    def successors(self) -> list[BasicBlock]:
        return [
            block
            for block in (self.ops[-1].target if self.ops else None, self.fallthrough)
            if block
        ]


def _components(start: list[BasicBlock], inside: set[BasicBlock] | None) -> list[list[BasicBlock]]:
    """Tarjan's strongly connected components in topological order, each entry block first."""
    number: dict[BasicBlock, int] = {}
    low: dict[BasicBlock, int] = {}  # holds only blocks still on the stack
    stack: list[BasicBlock] = []
    found: list[list[BasicBlock]] = []
    path: list[tuple[BasicBlock | None, Iterator[BasicBlock]]] = [(None, iter(start))]
    while path:
        block, successors = path[-1]
        child = next(successors, None)
        if child is None:
            path.pop()
            if block and low[block] == number[block]:
                component = [stack.pop()]
                while component[-1] is not block:
                    component.append(stack.pop())
                found.append(component[::-1])
                for member in component:
                    del low[member]
            elif block and (parent := path[-1][0]):
                low[parent] = min(low[parent], low[block])
        elif child not in number:
            if inside is None or child in inside:
                number[child] = low[child] = len(number)
                stack.append(child)
                path.append((child, iter(child.successors())))
        elif block and child in low:
            low[block] = min(low[block], number[child])
    return found[::-1]


def _order(start: list[BasicBlock], inside: set[BasicBlock] | None) -> Iterator[BasicBlock]:
    for head, *rest in _components(start, inside):
        yield head
        if rest:
            yield from _order(head.successors(), set(rest))


def lay_out(entry: BasicBlock, anchor: Statement) -> list[BasicBlock]:
    """Reachable blocks, with every join after the paths into it and every loop before its exits.

    Running the lanes with the lowest position first then reconverges a warp where hardware would.
    """
    blocks = list(_order([entry], None))
    placed: list[BasicBlock] = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        placed.append(block)
        if block.fallthrough and block.fallthrough is not following:
            placed.append(
                BasicBlock([Op(anchor, Semantics(kind=Kind.JUMP), target=block.fallthrough)])
            )
    return placed


def assign_slots(blocks: list[BasicBlock], n_slots: int) -> int:
    """Number the registers from `n_slots`; return the total. A block's temporaries share slots."""
    home: dict[Register, BasicBlock | None] = {}
    last_use: dict[Register, Op] = {}
    for block in blocks:
        for op in block.ops:
            for register in [*op.operands[op.n_results :], *([op.guard] if op.guard else [])]:
                home[register] = block if home.get(register) is block else None
                last_use[register] = op
            for register in op.operands[: op.n_results]:
                first = home.setdefault(register, None if op.guard else block)
                home[register] = block if first is block else None
                last_use[register] = op
    temporaries = {register for register, block in home.items() if block and register.slot < 0}
    for register in home:
        if register.slot < 0 and register not in temporaries:
            register.slot, n_slots = n_slots, n_slots + 1
    free: list[int] = []
    for block in blocks:
        for op in block.ops:
            used = [r for r in dict.fromkeys([*op.operands, op.guard]) if r and r in temporaries]
            for register in used:
                if register.slot < 0:
                    register.slot, n_slots = (
                        (free.pop(), n_slots) if free else (n_slots, n_slots + 1)
                    )
            free += [register.slot for register in used if last_use[register] is op]
    return n_slots
