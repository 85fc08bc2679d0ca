"""How soon `explore` draws a new sentence in a real browser, and how large its file is.

The rival is `plot attention`, which draws one kind of attention as a still picture.
"""

import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cyclopts

import minitransformer as mt
from benchmarks.contest import machine
from minitransformer.data.grammar import generate

TWENTY_WORDS = (
    "A man in a blue shirt and a woman with a red hat are standing on a busy street corner."
)
_VIEWS = "prediction", "beam", "backward", "what_if", "training"
_DRAWN = """async () => {
  while (document.body.ariaBusy === "true") await new Promise((go) => setTimeout(go));
  await new Promise((go) => requestAnimationFrame(() => setTimeout(go)));
  return document.getElementById("error").textContent;
}"""


@contextmanager
def served_page(run: Path) -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    command = [sys.executable, "-m", "minitransformer", "explore", str(run), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1280, "height": 720})
                page.goto(server.stdout.readline())
                page.evaluate(_DRAWN)
                yield page
        finally:
            server.kill()


def drawing_times(run: Path, count: int) -> dict[str, list[float]]:
    """Seconds from a click until the browser has painted, for sentences that it has not seen."""
    translator, times = mt.Translator.load(run, device="cpu"), {}

    def click(name: str, selector: str) -> None:
        start = time.perf_counter()
        page.dispatch_event(selector, "click")
        if error := page.evaluate(_DRAWN):
            raise RuntimeError(error)
        times.setdefault(name, []).append(time.perf_counter() - start)

    def plot(sentence: str) -> float:
        start = time.perf_counter()
        mt.plots.attention(translator.attention(sentence)).savefig(io.BytesIO(), format="png")
        return time.perf_counter() - start

    plot("The dog.")  # its imports are not counted
    with served_page(run) as page:
        for sentence, _ in generate(count, seed=77):
            page.fill("#sentence", sentence)
            click("a new sentence", "#run")
            for view in _VIEWS:
                click(f"then {view}", f"#tab-{view}")
            page.click("#tab-attention")
            page.evaluate(_DRAWN)
            times.setdefault("plot attention", []).append(plot(sentence))
    return times


def file_cost(run: Path, sentence: str) -> tuple[int, float]:
    """The bytes of the file, and the seconds to load the model and write it."""
    with tempfile.TemporaryDirectory() as folder:
        start, path = time.perf_counter(), Path(folder, "page.html")
        mt.explore(run, sentence).save(path)
        return path.stat().st_size, time.perf_counter() - start


def main(demo: Path, /, *others: Path, sentences: int = 20) -> None:
    """Time the served page on one run, and measure the file for a 20-word sentence on others.

    Parameters
    ----------
    demo
        The run that `minitransformer demo` made.
    others
        Runs or published translators.
    """
    times = drawing_times(demo, sentences)
    print(machine(), "\n\n| Drawn | Median | Slowest | Time, relative to `plot attention` |")
    print("|---|---|---|---|")
    for name, own in times.items():
        ratio = statistics.median(a / b for a, b in zip(own, times["plot attention"], strict=True))
        print(f"| {name} | {statistics.median(own):.2f} s | {max(own):.2f} s | {ratio:.2f} |")
    for run in others:
        size, seconds = file_cost(run, TWENTY_WORDS)
        print(f"\n{run}: the file for 20 words has {size / 1e6:.2f} MB, and took {seconds:.0f} s.")


if __name__ == "__main__":
    cyclopts.run(main)
