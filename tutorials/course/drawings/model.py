"""How the layers are wired: the whole Transformer, a plain network, and the residual stream."""

from itertools import pairwise, product

from matplotlib.collections import LineCollection

from course.drawings.canvas import Canvas, require_positive, sample
from course.drawings.palette import tint

PARTS = (
    "embedding",
    "positions",
    "attention",
    "feed_forward",
    "norm",
    "encoder",
    "decoder",
    "output",
)

# Each box from the bottom up: its height on the page, label, part, and the chapters that build it.
INPUT = [(6.3, "Embedding", "embedding", "2"), (5.75, "Add positions", "positions", "7")]
ENCODER = [
    *INPUT,
    (5.0, "Self-attention", "attention", "6, 7"),
    (4.52, "Add & norm", "norm", "8"),
    (3.9, "Feed-forward", "feed_forward", "4"),
    (3.42, "Add & norm", "norm", "8"),
]
DECODER = [
    *INPUT,
    (5.0, "Causal self-attention", "attention", "6, 7"),
    (4.52, "Add & norm", "norm", "8"),
    (3.9, "Cross-attention", "attention", "6, 7"),
    (3.42, "Add & norm", "norm", "8"),
    (2.8, "Feed-forward", "feed_forward", "4"),
    (2.32, "Add & norm", "norm", "8"),
    (1.38, "Logits (word scores)", "output", "9"),
    (0.83, "Softmax", "output", "5"),
]
ALPHABET = """B   sentences in the batch
S   words in the source
T   words in the target
D   numbers for each word
V   words in the vocabulary"""
OTHER_CHAPTERS = """ch. 1–3: gradients, for learning
ch. 10, 11: training and translating
ch. 12–14: running it on a GPU"""


def architecture(part=None):
    """The whole model, with `part` highlighted. With no part, each piece names its chapter."""
    if part is not None and part not in PARTS:
        raise ValueError(f"there is no part {part!r}. Choose from {', '.join(PARTS)}.")
    canvas = Canvas(8.2, 7.3)
    encoder = tower(canvas, 2.1, "encoder", ENCODER, part)
    decoder = tower(canvas, 6.1, "decoder", DECODER, part)

    canvas.faded = part not in (None, "encoder", "decoder", "attention")
    cross = decoder[4]
    canvas.arrow(encoder[-1].top, (2.1, 2.68), (4.1, 2.68), (4.1, cross.y), cross.left, width=2)
    canvas.note(3.1, 2.53, "memory (B, S, D)", code=True)

    canvas.faded = part not in (None, "output")
    canvas.arrow(decoder[-1].top, (6.1, 0.42))
    canvas.text(6.1, 0.27, "a probability for each next word, such as “sieht”")
    canvas.note(6.22, 1.105, "(B, T, V)", code=True, ha="left")
    canvas.note(6.22, 1.665, "(B, T, D)", code=True, ha="left")
    canvas.note(4.7, 1.34, "uses the same\ntable as the\nembeddings", ha="right")

    canvas.faded = False
    for row, line in enumerate(ALPHABET.splitlines()):
        canvas.note(0.45, 0.27 + 0.2 * row, line[0], code=True, bold=True)
        canvas.note(0.62, 0.27 + 0.2 * row, line[1:].strip(), ha="left")
    if part is None:
        canvas.note(0.4, 1.65, OTHER_CHAPTERS, ha="left")
    return canvas.figure


def tower(canvas, x, side, rows, part):
    """Draw the encoder or the decoder, from its words upwards, and return its boxes."""
    length, outward, top = ("S", -1, 2.9) if side == "encoder" else ("T", 1, 1.8)
    whole = part in (None, side)
    canvas.faded = not whole
    canvas.box(x, (top + 5.42) / 2, 3.5, 5.42 - top, fill=0.12, line=1)
    canvas.text(x - 1.65, top + 0.17, f"{side.title()} layer", bold=True, ha="left")
    canvas.note(x + 1.65, top + 0.17, "repeated" + ("" if part else ", ch. 9"), ha="right")

    boxes = []
    for y, label, kind, chapters in rows:
        chosen = part == kind or (part == side and kind != "output")
        canvas.faded = part is not None and not chosen
        colour = "embedding" if kind == "positions" else kind
        style = {"fill": 0.35, "line": 2.2} if part == kind else {}
        boxes.append(canvas.box(x, y, 2.6, 0.3, colour=colour, **style))
        if part:
            canvas.text(x, y, label, bold=part == kind)
        else:
            canvas.text(x - 1.2, y, label, ha="left")
            canvas.note(x + 1.22, y, f"ch. {chapters}", ha="right")

    canvas.faded = not whole
    for lower, upper in pairwise(boxes):
        canvas.arrow(lower.top, upper.bottom)
    canvas.faded = not whole and part != "norm"
    for (sublayer, norm), (_, _, kind, _) in zip(pairwise(boxes), rows[1:], strict=True):
        if kind == "norm":  # the residual connection goes round the sublayer
            fork, lane = sublayer.y + 0.31, x + 1.55 * outward
            end = norm.right if outward > 0 else norm.left
            canvas.arrow((x, fork), (lane, fork), (lane, norm.y), end)

    canvas.faded = not whole and part not in ("embedding", "positions")
    words = "The dog sees the cat ." if side == "encoder" else "(start) Der Hund"
    canvas.arrow((x, 6.72), boxes[0].bottom)
    canvas.note(x + 0.12, 6.6, f"ids (B, {length})", code=True, ha="left")
    canvas.note(x + 0.12, 6.025, f"(B, {length}, D)", code=True, ha="left")
    canvas.text(x, 6.86, words, size=11, bold=True)
    canvas.note(x, 7.08, "the source sentence" if side == "encoder" else "the target so far")
    return boxes


