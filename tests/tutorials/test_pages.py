"""The rendered pages and the map are up to date. tests/test_docs.py follows their links."""

import re

import pytest
import render
from course import chapter as chapter_api
from course import figures

from tests.tutorials import TUTORIALS
from tests.tutorials.sources import prose, section

RENDERED = TUTORIALS / "rendered"
each_chapter = pytest.mark.parametrize("chapter", render.CHAPTERS, ids=lambda path: path.stem)


def words(text):
    """The text without its markup, punctuation and line breaks."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\]\(.*?\)", "", text)))


@each_chapter
def test_page_is_fresh(chapter):
    page = (RENDERED / f"{chapter.stem}.md").read_text("utf-8")
    advice = f"Run: python tutorials/render.py {chapter.name[:2]}"
    assert page.startswith(render.stamp(chapter)), advice
    printed = "".join(re.findall(r"```text\n.*?```", page, re.DOTALL))
    assert not re.search(
        r"\w: (not yet|correct!)|functions are yours|This chapter runs on", printed
    )
    assert page.rstrip().endswith(render.footer(chapter)), advice
    assert not re.search(r"/tmp/|/home/|/Users/|site-packages", page)
    shown = re.findall(r"!\[.+\]\((.+)\)", page)
    assert shown and set(shown) == {image.name for image in RENDERED.glob(f"{chapter.stem}_*")}
    assert all((RENDERED / name).stat().st_size < 60_000 for name in shown)


@each_chapter
def test_chapter_is_on_the_map(chapter):
    assert f"(rendered/{chapter.stem}.md)" in (TUTORIALS / "README.md").read_text("utf-8")
    assert f"(answers/{chapter.stem}.md)" in (TUTORIALS / "teaching.md").read_text("utf-8")


@each_chapter
def test_chapter_has_goals_a_recap_and_answered_questions(chapter):
    opening = prose(chapter).partition("\n## ")[0]
    assert len(re.findall(r"^(?:[-*]|\d\.) ", opening, re.MULTILINE)) >= 2, "learning goals"
    assert section(chapter, "Recap")
    assert bool(section(chapter, "In PyTorch")) == (1 <= int(chapter.name[:2]) <= 11)
    questions = re.split(r"^\d\. ", section(chapter, "Questions"), flags=re.MULTILINE)[1:]
    assert 3 <= len(questions) <= 4
    answers = words((TUTORIALS / "answers" / f"{chapter.stem}.md").read_text("utf-8"))
    for question in questions:
        question = words(question.partition("\n\n")[0])
        assert question in answers
        answers = answers.replace(question, "")
    assert len(answers.split()) > 15 * len(questions)


@each_chapter
def test_chapter_ends_by_pointing_to_source_that_exists(chapter):
    body, found, ending = chapter.read_text("utf-8").partition("**Read next:**")
    files = render.LINK.findall(ending)
    assert found and files
    code = [line for line in body.splitlines() if not line.startswith("#")]
    code += [(TUTORIALS / file).read_text("utf-8") for file in files]
    assert not set(re.findall(r"`(\w+)`", ending)) - set(re.findall(r"\w+", "\n".join(code)))


def test_rendering(tmp_path, monkeypatch, fresh_chapter):
    pytest.importorskip("jupytext")
    monkeypatch.setattr(figures, "deliver", figures.deliver)  # render replaces these two
    monkeypatch.setattr(chapter_api, "say", chapter_api.say)
    monkeypatch.setenv("COURSE_FILE", str(tmp_path / "a_learners_file_that_is_gone.py"))
    chapter, page = tmp_path / "99_trial.py", tmp_path / "99_trial.md"
    source = (
        "# %% [markdown]\n# $x^2$, [a link](README.md), `f[1](x)`\n\n"
        "# %%\nfrom course import begin, finish, show, subplots\n\nbegin(1)\n"
        "print(6 * 7)\nshow(subplots()[0], 'Axes')\nprint('after')\nfinish()\n"
    )
    chapter.write_text(source)
    render.render(chapter, tmp_path)
    text = page.read_text("utf-8")
    assert "$x^2$, [a link](../README.md), `f[1](x)`" in text
    assert "```text\n42\n```\n\n![Axes](99_trial_1.png)\n\n*Axes*\n\n```text\nafter\n```" in text
    assert "Solutions" not in text and "Answers" not in text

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
