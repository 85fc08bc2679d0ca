"""Pictures of how training went: one run's curves, and an ablation's runs side by side."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from minitransformer.errors import UserError
from minitransformer.plots.canvas import PathLike, fonts, save
from minitransformer.progress import printable
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.metrics import Metrics

__all__ = ["ablation", "curves"]

_SCORES = {"translation": "BLEU (greedy)", "parsing": "F1 (greedy)"}


def curves(run: PathLike, path: PathLike | None = None) -> Figure:
    """Draw the loss, validation score and learning rate that a run folder recorded."""
    folder = RunFolder(run)
    task = str(folder.read_config().get("task", "translation"))
    score = _SCORES.get(task, "perplexity")
    rows = Metrics(folder.metrics_path).read()
    if not rows:
        raise UserError(f"{folder.metrics_path} has no rows yet.")
    panels = {
        "loss per token": {"loss": "training (with any smoothing)", "valid_loss": "validation"},
        f"validation {score}": {f"valid_{score.split()[0].lower()}": ""},
        "learning rate": {"lr": ""},
    }
    if task == "custom":  # `fit` knows no score, and no tokens
        panels = {"loss": panels["loss per token"], "learning rate": panels["learning rate"]}
    figure = Figure((11, 3.2), layout="constrained")
    for axes, (title, series) in zip(
        figure.subplots(1, len(panels), sharex=True), panels.items(), strict=True
    ):
        for key, label in series.items():
            points = [(row["step"], row[key]) for row in rows if key in row]
            style = "C1o-" if key.startswith("valid") else "C0-" if len(points) > 1 else "C0o"
            axes.plot([x for x, _ in points], [y for _, y in points], style, label=label, ms=4)
        axes.set(xlabel="step", ylabel=title)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return save(figure, path)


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
