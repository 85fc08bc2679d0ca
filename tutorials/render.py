"""Run chapters and write them to rendered/ as Markdown, with their output and figures.

    python tutorials/render.py          every chapter
    python tutorials/render.py 5 11     chapters 5 and 11

It needs jupytext: pip install ".[notebooks]"
"""

import argparse
import hashlib
import io
import os
import re
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
CHAPTERS = sorted(FOLDER.glob("[0-9][0-9]_*.py"))
LINK = re.compile(r"\]\(([\w./-]+\.\w+)\)")  # to a file, by a relative path


def stamp(chapter):
    """A page's first line. It hashes the source, since the output varies between machines."""
    digest = hashlib.sha256(chapter.read_text("utf-8").encode()).hexdigest()[:16]
    return f"<!-- Made by tutorials/render.py from {chapter.name}, sha256 {digest}. -->"


def render(chapter, folder):
    """Nothing is written unless the whole chapter runs."""
    import jupytext
    from course import chapter as course_chapter
    from course import figures

    os.environ.update(COURSE_FILE="none", COURSE_CUDA_FILE="none")  # pages show our program
    course_chapter.say = lambda text: None

    blocks, images, output = [stamp(chapter)], {}, io.StringIO()

    def flush():
        if text := output.getvalue().strip("\n"):
            blocks.append("```text\n" + "\n".join(map(str.rstrip, text.split("\n"))) + "\n```")
        output.seek(0)
        output.truncate()

    def deliver(figure, caption):
        flush()
        name = f"{chapter.stem}_{len(images) + 1}.png"
        images[name] = figures.png(figure)
        blocks.append(f"![{caption}]({name})\n\n*{caption}*")

    figures.deliver, names = deliver, {"__name__": "__main__"}
    for number, cell in enumerate(jupytext.read(chapter, fmt="py:percent").cells, 1):
        if cell.cell_type == "markdown":
            blocks.append(LINK.sub(r"](../\1)", cell.source))  # the page is one folder deeper
            continue
        blocks.append(f"```python\n{cell.source.strip()}\n```")
        with redirect_stdout(output), redirect_stderr(output):
            exec(compile(cell.source, f"{chapter.name}, cell {number}", "exec"), names)
        flush()
    blocks += ["---", footer(chapter)]

    for old in folder.glob(f"{chapter.stem}_*.png"):
        old.unlink()
    for name, image in images.items():
        (folder / name).write_bytes(image)
    (folder / f"{chapter.stem}.md").write_text("\n\n".join(blocks) + "\n", "utf-8", newline="\n")


def footer(chapter):
    links = ["[All chapters](../README.md)", f"[This chapter's source](../{chapter.name})"]
    extras = {"Solutions": f"solutions/{chapter.name}", "Answers": f"answers/{chapter.stem}.md"}
    links += [f"[{title}](../{file})" for title, file in extras.items() if (FOLDER / file).exists()]
    later = [other for other in CHAPTERS if other.name > chapter.name]
    return " · ".join(links + [f"[Next chapter]({other.stem}.md)" for other in later[:1]])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("chapters", nargs="*", metavar="CHAPTER", help="a number or a file name")
    by_number, chosen = {chapter.name[:2]: chapter for chapter in CHAPTERS}, []
    for name in parser.parse_args().chapters:
        number = Path(name).stem.split("_")[0].zfill(2)
        if number not in by_number:
            parser.error(f"there is no chapter {name}. Choose from {', '.join(by_number)}.")
        chosen.append(by_number[number])
    if find_spec("jupytext") is None:
        parser.error('jupytext is missing. In your clone, run: pip install ".[notebooks]"')
    for chapter in chosen or CHAPTERS:
        start = time.perf_counter()
        # A process each, so that no chapter depends on what another one left behind.
        process = get_context("spawn").Process(target=render, args=(chapter, FOLDER / "rendered"))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{chapter.name} failed, so its page is unchanged.")
        print(f"rendered/{chapter.stem}.md  {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
