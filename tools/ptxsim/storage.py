"""Gives a kernel's literals their bits and its variables their addresses."""

from __future__ import annotations

import re
import struct

import numpy as np
from numpy.typing import NDArray

from .abi import VARIABLE_SHIFT
from .errors import UnsupportedError
from .parser import TYPE_BITS, Variable

MASK64 = (1 << 64) - 1
_DECIMAL = re.compile(r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_INTEGER = re.compile(r"(-?)(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?")
_HEX_FLOAT = re.compile(r"(-?)0(?:[fF]([\da-fA-F]{8})|[dD]([\da-fA-F]{16}))")


def literal(text: str, element: str) -> int | None:
    """The bits of a numeric literal used as type `element`, or None if `text` is not one."""
    if text == "WARP_SZ":
        return 32
    if match := _INTEGER.fullmatch(text):
        return int(match[1] + match[2], 8 if re.fullmatch(r"0\d+", match[2]) else 0) & MASK64
    if match := _HEX_FLOAT.fullmatch(text):
        digits = match[2] or match[3]
        if not match[1] and element != ("f64" if match[2] else "f32"):
            return int(digits, 16)
        value = struct.unpack(">f" if match[2] else ">d", bytes.fromhex(digits))[0] * (
            -1 if match[1] else 1
        )
    elif _DECIMAL.fullmatch(text):
        value = float(text)
    else:
        return None
    return int.from_bytes(
        np.array(value, "f8" if TYPE_BITS.get(element) == 64 else "f4").tobytes(), "little"
    )


def align_up(offset: int, align: int) -> int:
    return -(-offset // align) * align


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Zeroed memory aligned like a device allocation."""
    raw = np.zeros(size + 256, np.uint8)
    return raw[-raw.ctypes.data % 256 :][:size]


class Segment:
    """Shared memory or a thread's frame. Addresses carry the variable's number (see sim.h)."""

    def __init__(self) -> None:
        self.extents: list[tuple[int, int]] = []
        self.size = 0

    def add(self, size: int, align: int) -> int:
        begin = align_up(self.size, align)
        self.size = begin + size
        self.extents.append((begin, self.size))
        return (len(self.extents) << VARIABLE_SHIFT) + begin


class Globals:
    """A module's .global and .const variables, created on first use and kept between launches."""

    def __init__(self, variables: dict[str, Variable]) -> None:
        self.variables = variables
        self.memory: dict[str, NDArray[np.uint8]] = {}

    def address(self, name: str) -> int:
        if name not in self.memory:
            variable = self.variables.get(name)
            if variable is None or variable.external or variable.space not in ("global", "const"):
                raise UnsupportedError(
                    f"{name} is not a .global or .const variable defined in this module"
                )
            memory = self.memory[name] = aligned_bytes(variable.size)
            width = TYPE_BITS[variable.type] // 8
            values = np.array(
                [self._initial(text, variable.type) for text in variable.initial], np.uint64
            )
            memory[: width * len(values)] = values.astype(f"u{width}").view(np.uint8)
            memory.flags.writeable = variable.space == "global"
        return int(self.memory[name].ctypes.data)

    def _initial(self, text: str, element: str) -> int:
        if (bits := literal(text, element)) is not None:
            return bits
        name, _, offset = re.sub(r"generic\((.*?)\)", r"\1", text).partition("+")
        return self.address(name) + int(offset or "0", 0)
