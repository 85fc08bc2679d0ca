"""Translating a word at a time: the tree that beam search explores, and the KV cache."""

from course.drawings.canvas import Box, Canvas, require_positive, text_width
from course.drawings.palette import GREY, INK

STATES = {
    "live": {"colour": "feed_forward", "fill": 0.2},
    "finished": {"colour": "output", "fill": 0.25, "line": 2.4},
    "pruned": {"colour": "hidden", "fill": 0, "line": 0.8, "dashed": True},
}


def beam_tree(steps):
    """`steps` has, for each length, a list of (words, log-probability, state).

    The state is "live", "finished" or "pruned". A box shows the last of its words, and is joined to
    the box in the step before that has the others.
    """
    steps = [[(tuple(words), *rest) for words, *rest in step] for step in steps if step]
    require_positive(steps=len(steps))
    if unknown := {state for step in steps for _, _, state in step} - set(STATES):
        raise ValueError(f"a state must be one of {', '.join(STATES)}, not {unknown.pop()!r}")
    if [words for words, _, _ in steps[0]] not in ([()], [("(start)",)]):
        steps.insert(0, [(steps[0][0][0][:-1], 0.0, "live")])  # the root was not given

    def label(words):
        return words[-1] if words else "(start)"

    widths = [max(0.6, *(text_width(label(h[0])) + 0.16 for h in step)) for step in steps]
    tall, wide = 0.52 * max(map(len, steps)), sum(widths) + 0.36 * (len(steps) - 1)
    canvas = Canvas(max(wide + 0.4, 4.6), tall + 1.25)
    left, before = (canvas.figure.get_figwidth() - wide) / 2, {}
    for number, (step, width) in enumerate(zip(steps, widths, strict=True)):
        parents = {words: before.get(words[:-1], before.get(words)) for words, _, _ in step}
        if number and None in parents.values():
            raise ValueError(f"step {number} has words that continue nothing in the step before")
        if number:
            canvas.note(left + width / 2, 0.2, f"step {number}")
            step = sorted(step, key=lambda h: (parents[h[0]].y, -h[1]))  # so that no lines cross
        before = {}
        for row, (words, log_p, state) in enumerate(step):
            x, y = left + width / 2, 0.4 + tall / 2 + 0.52 * (row - (len(step) - 1) / 2)
            before[words] = box = canvas.box(x, y, width, 0.43, **STATES[state])
            pruned = state == "pruned"
            canvas.text(x, y - 0.08, label(words), GREY if pruned else INK)
            canvas.note(x, y + 0.11, f"{log_p:z.2f}".replace("-", "−"))
            if number:
                style = {"width": 0.7, "dashed": True} if pruned else {"colour": "feed_forward"}
                canvas.line(parents[words].right, box.left, **style)
        left += width + 0.36
    canvas.legend(0.2, tall + 0.7, STATES)
    canvas.note(
        0.2, tall + 1.0, "Each number is the log-probability of all the words so far.", ha="left"
    )
    return canvas.figure


def kv_cache(words):
    """Which keys and values each step computes, without a cache and with one."""
    require_positive(words=len(words))
    n, longest = len(words), max(text_width(word, 9) for word in words)
    cell = min(0.22, max(0.12, 1.4 / n))
    pitch, margin, top = 2 * cell + 0.08, longest + 0.95, 0.85 + 0.72 * longest
    panel = max(n * pitch + 0.72 * longest, 2.9)
    bottom = top + n * 0.3
    canvas = Canvas(max(margin + 2 * panel + 0.4, 7.2), bottom + 0.75)
    for row, word in enumerate(words):
        canvas.note(0.15, top + 0.3 * row + 0.15, f"step {row + 1}", ha="left")
        canvas.note(margin - 0.12, top + 0.3 * row + 0.15, word, INK, ha="right")
    for left, cached in (margin, False), (margin + panel + 0.25, True):
        computed = n if cached else n * (n + 1) // 2
        canvas.text(
            left, 0.22, "With a KV cache" if cached else "Without a cache", bold=True, ha="left"
        )
        canvas.note(left, 0.45, f"keys and values computed: {computed} of each", ha="left")
        for column, word in enumerate(words):
            x = left + column * pitch + cell
            slanted = {"rotation": 45, "rotation_mode": "anchor", "ha": "left"}
            canvas.note(x - 0.05, top - 0.08, word, INK, **slanted)
            for row in range(column, n):
                y, fresh = top + 0.3 * row + 0.15, row == column or not cached
                pair(canvas, x, y, cell, fresh)
    x, y = 0.15 + cell, bottom + 0.4
    for fresh, meaning in (
        (True, "a word's key and value, computed"),
        (False, "read from the cache"),
    ):
        pair(canvas, x, y, cell, fresh)
        canvas.note(x + cell + 0.1, y, meaning, ha="left")
        x += 3.2
    return canvas.figure


def pair(canvas, x, y, cell, fresh):
    """A key beside a value: strong and outlined if they are computed, and pale if they are read."""
    for side, symbol, colour in (-1, "k", "key"), (1, "v", "value"):
        canvas.tile(x + side * cell / 2, y, cell, 0.23, colour, 0.65 if fresh else 0.1)
        canvas.note(x + side * cell / 2, y, symbol, INK if fresh else GREY)
    if fresh:
        canvas.outline(Box(x, y, 2 * cell, 0.23), width=1.4)
