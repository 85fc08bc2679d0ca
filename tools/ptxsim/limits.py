"""The launch limits common to compute capability 7.5 and later."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from .errors import Dim3, LaunchError
from .options import DEFAULT_SHARED_LIMIT, Options
from .program import Program

Dims = int | Sequence[int]

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_OPT_IN_SHARED = 227 * 1024
_MAX_FRAME = 512 * 1024


def dim3(dims: Dims) -> Dim3:
    sizes = [operator.index(size) for size in (dims if isinstance(dims, Sequence) else [dims])]
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"expected 1 to 3 dimensions, got {dims}")
    x, y, z = [*sizes, 1, 1][:3]
    return x, y, z


def check_launch(
    kernel: str, program: Program, grid: Dim3, block: Dim3, dynamic_bytes: int, options: Options
) -> None:
    def refuse(reason: str) -> LaunchError:
        return LaunchError(f"kernel {kernel}, grid {grid}, block {block}: {reason}")

    for what, sizes, limits in (("grid", grid, _MAX_GRID), ("block", block, _MAX_BLOCK)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if not 1 <= size <= limit:
                raise refuse(f"{what} {axis} must be from 1 to {limit}")
    directives = program.entry.directives
    most = min(_MAX_THREADS, math.prod(directives.get("maxntid", [_MAX_THREADS])))
    if math.prod(block) > most:
        raise refuse(f"{math.prod(block)} threads per block exceed the limit of {most}")
    if "reqntid" in directives and dim3(directives["reqntid"]) != block:
        raise refuse(f"the kernel requires block {dim3(directives['reqntid'])}")
    if program.static_shared_bytes > DEFAULT_SHARED_LIMIT:
        raise refuse(
            f"{program.static_shared_bytes} bytes of static "
            f"shared memory exceed {DEFAULT_SHARED_LIMIT}"
        )
    limit = min(options.max_shared_bytes, _MAX_OPT_IN_SHARED)
    if dynamic_bytes < 0 or program.shared.size + dynamic_bytes > limit:
        raise refuse(
            f"{program.shared.size} static + {dynamic_bytes} "
            f"dynamic shared bytes are not within 0 to {limit}"
        )
    if program.local.size > _MAX_FRAME:
        raise refuse(f"{program.local.size} bytes of local memory per thread exceed {_MAX_FRAME}")
