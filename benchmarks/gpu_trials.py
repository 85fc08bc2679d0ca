"""Our side of what `benchmarks.gpu` times. With `dry`, the sizes are toys, for the mock card."""

import statistics
import string
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import minitransformer as mt
from benchmarks.gpu_jobs import Figure, Trial
from minitransformer.backend.precision import Plan
from minitransformer.config import Config
from minitransformer.data.corpus import read_corpus
from minitransformer.hardware import first_use
from minitransformer.hardware.devices import pick_device, pick_plan
from minitransformer.hardware.threads import Workers
from minitransformer.runs.metrics import Metrics
from minitransformer.training.parallel import Stepper

PRESETS = {"tiny": 16, "base": 28}  # and the longest sentence in a batch of each
LENGTHS = (16, 32, 512, 1024, 2048, 4096)
TRANSLATIONS = {"translate 1,000, beam 4": (1000, 4), "translate 1, greedy": (1, 1)}
RATE = 1e-4
_HEADS, _HEAD_SIZE = 8, 64
_TOY = {"layers": 1, "d_model": 32, "d_ff": 8, "heads": 1, "vocab_size": 40, "max_length": 16}


def _plan(head: int, dry: bool, say: Callable[[str], None] = print) -> Plan:
    if dry:  # no kernel is run, so no check could pass
        first_use.kernel_problem = lambda *_, **__: None
    device, kernels = pick_device("cuda", "fused", say)
    return pick_plan(device, kernels, "auto", True, head, say)


def _finish() -> None:
    sys.modules["cupy"].cuda.Device().synchronize()


def milliseconds(work: Callable[[], Any], finish: Callable[[], Any], dry: bool) -> float:
    """The time of one call, as the median of five bursts that each keep the card busy."""

    def burst(calls: int) -> float:
        finish()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        finish()
        return 1e3 * (time.perf_counter() - start) / calls

    if dry:
        return burst(1)
    burst(3)
    calls = max(round(150 / burst(2)), 2)
    return statistics.median(burst(calls) for _ in range(5))


