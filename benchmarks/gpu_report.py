"""What `benchmarks.gpu` prints: each figure as it comes, and at the end all beside their goals."""

import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu_jobs import Figure
from benchmarks.gpu_trials import PRESETS, TRANSLATIONS, attention_shapes

_COLUMNS = "{:<52}{:>11}{:>11}{:>9}  {}".format
_STEP_GOALS = {"tiny": 2.0, "base": 1.3}


class _Row(NamedTuple):
    name: str
    rival: str
    goal: float | None = None
    unit: str = "ms"


def _rows(dry: bool) -> list[_Row]:
    return [
        *(_Row(f"step, {preset}", "PyTorch eager", _STEP_GOALS[preset]) for preset in PRESETS),
        *(_Row(f"step, {preset}", "torch.compile with graphs", 1.0) for preset in PRESETS),
        *(_Row(name, "the CPU") for name in TRANSLATIONS),
        *(
            _Row(name, "PyTorch", 1.0 if s[1] < 512 else 0.8)
            for name, s, _ in attention_shapes(dry)
        ),
        *(_Row(f"layer norm {way}", "a copy", 0.8, "GB/s") for way in ("forward", "backward")),
    ]


class Report:
    """Prints to the screen and to a log at once."""

    def __init__(self, log: Path, dry: bool) -> None:
        self._log, self._rows, self._start = log, _rows(dry), time.monotonic()
        self._figures: dict[tuple[str, str], float] = {}
        self._remarks: list[str] = []
        log.write_bytes(b"")

    def add(self, news: Figure | str) -> None:
        if isinstance(news, str):
            self._remarks.append(news)
            lines = [news]
        else:
            self._figures[news.side, news.name] = news.value
            rows = [r for r in self._rows if r.name == news.name and news.side in ("ours", r.rival)]
            lines = [self._line(row) for row in rows if None not in self._pair(row)]
            lines = lines or [f"{news.name}, {news.side}: {news.value:,.3f} {news.unit}"]
        for line in lines:
            self._print(f"{time.monotonic() - self._start:3.0f} s  {line}")

    def conclude(self) -> None:
        self._print("\n" + _COLUMNS("", "ours", "rival", "ratio", "goal"))
        for line in [*map(self._line, self._rows), self._multi30k(), *self._remarks]:
            self._print(line)
        self._print(f"Took {time.monotonic() - self._start:.0f} s. Logs: {self._log.parent}")

    def _pair(self, row: _Row) -> tuple[float | None, float | None]:
        return self._figures.get(("ours", row.name)), self._figures.get((row.rival, row.name))

    def _line(self, row: _Row) -> str:
        ours, theirs = self._pair(row)
        label = f"{row.name}, {row.rival} ({row.unit})"
        cells = ["-" if x is None else f"{x:,.3f}" for x in (ours, theirs)]
        if ours is None or theirs is None:
            return _COLUMNS(label, *cells, "-", "not measured")
        ratio = theirs / ours if row.unit == "ms" else ours / theirs
        verdict = f"{row.goal}x: {'met' if ratio >= row.goal else 'MISSED'}" if row.goal else ""
        return _COLUMNS(label, *cells, f"{ratio:.2f}x", verdict)

    def _multi30k(self) -> str:
        bleu, seconds = (self._figures.get(("ours", f"Multi30k {x}")) for x in ("score", "steps"))
        if bleu is None or seconds is None:
            return "Multi30k: not measured"
        verdict = "met" if bleu >= 36 and seconds < 60 else "MISSED"
        return f"Multi30k: BLEU {bleu:.1f} after {seconds:.0f} s of steps  36: {verdict}"

    def _print(self, line: str) -> None:
        with self._log.open("a", encoding="utf-8") as log:
            print(line.rstrip(), file=log)
        print(line.rstrip(), flush=True)
