"""Does preparation grow linearly with the corpus, and does memory stay flat while training?"""

import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cyclopts
import psutil

import minitransformer as mt
from benchmarks.contest import contest, machine
from minitransformer.data.corpus import read_corpus
from minitransformer.data.datasets import fetch
from minitransformer.runs.metrics import Metrics


def prepare(files: tuple[Path, Path], out: Path) -> Callable[[object], None]:
    """The real command from start to end, with a model and a budget too small to count."""
    micro = {"layers": 1, "d_model": 8, "d_ff": 8, "heads": 1, "max_steps": 1, "max_length": 64}

    def work(_: object) -> None:
        mt.train(out=out, train=files, device="cpu", kernels="plain", quiet=True, **micro)

    return work


def enlarge(pairs: list[tuple[str, str]], times: int, folder: Path) -> tuple[Path, Path]:
    """Each copy has its words rotated, so that no sentence repeats."""
    paths = folder / f"{times}.source", folder / f"{times}.target"
    for side, path in enumerate(paths):
        with open(path, "w", encoding="utf-8") as file:
            for copy in range(times):
                for words in (pair[side].split() for pair in pairs):
                    print(*words[copy:], *words[:copy], file=file)
    return paths


def memory_by_step(files: tuple[Path, Path], out: Path, steps: int) -> dict[int, int]:
    """Resident bytes during a real run of the default model, validation and saving included."""
    resident, done = {}, threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            if rows := Metrics(out / "metrics.jsonl").read():
                resident[rows[-1]["step"]] = psutil.Process().memory_info().rss

    threading.Thread(target=watch, daemon=True).start()
    settings = {"max_steps": steps, "batch_tokens": 512, "valid_every": max(steps // 8, 1)}
    mt.train(out=out, train=files, device="cpu", quiet=True, **settings)
    done.set()
    return resident


def main(*, train: tuple[str, str] | None = None, steps: int = 2000) -> None:
    """Measure preparation at 1, 3 and 10 times a corpus, and memory over a training run.

    Parameters
    ----------
    train
        Source and target files; Multi30k, downloaded if need be, if unset.
    steps
        Training steps over which to watch memory; 0 skips that.
    """
    pairs = read_corpus(train or fetch("multi30k-en-de", print)["train"]).pairs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"Preparation; {machine()}\n{'pairs':>9}{'seconds':>9}{'peak MB':>9}")
        for times in (1, 3, 10):
            make = partial(prepare, enlarge(pairs, times, folder), folder / f"run-{times}")
            result = contest({"ours": make}, [], [0])["ours"]
            print(
                f"{times * len(pairs):>9,}{result.seconds[0]:>9.1f}{result.peak_bytes / 1e6:>9.0f}"
            )
        if steps:
            resident = memory_by_step(enlarge(pairs, 1, folder), folder / "run", steps)
            print(f"\nTraining\n{'up to step':>10}{'most MB':>9}")
            for part in range(8):
                start, end = part * steps // 8, (part + 1) * steps // 8
                if seen := [size for step, size in resident.items() if start < step <= end]:
                    print(f"{end:>10,}{max(seen) / 1e6:>9.0f}")


if __name__ == "__main__":
    cyclopts.run(main)
