"""Python mirror of the constants and structs in runtime/sim.h."""

import ctypes
from enum import IntEnum

import numpy as np

from . import errors

VARIABLE_SHIFT = 20
SHARED_WINDOW = 0x5A00000080000000
LOCAL_WINDOW = 0x5B00000080000000


class Kind(IntEnum):
    PLAIN = 0
    BRANCH = 1
    JUMP = 2  # inserted by ptxsim, so not counted
    EXIT = 3
    BARRIER = 4
    MASKED = 5  # collective whose last operand is the member mask
    ALIGNED = 6  # collective of all 32 lanes


ERRORS: dict[int, type[errors.KernelError]] = {
    1: errors.OutOfBoundsError,
    2: errors.MisalignedError,
    3: errors.UninitialisedError,
    4: errors.RaceError,
    5: errors.BarrierError,
    6: errors.CollectiveError,
    7: errors.TrapError,
    8: errors.HangError,
}

# A special register's position here is its slot.
SPECIAL_REGISTERS = (
    *(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    "%laneid",
    "%warpid",
    *(f"%lanemask_{relation}" for relation in ("eq", "le", "lt", "ge", "gt")),
    "%dynamic_smem_size",
    "%total_smem_size",
)

COUNTERS = (
    "warp_instructions",
    "instructions",
    *(
        f"{space}_{mode}"
        for space in ("global", "shared", "local")
        for mode in ("loads", "stores", "atomics")
    ),
    "global_requests",
    "global_bytes",
    "global_sectors",
    "shared_requests",
    "shared_replays",
)

INSTR = np.dtype(
    {
        "names": ["run", "op", "kind", "guard", "negated", "target", "unread"],
        "formats": ["u8", "u8", "u4", "u4", "u4", "u4", "u8"],
    }
)

_WORDS_BEFORE_GRID = [
    "code",
    "counters",
    "constants",
    "regions",
    "shared_variables",
    "local_variables",
    "n_slots",
    "n_constants",
    "n_regions",
    "n_shared_variables",
    "n_local_variables",
    "shared_bytes",
    "dynamic_bytes",
    "local_bytes",
    "granule_shift",
]
OPTION_FIELDS = [
    "reverse",
    "check_races",
    "check_uninitialised",
    "allow_same_value_writes",
    "allow_exited_threads",
    "max_block_instructions",
]


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in _WORDS_BEFORE_GRID),
        ("grid", ctypes.c_uint64 * 3),
        ("block", ctypes.c_uint64 * 3),
        *((name, ctypes.c_uint64) for name in OPTION_FIELDS),
        ("error_pc", ctypes.c_int64),
        ("error_thread", ctypes.c_int64),
        ("error_block", ctypes.c_int64 * 3),
        ("other_pc", ctypes.c_int64),
        ("message", ctypes.c_char * 320),
    )
