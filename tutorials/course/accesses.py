"""Pictures of how threads use memory, mostly from the accesses that `emulator.tracing` lists."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from course.drawings import COLOURS
from course.figures import subplots


def read_counts(accesses, array, shape):
    """How many times each entry of the kernel's argument `array` was read."""
    counts = np.zeros(shape, int)
    for access in _reads(accesses, array):
        counts[access.entry] += 1
    return counts


def draw_readers(axes, accesses, array, shape, title):
    """Colour each entry of a matrix by the thread that read it, and dot each thread's first."""
    readers, firsts = np.full(shape, np.nan), {}
    for access in _reads(accesses, array):
        readers[access.entry] = access.thread[0]
        firsts.setdefault((access.block, access.thread), access.entry)
    cells = {"edgecolors": "white", "linewidth": 0.5, "cmap": "viridis", "shading": "nearest"}
    mesh = axes.pcolormesh(range(shape[1]), range(shape[0]), readers, **cells)
    rows, columns = np.reshape(list(firsts.values()), (-1, 2)).T
    axes.scatter(columns, rows, s=16, color="white", edgecolor="black", linewidth=0.6)
    axes.set(title=title, xlabel="column", ylabel="row", yticks=range(shape[0]))
    axes.invert_yaxis()
    axes.figure.colorbar(mesh, ax=axes, label="threadIdx.x", ticks=MaxNLocator(4, integer=True))


def draw_reduction(rounds):
    """A tree reduction. `rounds` has, under each row's label, the entries that are still needed."""
    figure, axes = subplots(width=6.5, height=2.8)
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": COLOURS["attention"]}
    for row, entries in enumerate(rounds.values()):
        for me, entry in enumerate(entries):
            axes.text(me, row, f"{entry:g}", ha="center", va="center", bbox=box)
            if half := len(entries) // 2:
                axes.plot([me, me % half], [row, row + 1], color=COLOURS["hidden"])
    axes.set_yticks(range(len(rounds)), rounds)
    axes.set(xlabel="entry of scratch, and the thread that writes it")
    axes.margins(0.08, 0.14)
    axes.invert_yaxis()
    return figure


def _reads(accesses, array):
    return (access for access in accesses if access.array == array and not access.is_write)
