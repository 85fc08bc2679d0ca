"""Pictures of how training went: runs' curves, and an ablation's runs side by side."""

import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from minitransformer.errors import UserError
from minitransformer.plots.canvas import PathLike, fonts, save
from minitransformer.progress import Progress, printable
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.metrics import Metrics

__all__ = ["ablation", "curves"]

_SCORES = {"translation": "BLEU (greedy)", "parsing": "F1 (greedy)"}
_AXES = {  # the key in the metrics, and the label
    "steps": ("step", "step"),
    "tokens": ("target_tokens", "target tokens"),
    "time": ("seconds", "seconds in training steps"),
}


def curves(
    run: PathLike | Sequence[PathLike],
    path: PathLike | None = None,
    *,
    against: Literal["steps", "tokens", "time"] = "steps",
) -> Figure:
    """Draw the loss, validation score and learning rate of a run, or of a list of runs together."""
    if against not in list(_AXES):
        raise UserError(f"--against must be one of {', '.join(_AXES)}, not {against!r}.")
    folders = [RunFolder(r) for r in ([run] if isinstance(run, str | os.PathLike) else run)]
    task, (x_key, x_label) = _common_task(folders), _AXES[against]
    score = _SCORES.get(task, "perplexity")
    panels = {
        "loss per token": {"loss": "training (with any smoothing)", "valid_loss": "validation"},
        f"validation {score}": {f"valid_{score.split()[0].lower()}": ""},
        "learning rate": {"lr": ""},
    }
    if task == "custom":  # `fit` knows no score, and no tokens
        panels = {"loss": panels["loss per token"], "learning rate": panels["learning rate"]}
    alone, legend_rows = len(folders) == 1, (len(folders) + 1) // 3
    figure = Figure((11, 3.2 + 0.3 * legend_rows), layout="constrained")
    figure.subplots(1, len(panels), sharex=True)
    for number, folder in enumerate(folders):
        rows = _rows(folder, x_key)
        for axes, (title, series) in zip(figure.axes, panels.items(), strict=True):
            for key, label in series.items():
                points = [(row[x_key], row[key]) for row in rows if key in row]
                valid = key.startswith("valid")
                style = "o-" if valid else "-" if len(points) > 1 else "o"
                look: dict[str, Any] = {"color": f"C{int(valid) if alone else number}", "ms": 4}
                look |= {
                    "label": label if number == 0 else "",
                    "lw": 1.5 if valid or alone else 0.7,
                }
                axes.plot([x for x, _ in points], [y for _, y in points], style, **look)
            axes.set(xlabel=x_label, ylabel=title)
            axes.grid(alpha=0.3)
    figure.axes[0].legend()
    if not alone:
        _name_the_runs(figure, [printable(str(folder.path))[-50:] for folder in folders])
    return save(figure, path)


def _common_task(folders: list[RunFolder]) -> str:
    if not 1 <= len(folders) <= 10:
        raise UserError(f"Name 1 to 10 runs, so that each has its colour, not {len(folders)}.")
    tasks = [str(folder.read_config().get("task", "translation")) for folder in folders]
    for folder, task in zip(folders, tasks, strict=True):
        if task != tasks[0]:
            raise UserError(
                f"{folders[0].path} is a run for {tasks[0]} and {folder.path} one for {task}, so "
                "their curves cannot share a picture."
            )
    if len({_vocabulary(f) for f in folders if f.tokenizer_path.is_file()}) > 1:
        Progress().say(
            "Note: the runs' vocabularies differ, so their losses per token do not compare."
        )
    return tasks[0]


def _vocabulary(folder: RunFolder) -> Any:
    """A published one is stored with its prefix, which changes no token. Its size tells enough."""
    settings, published = folder.read_config()["settings"], folder.has_published_vocabulary()
    return settings.get("vocab_size") if published else folder.tokenizer_hash


def _rows(folder: RunFolder, x_key: str) -> list[dict[str, Any]]:
    """A validation that falls between two rows of training figures gets its place from them."""
    rows = Metrics(folder.metrics_path).read()
    known = {0: 0} | {row["step"]: row[x_key] for row in rows if x_key in row}
    if not rows or (len(known) == 1 and x_key != "step"):
        raise UserError(f"{folder.metrics_path} has no rows yet.")
    steps = sorted(known)
    places = np.interp([row["step"] for row in rows], steps, [known[step] for step in steps])
    return [{x_key: x} | row for row, x in zip(rows, places, strict=True)]


def _name_the_runs(figure: Figure, names: list[str]) -> None:
    lines = [Line2D([], [], color=f"C{number}") for number in range(len(names))]
    legend = figure.legend(
        lines, ["x"] * len(names), loc="outside upper center", ncols=min(len(names), 3)
    )
    for text, name in zip(legend.get_texts(), names, strict=True):  # never read as mathematics
        text.set(text=name, parse_math=False, family=fonts(names))


def ablation(rows: list[dict[str, Any]], path: PathLike | None = None) -> Figure:
    """Draw `ablate`'s rows as changes from the base, ours beside the paper's."""
    base, figure = rows[0], Figure((11, 1.5 + 0.3 * len(rows)), layout="constrained")
    panels = [  # a title, our key, the paper's key, and how to compare with the base
        ("perplexity: % above base", "perplexity", "perplexity", lambda x, b: 100 * (x / b - 1)),
        ("BLEU: points above base", "bleu", "bleu", lambda x, b: x - b),
        ("parameters: % above base", "parameters", "millions", lambda x, b: 100 * (x / b - 1)),
    ]
    for axes, (title, ours, theirs, change) in zip(
        figure.subplots(1, 3, sharey=True), panels, strict=True
    ):
        for y, row in enumerate(rows):
            changes = change(np.ravel(row[ours] or []), np.mean(base[ours]))
            axes.plot(changes, np.full(len(changes), y), "C0o", label="ours (a dot for each seed)")
            if y == 0 and len(changes) > 1:
                axes.axvspan(
                    changes.min(), changes.max(), alpha=0.15, label="range of base's seeds"
                )
            if row["paper"]:
                x = change(row["paper"][theirs], base["paper"][theirs])
                axes.plot(x, y, "C1x", label="the paper")
        axes.axvline(0, color="0.5", linewidth=0.8, zorder=0)
        axes.set_xlabel(title)
        axes.grid(alpha=0.3)
    first = figure.axes[0]
    names = [printable(f"{row['name']}  {row['change'][:40]}") for row in rows]
    first.set_yticks(range(len(rows)), names, parse_math=False, family=fonts(names))
    first.set_ylim(len(rows) - 0.5, -0.5)
    handles, labels = first.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=3)
    return save(figure, path)