def neural_network(sizes):
    """A circle for each number and a line for each weight. `sizes` are the layers' widths."""
    if len(sizes) < 2:
        raise ValueError("a network needs at least two sizes: its input's and its output's")
    require_positive(size=min(sizes))
    shown = [sample(size, 8) for size in sizes]
    tall = 0.36 * max(map(len, shown))
    width = max(6.0, 1.9 * len(sizes))
    canvas, middle = Canvas(width, tall + 2.0), 0.75 + tall / 2
    xs = [0.95 + (width - 1.9) * i / (len(sizes) - 1) for i in range(len(sizes))]
    layers = [
        {unit: (x, middle + 0.36 * (row - (len(units) - 1) / 2)) for row, unit in enumerate(units)}
        for x, units in zip(xs, shown, strict=True)
    ]
    for pair, shape, ends in zip(pairwise(layers), pairwise(sizes), pairwise(xs), strict=True):
        spots = [[spot for unit, spot in layer.items() if unit is not None] for layer in pair]
        style = {"color": tint("feed_forward", 0.5), "lw": 0.7, "zorder": 0}
        canvas.axes.add_collection(LineCollection(list(product(*spots)), **style))
        shapes = f"weight ({shape[0]}, {shape[1]})\nbias ({shape[1]},)"
        canvas.note(sum(ends) / 2, tall + 1.0, shapes, "feed_forward", code=True)
    for i, (x, layer, size) in enumerate(zip(xs, layers, sizes, strict=True)):
        name = "input" if i == 0 else "output" if i == len(sizes) - 1 else "hidden"
        canvas.text(x, 0.22, f"{name} layer", bold=True)
        count = f"{size} number{'s' * (size > 1)}"
        canvas.note(x, 0.44, count + (", after ReLU" if name == "hidden" else ""))
        for unit, spot in layer.items():
            if unit is None:
                canvas.text(*spot, "⋮", size=12)
            else:
                canvas.circle(*spot, 0.13, colour=name.replace("input", "embedding"), fill=0.4)
    white = {"backgroundcolor": "white"}
    canvas.arrow((xs[0], tall + 1.45), (xs[-1], tall + 1.45))
    canvas.note(width / 2, tall + 1.45, "forward pass: values", **white)
    canvas.arrow((xs[-1], tall + 1.75), (xs[0], tall + 1.75), colour="gradient")
    canvas.note(width / 2, tall + 1.75, "backward pass: gradients", "gradient", **white)
    return canvas.figure


def residual_stream():
    """A layer with two sublayers: each sublayer reads the stream and adds an update to it."""
    canvas, y = Canvas(8.8, 3.2), 1.85
    start = (0.92, y)
    canvas.text(0.45, y - 0.1, "x", code=True, bold=True)
    canvas.note(0.45, y + 0.12, "(B, T, D)", code=True)
    for x, label, colour in [
        (1.1, "Attention", "attention"),
        (4.7, "Feed-forward", "feed_forward"),
    ]:
        canvas.box(x + 2.42, 1.45, 1.66, 1.7, fill=0, line=0.8, dashed=True)
        canvas.note(x + 2.42, 0.45, "add_and_norm", code=True)
        sublayer = canvas.box(x + 0.83, 0.95, 1.15, 0.42, label, colour)
        dropout = canvas.box(x + 2.08, 0.95, 0.78, 0.34, "Dropout", size=9)
        plus = canvas.circle(x + 2.08, y, 0.14, "+", fill=0)
        norm = canvas.box(x + 2.85, y, 0.6, 0.5, "Layer\nnorm", "norm", size=9)
        canvas.arrow(start, plus.left, width=4)
        canvas.arrow((x, y), (x, sublayer.y), sublayer.left)
        canvas.arrow(sublayer.right, dropout.left)
        canvas.arrow(dropout.bottom, plus.top)
        canvas.note(x + 0.83, 0.58, "computes an update")
        canvas.arrow(plus.right, norm.left, width=4)
        canvas.note(x + 0.8, y - 0.17, "residual connection")
        start = norm.right
    canvas.arrow(start, (8.6, y), width=4)
    canvas.arrow((8.6, 2.6), (0.85, 2.6), colour="gradient", width=2.5)
    words = "Each + passes the gradient on unchanged, so one path back avoids every sublayer."
    canvas.text(4.7, 2.87, words, "gradient")
    return canvas.figure
