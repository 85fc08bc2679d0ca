"""Figures that appear in a notebook, and neither open a window nor leave files in a script."""

import html
import io
import os
import re
import sys
import textwrap
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib import cycler, rcParams
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from PIL import Image

from course.drawings.canvas import Canvas, text_width
from course.drawings.palette import COLOURS, LINES

rcParams["axes.prop_cycle"] = cycler(color=[COLOURS[name] for name in LINES])
BLUE, ORANGE = COLOURS["feed_forward"], "#b36b00"  # a dark orange, so that white text shows on it
POSITIVE = LinearSegmentedColormap.from_list("positive", ["white", BLUE])
SIGNED = LinearSegmentedColormap.from_list("signed", [ORANGE, "white", BLUE], 255)


def subplots(columns=1, width=None, height=3.2):
    """A figure, and its axes: one, or a row of `columns`."""
    figure = Figure((width or 2.4 + 3.2 * columns, height), layout="constrained")
    return figure, figure.subplots(1, columns)


def show(figure, caption):
    """Put the figure, and its caption under it, where the reader can see them."""
    deliver(figure, caption)


def deliver(figure, caption):
    """`render.py` replaces this function, to put the figure in its page."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        from IPython import display

        display.display(display.Image(png(figure), alt=caption))
        # The classes keep a notebook from reading a caption's dollar signs as mathematics.
        text = f'<p class="tex2jax_ignore mathjax_ignore"><em>{html.escape(caption)}</em></p>'
        display.display({"text/html": text, "text/plain": caption}, raw=True)
    elif folder := os.environ.get("COURSE_FIGURES"):
        path = Path(folder, file_name(caption))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(figure, caption))
        print(f"[Figure: {path}]")
    else:
        sentence = caption if caption.endswith((".", "?", "!")) else caption + "."
        print(f"[Figure: {sentence}]")
        _say_where_figures_are()


@cache
def _say_where_figures_are():
    print(
        "[See the figures on the chapter's page, or set COURSE_FIGURES to a folder to save them.]"
    )


def file_name(caption):
    """The caption's words. A long one is cut, and a checksum tells it from any that start alike."""
    name = re.sub(r"\W+", "_", caption.lower()).strip("_")
    if not 0 < len(name) <= 60:
        name = f"{name[:51].rstrip('_')}_{zlib.crc32(caption.encode()):08x}"
    return name + ".png"


def png(figure, caption=""):
    """The figure as a small file, with the caption under it. 256 colours are enough for a plot."""
    image, small = pixels(figure), io.BytesIO()
    if caption.strip():
        below = pixels(caption_strip(caption, figure.get_figwidth()))
        above, image = image, Image.new("RGB", (image.width, image.height + below.height), "white")
        image.paste(above)
        image.paste(below, (0, above.height))
    # Pillow's default method dulls the colour of a thin line. One k-means pass keeps white white.
    image = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=image.width * image.height)
    image.save(small, "png", optimize=True)
    return small.getvalue()


def pixels(figure):
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return Image.open(file).convert("RGB")


def caption_strip(caption, width):
    """A figure of this width that holds only the caption, broken into lines that fit."""
    for letters in range(int(16 * width) + 1, 0, -1):
        lines = textwrap.wrap(caption, letters)
        if all(text_width(line) <= width - 0.5 for line in lines):
            break
    canvas = Canvas(width, 0.2 * len(lines) + 0.2)
    for row, line in enumerate(lines):
        canvas.text(0.2, 0.2 * row + 0.22, line, ha="left", va="baseline", style="italic")
    return canvas.figure


def heatmap(axes, values, title, down, across, rows=None, columns=None, digits=None, top=None):
    """Draw a matrix, darker where it is larger. With `digits`, write each value in its cell."""
    values = np.asarray(values, float)
    top = top or abs(values).max() or 1
    colours, bottom = (SIGNED, -top) if values.min() < 0 else (POSITIVE, 0)
    image = axes.imshow(values, cmap=colours, vmin=bottom, vmax=top, aspect="auto")
    axes.set(title=title, ylabel=down, xlabel=across)
    if len(values) <= 16:
        axes.set_yticks(range(len(values)), rows, **as_text(rows))
    if values.shape[1] <= 16:
        axes.set_xticks(range(values.shape[1]), columns, **as_text(columns))
    if digits is None:
        axes.figure.colorbar(image, ax=axes)
        return
    for (row, column), value in np.ndenumerate(values):
        ink = "white" if abs(value) > 0.75 * top else "black"
        axes.text(column, row, f"{value:.{digits}f}", ha="center", va="center", color=ink, size=9)


def as_text(labels):
    """Options for tick labels, which may be the reader's words: a dollar sign is no formula."""
    return {} if labels is None else {"parse_math": False}
