"""Boxes, arrows, grids and text. Lengths are in inches, measured from the top left corner."""

from typing import NamedTuple

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle, FancyBboxPatch, Polygon, Rectangle
from matplotlib.textpath import text_to_path

from course.drawings.palette import GREY, INK, dark, tint

FONT, CODE_FONT = "DejaVu Sans", "DejaVu Sans Mono"  # both come with Matplotlib


def text_width(text, size=10):
    font = FontProperties(family=FONT, size=size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def sample(count, most):
    """The numbers below `count`. If there are more than `most`, None stands for a run of them."""
    return list(range(count)) if count <= most else [*range(most - 2), None, count - 1]


def require_positive(**sizes):
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")


class Box(NamedTuple):
    """A rectangle, by its centre and size. Each side is the point in the middle of that side."""

    x: float
    y: float
    w: float
    h: float

    left = property(lambda box: (box.x - box.w / 2, box.y))
    right = property(lambda box: (box.x + box.w / 2, box.y))
    top = property(lambda box: (box.x, box.y - box.h / 2))
    bottom = property(lambda box: (box.x, box.y + box.h / 2))
    corner = property(lambda box: (box.x - box.w / 2, box.y - box.h / 2))


class Canvas:
    """What is drawn later lies on top. While `faded` is true, everything is drawn pale."""

    def __init__(self, width, height):
        self.figure, self.faded = Figure((width, height), facecolor="white"), False
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.axes.set_axis_off()

    def pen(self, colour):
        return 1 - (1 - dark(colour)) * (0.45 if self.faded else 1)

    def text(self, x, y, text, colour=INK, size=10, ha="center", bold=False, code=False, **more):
        style = {"family": CODE_FONT if code else FONT, "weight": "bold" if bold else "normal"}
        style |= {"color": self.pen(colour), "size": size, "va": "center", "linespacing": 1.35}
        if "\n" not in text and "va" not in more:  # so that the words in a row share a baseline
            y, style["va"] = y + 0.36 * size / 72, "baseline"
        self.axes.text(x, y, text, ha=ha, parse_math=False, **style | more)

    def note(self, x, y, text, colour=GREY, **more):
        self.text(x, y, text, colour, size=9, **more)

    def box(self, x, y, w, h, label="", colour="hidden", fill=0.25, line=1.2, dashed=False, **text):
        box = Box(x, y, w, h)
        face = tint(colour, fill * (0.25 if self.faded else 1))
        edge = tint(colour, 0.3) if self.faded else dark(colour)
        style = {"fc": face, "ec": edge, "lw": line, "ls": "--" if dashed else "-"}
        self.axes.add_patch(
            FancyBboxPatch(box.corner, w, h, "round,pad=0,rounding_size=0.05", **style)
        )
        if label:
            self.text(x, y, label, **text)
        return box

    def circle(self, x, y, radius, label="", colour="hidden", fill=0.25):
        self.axes.add_patch(Circle((x, y), radius, fc=tint(colour, fill), ec=dark(colour), lw=1.2))
        if label:
            self.text(x, y, label, size=13)
        return Box(x, y, 2 * radius, 2 * radius)

    def line(self, *points, colour=GREY, width=1.3, dashed=False):
        style = {"color": self.pen(colour), "lw": width, "ls": (0, (3, 1.5)) if dashed else "-"}
        self.axes.plot(*zip(*points, strict=True), solid_capstyle="butt", zorder=1, **style)

    def arrow(self, *points, colour=GREY, width=1.3, dashed=False):
        """A line through the points, with its head at the last. A gradient's is always dashed."""
        before, tip = np.array(points[-2:], float)
        along = (tip - before) / np.linalg.norm(tip - before) * (0.06 + 0.02 * width)
        base, across = tip - along, along[::-1] * [0.45, -0.45]
        dashed = dashed or colour == "gradient"
        self.line(*points[:-1], base, colour=colour, width=width, dashed=dashed)
        self.axes.add_patch(Polygon([tip, base + across, base - across], fc=self.pen(colour), lw=0))

    def grid(self, x, y, strengths, cell, colour):
        """A matrix centred on (x, y). Each entry is a square, tinted by its strength, 0 to 1."""
        rows, columns = np.shape(strengths)
        box = Box(x, y, columns * cell, rows * cell)
        corners = np.indices((rows, columns))[::-1].reshape(2, -1, 1).transpose(1, 2, 0)
        squares = (corners + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])) * cell + box.corner
        faces = tint(colour, np.ravel(strengths))
        gap = 0.72 if cell >= 0.06 else 0  # lines would cover smaller cells
        cells = PolyCollection(squares, fc=faces, ec="white", lw=gap, antialiased=False, snap=True)
        self.axes.add_collection(cells, autolim=False)
        self.outline(box, colour)
        return box

    def tile(self, x, y, w, h, colour="hidden", fill=0.25):
        """A box with square corners and a thin edge, to lie flush against others."""
        box = Box(x, y, w, h)
        self.axes.add_patch(Rectangle(box.corner, w, h, fc=tint(colour, fill), ec=GREY, lw=0.5))
        return box

    def outline(self, box, colour=INK, width=1.0):
        style = {"fill": False, "ec": self.pen(colour), "lw": width}
        self.axes.add_patch(Rectangle(box.corner, box.w, box.h, **style))

    def legend(self, x, y, entries):
        """A row of small boxes from x rightwards. `entries` maps each meaning to a box style."""
        for meaning, style in entries.items():
            self.box(x + 0.11, y, 0.22, 0.18, **style)
            self.note(x + 0.3, y, meaning, ha="left")
            x += text_width(meaning, 9) + 0.6
