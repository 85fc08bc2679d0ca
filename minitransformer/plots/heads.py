"""A picture of where attention heads look."""

from typing import Any

from matplotlib.figure import Figure

from minitransformer.data.labels import piece_label
from minitransformer.errors import UserError
from minitransformer.plots.canvas import MOST_INCHES, PathLike, fonts, save

__all__ = ["attention"]

_INCHES_A_TOKEN = 0.16


def attention(
    maps: Any, path: PathLike | None = None, kind: str = "cross", layer: int | None = None
) -> Figure:
    """Draw `Translator.attention`'s result: a row of heads for each layer, or for one (from 1)."""
    read = ["<s>", *maps.target[:-1]]  # the decoder reads each token a step after writing it
    labels = {
        "cross": (maps.target, maps.source, "writing", "source"),
        "encoder": (maps.source, maps.source, "source", "source"),
        "decoder": (maps.target, read, "writing", "written so far"),
    }
    if kind not in labels:
        raise UserError(f"--kind must be one of {', '.join(labels)}, not {kind!r}.")
    weights, (queries, keys, down, across) = getattr(maps, kind), labels[kind]
    if not len(weights):
        raise UserError(f"This model has no {kind} attention that calls mt.ops.attention.")
    if layer is not None and not 1 <= layer <= len(weights):
        raise UserError(f"--layer must be from 1 to {len(weights)}, not {layer}.")
    layers, heads = [layer - 1] if layer else range(len(weights)), weights.shape[1]

    width = heads * (_INCHES_A_TOKEN * len(keys) + 0.2) + 2.2
    height = len(layers) * (_INCHES_A_TOKEN * len(queries) + 0.35) + 1.4
    shrink = min(MOST_INCHES / max(width, height), 1)
    figure = Figure((width * shrink, height * shrink), layout="constrained")
    grid = figure.subplots(len(layers), heads, squeeze=False)
    # Tokens are text, so a pair of dollar signs is not a formula.
    style = {"fontsize": 9 * shrink, "parse_math": False, "family": fonts([*queries, *keys])}
    for row, number in zip(grid, layers, strict=True):
        for head, axes in enumerate(row):
            image = axes.imshow(weights[number, head], vmin=0, vmax=1, cmap="Blues", aspect="auto")
            axes.set_title(f"layer {number + 1}, head {head + 1}", fontsize=9)
            axes.set(xticks=[], yticks=[])
        row[0].set_yticks(range(len(queries)), map(piece_label, queries), **style)
    for axes in grid[-1]:
        axes.set_xticks(range(len(keys)), map(piece_label, keys), rotation=90, **style)
    figure.supxlabel(f"{across} (keys)", fontsize=10)
    figure.supylabel(f"{down} (queries)", fontsize=10)
    figure.colorbar(image, ax=grid, label="attention weight", shrink=0.7, pad=0.02)
    return save(figure, path)
