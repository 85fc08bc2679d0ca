"""The race detector's compact bookkeeping against full vector clocks, on random programs."""

import random

import numpy as np
import ptxsim

from tests.simulators.support import kernel

THREADS = 96
ACTORS = [0, 1, 17, 32, 33, 64]
ACCESSES = {
    "read": "ld.shared.u32 %r1, [%s];",
    "write": "st.shared.u32 [%s], 1;",
    "atomic": "red.shared.add.u32 [%s], 1;",
}
# The first thread, the number of threads and the instruction.
BARRIERS = [
    (0, THREADS, "bar.sync 0;"),
    (0, 64, "bar.sync 1, 64;"),
    (32, 64, "bar.sync 2, 64;"),
    (0, 32, "bar.warp.sync -1;"),
    (32, 32, "bar.warp.sync -1;"),
    (0, 16, "bar.warp.sync 0xffff;"),
    (1, 17, "bar.warp.sync 0x3fffe;"),
]


def random_program(rng):
    """PTX for a few accesses to one word, and whether any two of them race."""
    clocks, history, racy = np.eye(THREADS, dtype=int), [], False
    lines = ["setp.eq.u32 %p1, %t, 0; @%p1 st.shared.u32 [%s], 0; bar.sync 0;"]
    for _ in range(rng.randint(3, 14)):
        if rng.random() < 0.6:
            first, count, text = rng.choice(BARRIERS)
            clocks[first : first + count] = clocks[first : first + count].max(0)
            clocks += np.eye(THREADS, dtype=int)
        else:
            first, count, kind = (
                rng.choice(ACTORS),
                1,
                rng.choice(["read", "read", "write", "atomic"]),
            )
            text = ACCESSES[kind]
            racy |= any(
                (kind != k or k == "write") and t != first and clocks[first, t] < c
                for t, k, c in history
            )
            history.append((first, kind, clocks[first, first]))
        lines.append(f"sub.u32 %r2, %t, {first}; setp.lt.u32 %p1, %r2, {count}; @%p1 {text}")
    return kernel("\n".join(lines)), racy


def test_verdicts_match(count=400):
    rng = random.Random(0)
    for _ in range(count):
        ptx, racy = random_program(rng)
        for reverse in (False, True):
            try:
                ptxsim.launch(ptx, "k", 1, THREADS, [0], reverse=reverse)
            except ptxsim.RaceError:
                assert racy, ptx
            else:
                assert not racy, ptx
