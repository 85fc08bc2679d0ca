"""What a launch executed. These are counts, not timings."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import NDArray

from .abi import COUNTERS
from .isa.rules import CATEGORIES
from .program import Program

_HOTSPOTS_KEPT = 10


@dataclass
class Stats:
    """Instructions and accesses count once per active thread; requests once per warp."""

    kernel: str = ""
    instructions: int = 0
    warp_instructions: int = 0
    by_class: Counter[str] = field(default_factory=Counter)
    mma_flops: int = 0
    global_loads: int = 0
    global_stores: int = 0
    global_atomics: int = 0
    shared_loads: int = 0
    shared_stores: int = 0
    shared_atomics: int = 0
    local_loads: int = 0
    local_stores: int = 0
    local_atomics: int = 0
    global_requests: int = 0
    global_bytes: int = 0
    global_sectors: int = 0
    shared_requests: int = 0
    shared_replays: int = 0
    # By line of PTX: replays due to bank conflicts, and sectors beyond the bytes asked for.
    worst_replays: Counter[str] = field(default_factory=Counter)
    worst_sectors: Counter[str] = field(default_factory=Counter)

    @property
    def coalescing(self) -> float:
        """Bytes requested per byte of sector touched: 1 is perfect, and broadcasts exceed it."""
        return self.global_bytes / (32 * self.global_sectors) if self.global_sectors else 1.0

    def __add__(self, other: Stats) -> Stats:
        sums = {
            f.name: getattr(self, f.name) + getattr(other, f.name)
            for f in fields(self)
            if f.name != "kernel"
        }
        return Stats(self.kernel if self.kernel == other.kernel else "", **sums)

    def __str__(self) -> str:
        lines = [
            f"{self.kernel or 'total'}: "
            f"{self.instructions:,} instructions ({self.warp_instructions:,} warp-wide)",
            "  " + ", ".join(f"{name} {count:,}" for name, count in self.by_class.most_common()),
            f"  mma: {self.mma_flops:,} FLOPs",
            f"  global: {self.global_loads:,} loads, "
            f"{self.global_stores:,} stores, {self.global_atomics:,} atomics, "
            f"{self.global_bytes:,} bytes in {self.global_sectors:,} "
            f"sectors (coalescing {self.coalescing:.2f})",
            f"  shared: {self.shared_loads:,} loads, "
            f"{self.shared_stores:,} stores, {self.shared_atomics:,} atomics, "
            f"{self.shared_replays:,} replays in {self.shared_requests:,} requests",
            f"  local: {self.local_loads:,} loads, {self.local_stores:,} stores",
        ]
        for label, worst in (
            ("replays", self.worst_replays),
            ("wasted sectors", self.worst_sectors),
        ):
            lines += [f"  {count:,} {label} at {line}" for line, count in worst.most_common(3)]
        return "\n".join(lines)


def summarise(program: Program, kernel: str, counters: NDArray[np.uint64]) -> Stats:
    """Fold the runtime's per-instruction counters, leaving out the jumps ptxsim inserted."""
    column = dict(
        zip(COUNTERS, counters.astype(np.int64).T * (program.categories != ""), strict=True)
    )

    def worst(counts: NDArray[np.int64]) -> Counter[str]:
        found: Counter[str] = Counter()
        for pc in np.argsort(-counts, kind="stable")[
            : min(_HOTSPOTS_KEPT, int((counts > 0).sum()))
        ]:
            found[program.describe(int(pc))] += int(counts[pc])
        return found

    stats = Stats(
        kernel,
        by_class=+Counter(
            {
                name: int(column["instructions"][program.categories == name].sum())
                for name in CATEGORIES
            }
        ),
        mma_flops=int(column["instructions"] @ program.mma_flops.astype(np.int64)) // 32,
        worst_replays=worst(column["shared_replays"]),
        worst_sectors=worst(column["global_sectors"] - (column["global_bytes"] + 31) // 32),
    )
    for name, counts in column.items():
        setattr(stats, name, int(counts.sum()))
    return stats
