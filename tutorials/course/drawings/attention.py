"""Attention's matrices, each drawn as a grid of its true shape. The shading is only an example."""

import numpy as np

from course.drawings.canvas import Box, Canvas, require_positive, sample, text_width
from course.drawings.palette import INK


def example_weights(T, S, seed=0):
    """Strengths that look like attention weights: every row has the same sum."""
    p = np.random.default_rng(seed).dirichlet(np.ones(S), T)
    return 0.08 + 0.9 * p / p.max()


def name(canvas, x, y, symbol, shape, colour, **more):
    canvas.text(x, y, symbol, colour, bold=True, **more)
    canvas.note(x, y + 0.2, shape, code=True, **more)


def qkv(T=3, S=5, d=4):
    """Both matrix products. Each result lies to the right of one factor and below the other.

    T and S are each a number, or a list of words with which to label the queries or the keys.
    """
    (T, asking), (S, asked) = [(n, []) if np.isscalar(n) else (len(n), n) for n in (T, S)]
    require_positive(T=T, S=S, d=d)
    cell = min(0.3, 5.2 / (2 * d + 2 * S), 4.2 / (T + max(S, d)))
    if asking or asked:
        cell = max(cell, 0.18)  # a row must be as tall as a word
    room_q, room_k = [
        max((text_width(w, 9) + 0.1 for w in words), default=0) for words in (asking, asked)
    ]
    narrow, wide = (
        max(d * cell, 1.4),
        max(S * cell, 1.45),
    )  # the columns leave room for their labels
    xq = 0.25 + room_q + narrow / 2
    xs = xq + (narrow + wide) / 2 + 0.2
    xp = xs + wide + 0.85
    xy = xp + (narrow + wide) / 2 + 0.2
    seam = 0.65 + max(S * cell, d * cell + room_k)
    y, under = seam + 0.2 + T * cell / 2, seam + 0.4 + T * cell
    canvas, row, column = Canvas(xy + narrow / 2 + 0.25, under + 1.2), min(1, T - 1), min(2, S - 1)

    def strengths(rows, columns, strong):
        values = np.full((rows, columns), 0.22)
        values[strong] = 0.75
        return values

    q = canvas.grid(xq, y, strengths(T, d, row), cell, "query")
    k = canvas.grid(xs, seam - d * cell / 2, strengths(d, S, np.s_[:, column]), cell, "key")
    scores = canvas.grid(xs, y, strengths(T, S, (row, column)), cell, "hidden")
    weights = example_weights(T, S)
    p = canvas.grid(xp, y, weights, cell, "attention")
    v = canvas.grid(xy, seam - S * cell / 2, weights[[row] * d].T, cell, "value")
    result = canvas.grid(xy, y, strengths(T, d, row), cell, "hidden")
    level = q.top[1] + (row + 0.5) * cell
    for box in q, p, result:
        canvas.outline(Box(box.x, level, box.w, cell), INK, 1.8)
    across = k.left[0] + (column + 0.5) * cell
    canvas.outline(Box(across, k.y, cell, k.h), INK, 1.8)
    canvas.outline(Box(across, level, cell, cell), INK, 1.8)
    canvas.arrow((q.right[0], level), (scores.left[0], level))
    canvas.arrow((across, seam), (across, scores.top[1]))
    canvas.arrow((scores.right[0], level), (p.left[0], level))
    canvas.note((xs + xp) / 2, level - 0.15, "softmax")
    canvas.arrow((p.right[0], level), (result.left[0], level))
    canvas.arrow(v.bottom, result.top)

    for i, word in enumerate(asking):
        canvas.note(q.left[0] - 0.08, q.top[1] + (i + 0.5) * cell, word, "query", ha="right")
    for j, word in enumerate(asked):
        upright = {"rotation": 90, "va": "bottom"}
        canvas.note(k.left[0] + (j + 0.5) * cell, k.top[1] - 0.06, word, "key", **upright)
        canvas.note(v.left[0] - 0.08, v.top[1] + (j + 0.5) * cell, word, "value", ha="right")
    name(canvas, xs, k.top[1] - 0.38 - room_k, "keys kᵀ", f"(d, S) = ({d}, {S})", "key")
    name(canvas, xy, v.top[1] - 0.38, "values v", f"(S, d) = ({S}, {d})", "value")
    name(canvas, xq, under, "queries q", f"(T, d) = ({T}, {d})", "query")
    name(canvas, xs, under, "scores q kᵀ / √d", f"(T, S) = ({T}, {S})", INK)
    name(canvas, xp, under, "weights p", f"(T, S) = ({T}, {S})", "attention")
    name(canvas, xy, under, "result y = p v", f"(T, d) = ({T}, {d})", INK)
    meanings = {
        xq: "Each row is\none query.",
        xs: "A score says how\nwell one query\nmatches one key.",
        xp: "Each row\nadds up to 1.",
        xy: "Each row is a\nweighted average\nof the values.",
    }
    for x, meaning in meanings.items():
        canvas.note(x, under + 0.45, meaning, va="top")
    return canvas.figure


