"""How many cores and how much memory this process may use, which is often less than there is."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

__all__ = ["THREAD_VARIABLES", "free_memory", "usable_cores"]

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The physical cores, within the affinity, any cgroup's quota, and OMP_NUM_THREADS and kin."""
    words = (os.environ.get(name, "").partition(",")[0].strip() for name in THREAD_VARIABLES)
    limits = [int(word) for word in words if word.isdecimal() and int(word)]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min([_machine_cores(), *limits])


@cache  # asking takes as long as a small model's token
def _machine_cores() -> int:
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    for group in _cgroups():
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():  # no limit is written max, or -1
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def free_memory() -> tuple[int, str]:
    """The bytes that this process could still get, and the limit that says so, if one does."""
    bounds = [(psutil.virtual_memory().available, "")]
    for group in _cgroups():
        match _words(group, "memory.max", "memory.limit_in_bytes"):
            case [limit] if limit.isdecimal():
                words = _words(group, "memory.stat")
                stat = dict(zip(words[::2], words[1::2], strict=False))
                used = stat.get("anon") or stat.get("total_rss") or 0  # cached files will give way
                bounds.append((int(limit) - int(used), "the container's or job's limit"))
    if psutil.LINUX:
        process = psutil.Process()
        held = process.memory_info()
        for kind, size, name in (
            (psutil.RLIMIT_AS, held.vms, "`ulimit -v`"),
            (psutil.RLIMIT_DATA, held.data, "`ulimit -d`"),
        ):
            if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                bounds.append((most - size, name))
    free, name = min(bounds)
    return max(free, 0), name


def _cgroups() -> Iterator[Path]:
    """The folders of our control groups, in version 1 or 2, and of the groups that hold them."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        yield from (_CGROUPS / controllers / path for path in (group, *group.parents))


def _words(group: Path, *files: str) -> list[str]:
    return [word for file in files for word in _text(group / file).split()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # not Linux, or the other version
        return ""
