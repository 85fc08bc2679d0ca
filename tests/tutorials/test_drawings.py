"""The course's drawings are legible and say what their arguments say, and captions are visible."""

import io
import sys
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from course import drawings, figures
from course.drawings.model import PARTS
from course.drawings.palette import tint
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import same_color
from PIL import Image

WORDS = ["(start)", "Donaudampfschifffahrt", "$x^$", ".", "(end)"]  # "$x^$" is no valid formula
STEPS = [
    [(("Der",), -0.3, "live"), (("$x^$",), -1.5, "live"), (("Das",), -3.0, "pruned")],
    [(("$x^$", "(end)"), -1.6, "finished"), (("Der", WORDS[1]), -1.9, "live")],
]
CALLS = [
    *[("architecture", part) for part in (None, *PARTS)],
    *[("neural_network", sizes) for sizes in ([1, 1], [2, 6, 1], [784, 64, 64, 10])],
    *[("qkv", *sizes) for sizes in [(1, 1, 1), (3, 5, 4), (10, 12, 64), (WORDS[:3], WORDS, 2)]],
    *[("heads", *sizes) for sizes in [(2, 4, 1), (5, 12, 3), (5, 64, 8)]],
    *[("threads_and_memory", *sizes) for sizes in [(1, 1), (2, 8), (100, 256)]],
    *[("flash_tiles", *sizes) for sizes in [(4, 8, True), (16, 4, True), (50, 8, False)]],
    *[("kv_cache", words) for words in (["a"], WORDS)],
    ("teacher_forcing", ["a"], ["b"]),
    ("teacher_forcing", WORDS[:-1], WORDS[1:]),
    ("beam_tree", STEPS),
    ("attention_gradients",),
    ("residual_stream",),
    ("training_loop",),
]


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_every_drawing_is_tried():
    assert {name for name, *_ in CALLS} == set(drawings.__all__) - {"COLOURS"}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_drawing_is_small_and_no_text_is_tiny_clipped_or_covered(call):
    figure = getattr(drawings, call[0])(*call[1:])
    assert len(figures.png(figure)) < 60_000
    renderer, upright = FigureCanvasAgg(figure).get_renderer(), []
    for text in figure.axes[0].texts:
        box = text.get_window_extent(renderer)
        assert text.get_size() >= 9
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
        if text.get_rotation() % 90 == 0:  # a slanted word fills little of its rectangle
            upright.append((text, box.padded(-1)))
    assert [
        (a, b) for (a, one), (b, other) in combinations(upright, 2) if one.overlaps(other)
    ] == []


def test_the_architecture_highlights_a_part_or_names_the_chapters():
    figure = drawings.architecture("attention")
    strong = {
        text.get_text()
        for text in figure.axes[0].texts
        if text.get_weight() == "bold" and max(text.get_color()) < 0.25
    }
    assert strong == {"Self-attention", "Causal self-attention", "Cross-attention"}
    assert "ch. 8" in texts(drawings.architecture()) and "ch. 8" not in texts(figure)


def test_matrices_are_grids_of_their_true_shape():
    grids = drawings.qkv(2, 5, 3).axes[0].collections
    corners = [np.array([path.vertices[0] for path in grid.get_paths()]) for grid in grids]
    shapes = [(len(set(xy[:, 1])), len(set(xy[:, 0]))) for xy in corners]
    assert shapes == [(2, 3), (3, 5), (2, 5), (2, 5), (5, 3), (2, 3)]  # q, k.T, scores, p, v, y


def test_the_causal_mask_shows_each_position_only_the_inputs_up_to_its_own():
    shown = texts(drawings.teacher_forcing(["a", "b", "c"], ["x", "y", "z"]))
    rows = "".join(word for word in shown[shown.index("position 0") :] if word in "abcxyz")
    assert rows == "ax" + "ybaby" + "zcabcz"  # the label and input at the top, then the mask's row


def test_the_beams_tree_joins_each_word_to_the_one_before_it():
    axes = drawings.beam_tree(STEPS).axes[0]
    spots = {t.get_text(): t.get_position() for t in axes.texts if t.get_size() == 10}

    def nearest(point):
        return min(spots, key=lambda word: np.hypot(*(spots[word] - point) * [0.3, 1]))

    joined = {tuple(map(nearest, line.get_xydata())) for line in axes.lines}
    assert joined == {("(start)", *words)[-2:] for step in STEPS for words, _, _ in step}


@pytest.mark.parametrize(
    "call, message",
    [
        (("architecture", "softmax"), "Choose from embedding"),
        (("neural_network", [3]), "at least two sizes"),
        (("qkv", 3, 0, 4), "S must be at least 1"),
        (("heads", 4, 10, 3), "cannot share"),
        (("teacher_forcing", ["a"], []), "needs one label"),
        (("beam_tree", [[(("a",), -1.0, "lost")]]), "not 'lost'"),
        (("beam_tree", [STEPS[0], [(("Ein", "Hund"), -1.0, "live")]]), "continue nothing"),
    ],
)
def test_what_cannot_be_drawn_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        getattr(drawings, call[0])(*call[1:])


@pytest.mark.parametrize(
    "vision",
    [  # Machado and others' (2009) model of protanopia and of deuteranopia
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    ],
)
def test_the_colours_differ_for_colour_blind_readers(vision):
    def seen(colour):
        return (np.array(vision) @ tint(colour, 1) ** 2.2).clip(0, 1) ** (1 / 2.2)

    for a, b in combinations(drawings.COLOURS, 2):
        assert np.linalg.norm(seen(a) - seen(b)) > 0.15, (a, b)


def test_plots_take_the_courses_colours():
    (line,) = figures.subplots()[1].plot([0, 1])
    assert same_color([line.get_color(), "C0"], [drawings.COLOURS["feed_forward"]] * 2)


@pytest.mark.slow
def test_a_heatmaps_labels_stay_text():
    figure, axes = figures.subplots()
    figures.heatmap(axes, np.eye(2), "title", "down", "across", WORDS[1:3], WORDS[2:4], digits=1)
    assert figures.png(figure).startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_saved_figure_has_its_caption_under_it_and_a_name_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("COURSE_FIGURES", str(tmp_path))
    figure, _ = figures.subplots(width=4, height=1)
    for end in "One.", "Two.":
        figures.show(figure, "This caption costs $x^$, and is long. " * 8 + end)
    paths = list(tmp_path.iterdir())
    assert len(paths) == 2
    assert Image.open(io.BytesIO(figures.png(figure))).height == 100
    strip = np.array(Image.open(paths[0]).convert("L"))[100:]
    assert strip.min() < 100 and strip[:, -10:].min() > 240 and strip[-3:].min() > 240


def test_a_notebook_shows_the_caption_as_text(monkeypatch):
    shown = []
    display = SimpleNamespace(display=lambda x, **_: shown.append(x), Image=lambda png, alt: png)
    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell, display=display)
    )
    monkeypatch.setattr(figures, "png", lambda figure: "the picture")
    figures.show(None, "It is <b>.")
    assert shown[0] == "the picture" and "It is &lt;b&gt;." in shown[1]["text/html"]
