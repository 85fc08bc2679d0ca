"""Training: what the decoder is shown and asked, and the loop that changes the weights."""

from itertools import accumulate

from course.drawings.canvas import Canvas, text_width
from course.drawings.palette import GREY


def teacher_forcing(inputs, labels):
    """The decoder's input and labels, as lists of words, above what the causal mask lets it see."""
    if len(inputs) != len(labels) or not len(inputs):
        raise ValueError(f"each input needs one label: there are {len(inputs)} and {len(labels)}")
    widths = [
        max(0.5, *(text_width(w) + 0.2 for w in pair)) for pair in zip(inputs, labels, strict=True)
    ]
    edges = list(accumulate((w + 0.06 for w in widths), initial=1.35))
    xs = [edge + w / 2 for edge, w in zip(edges, widths, strict=False)]
    last = max(0.9, max(map(text_width, labels)) + 0.2)
    x_label = max(edges[-1], 4.3) + 0.45 + last / 2
    canvas = Canvas(x_label + last / 2 + 0.25, 2.6 + 0.35 * len(inputs))
    canvas.text(1.2, 0.35, "labels", "output", bold=True, ha="right")
    canvas.text(1.2, 1.1, "inputs", "embedding", bold=True, ha="right")
    canvas.note(1.2, 0.725, "shift right", ha="right")
    canvas.text(1.35, 1.75, "Causal mask: what each position sees", bold=True, ha="left")
    canvas.text(x_label, 1.75, "its label", "output", bold=True)
    for i, (x, width) in enumerate(zip(xs, widths, strict=True)):
        label = canvas.box(x, 0.35, width, 0.3, labels[i], "output", fill=0.18)
        canvas.box(x, 1.1, width, 0.3, inputs[i], "embedding")
        if i + 1 < len(xs):
            canvas.arrow(label.bottom, (xs[i + 1], 0.94))
        y = 2.1 + 0.35 * i
        canvas.note(1.2, y, f"position {i}", ha="right")
        for j, word in enumerate(inputs):
            if j <= i:
                canvas.box(xs[j], y, widths[j], 0.29, word, "embedding", line=1.2 * (i == j))
            else:
                canvas.box(xs[j], y, widths[j], 0.29, fill=0.6, line=0)
        wanted = canvas.box(x_label, y, last, 0.29, labels[i], "output", fill=0.18)
        canvas.arrow((edges[-1], y), wanted.left)
    key = {"visible": {"colour": "embedding", "line": 0}, "hidden": {"fill": 0.6, "line": 0}}
    canvas.legend(1.35, 2.25 + 0.35 * len(inputs), key)
    return canvas.figure


def training_loop():
    """The four stages of one training step, and the weights that they change."""
    canvas = Canvas(8.4, 3.9)

    def stage(x, y, title, meaning, code, colour):
        box = canvas.box(x, y, 2.1, 1.15, colour=colour, fill=0.15)
        canvas.text(x, y - 0.38, title, bold=True)
        canvas.note(x, y, meaning)
        canvas.note(x, y + 0.39, code, colour, code=True)
        return box

    batch = stage(
        1.25, 0.8, "1. Take a batch", "Draw some sentence\npairs at random.", "to_ids", "embedding"
    )
    forward = stage(
        4.2,
        0.8,
        "2. Forward pass",
        "Predict each next word,\nand measure the error.",
        "batch_loss",
        "feed_forward",
    )
    backward = stage(
        7.15,
        3.1,
        "3. Backward pass",
        "Find the gradient of the\nloss for every weight.",
        "backpropagate",
        "gradient",
    )
    update = stage(
        4.2,
        3.1,
        "4. Update",
        "Move each weight a little,\nto lower the loss.",
        "adam, learning_rate",
        "attention",
    )
    loss = canvas.box(7.15, 0.8, 1.3, 0.55, "loss\n(one number)", "output", fill=0.15)
    weights = canvas.box(4.2, 1.95, 1.3, 0.36, "weights", bold=True)
    canvas.arrow(batch.right, forward.left)
    canvas.note(2.72, 0.6, "source,\nlabels", code=True, va="bottom")
    canvas.arrow(forward.right, loss.left)
    canvas.arrow(loss.bottom, backward.top, colour="gradient", width=1.8)
    canvas.arrow(backward.left, update.right, colour="gradient", width=1.8)
    canvas.note(5.68, 2.92, "gradients", "gradient")
    canvas.arrow(update.top, weights.bottom)
    canvas.arrow(weights.top, forward.bottom)
    canvas.arrow(update.left, (batch.x, update.y), batch.bottom, colour=GREY)
    canvas.note(2.2, 2.92, "the next step")
    return canvas.figure
