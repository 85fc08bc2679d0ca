"""Every link in the manual leads somewhere, and every source file that it names exists."""

import re
from collections import Counter
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt  # rich depends on it

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for pattern in ("README.md", "docs/*.md", "examples/*.md", "tools/**/*.md", "tutorials/**/*.md")
    for page in sorted(ROOT.glob(pattern))
]
SOURCE = "benchmarks", "examples", "kernels", "minitransformer", "tests", "tools", "tutorials"
PATH = re.compile(r"(?<![\w./*~-])[a-z_][a-z0-9_./*-]*(?:\.py\b|/(?![\w*{]))")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: p.relative_to(ROOT).as_posix())


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def spans(page):
    return [span for block in blocks(page) for span in block.children or ()]


def anchors(page):
    """As GitHub makes them from the headings: a repeated one gets -1, -2 and so on."""
    names = Counter()
    for opening, heading in zip(blocks(page), blocks(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(span.content for span in heading.children).lower()
            names[re.sub(r"[^\w -]", "", text).replace(" ", "-")] += 1
    return {f"{name}-{i}" if i else name for name, count in names.items() for i in range(count)}


def broken_links(page):
    links = [span.attrs.get("href") or span.attrs.get("src") for span in spans(page)]
    broken = []
    for link in filter(None, links):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = target.suffix == ".md" and url.fragment
        if not target.exists() or (has_anchor and unquote(url.fragment) not in anchors(target)):
            broken.append(link)
    return broken


@cache
def source_paths():
    """Every Python file, and every folder with one somewhere below it."""
    files = [path.relative_to(ROOT) for name in SOURCE for path in (ROOT / name).rglob("*.py")]
    return {PurePosixPath(p.as_posix()) for file in files for p in (file, *file.parents[:-1])}


def missing_paths(page):
    """A page may shorten a path from the left: `ops/norm.py`, or `norm.py`."""
    code = " ".join(span.content for span in spans(page) if span.type == "code_inline")
    examples = " ".join(block.content for block in blocks(page) if block.type == "fence")
    folders = {path.name for path in source_paths() if not path.suffix}

    def is_source(name):
        if name.endswith("/"):  # others are folders that a command writes, such as runs/demo/
            return name.split("/")[0] in folders - {"runs"}
        return "/" in name or name not in examples  # or else the reader is told to write it

    named = filter(is_source, PATH.findall(code))
    return [name for name in named if not any(path.match(name) for path in source_paths())]


@each_page
def test_links_and_anchors_resolve(page):
    broken = broken_links(page)
    assert not broken, " ".join(broken)


@each_page
def test_source_paths_exist(page):
    missing = missing_paths(page)
    assert not missing, " ".join(missing)


def test_each_kind_of_mistake_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `--set` flag, again\n## Twice\n## Twice\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [b](other.md#the---set-flag-again) [c](other.md#twice-1)\n"
        "[d](https://example.org/x.md#y) [e](#low) [f](other.md#twice-2) ![g](gone.png)\n\n"
        "| A |\n|---|\n| [h](gone.md) `ops/norm.py` `ops/gone.py:Name` |\n\n"
        "`pytest tests/gone*.py` `gone.py` `nn/` `tasks/gone/`\n"
        "`runs/demo/` `FILE.py:NAME` `mine.py`\n\n"
        "```sh\n# Low\npython mine.py\n```\n"
    )
    assert broken_links(page) == ["#low", "other.md#twice-2", "gone.png", "gone.md"]
    assert missing_paths(page) == ["ops/gone.py", "tests/gone*.py", "gone.py", "tasks/gone/"]
