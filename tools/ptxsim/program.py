"""Flattens one kernel into the runtime's tables: calls inlined, names resolved to slots."""

from __future__ import annotations

import re
from collections import ChainMap
from dataclasses import dataclass, replace

import numpy as np

from . import abi, isa, native
from .abi import Kind
from .errors import ParseError, UnsupportedError
from .flow import BasicBlock, Op, Register, assign_slots, lay_out
from .parser import TYPE_BITS, Function, Label, Module, Operand, Scope, Statement, Variable
from .storage import MASK64, Globals, Segment, align_up, aligned_bytes, literal


@dataclass
class _RegisterFamily:
    type: str
    count: int
    members: dict[str, Register]


@dataclass
class _Symbol:
    space: str
    address: Register  # a constant; shared by all uses so that it can be filled in late


_Binding = (
    Register | _RegisterFamily | _Symbol | BasicBlock | list[str]
)  # the list is a branch table
_Names = ChainMap[str, _Binding]


class Program:
    """A kernel ready to launch."""

    def __init__(self, module: Module, variables: Globals, entry: Function) -> None:
        self.module, self.globals, self.entry = module, variables, entry
        self.shared, self.local = Segment(), Segment()
        self._values: dict[Register, int] = {}
        self._literals: dict[int, Register] = {}
        self._static_shared: dict[int, _Symbol] = {}
        self._dynamic = _Symbol("shared", Register())
        self._dynamic_align = 1
        self._calls: list[str] = []
        self._block = first = BasicBlock()
        self._module_names: _Names = ChainMap(
            {name: Register(i) for i, name in enumerate(abi.SPECIAL_REGISTERS)}
        )

        anchor = Statement("ret", [], 1)
        end = BasicBlock([Op(anchor, isa.Semantics(kind=Kind.EXIT, category="control"))])
        self._scope(entry.body, self._module_names.new_child(self._place_params()), end)
        self._block.fallthrough = end
        self.static_shared_bytes = self.shared.size
        self._values[self._dynamic.address] = self.shared.add(0, self._dynamic_align)
        self._assemble(lay_out(first, anchor))

    def describe(self, pc: int) -> str:
        statement = self.ops[pc].statement
        text = (
            f"PTX line {statement.line}: {' '.join(self.module.lines[statement.line - 1].split())}"
        )
        if statement.source and statement.source[0] in self.module.files:
            text += f" ({self.module.files[statement.source[0]]}:{statement.source[1]})"
        return text

    def _place_params(self) -> dict[str, _Binding]:
        self.param_offsets, size = [], 0
        for param in self.entry.params:
            self.param_offsets.append(align_up(size, param.align))
            size = self.param_offsets[-1] + param.size
        self.params = aligned_bytes(size)
        return {
            param.name: _Symbol("param", self._constant(self.params.ctypes.data + offset))
            for param, offset in zip(self.entry.params, self.param_offsets, strict=True)
        }

    def _assemble(self, blocks: list[BasicBlock]) -> None:
        for slot, register in enumerate(self._values, len(abi.SPECIAL_REGISTERS)):
            register.slot = slot
        self.n_slots = assign_slots(blocks, len(abi.SPECIAL_REGISTERS) + len(self._values))
        self.constants = np.array([(r.slot, value) for r, value in self._values.items()], np.uint64)
        self.ops: list[Op] = []
        start: dict[BasicBlock, int] = {}
        for block in blocks:
            start[block] = len(self.ops)
            self.ops += block.ops
        handlers = native.handlers({op.semantics.code for op in self.ops if op.semantics.code})
        self._operands = np.array([r.slot for op in self.ops for r in op.operands], np.uint32)
        read = {register for op in self.ops for register in op.operands[op.n_results :]}
        rows, at = [], self._operands.ctypes.data
        for op in self.ops:
            kind = op.semantics.kind
            target = (
                start[op.target]
                if op.target
                else op.operands[-1].slot
                if kind == Kind.MASKED
                else 0
            )
            guard = op.guard.slot if op.guard else 0
            unread = sum(
                1 << i
                for i, register in enumerate(op.operands[: op.n_results])
                if register not in read
            )
            rows.append(
                (handlers.get(op.semantics.code, 0), at, kind, guard, op.negated, target, unread)
            )
            at += 4 * len(op.operands)
        self.code = np.array(rows, abi.INSTR)
        self.granule = min(op.semantics.shared_granule for op in self.ops)
        self.categories = np.array([op.semantics.category for op in self.ops])
        self.mma_flops = np.array([op.semantics.mma_flops for op in self.ops], np.uint64)

    def _constant(self, value: int) -> Register:
        value &= MASK64
        if value not in self._literals:
            self._literals[value] = Register()
            self._values[self._literals[value]] = value
        return self._literals[value]

    def _allocate(self, variable: Variable) -> _Symbol:
        if variable.space in ("local", "param"):
            address = self.local.add(variable.size, variable.align)
            # Parameters of calls live in the frame; ld.param and st.param take generic addresses.
            return _Symbol(
                variable.space,
                self._constant(address + abi.LOCAL_WINDOW * (variable.space == "param")),
            )
        if variable.space != "shared":
            self.globals.variables.setdefault(variable.name, variable)
            return _Symbol(variable.space, self._constant(self.globals.address(variable.name)))
        if variable.external:
            self._dynamic_align = max(self._dynamic_align, variable.align)
            return self._dynamic
        if id(variable) not in self._static_shared:  # once, however often its function is inlined
            address = self.shared.add(variable.size, variable.align)
            self._static_shared[id(variable)] = _Symbol("shared", self._constant(address))
        return self._static_shared[id(variable)]

    def _look_up(self, name: str, names: _Names) -> Register | _Symbol:
        stem = name.rstrip("0123456789")
        for level in names.maps:
            if isinstance(found := level.get(name), Register | _Symbol):
                return found
            family = level.get(stem + "<>")
            if (
                isinstance(family, _RegisterFamily)
                and stem != name
                and int(name[len(stem) :]) < family.count
            ):
                return family.members.setdefault(name, Register(type=family.type))
        if name not in self.module.variables:
            raise UnsupportedError(f"unknown register or symbol {name!r}")
        symbol = self._module_names[name] = self._allocate(self.module.variables[name])
        return symbol

    def _start_block(self, block: BasicBlock, reachable: bool = True) -> None:
        self._block.fallthrough = block if reachable else None
        self._block = block

    def _scope(self, scope: Scope, outer: _Names, on_return: BasicBlock) -> None:
        names = outer.new_child(dict(scope.branch_tables))
        for variable in scope.variables:
            if variable.count is not None:
                names[variable.name + "<>"] = _RegisterFamily(variable.type, variable.count, {})
            else:
                is_register = variable.space == "reg"
                names[variable.name] = (
                    Register(type=variable.type) if is_register else self._allocate(variable)
                )
        labels = {item.name: BasicBlock() for item in scope.items if isinstance(item, Label)}
        names.update(labels)
        for item in scope.items:
            if isinstance(item, Label):
                self._start_block(labels[item.name])
            elif isinstance(item, Scope):
                self._scope(item, names, on_return)
            else:
                try:
                    self._statement(item, names, on_return)
                except UnsupportedError as error:
                    text = " ".join(self.module.lines[item.line - 1].split())
                    raise UnsupportedError(f"{error}\n  at PTX line {item.line}: {text}") from None

    def _statement(self, statement: Statement, names: _Names, on_return: BasicBlock) -> None:
        name = statement.opcode.removesuffix(".uni")
        if name == "bra":
            self._branch(statement, names, names.get(statement.operands[0].items[0]))
        elif name == "ret":
            self._branch(statement, names, on_return, Kind.BRANCH if self._calls else Kind.JUMP)
        elif name == "exit":
            self._branch(
                statement, names, BasicBlock([Op(statement, isa.Semantics(kind=Kind.EXIT))])
            )
        elif name == "call":
            self._call(statement, names)
        elif name == "brx.idx" and not statement.guard:
            self._indexed_branch(statement, names)
        else:
            self._instruction(statement, names)

    def _emit(self, op: Op, names: _Names) -> None:
        if guard := op.statement.guard:
            op.guard, op.negated = (
                self._value(guard.lstrip("!"), "pred", names),
                guard.startswith("!"),
            )
        self._block.ops.append(op)

    def _branch(
        self, statement: Statement, names: _Names, target: object, kind: Kind = Kind.BRANCH
    ) -> None:
        if not isinstance(target, BasicBlock):
            raise ParseError(f"PTX line {statement.line}: branch to an unknown label")
        semantics = isa.Semantics(kind=kind, category="control" if kind == Kind.BRANCH else "")
        self._emit(Op(statement, semantics, target=target), names)
        self._start_block(BasicBlock(), reachable=bool(statement.guard))

    def _indexed_branch(self, statement: Statement, names: _Names) -> None:
        index, table = statement.operands
        labels, names = names.get(table.items[0]), names.new_child({"%brx": Register()})
        if not isinstance(labels, list):
            raise ParseError(f"PTX line {statement.line}: unknown branch table")
        for case, label in enumerate(labels):
            operands = [Operand("", ["%brx"]), index, Operand("", [str(case)])]
            self._instruction(replace(statement, opcode="setp.eq.u32", operands=operands), names)
            self._branch(replace(statement, guard="%brx"), names, names.get(label))
        self._instruction(replace(statement, opcode="trap", operands=[]), names)

    def _call(self, statement: Statement, names: _Names) -> None:
        position = next(i for i, operand in enumerate(statement.operands) if not operand.bracket)
        name = statement.operands[position].items[0]
        actual = [
            item for operand in statement.operands if operand.bracket for item in operand.items
        ]
        if name == "__assertfail":
            return self._instruction(replace(statement, opcode="trap", operands=[]), names)
        if name == "vprintf":
            operands = [Operand("[", [item]) for item in actual[-2:]]
            return self._instruction(replace(statement, opcode=name, operands=operands), names)
        callee = self.module.functions.get(name)
        if callee is None or name in self._calls:
            raise UnsupportedError(
                f"unsupported {'recursive' if callee else 'indirect or external'} call to {name}"
            )
        formal = callee.results + callee.params
        if len(formal) != len(actual) or any(param.space != "param" for param in formal):
            raise UnsupportedError(
                f"call to {name} does not pass every argument in a .param variable"
            )
        bound = {
            param.name: self._look_up(item, names)
            for param, item in zip(formal, actual, strict=True)
        }
        after = BasicBlock()
        if guard := statement.guard:
            self._branch(
                replace(statement, guard=guard[1:] if guard[0] == "!" else "!" + guard),
                names,
                after,
            )
        self._calls.append(name)
        self._scope(callee.body, self._module_names.new_child(dict(bound)), after)
        self._calls.pop()
        self._start_block(after)

    def _value(self, text: str, element: str, names: _Names) -> Register:
        if text == "_":
            return Register()
        if text[0] != "%" and (bits := literal(text, element)) is not None:
            return self._constant(bits)
        found = self._look_up(text, names)
        return found.address if isinstance(found, _Symbol) else found

    def _address(self, text: str, statement: Statement, names: _Names) -> list[Register]:
        """Base and offset of `name`, `name+4` or `name-4`."""
        base, *terms = re.split(r"\+|(?<=[\w$])(?=-)", text)
        offsets = [literal(term, "s64") for term in terms]
        if None in offsets:
            raise UnsupportedError(f"unsupported address expression {text!r}")
        offset = sum(filter(None, offsets))
        symbol = None if base[0].isdigit() else self._look_up(base, names)
        if isinstance(symbol, _Symbol):
            opcode = statement.opcode
            if opcode.startswith(
                ("mov.", "cvta.")
            ):  # the address of a call's parameter is a local one
                in_frame = self._values.get(symbol.address, 0) >= abi.LOCAL_WINDOW
                offset -= abi.LOCAL_WINDOW * (in_frame and ".param" not in opcode)
            elif f".{symbol.space}" not in opcode:  # a generic access that names a variable
                offset += {"shared": abi.SHARED_WINDOW, "local": abi.LOCAL_WINDOW}.get(
                    symbol.space, 0
                )
        return [self._value(base, "u64", names), self._constant(offset)]

    def _instruction(self, statement: Statement, names: _Names) -> None:
        element = next(
            (word for word in reversed(statement.opcode.split(".")) if word in TYPE_BITS), ""
        )
        registers: list[Register] = []
        expressions: list[tuple[str, ...]] = []
        for operand in statement.operands:
            items = []
            for text in operand.items:
                n = len(registers)
                has_offset = "+" in text and literal(text, element) is None
                if operand.bracket == "[" or has_offset or isinstance(names.get(text), _Symbol):
                    registers += self._address(text, statement, names)
                    items.append(f"(R({n}) + R({n + 1}))")
                else:
                    registers.append(self._value(text.removeprefix("!"), element, names))
                    if items or not expressions or registers[-1].type != "pred":
                        items.append(f"R({n})")
                    else:
                        items.append(f"PREDICATE({'~' * text.startswith('!')}R({n}))")
            expressions.append(tuple(items))
        semantics = isa.lower(statement.opcode, tuple(expressions))
        first = statement.operands[0] if statement.operands else Operand("[", [])
        n_results = (
            len(first.items) if semantics.writes_first_operand and first.bracket != "[" else 0
        )
        self._emit(Op(statement, semantics, registers, n_results), names)
