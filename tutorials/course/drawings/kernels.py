"""The GPU: its threads and kinds of memory, and FlashAttention's tiles."""

import numpy as np

from course.drawings.canvas import Box, Canvas, require_positive, sample, text_width
from course.drawings.palette import INK, tint


def threads_and_memory(blocks=3, threads=4):
    """A launch of `blocks` blocks of `threads` threads, where each thread takes one entry."""
    require_positive(blocks=blocks, threads=threads)
    shown, lanes = sample(blocks, 4), sample(threads, 4 if blocks > 2 else 8)
    pitch = max(0.36, text_width(str(blocks * threads - 1), 9) + 0.14)
    wide = max(len(lanes) * pitch + 0.16, 1.4)
    total = sum(0.4 if block is None else wide + 0.12 for block in shown)
    canvas, left = Canvas(max(total + 2.6, 6.2), 3.85), 2.45
    for y, title, meaning, colour in [
        (0.8, "Shared memory", "small and fast; one per block", "attention"),
        (1.6, "Threads", "each has its own registers,\nthe fastest memory of all", "feed_forward"),
        (2.75, "Global memory", "large and slow; every\nthread can reach all of it", INK),
    ]:
        canvas.text(0.15, y - 0.1, title, colour, bold=True, ha="left")
        canvas.note(0.15, y + 0.03, meaning, ha="left", va="top")
    canvas.box(left + (total - 0.12) / 2, 2.85, total - 0.12, 0.6, fill=0.4)
    for block in shown:
        if block is None:
            for y in 1.2, 2.85:
                canvas.text(left + 0.14, y, "…")
            left += 0.4
            continue
        centre = left + wide / 2
        canvas.box(centre, 1.15, wide, 1.9, fill=0.1, line=1)
        canvas.text(centre, 0.38, f"block {block}", bold=True)
        shared = canvas.box(centre, 0.8, wide - 0.2, 0.34, "shared", "attention", size=9)
        for place, thread in enumerate(lanes):
            x = centre + (place - (len(lanes) - 1) / 2) * pitch
            if thread is None:
                for y in 1.65, 2.85:
                    canvas.text(x, y, "…")
                continue
            box = canvas.box(x, 1.65, pitch - 0.06, 0.5, str(thread), "feed_forward", size=9)
            index = str(block * threads + thread)
            entry = canvas.box(x, 2.85, pitch - 0.06, 0.32, index, fill=0, line=0.8, size=9)
            for ends in (box.top, (x, shared.bottom[1])), (box.bottom, entry.top):
                middle = np.mean(ends, 0)
                for end in ends:
                    canvas.arrow(middle, end, width=1)
        left += wide + 0.12
    rule = "i = blockIdx.x * blockDim.x + threadIdx.x"
    canvas.note(0.15, 3.55, "The entry that a thread takes:", ha="left")
    canvas.note(2.45, 3.55, rule, INK, code=True, ha="left")
    return canvas.figure


def flash_tiles(T=16, tile=4, causal=False):
    """The T × T scores at one moment, while one block moves along its row of tiles."""
    require_positive(T=T, tile=tile)
    side, x0, y0, thick = 3.4, 1.3, 1.5, 0.36
    edges = np.minimum(np.arange(0, T + tile, tile), T) * side / T
    centres, sizes, n = (edges[:-1] + edges[1:]) / 2, np.diff(edges), len(edges) - 1
    row = min(n - 1, (2 * n) // 3)
    column = row // 2
    canvas = Canvas(8.5, y0 + side + 0.55)
    styles = {
        "in use": {"colour": "attention", "fill": 0.9},
        "used, then discarded": {"colour": "attention", "fill": 0.3},
        "still to come": {"colour": "attention", "fill": 0},
        "other blocks' tiles": {"fill": 0.15},
        "wholly masked, so skipped": {"fill": 1},
    }
    using, used, coming, others, skipped = styles.values()
    for i, j in np.ndindex(n, n):
        ours = using if j == column else used if j < column else coming
        style = skipped if causal and j > i else ours if i == row else others
        canvas.tile(x0 + centres[j], y0 + centres[i], sizes[j], sizes[i], **style)
        if causal and i == j:  # the mask hides the part of this tile above the diagonal
            across, down = edges[[i, i + 1, i + 1]], edges[[i, i, i + 1]]
            canvas.axes.fill(x0 + across, y0 + down, color=tint("hidden", 0.5), lw=0)
    x_q, x_y, y_k, y_v = x0 - 0.4, x0 + side + 0.4, y0 - 0.85, y0 - 0.38
    for i, (centre, size) in enumerate(zip(centres, sizes, strict=True)):
        for x, colour in (x_q, "query"), (x_y, "output"):
            canvas.tile(x, y0 + centre, thick, size, colour, 0.7 if i == row else 0.12)
        for y, colour in (y_k, "key"), (y_v, "value"):
            canvas.tile(x0 + centre, y, size, thick, colour, 0.8 if i == column else 0.12)
    level, across = y0 + centres[row], x0 + centres[column]
    canvas.outline(Box(across, level, sizes[column], sizes[row]), INK, 2)
    canvas.arrow((x_q + thick / 2, level), (x0, level))
    canvas.arrow((x0 + side, level), (x_y - thick / 2, level))
    canvas.arrow((across, y_v + thick / 2), (across, y0 + edges[row]), width=1)
    if column < (end := row if causal else n - 1):
        canvas.arrow((across, level), (x0 + centres[end], level), colour=INK, width=2.2)
    canvas.arrow((across, 0.3), (across + 0.7, 0.3), colour=INK, width=2.2)
    canvas.note(across + 0.78, 0.3, "the next tile", ha="left")
    canvas.text(x0 - 0.1, y_k, "keys kᵀ", "key", bold=True, ha="right")
    canvas.text(x0 - 0.1, y_v, "values vᵀ", "value", bold=True, ha="right")
    canvas.text(x_q - 0.2, y0 + side + 0.25, "queries q", "query", bold=True)
    canvas.text(x_y + 0.2, y0 + side + 0.25, "result y", "output", bold=True)
    canvas.note(x0 + side / 2, y0 + side + 0.25, f"{T} × {T} scores, in tiles of {tile} × {tile}")
    story = (
        "One block keeps a tile of queries.\nIt loads a tile of keys and values,\n"
        "computes their scores, updates its\nrunning result, and moves right.\n\n"
        "The whole square is never stored."
    )
    canvas.text(5.75, y0, story, ha="left", va="top")
    for i, (meaning, style) in enumerate(list(styles.items())[: 5 if causal else 4]):
        canvas.legend(5.75, 3.4 + 0.3 * i, {meaning: style | {"line": 0.5}})
    return canvas.figure
