"""Tokens a second in training or translation, with random weights. `doctor --report` runs this.

It prints a line for each size that it measures, smallest first. So whoever stops it early, on a
device that is very slow or that hangs, still has a figure.
"""

import json
import sys
import time
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from minitransformer import backend
from minitransformer.backend.precision import Plan
from minitransformer.config import ModelConfig
from minitransformer.data.batching import Batch
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.hardware.threads import Workers, workers
from minitransformer.models import Transformer
from minitransformer.optim import Adam
from minitransformer.tasks.translation.translator import Translator
from minitransformer.training.parallel import Stepper

__all__ = ["main"]

_SECONDS = 2.0  # for which each size is timed
_LEAST_RATE = 6e7  # multiplications a second. Any hardware does far more, and a simulator less.
_BEAM, _SMOOTHING = 4, 0.1


class _Size(NamedTuple):
    name: str
    config: ModelConfig
    sentences: int
    length: int  # of each side, with EOS


_TOY = ModelConfig(vocab_size=32, layers=1, d_model=32, d_ff=32, heads=1, max_length=4)
_SIZES = [_Size("a toy model", _TOY, 2, 4), _Size("tiny", ModelConfig.preset("tiny"), 96, 16)]


def main(what: str, device: str, kernels: str, plan: Plan) -> None:
    """Measure "training" or "translation"."""
    rng = np.random.default_rng(0)
    slow = _is_too_slow(device)
    for name, config, sentences, length in _SIZES[:1] if slow else _SIZES:
        model = Transformer(config, rng).to(device)
        sources, targets = rng.integers(4, config.vocab_size, (2, sentences, length - 1)).tolist()
        if what == "training":
            with backend.use_kernels(kernels), workers(None, device) as pool:
                rate = _rate(_training(model, Batch.of(sources, targets), plan, pool), model, slow)
            how = f"{sentences * length:,} tokens a step, {plan}"
        else:
            rate = _rate(_translation(model, sources, kernels, plan), model, slow)
            how = f"{sentences} sentences at once, beam {_BEAM}"
        print(f"{rate:,.0f} tokens/s on {device}: {name}, {how}", flush=True)


def _is_too_slow(device: str) -> bool:
    """Whether it would never finish `tiny`. A toy's own rate cannot tell: the host sets that."""
    x, times = backend.to_device(np.ones(2**20, np.float32), device), []
    for _ in range(4):  # the first compiles
        start = time.perf_counter()
        backend.to_host((x * x)[:1])
        times.append(time.perf_counter() - start)
    return x.size < _LEAST_RATE * min(times)


def _training(model: Transformer, batch: Batch, plan: Plan, pool: Workers) -> Callable[[], int]:
    optimizer, steps = Adam(model.parameters()), count(1)
    stepper = Stepper(model, optimizer, pool, _SMOOTHING, 0, plan, print)

    def step() -> int:
        stepper([batch], next(steps), 1e-4, 1.0)
        return batch.tokens

    return step


def _translation(
    model: Transformer, sources: list[list[int]], kernels: str, plan: Plan
) -> Callable[[], int]:
    tokenizer = Tokenizer.train(["only the special tokens are used"], 32)
    translator = Translator(model, tokenizer, kernels=kernels, quiet=True)
    translator.gpu_plan = plan

    def translate() -> int:
        found = translator.search_ids(sources, _BEAM, 0.6, 1, len(sources))
        return sum(len(best.tokens) for best, *_ in found)

    return translate


def _rate(work: Callable[[], int], model: Transformer, slow: bool) -> float:
    """`work` returns its tokens. The first calls compile and capture, so they are not timed."""

    def wait() -> float:
        weights = backend.to_host(model.parameters()[0].data.reshape(-1)[:1])
        if not np.isfinite(weights).all():
            raise FloatingPointError("the weights are no longer finite")
        return time.perf_counter()

    for _ in range(2):
        work()
    tokens, start = 0, wait()
    while time.perf_counter() - start < _SECONDS:
        tokens += work()
        if slow:  # or it would be sent hours of work
            wait()
    return tokens / (wait() - start)


if __name__ == "__main__":
    what, device, kernels, plan = sys.argv[1:]
    precision, heads, graphs = json.loads(plan)
    main(what, device, kernels, Plan(precision, tuple(heads), graphs))
