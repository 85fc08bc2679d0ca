"""The course's colours. The model's parts have the hues that they have in docs/transformer.svg."""

import numpy as np
from matplotlib.colors import to_rgb

COLOURS = {
    "query": "#5b2a9d",
    "key": "#009e73",
    "value": "#56b4e9",
    "attention": "#e69f00",
    "embedding": "#aa3377",
    "feed_forward": "#0072b2",
    "norm": "#c9c95a",
    "output": "#11593a",
    "gradient": "#cc3311",
    "hidden": "#a6adb5",  # a neutral grey, for hidden states and for what a mask hides
}
INK, GREY = "#1f2328", "#57606a"

# The order in which a plot's lines take their colours, so "C0" is the first of these.
LINES = ["feed_forward", "attention", "key", "gradient", "query", "embedding", "value", "norm"]


def tint(colour, strength):
    """A colour, or a name in COLOURS, mixed with white: strength 0 is white, and 1 is the colour.

    An array of strengths gives an array of colours, with one more axis for red, green and blue.
    """
    return 1 - np.multiply.outer(strength, 1 - np.array(to_rgb(COLOURS.get(colour, colour))))


def dark(colour):
    """The colour, darkened if it is too light to read as text on white."""
    rgb = tint(colour, 1)
    return rgb * min(1, 0.4 / (rgb @ [0.21, 0.72, 0.07]))
