"""A whole run in about a minute, on sentences from our own small grammar."""

import shutil
import time
from itertools import count, islice
from pathlib import Path
from typing import Any

from minitransformer import plots
from minitransformer.config import Config, Device, Kernels
from minitransformer.data.grammar import generate
from minitransformer.files import atomic_write, command_line
from minitransformer.hardware.devices import pick_device
from minitransformer.progress import Progress
from minitransformer.runs.folder import RunFolder
from minitransformer.scoring.bleu_chrf import score
from minitransformer.tasks.common.building import Maker
from minitransformer.tasks.common.fitting import Job, fit_into
from minitransformer.tasks.translation.training import Translation

__all__ = ["run_demo"]

_SIZES = {"test": 300, "valid": 200, "train": 12_000}
_SETTINGS: dict[str, Any] = {
    "layers": 2,
    "d_model": 64,
    "d_ff": 192,
    "dropout": 0.0,
    "batch_tokens": 1024,
    "lr": 0.008,
    "warmup": 120,
    "max_steps": 600,
    "valid_every": 200,
}


def run_demo(
    out: Path | None,
    device: Device,
    kernels: Kernels,
    model: str | None = None,
    set: tuple[str, ...] | None = None,
) -> list[str]:
    """Train, test and draw. Returns the lines of the closing report."""
    names = (Path("runs", "demo" if n == 1 else f"demo-{n}") for n in count(1))
    out = out or next(path for path in names if not path.exists())
    folder, progress = RunFolder(out), Progress()
    job = Job(Translation(), progress, time.monotonic(), Maker.of(model))
    pairs = iter(generate(sum(_SIZES.values())))  # all distinct, so the test set is unseen
    parts = {name: list(islice(pairs, size)) for name, size in _SIZES.items()}
    where, kind = pick_device(device, kernels, progress.say, training=True)  # before any writing
    with folder.locked(resume=False):
        progress.say("The demo's corpus is synthetic: a small English-German grammar makes it.")
        data = folder.path / "data"
        chosen: dict[str, Any] = {"device": where, "kernels": kind, "set": set}
        try:
            files = {name: _write(data, name, part) for name, part in parts.items()}
            config = Config(train=files["train"], valid=files["valid"], **chosen, **_SETTINGS)
            translator = fit_into(job, folder, config)
        finally:
            if not folder.config_path.exists():  # stopped before there was a run to resume
                shutil.rmtree(data, ignore_errors=True)

    sources, references = zip(*parts["test"], strict=True)
    outputs = translator.translate(sources)
    scores, picture = score(outputs, references), folder.path / "attention.png"
    shown = min((s for s in sources if " that " in s), key=lambda s: abs(len(s.split()) - 10))
    plots.attention(translator.attention(shown), picture)

    lines = ["", "Held-out sentences, which the model never saw:"]
    for i in dict.fromkeys([sources.index(shown), 0, 1, 2]):
        verdict = "" if outputs[i] == references[i] else f"   (should be: {references[i]})"
        lines += [f"  {sources[i]}", f"    -> {outputs[i]}{verdict}"]
    right, run = sum(map(str.__eq__, outputs, references)), str(out)
    again = ["--model", model] if model else []
    return [
        *lines,
        "",
        f"BLEU {scores.bleu:.1f} on {len(sources)} held-out sentences; {right} are exactly right.",
        "A synthetic corpus is far easier than real text, where 35 to 40 is a good score.",
        f"Attention picture: {picture}",
        "",
        "Try next:",
        f"  echo The dog sees the cat. | {command_line('translate', run, *again)}",
        f"  {command_line('plot', 'curves', run, '-o', 'curves.png')}",
        f"  {command_line('gradcheck')}",
        f"  {command_line('train')} --dataset multi30k-en-de --minutes 10 --out runs/multi30k",
        "  the course in tutorials/, in which you write your own Transformer",
        "",
        "Watch this model think, in your browser:",
        f"  {command_line('explore', run, *again)}",
    ]


def _write(folder: Path, name: str, pairs: list[tuple[str, str]]) -> tuple[str, ...]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = folder / f"{name}.en", folder / f"{name}.de"
    for side, path in enumerate(paths):
        with atomic_write(path) as file:
            file.writelines(f"{pair[side]}\n".encode() for pair in pairs)
    return tuple(str(path.absolute()) for path in paths)