def attention_gradients():
    """The forward pass, and below it the same matrices' gradients with every arrow reversed."""
    canvas, (T, S, d) = Canvas(8.4, 6.0), (3, 4, 2)
    matrices = {  # each one's place, size, shape and colour
        "q": (1.85, 0.8, (T, d), "(T, d)", "query"),
        "k": (1.85, 1.6, (S, d), "(S, d)", "key"),
        "v": (1.85, 2.45, (S, d), "(S, d)", "value"),
        "s": (3.5, 1.2, (T, S), "(T, S)", "hidden"),
        "p": (5.5, 1.2, (T, S), "(T, S)", "attention"),
        "y": (7.4, 1.2, (T, d), "(T, d)", "hidden"),
    }
    forward = ["q", "k", "v", "s = q kᵀ / √d", "p = softmax(s)", "y = p v"]
    backward = [
        "dq = ds k / √d",
        "dk = dsᵀ q / √d",
        "dv = pᵀ dy",
        "ds",
        "dp = dy vᵀ",
        "dy is given",
    ]
    for top, labels, back in (0, forward, False), (3.0, backward, True):
        ink, boxes = "gradient" if back else INK, {}
        title = "Backward: each gradient has the shape of its matrix" if back else "Forward"
        canvas.text(0.2, top + 0.22, title, ink, size=11, bold=True, ha="left")
        for (symbol, (x, y, size, shape, colour)), label in zip(
            matrices.items(), labels, strict=True
        ):
            colour = "gradient" if back else colour
            boxes[symbol] = canvas.grid(x, top + y, np.full(size, 0.4), 0.16, colour)
            if symbol in "qkv":
                name(canvas, x - 0.28, top + y - 0.1, label, shape, colour, ha="right")
            else:
                name(canvas, x, top + y - 0.6, label, shape, INK if colour == "hidden" else colour)
        q, k, v, s, p, y = boxes.values()
        paths = [
            [q.right, (s.left[0], s.y - 0.1)],
            [k.right, (s.left[0], s.y + 0.1)],
            [s.right, p.left],
            [p.right, y.left],
            [v.right, (y.x, v.y), y.bottom],
        ]
        for path in paths:
            canvas.arrow(*path[:: -1 if back else 1], colour=ink, width=1.6 if back else 1.3)
    canvas.note(4.5, 4.6, "softmax_backward(p, dp)", "gradient", code=True)
    return canvas.figure


def heads(T=5, D=12, H=3):
    """One sentence's self-attention, from q, k and v to the merged heads. A shade marks a head."""
    require_positive(T=T, D=D, H=H)
    if D % H:
        raise ValueError(f"{H} heads cannot share D = {D} features equally")
    d, shown = D // H, sample(H, 4)
    cell = min(0.2, 4.9 / (2 * D + 4 * d + T), 0.9 / T)
    shades = np.linspace(0.2, 0.85, H) if H > 1 else np.array([0.4])
    banded = np.tile(shades.repeat(d), (T, 1))
    whole, three = max(D * cell, 1.1), 3 * d * cell + 0.12
    x_in = 0.45 + whole / 2
    x_split = x_in + whole / 2 + 1.0 + three / 2
    x_p = x_split + max((three + T * cell) / 2 + 0.4, 1.22)
    x_y = x_p + max((T + d) * cell / 2 + 0.4, 1.22)
    x_out = x_y + d * cell / 2 + 1.0 + whole / 2
    pitch = T * cell + 0.32
    tall = max(pitch * len(shown), 3 * T * cell + 0.3)
    canvas, middle = Canvas(x_out + whole / 2 + 0.25, tall + 1.55), 0.85 + tall / 2
    kinds = {"q": "query", "k": "key", "v": "value"}

    for i, (symbol, colour) in enumerate(kinds.items()):
        box = canvas.grid(x_in, middle + (i - 1) * (T * cell + 0.15), banded, cell, colour)
        canvas.text(box.left[0] - 0.16, box.y, symbol, colour, bold=True)
    merged = canvas.grid(x_out, middle, banded, cell, "hidden")
    fork, join = x_split - three / 2 - 0.3, x_y + d * cell / 2 + 0.3
    edge, reach = box.right[0] + 0.06, box.bottom[1] - middle  # a bracket round q, k and v
    corners = [(0, -reach), (0.06, -reach), (0.06, reach), (0, reach)]
    canvas.line(*np.add(corners, (edge, middle)))
    canvas.line((edge + 0.06, middle), (fork, middle))
    canvas.note(fork - 0.29, middle - 0.14, "split")
    canvas.arrow((join, middle), merged.left)
    canvas.note(join + 0.34, middle - 0.14, "merge")
    for row, head in enumerate(shown):
        y = middle + (row - (len(shown) - 1) / 2) * pitch
        if head is None:
            for x in x_split, x_p, x_y:
                canvas.text(x, y, "⋮", size=12)
            continue
        part = np.full((T, d), shades[head])
        for i, colour in enumerate(kinds.values()):
            box = canvas.grid(x_split + (i - 1) * (d * cell + 0.06), y, part, cell, colour)
        canvas.note(x_split, box.top[1] - 0.11, f"head {head}")
        focus = np.roll(np.eye(T), -row, axis=1)  # each head attends to a different word
        p = canvas.grid(x_p, y, 0.3 * example_weights(T, T, head) + 0.7 * focus, cell, "attention")
        result = canvas.grid(x_y, y, part, cell, "hidden")
        canvas.arrow((fork, middle), (fork, y), (x_split - three / 2, y))
        canvas.arrow(box.right, p.left)
        canvas.arrow(p.right, result.left)
        canvas.line(result.right, (join, y), (join, middle))

    for x, title, shape in [
        (x_in, "q, k and v", "(B, T, D)"),
        (x_split, "in heads", "(B, H, T, d)"),
        (x_p, "weights", "(B, H, T, T)"),
        (x_y, "results", "(B, H, T, d)"),
        (x_out, "side by side", "(B, T, D)"),
    ]:
        name(canvas, x, 0.25, title, shape, INK)
    sizes = f"One sentence of T = {T} words, with D = {D} and H = {H}, so d = D / H = {d}."
    canvas.note(canvas.figure.get_figwidth() / 2, tall + 1.2, sizes)
    return canvas.figure
