"""What the host does for a training step and for a decoded token of `tiny`, on tools/mockcard.

The mock card counts every launch, and here runs none of them. So the times are the host's alone,
without the driver's, and say nothing of a card's speed.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np

import minitransformer as mt
from benchmarks.contest import machine
from minitransformer.backend.precision import Plan
from minitransformer.config import Config
from minitransformer.data.tokenizer import Specials
from minitransformer.decoding.gpu_search import CardSearch
from minitransformer.decoding.next_token import NextToken
from minitransformer.hardware.devices import pick_device, pick_plan
from minitransformer.hardware.threads import Workers
from minitransformer.training.parallel import Stepper

MOST_LAUNCHES, MOST_SECONDS = 400, 1e-3
_ROOT = Path(__file__).parent.parent
_CONFIG = Config.preset("tiny")
_TOKENS, _BEAM = 20, 4
_Work = dict[str, Callable[[], Any]]


def _plan() -> Plan:
    def say(message: str) -> None:
        print(message, file=sys.stderr)

    head = _CONFIG.d_model // _CONFIG.heads
    plan = pick_plan(*pick_device("cuda", "fused", say), "auto", True, head, say)
    if not (plan.graphs and plan.tensor_cores):
        sys.exit("A part of the GPU path failed its check.")
    return plan


def _model() -> mt.Transformer:
    return mt.Transformer(_CONFIG, np.random.default_rng(0)).to("cuda")


def _sentences(count: int) -> list[list[int]]:
    return np.random.default_rng(0).integers(4, _CONFIG.vocab_size, (count, 15)).tolist()


def _steps(plan: Plan) -> _Work:
    """Forward, backward, clip and Adam."""
    batch = mt.Batch.of(*[_sentences(_CONFIG.batch_tokens // 16)] * 2)

    def make(kernels: str, plan: Plan) -> Callable[[], None]:
        optimizer = mt.optim.Adam((model := _model()).parameters(), weight_decay=0.1)
        stepper = Stepper(model, optimizer, Workers(1), 0.1, 0, plan)

        def step() -> None:
            with mt.use_kernels(kernels):
                stepper([batch], 1, 1e-4, 1.0)

        return step

    return {
        "step, plain CuPy ops": make("plain", Plan()),
        "step, fused": make("fused", plan._replace(graphs=False)),
        "step, fused and replayed": make("fused", plan),
    }


def _searches(plan: Plan, sentences: int) -> _Work:
    """A whole batch: the encoder, `_TOKENS` steps, and reading the results back."""
    model, sources, ids = _model(), _sentences(sentences), Specials()
    limits = [_TOKENS] * sentences  # the mock's answers are zeros, so no search ends early

    def searcher(plan: Plan) -> Callable[[], Any]:
        search = CardSearch(model, plan, ids, [], (_BEAM, 0.6, 1), sys.exit)
        return lambda: search(sources, limits)

    name = f"token, {sentences} x {_BEAM} rows"
    return {
        f"{name}, steered by the host": lambda: mt.beam_search(
            NextToken(model, sources, []), limits, ids.end, _BEAM
        ),
        f"{name}, on the card": searcher(plan._replace(graphs=False)),
        f"{name}, replayed": searcher(plan),
    }


def _launches(work: Callable[[], Any]) -> int:
    """Kernels, matrix products, fills, copies and graphs."""
    import mockcard

    before = mockcard.launches()
    work()
    return mockcard.launches() - before


def _seconds(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _measure(measure: Callable[[Callable[[], Any]], float]) -> dict[str, float]:
    plan, figures = _plan(), {}

    def take(works: _Work, share: int) -> None:
        for name, work in works.items():
            for _ in range(3):  # load the kernels, and capture the graphs
                work()
            figures[name] = measure(work) / share

    take(_steps(plan), 1)
    with mt.no_grad():
        take(_searches(plan, 1) | _searches(plan, 128), _TOKENS)
    return figures


def on_mock(null: str) -> dict[str, float]:
    """With MOCKCARD_NULL "", pass the first-use checks; with "1", count; with "fast", time."""
    command = [_ROOT / "tools/mockcard/run", sys.executable, sys.executable, "-m", __spec__.name]
    environment = os.environ | {"MOCKCARD_NULL": null}
    result = subprocess.run(
        [*command, "--inside"], cwd=_ROOT, env=environment, stdout=subprocess.PIPE, check=True
    )
    return json.loads(result.stdout)


def main(*, inside: bool = False) -> None:
    """Count launches and time the host. It needs Linux and the cuda13 extra, but no card.

    Parameters
    ----------
    inside
        Be one of the processes that it starts on the mock card.
    """
    if inside:
        measure = {"1": _launches, "fast": _seconds}.get(os.environ["MOCKCARD_NULL"])
        print(json.dumps(_measure(measure) if measure else _plan()))
        return
    _, launches, seconds = map(on_mock, ("", "1", "fast"))
    row, rival = "{:<44}{:>10}{:>10}{:>26}".format, 0.0
    print(f"{machine()}; the mock card, so no figure is a card's")
    print(row("", "launches", "host ms", "time, relative to first"))
    for i, (name, taken) in enumerate(seconds.items()):
        rival = rival if i % 3 else taken
        print(row(name, f"{launches[name]:.1f}", f"{taken * 1e3:.2f}", f"{taken / rival:.3f}"))
    slowest = max(taken for name, taken in seconds.items() if name.endswith("rows, replayed"))
    for goal, met in (
        (f"A step of at most {MOST_LAUNCHES} launches", launches["step, fused"] <= MOST_LAUNCHES),
        (f"A token in at most {MOST_SECONDS * 1e3:.0f} ms of host time", slowest <= MOST_SECONDS),
    ):
        print(f"{goal}: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    cyclopts.run(main)