def step_data(preset: Any, dry: bool) -> tuple[Config, list[list[mt.Batch]]]:
    """Steps of ragged random sentences. They all have one shape, which suits torch.compile best."""
    config, longest = Config.preset(preset), PRESETS[preset]
    if dry:
        few = {"batch_tokens": 4, "accumulate": min(config.accumulate, 2)}
        config, longest = Config.preset(preset, **_TOY | few), 4
    rng, B = np.random.default_rng(0), config.batch_tokens // longest

    def side() -> list[np.ndarray]:
        lengths = [longest - 1, *rng.integers(longest * 3 // 4, longest, B - 1)]
        return [rng.integers(4, config.vocab_size, n) for n in lengths]

    steps = [[mt.Batch.of(side(), side()) for _ in range(config.accumulate)] for _ in range(4)]
    return config, steps


def attention_shapes(dry: bool) -> Iterator[tuple[str, tuple[int, ...], bool]]:
    """So many tokens that the card, and not Python, sets the time on both sides."""
    for length in LENGTHS[:1] if dry else LENGTHS:
        shape = (1, length, 1, 32) if dry else (2**16 // length, length, _HEADS, _HEAD_SIZE)
        for causal in (False, True):
            yield f"attention, length {length}{', causal' if causal else ''}", shape, causal


def checks(dry: bool) -> Trial:
    """Run the first-use checks, which are remembered for the other trials. Nothing is timed."""
    for head in (32, _HEAD_SIZE):
        notes: list[str] = []
        plan = _plan(head, dry, notes.append)
        yield from (note for note in notes if not note.startswith("Checking"))
        yield f"Heads of {head}: {plan}"


def step(preset: str, dry: bool) -> Trial:
    config, steps = step_data(preset, dry)
    plan = _plan(config.d_model // config.heads, dry)
    model = mt.Transformer(config, np.random.default_rng(0)).to("cuda")
    optimizer, numbers = mt.optim.Adam(model.parameters()), count(1)
    notes: list[str] = []  # such as that it gave up on graphs
    smoothing = config.label_smoothing
    stepper = Stepper(model, optimizer, Workers(1), smoothing, 0, plan, notes.append)

    def work() -> Any:
        number = next(numbers)
        return stepper(steps[number % len(steps)], number, RATE, config.clip)[0]

    if not np.isfinite([float(work()) for _ in range(3)]).all():
        raise ArithmeticError(f"Our loss on {preset} is not finite.")
    _finish()
    yield None
    yield Figure("ours", f"step, {preset}", milliseconds(work, _finish, dry))
    yield from (f"step, {preset}: {note}" for note in notes)


def kernels(dry: bool) -> Trial:
    import cupy
    from minitransformer_kernels.cuda import TWINS, ScalarAttention
    from minitransformer_kernels.cuda.variants import numpy_dtype

    plan = _plan(32 if dry else _HEAD_SIZE, dry)
    dtype = numpy_dtype(plan.precision.replace("float", "f"))
    timed = partial(milliseconds, finish=_finish, dry=dry)
    N, D = (4, 32) if dry else (2**18, 512)  # 256 MB in 16 bits: too much for any card's cache
    rows = np.random.default_rng(0).standard_normal((N, D), np.float32)
    x = cupy.asarray(rows).astype(dtype)

    def both_ways(twin: Any, dy: Any, *inputs: Any, **options: Any) -> None:
        twin.forward(*inputs, **options)
        twin.backward(dy)

    attention = TWINS["Attention"] if plan.tensor_cores else ScalarAttention
    numbers = cupy.concatenate([x.reshape(-1)] * 16) if dry else x.reshape(-1)
    yield None
    for name, shape, causal in attention_shapes(dry):
        q, k, v, dy = numbers[: 4 * np.prod(shape)].reshape(4, *shape)
        mask = mt.ops.Mask(causal=causal)
        yield Figure("ours", name, timed(partial(both_ways, attention(), dy, q, k, v, mask=mask)))

    norm, other = TWINS["LayerNorm"](), x.copy()
    copying = 2e-6 * x.nbytes / timed(partial(other.__setitem__, ..., x))
    ways = {"forward": (2, norm.forward, x, x[0], x[1]), "backward": (3, norm.backward, other)}
    for way, (passes, *work) in ways.items():
        speed = 1e-6 * passes * x.nbytes / timed(partial(*work))
        yield Figure("ours", f"layer norm {way}", speed, "GB/s")
        yield Figure("a copy", f"layer norm {way}", copying, "GB/s")


def multi30k(files: dict[str, tuple[Path, Path]], dry: bool) -> Trial:
    """A minute for the whole of `train`, with its tokenising and validation, then the test set."""
    _plan(_HEAD_SIZE, dry)
    yield None
    settings: dict[str, Any] = {"preset": "small", "minutes": 1, "valid_every": 1000}
    if dry:
        settings |= _TOY | {"vocab_size": 200, "minutes": 0.01}
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        data = {"train": files["train"], "valid": files["valid"]}
        translator = mt.train(out=run, device="cuda", quiet=True, **data, **settings)
        rows = Metrics(run / "metrics.jsonl").read()
    yield Figure("ours", "Multi30k steps", max(row.get("seconds", 0) for row in rows), "s")
    sources, references = zip(*read_corpus(files["test"]).pairs, strict=True)
    yield Figure("ours", "Multi30k score", translator.evaluate(sources, references).bleu, "BLEU")


def _untrained_run(run: Path, dry: bool) -> list[str]:
    """Make a `tiny` run that has learned nothing, and return sentences of its made-up words."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list(string.ascii_lowercase), 5)) for _ in range(3000)]
    sentences = [" ".join(rng.choice(words, 1 if dry else 12)) for _ in range(4 if dry else 4000)]
    files = {"train": sentences, "valid": sentences[:2]}
    for name, lines in files.items():
        run.with_name(name).write_text("\n".join(lines))
    data: Any = {name: (run.with_name(name),) * 2 for name in files}
    # Such a model seldom ends a sentence, so the longest length is what sets the work.
    settings: Any = _TOY | {"kernels": "plain"} if dry else {"max_length": 24, "lr": 1e-9}
    mt.train(out=run, device="cpu", max_steps=1, quiet=True, **data, **settings)
    return sentences


def translation(dry: bool) -> Trial:
    """From text to text, on the card and on this machine's CPU."""
    _plan(32, dry)
    with tempfile.TemporaryDirectory() as folder:
        sentences = _untrained_run(run := Path(folder, "run"), dry)
        card = mt.Translator.load(run, device="cuda")
        cpu = mt.Translator.load(run, device="cpu", kernels="plain" if dry else "fused")
    for name, (_, beam) in TRANSLATIONS.items():  # compiles, and shows that both do the same work
        ours, theirs = (translator.n_best(sentences[:16], 1, beam) for translator in (card, cpu))
        # The median, because in 16 bits a near tie may go the other way.
        gaps = [abs(a.score - b.score) for (a,), (b,) in zip(ours, theirs, strict=True)]
        if (gap := statistics.median(gaps)) > 1 and not dry:
            yield f"{name}: NOT COMPARABLE, as scores differ from the CPU's by {gap:.1f}"
    yield None
    for name, (size, beam) in TRANSLATIONS.items():
        for side, translator in ("ours", card), ("the CPU", cpu):
            work = partial(translator.translate, sentences[:size], beam)
            times = timeit.repeat(work, number=1, repeat=3 if dry else 5)[2:]  # two to warm up
            yield Figure(side, name, 1e3 * statistics.median(times))
