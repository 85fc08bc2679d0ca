"""BLEU against the clock. Each figure is a whole command, with no kernels compiled beforehand.

A rate that falls to zero at the end of its budget makes every budget a run of its own. The runs and
their scores are kept in --out as they come, so the same command goes on after an interruption.
After a change to the code, choose another --out.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cyclopts
from matplotlib.figure import Figure

from benchmarks.contest import machine
from minitransformer.config import PRESETS, flag
from minitransformer.data.corpus import held_out_sources, read_corpus
from minitransformer.hardware.threads import usable_cores
from minitransformer.scoring.bleu_chrf import bleu

_ROOT = Path(__file__).parents[1]
_Files = tuple[Path, Path]
# From `tiny` to `quick`. Each idea adds these settings of `quick` to those of the one before.
_IDEAS = {
    "tiny": (),
    "+ Muon": ("optimizer", "lr", "warmup", "batch_tokens", "weight_decay"),
    "+ sampled softmax": ("sampled_softmax",),
    "+ fewer layers": ("layers",),
    "+ RoPE": ("positions",),
    "+ the rest: quick": tuple(name for name in PRESETS["quick"] if name != "epochs"),
}


@dataclass
class Race:
    train: _Files
    valid: _Files | None
    scored: _Files
    out: Path

    def score(
        self, name: str, minutes: float, seed: int, *flags: object, root: Path = _ROOT
    ) -> float:
        """The BLEU, at beam 4, of the contender `name`, which is run from the checkout `root`."""
        files = *self.train, *(self.valid or ()), *self.scored
        checksum = zlib.crc32(repr((flags, root, [file.read_bytes() for file in files])).encode())
        label = f"{name.strip('+ ').replace(':', '')}, {minutes:g} min, seed {seed}"
        run = self.out / f"{label}, {checksum:08x}"
        kept = run.with_name(f"{run.name}.json")
        if not kept.exists():
            common = "--train", *self.train, "--minutes", minutes, "--seed", seed
            with tempfile.TemporaryDirectory() as cache:
                if name == "PyTorch":
                    arguments = "benchmarks.torch_training", *common, "--source", self.scored[0]
                else:
                    shutil.rmtree(run, ignore_errors=True)  # what an interruption left
                    valid = ("--valid", *self.valid) if self.valid else ()
                    settings = *common, *valid, *flags, "--device", "cpu", "--out", run
                    _python(root, cache, "minitransformer", "train", *settings)
                    arguments = "minitransformer", "translate", run, "-i", self.scored[0]
                outputs = _python(root, cache, *arguments)
            references = self.scored[1].read_text(encoding="utf-8").splitlines()
            kept.write_text(json.dumps(bleu(outputs, references)))
        return json.loads(kept.read_text())


def _python(root: Path, cache: str, *arguments: object) -> list[str]:
    path = os.pathsep.join(map(str, (root.resolve(), root.resolve() / "kernels")))
    env = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": cache, "PYTHONUTF8": "1"}
    command = [sys.executable, "-Pm", *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout.splitlines()


def _written(pairs: list[tuple[str, str]], stem: Path) -> _Files:
    files = stem.with_suffix(".source"), stem.with_suffix(".target")
    for side, file in enumerate(files):
        file.write_text("".join(f"{pair[side]}\n" for pair in pairs), encoding="utf-8")
    return files


def _race(train: list[str], valid: list[str] | None, test: list[str] | None, out: Path) -> Race:
    """Without test files, some sources are held out of the training data for that."""
    out.mkdir(parents=True, exist_ok=True)
    pairs = read_corpus(train).pairs
    held = set() if test else held_out_sources(pairs, 0)
    scored = read_corpus(test).pairs if test else [pair for pair in pairs if pair[0] in held]
    return Race(
        _written([pair for pair in pairs if pair[0] not in held], out / "train"),
        _written(read_corpus(valid).pairs, out / "valid") if valid else None,
        _written(scored, out / "scored"),
        out,
    )


def _row(name: str, minutes: float, scores: list[float]) -> str:
    each = ", ".join(f"{score:.2f}" for score in scores) if len(scores) > 1 else ""
    return f"{name:<20}{minutes:>8g}{statistics.mean(scores):>8.2f}  {each}".rstrip()


def budgets(
    *entries: str,
    train: list[str],
    out: Path,
    valid: list[str] | None = None,
    test: list[str] | None = None,
    against: Path | None = None,
) -> None:
    """Test BLEU for each budget, as a table and as OUT/bleu.png.

    Parameters
    ----------
    entries
        WHO:MINUTES, or WHO:MINUTESxSEEDS. WHO is a preset, PyTorch, or against.
    against
        Another checkout of this project, whose `tiny` is the contender called against.
    """
    race, curves = _race(train, valid, test, out), {}
    print(f"Test BLEU, beam 4; {machine()}\n{'':<20}{'minutes':>8}{'BLEU':>8}  by seed")
    for entry in entries:
        name, _, budget = entry.partition(":")
        minutes, _, seeds = budget.partition("x")
        if name == "against" and not (against and (against / "minitransformer").is_dir()):
            raise SystemExit("Give --against a checkout of this project.")
        preset, root = ("tiny", against) if name == "against" else (name, _ROOT)
        scores = [
            race.score(name, float(minutes), seed, "--preset", preset, root=root)
            for seed in range(1, int(seeds or 1) + 1)
        ]
        curves.setdefault(name, {})[float(minutes)] = statistics.mean(scores)
        print(_row(name, float(minutes), scores), flush=True)
    _plot(curves).savefig(out / "bleu.png", dpi=90)


def _plot(curves: dict[str, dict[float, float]]) -> Figure:
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    labels = {"PyTorch": "tiny, in PyTorch", "against": "tiny, from the other checkout"}
    for (name, points), marker in zip(curves.items(), "os^Dv<>", strict=False):
        axes.plot(
            *zip(*sorted(points.items()), strict=True), f"{marker}-", label=labels.get(name, name)
        )
    axes.set(xlabel="minutes, for the whole command", ylabel="test BLEU", xscale="log")
    ticks = sorted({minutes for points in curves.values() for minutes in points})
    axes.set_xticks(ticks, [f"{minutes:g}" for minutes in ticks])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def ideas(
    *, train: list[str], valid: list[str], out: Path, minutes: float = 2.5, seeds: int = 3
) -> None:
    """Validation BLEU as each idea of `quick` is added to `tiny`. Each run takes one core."""
    race, flags, jobs = _race(train, valid, valid, out), ["--threads", 1], {}
    print(f"Validation BLEU, beam 4; {machine()}\n{'':<20}{'minutes':>8}{'BLEU':>8}  by seed")
    with ThreadPoolExecutor(usable_cores()) as pool:
        for name, settings in _IDEAS.items():
            for setting in (setting for setting in settings if flag(setting) not in flags):
                flags += flag(setting), PRESETS["quick"][setting]
            jobs[name] = [
                pool.submit(race.score, name, minutes, seed + 1, *flags) for seed in range(seeds)
            ]
        for name, own in jobs.items():
            print(_row(name, minutes, [job.result() for job in own]), flush=True)


if __name__ == "__main__":
    app = cyclopts.App(default_parameter=cyclopts.Parameter(consume_multiple=True))
    app.command(budgets)
    app.command(ideas)
    app()
