"""The rendered pages and the map are up to date. tests/test_docs.py follows their links."""

import re

import pytest
import render
from course import figures

from tests.tutorials import TUTORIALS

RENDERED = TUTORIALS / "rendered"
each_chapter = pytest.mark.parametrize("chapter", render.CHAPTERS, ids=lambda path: path.stem)


@each_chapter
def test_page_is_fresh(chapter):
    page = (RENDERED / f"{chapter.stem}.md").read_text("utf-8")
    advice = f"Run: python tutorials/render.py {chapter.name[:2]}"
    assert page.startswith(render.stamp(chapter)), advice
    assert "correct!" not in page and "not quite" not in page
    assert not re.search(r"/tmp/|/home/|/Users/|site-packages", page)
    shown = re.findall(r"!\[.+\]\((.+)\)", page)
    assert shown and set(shown) == {image.name for image in RENDERED.glob(f"{chapter.stem}_*")}
    assert all((RENDERED / name).stat().st_size < 60_000 for name in shown)


@each_chapter
def test_chapter_is_on_the_map(chapter):
    assert f"(rendered/{chapter.stem}.md)" in (TUTORIALS / "README.md").read_text("utf-8")


@each_chapter
def test_chapter_ends_by_pointing_to_source_that_exists(chapter):
    body, found, ending = chapter.read_text("utf-8").partition("**Read next:**")
    files = render.LINK.findall(ending)
    assert found and files
    code = [line for line in body.splitlines() if not line.startswith("#")]
    code += [(TUTORIALS / file).read_text("utf-8") for file in files]
    assert not set(re.findall(r"`(\w+)`", ending)) - set(re.findall(r"\w+", "\n".join(code)))


def test_rendering(tmp_path, monkeypatch):
    pytest.importorskip("jupytext")
    monkeypatch.setattr(figures, "deliver", figures.deliver)  # render replaces it
    chapter, page = tmp_path / "99_trial.py", tmp_path / "99_trial.md"
    source = (
        "# %% [markdown]\n# $x^2$, [a link](README.md), `f[1](x)`\n\n"
        "# %%\nfrom course import show, subplots\n\n"
        "print(6 * 7)\nshow(subplots()[0], 'Axes')\nprint('after')\n"
    )
    chapter.write_text(source)
    render.render(chapter, tmp_path)
    text = page.read_text("utf-8")
    assert "$x^2$, [a link](../README.md), `f[1](x)`" in text
    assert "```text\n42\n```\n\n![Axes](99_trial_1.png)\n\n```text\nafter\n```" in text

    chapter.write_text(source + "1 / 0\n")
    with pytest.raises(ZeroDivisionError):
        render.render(chapter, tmp_path)
    assert page.read_text("utf-8") == text and not text.startswith(render.stamp(chapter))


def test_a_script_saves_figures_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COURSE_FIGURES", raising=False)
    figures.show(figures.subplots()[0], "Empty axes")
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("COURSE_FIGURES", "pictures")
    figures.show(figures.subplots()[0], "Empty axes")
    assert (tmp_path / "pictures" / "empty_axes.png").read_bytes().startswith(b"\x89PNG")
