"""PTX text to a syntax tree. Knows the grammar, not what any instruction means."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .errors import ParseError, UnsupportedError

TYPE_BITS = {
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    **{
        "f16": 16,
        "bf16": 16,
        "f16x2": 32,
        "bf16x2": 32,
        "tf32": 32,
        "f32": 32,
        "f64": 64,
        "pred": 1,
    },
}
_SPACES = (".reg", ".param", ".global", ".const", ".shared", ".local")
_LINKAGE = (".visible", ".weak", ".extern", ".common")
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_TOKEN = re.compile(r'"[^"]*"|\d+\.?\d*[eE][-+]\d+|[\w$%.]+(?:::[\w.]+)*|\S')


@dataclass
class Variable:
    space: str
    name: str
    type: str
    size: int
    align: int
    count: int | None = None  # the 8 in `.reg .b32 %r<8>`
    external: bool = False
    initial: list[str] = field(default_factory=list)


@dataclass
class Operand:
    bracket: str  # "[" address, "{" vector, "(" call list, "|" pair, "" scalar
    items: list[str]


@dataclass
class Statement:
    opcode: str
    operands: list[Operand]
    line: int
    guard: str = ""
    source: tuple[str, str] | None = None  # file number and line of the latest `.loc`


@dataclass
class Label:
    name: str


@dataclass
class Scope:
    variables: list[Variable] = field(default_factory=list)
    items: list[Statement | Label | Scope] = field(default_factory=list)
    branch_tables: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    params: list[Variable]
    directives: dict[str, list[int]]
    body: Scope


@dataclass
class Module:
    lines: list[str]
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def parse(ptx: str) -> Module:
    return _Parser(ptx.replace("\0", "")).read_module()


class _Parser:
    def __init__(self, ptx: str) -> None:
        self.module = Module(ptx.split("\n"))
        self.tokens: list[str] = []
        self.lines: list[int] = []
        self.at = 0
        self.source: tuple[str, str] | None = None
        bare = _COMMENT.sub(lambda m: m[1] or " " + "\n" * m[0].count("\n"), ptx)
        for number, text in enumerate(bare.split("\n"), 1):
            tokens = _TOKEN.findall(text)
            if tokens and tokens[0] in (".version", ".target", ".address_size", ".file", ".loc"):
                tokens.append(";")  # these end at the newline
            self.tokens += tokens
            self.lines += [number] * len(tokens)

    def error(self, problem: str) -> ParseError:
        line = self.lines[min(self.at, len(self.lines)) - 1]
        return ParseError(f"PTX line {line}: {problem}: {self.module.lines[line - 1].strip()}")

    def peek(self) -> str:
        return self.tokens[self.at] if self.at < len(self.tokens) else ""

    def next(self) -> str:
        if self.at >= len(self.tokens):
            raise self.error("unexpected end of text")
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.at += found
        return found

    def until(self, end: str) -> list[str]:
        return list(iter(self.next, end))

    def integer(self) -> int:
        try:
            return int(self.next(), 0)
        except ValueError:
            raise self.error("expected an integer") from None

    def read_module(self) -> Module:
        external = False
        while self.peek():
            token = self.next()
            if token in (".entry", ".func"):
                self.function(token == ".entry")
            elif token in _SPACES:
                for variable in self.declaration(token):
                    variable.external = external
                    self.define(variable)
            elif token == ".file":
                number, name, *_ = self.until(";")
                self.module.files[number] = name.strip('"')
            elif token == ".section":
                self.until("}")
            elif token == ".address_size":
                if self.until(";") != ["64"]:
                    raise UnsupportedError("only .address_size 64 is supported")
            elif token in (".version", ".target", ".pragma"):
                self.until(";")
            elif token not in _LINKAGE:
                raise self.error(f"unexpected {token!r}")
            external = token == ".extern"
        return self.module

    def define(self, variable: Variable) -> None:
        known = self.module.variables.get(variable.name)
        if known is None or known.external:
            self.module.variables[variable.name] = variable
        elif not variable.external and variable != known:
            raise self.error(f"conflicting definitions of {variable.name}")

    def function(self, is_entry: bool) -> None:
        results = self.parameters()
        name = self.next()
        params = self.parameters()
        directives: dict[str, list[int]] = {}
        while self.peek().startswith("."):
            values = directives[self.next()[1:]] = []
            if self.tokens[self.at - 1] == ".pragma":
                self.until(";")
            while self.peek()[:1].isdigit() or self.accept(","):
                values.append(self.integer())
        if self.accept("{"):
            self.source = None
            self.module.functions[name] = Function(
                name, is_entry, results, params, directives, self.scope()
            )
        elif self.next() != ";":
            raise self.error("expected a function body")

    def parameters(self) -> list[Variable]:
        found: list[Variable] = []
        if self.accept("("):
            while not self.accept(")"):
                found.append(self.variable(self.next(), *self.attributes()))
                self.accept(",")
        return found

    def attributes(self) -> tuple[str, int]:
        """The element type and alignment of a declaration."""
        element, align, pointer = "", 0, False
        while self.peek().startswith("."):
            for word in self.next()[1:].split("."):
                if word == "align":
                    value = self.integer()
                    align = align if pointer else value
                elif word in TYPE_BITS:
                    element = word
                elif word == "ptr" or pointer:
                    pointer = True
                else:
                    raise UnsupportedError(str(self.error(f"unsupported declaration .{word}")))
        if not element:
            raise self.error("declaration without a type")
        return element, align

    def variable(self, space: str, element: str, align: int) -> Variable:
        size = max(TYPE_BITS[element] // 8, 1)
        variable = Variable(space[1:], self.next(), element, size, align or size)
        if self.accept("<"):
            variable.count = self.integer()
            self.next()
        while self.accept("["):
            variable.size *= 0 if self.peek() == "]" else self.integer()
            self.next()
        if self.accept("="):
            values = self.until(";")
            self.at -= 1
            variable.initial = "".join(t for t in values if t not in "{}").split(",")
            variable.size = variable.size or size * len(variable.initial)
        return variable

    def declaration(self, space: str) -> list[Variable]:
        attributes = self.attributes()
        found = [self.variable(space, *attributes)]
        while self.accept(","):
            found.append(self.variable(space, *attributes))
        if self.next() != ";":
            raise self.error("expected ';'")
        return found

    def scope(self) -> Scope:
        scope = Scope()
        while (token := self.next()) != "}":
            space = ".".join(token.split(".")[:2])
            if token == "{":
                scope.items.append(self.scope())
            elif space in _SPACES:
                if token != space:  # `.reg.b32` written without a space
                    self.at -= 1
                    self.tokens[self.at] = token[len(space) :]
                scope.variables += self.declaration(space)
            elif token == ".loc":
                file, line, *_ = self.until(";")
                self.source = (file, line)
            elif token == ".pragma":
                self.until(";")
            elif self.accept(":"):
                if self.accept(".branchtargets"):
                    scope.branch_tables[token] = self.until(";")[::2]
                else:
                    scope.items.append(Label(token))
            elif token != ";":
                scope.items.append(self.statement(token))
        return scope

    def statement(self, token: str) -> Statement:
        line, guard = self.lines[self.at - 1], ""
        if token == "@":
            guard = "!" * self.accept("!") + self.next()
            token = self.next()
        while self.peek().startswith("."):
            token += self.next()
        operands: list[Operand] = []
        while not self.accept(";"):
            operands.append(self.operand())
            self.accept(",")
        return Statement(token, operands, line, guard, self.source)

    def operand(self) -> Operand:
        for opening, closing in ("[]", "{}", "()"):
            if self.accept(opening):
                inside = "".join(self.until(closing))
                return Operand(opening, inside.split(",") if inside else [])
        text = self.next()
        while self.peek() not in (",", ";"):
            text += self.next()
        return Operand("|" if "|" in text else "", text.split("|"))
