"""The plots of chapters 1 to 4. Each function returns a Figure."""

import numpy as np
from matplotlib.colors import ListedColormap

from course.drawings import COLOURS
from course.figures import subplots

INSIDE, OUTSIDE = "#1f66a8", "#d9730d"


def graph(names, spots):
    """A box for each tensor at its (x, y), with its gradient if it has one, and the arrows."""
    figure, axes = subplots(width=7.5, height=3)
    box = {"boxstyle": "round,pad=0.5", "facecolor": "whitesmoke", "edgecolor": "grey"}
    centred, boxes = {"ha": "center", "va": "center"}, {}
    for x, spot in spots.items():
        text = f"{names[x]} = {x.data:g}"
        if x.grad is not None:
            text += f"\nd{names[x]} = {x.grad:g}"
        boxes[x] = axes.text(*spot, text, bbox=box, **centred).get_bbox_patch()
    for y, spot in spots.items():
        slopes = y.backward(np.array(1.0)) if y.inputs else ()
        for x, slope in zip(y.inputs, slopes, strict=True):
            arrow = {"arrowstyle": "-|>", "patchA": boxes[x], "patchB": boxes[y], "color": "grey"}
            axes.annotate("", spot, spots[x], arrowprops=arrow)
            middle, ink = np.mean([spot, spots[x]], axis=0), COLOURS["gradient"]
            axes.text(*middle, f"× {slope:g}", color=ink, backgroundcolor="white", **centred)
    across, up = zip(*spots.values(), strict=True)
    axes.set(xlim=(min(across) - 0.3, max(across) + 0.3), ylim=(min(up) - 0.4, max(up) + 0.4))
    axes.set_axis_off()
    return figure


def differences(f, x, slope, h):
    """A curve with its tangent at x, and the line that each kind of finite difference measures."""
    figure, panels = subplots(2, width=8, height=3)
    xs = np.linspace(x - 1.3 * h, x + 1.2 * h, 100)
    for axes, name, left in zip(panels, ["one-sided", "central"], [x, x - h], strict=True):
        ends = np.array([left, x + h])
        measured = (f(ends[1]) - f(left)) / (ends[1] - left)
        axes.plot(xs, f(xs), color="black", label="f")
        axes.plot(
            xs, f(x) + slope * (xs - x), "--", color="grey", label=f"tangent: slope {slope:g}"
        )
        axes.plot(ends, f(ends), "o-", color=COLOURS["gradient"], label=f"slope {measured:g}")
        axes.set_xticks([x - h, x, x + h], ["x - h", "x", "x + h"])
        axes.set_title(name)
        axes.legend()
    return figure


def kinks():
    """The ReLU, and a parabola approximated by four of them."""
    figure, (one, four) = subplots(2, width=8, height=3)
    x = np.linspace(-2, 2, 201)
    one.plot(x, np.maximum(x, 0), color=INSIDE)
    one.set(title="relu(x)", xlabel="x", ylim=(-0.2, 4.2))
    parts = np.array([np.maximum(z, 0) for z in (x, -x, 2 * (x - 1), -2 * (x + 1))])
    lines = four.plot(x, parts.T, color="grey", linewidth=1)
    lines[0].set_label("four ReLUs")
    four.plot(x, parts.sum(0), color=INSIDE, label="their sum")
    four.plot(x, x**2, ":", color="black", label="x²")
    four.set(title="a sum of ReLUs", xlabel="x", ylim=(-0.2, 4.2))
    four.legend()
    return figure


def regions(panels):
    """For each title's (predict, (points, labels)), the points over the predictions, if any."""
    figure, row = subplots(len(panels), width=0.9 + 2.9 * len(panels), height=3.7)
    ticks = np.linspace(-2.1, 2.1, 120)
    grid = np.stack(np.meshgrid(ticks, ticks), -1)
    angles = np.linspace(0, 2 * np.pi, 100)
    for axes, title in zip(np.atleast_1d(row), panels, strict=True):
        predict, (points, labels) = panels[title]
        if predict:
            inside = predict(grid.reshape(-1, 2)).reshape(grid.shape[:2]) > 0
            shades = ListedColormap(["#fbe6d0", "#cfe2f3"])
            axes.pcolormesh(ticks, ticks, inside, cmap=shades, vmin=0, vmax=1)
        axes.plot(1.6 * np.cos(angles), 1.6 * np.sin(angles), "--", color="grey", linewidth=1)
        for label, marker, colour in [(1, "o", INSIDE), (-1, "x", OUTSIDE)]:
            chosen = points[labels[:, 0] == label].T
            axes.plot(*chosen, marker, color=colour, markersize=4, label=f"label {label:+}")
        axes.set(title=title, aspect="equal", xlim=(-2.1, 2.1), ylim=(-2.1, 2.1))
        axes.set(xticks=[-2, 0, 2], yticks=[-2, 0, 2])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def curves(named, across, up, every=1, log=False):
    """A line for each named list, whose values were taken `every` units apart."""
    figure, axes = subplots(width=6.4)
    for name, values in named.items():
        axes.plot(every * np.arange(len(values)), values, label=name)
    axes.set(xlabel=across, ylabel=up, yscale="log" if log else "linear")
    axes.legend()
    return figure
