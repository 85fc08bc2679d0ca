"""Running contenders in turn, each in its own process.

Taking turns spreads the machine's noise evenly. Separate processes keep one contender's threads
and allocator out of the other's way, and give each its own peak memory.
"""

import multiprocessing
import platform
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from minitransformer.hardware.threads import usable_cores


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)  # for each turn
    outputs: list[Any] = field(default_factory=list)
    peak_bytes: int = 0

    def speed_against(self, rival: "Result") -> float:
        """The median over turns of how many times faster this is."""
        return statistics.median(b / a for a, b in zip(self.seconds, rival.seconds, strict=True))


def peak_memory() -> int:
    """The most resident memory that this process has had, in bytes."""
    if sys.platform == "linux":  # getrusage would include the parent's, from before the fork
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {usable_cores()} cores"


def _wait_until_idle() -> None:
    """BLAS and OpenMP threads spin after their work, and would slow down the next contender."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.05)
        if time.process_time() - used < 0.002:
            return
    raise RuntimeError("A contender's threads never rest, so the others cannot be timed fairly.")


def _serve(pipe: Any, make: Callable[[], Callable[[Any], Any]]) -> None:
    work = make()
    pipe.send(None)
    while (item := pipe.recv()) is not None:
        start = time.perf_counter()
        output = work(item)
        seconds = time.perf_counter() - start
        _wait_until_idle()
        pipe.send((seconds, output))
    helpers = sum(child.memory_full_info().uss for child in psutil.Process().children())
    pipe.send(peak_memory() + helpers)


def contest(
    makers: dict[str, Callable[[], Callable[[Any], Any]]],
    warm_up: Sequence[Any],
    items: Sequence[Any],
    checkouts: dict[str, Path] | None = None,
) -> dict[str, Result]:
    """Time each contender on each item. A maker runs in the child, and returns its function.

    A contender that is named in `checkouts` imports this project from that folder.
    """
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name, make in makers.items():
        pipes[name], theirs = context.Pipe()
        usual = sys.path
        if root := (checkouts or {}).get(name):  # a child starts with its parent's path
            sys.path = [str(root.resolve()), str(root.resolve() / "kernels"), *usual]
        context.Process(target=_serve, args=(theirs, make), daemon=True).start()
        sys.path = usual
        theirs.close()
        pipes[name].recv()
    results = {name: Result() for name in makers}
    for turn, item in enumerate([*warm_up, *items]):
        for name, pipe in pipes.items():
            pipe.send(item)
            seconds, output = pipe.recv()
            if turn >= len(warm_up):
                results[name].seconds.append(seconds)
                results[name].outputs.append(output)
    for name, pipe in pipes.items():
        pipe.send(None)
        results[name].peak_bytes = pipe.recv()
    return results
