"""An ablation's results beside the paper's, as rows and as Markdown."""

from statistics import mean, stdev
from typing import Any

from minitransformer.tasks.ablation.record import Record
from minitransformer.tasks.ablation.variations import PAPER

__all__ = ["markdown", "summarise"]


def summarise(record: Record) -> list[dict[str, Any]]:
    """A row for each setting that has run. Its perplexity and BLEU are lists, with one per seed."""
    rows = []
    own = {"model": record.model, "set": record.base.get("set")}
    base = {key: value for key, value in own.items() if value not in ("transformer", None)}
    for name, changes in {"base": base, **record.variations}.items():
        if runs := list(record.results.get(name, {}).values()):
            finished, paper = list(filter(None, runs)), PAPER.get(name)
            rows.append(
                {
                    "name": name,
                    "change": ", ".join(_described(key, value) for key, value in changes.items()),
                    "parameters": finished[0]["parameters"] if finished else None,
                    "perplexity": [run["perplexity"] for run in finished],
                    "bleu": [run["bleu"] for run in finished],
                    "diverged": len(runs) - len(finished),
                    "paper": paper and paper._asdict(),
                }
            )
    return rows


def _described(setting: str, value: Any) -> str:
    if setting == "set":
        return ", ".join(value)
    return " ".join(map(str, [setting, *(value if isinstance(value, list) else [value])]))


def markdown(rows: list[dict[str, Any]], steps: int) -> str:
    ours = ["Row", "Change", "Seeds", "Perplexity", "BLEU", "Parameters"]
    table = [[*ours, "Paper's change", "Perplexity", "BLEU", "Parameters"]]
    for row in rows:
        seeds = f"{len(row['bleu'])}" + (
            f" + {row['diverged']} diverged" if row["diverged"] else ""
        )
        size = f"{row['parameters'] / 1e6:.2f}M" if row["parameters"] else ""
        cells = [
            row["name"],
            row["change"].replace("|", r"\|"),
            seeds,
            _spread(row["perplexity"], 2),
        ]
        cells += [_spread(row["bleu"], 1), size]
        if paper := row["paper"]:
            cells += [f"{paper['setting']} {paper['value']}".strip(), f"{paper['perplexity']:.2f}"]
            cells += [f"{paper['bleu']:.1f}", f"{paper['millions']}M"]
        table.append(cells + [""] * (len(table[0]) - len(cells)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, cells, widths)) + " |" for cells in table]
    note = (
        f"\nOn the validation set after {steps:,} steps, with beam 4. ± is the standard deviation "
        "over seeds.\nPerplexity is per subword, so compare it only within one vocabulary. The "
        "paper's figures are for newstest2013.\n"
    )
    return "\n".join([*lines, note])


def _spread(values: list[float], digits: int) -> str:
    if len(values) < 2:
        return "".join(f"{value:.{digits}f}" for value in values)
    return f"{mean(values):.{digits}f} ± {stdev(values):.{digits}f}"
