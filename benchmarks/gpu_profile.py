"""Where the GPU's time goes in one of our training steps, kernel by kernel.

PyTorch's profiler is only the stopwatch: it sees every kernel in the process, ours and cuBLAS's.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

import cyclopts

from benchmarks import gpu_trials as trials

_REPEATS = 4


def print_kernels(work: Callable[[], Any], rows: int) -> None:
    """The kernels that `work` launches, the costliest first."""
    from torch.autograd import DeviceType
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(_REPEATS):
            work()
        trials.finish()
    times, launches = Counter[str](), Counter[str]()
    for event in profiler.events():
        if event.device_type == DeviceType.CUDA:
            times[event.name] += event.device_time / _REPEATS
            launches[event.name] += 1
    print(f"{'':<60}{'launches':>9}{'us':>9}{'share':>7}")
    for name, time in [*times.most_common(rows), ("all", times.total())]:
        count = launches.get(name, launches.total()) / _REPEATS
        print(f"{name[:59]:<60}{count:>9.0f}{time:>9.0f}{time / times.total():>7.1%}")


def main(preset: Literal["tiny", "base"] = "base", rows: int = 25) -> None:
    """Profile the step that `benchmarks.gpu` times. It needs a GPU, and PyTorch built for CUDA."""
    work = trials.stepping(preset, dry=False, say=print)
    print(f"step, {preset}: {trials.milliseconds(work, trials.finish, dry=False):.3f} ms")
    print_kernels(work, rows)


if __name__ == "__main__":
    cyclopts.run(main)
