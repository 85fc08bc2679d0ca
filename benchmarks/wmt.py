"""Does a corpus of WMT's size fit on a laptop, and what would the paper's recipes cost on it?"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np

import minitransformer as mt
from benchmarks.contest import contest, machine
from minitransformer.runs.metrics import Metrics

_RECIPES = Path(__file__).parent.parent / "recipes"
_PAPER_STEPS, _PAPER_TOKENS = {"base": 100_000, "big": 300_000}, 25_000


def generate(folder: Path, name: str, pairs: int) -> tuple[Path, Path]:
    """About 24 words a sentence, drawn by Zipf's law from 300,000 made-up words a language."""
    paths = folder / f"{name}.source", folder / f"{name}.target"
    for side, path in enumerate(paths):
        rng, same_lengths = np.random.default_rng(side), np.random.default_rng(2)
        syllables = [c + v for c in "bdfghklmnprstvwz" for v in ("aeiou", "aeiöü")[side]]
        sizes = 1 + np.log(np.arange(1, 300_001)).astype(int) // 3  # common words are short
        parts = rng.integers(len(syllables), size=(len(sizes), 5)).tolist()
        spelled = ("".join(syllables[i] for i in p[:n]) for p, n in zip(parts, sizes, strict=True))
        words = np.array(list(spelled), object)
        with open(path, "w", encoding="utf-8") as file:
            for start in range(0, pairs, 50_000):
                count = min(50_000, pairs - start)
                lengths = same_lengths.gamma(4, 6, count) * rng.normal(1, 0.08, count)
                ends = lengths.clip(1, 100).astype(int).cumsum().tolist()
                drawn = words[(len(words) ** rng.random(ends[-1])).astype(int) - 1].tolist()
                spans = zip([0, *ends], ends, strict=False)
                file.writelines(" ".join(drawn[a:b]) + "\n" for a, b in spans)
    return paths


def trainer(**settings: Any) -> Callable[[object], tuple[int, int]]:
    def work(_: object) -> tuple[int, int]:
        translator = mt.train(device="cpu", quiet=True, **settings)
        return len(translator.tokenizer), sum(p.data.size for p in translator.model.parameters())

    return work


def corpus(*, pairs: int = 4_500_000, vocab_size: int = 37_000) -> None:
    """Prepare a generated corpus, train `tiny` on it for 20 steps, validate and save."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = generate(folder, "train", pairs)
        make = partial(
            trainer, out=folder / "run", train=files, vocab_size=vocab_size, max_steps=20
        )
        result = contest({"ours": make}, [], [0])["ours"]
        text, ids = sum(f.stat().st_size for f in files), (folder / "run/tokens.bin").stat().st_size
    print(f"{pairs:,} pairs, {text / 1e6:,.0f} MB of text; {machine()}")
    print(f"Vocabulary {result.outputs[0][0]:,}; token cache {ids / 1e6:,.0f} MB")
    print(f"{result.seconds[0]:,.0f} seconds; peak memory {result.peak_bytes / 1e6:,.0f} MB")


def recipes(*, steps: int = 3, presets: str = "base,big") -> None:
    """Take real steps of one 3,125-token batch with the shipped recipes, and extrapolate."""
    row = "{:<6}{:>12}{:>13}{:>10}{:>9}{:>30}".format
    print(machine())
    print(
        row("", "vocabulary", "parameters", "tokens/s", "peak GB", "days for the recipe (not run)")
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = {"train": generate(folder, "train", 30_000), "valid": generate(folder, "valid", 1)}
        for preset in presets.split(","):
            recipe, out = _RECIPES / f"wmt14-{preset}.toml", folder / preset
            make = partial(trainer, out=out, config=recipe, accumulate=1, max_steps=steps, **data)
            result = contest({"ours": make}, [], [0])["ours"]
            last = Metrics(out / "metrics.jsonl").read()[-1]
            rate = last["target_tokens"] / last["seconds"]
            days = _PAPER_STEPS[preset] * _PAPER_TOKENS / rate / 86_400
            sizes = (f"{size:,}" for size in result.outputs[0])
            print(
                row(
                    preset, *sizes, f"{rate:,.0f}", f"{result.peak_bytes / 1e9:.1f}", f"{days:,.0f}"
                )
            )


if __name__ == "__main__":
    app = cyclopts.App()
    app.command(corpus)
    app.command(recipes)
    app()
