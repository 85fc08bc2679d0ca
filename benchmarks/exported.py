"""Does an exported run still write our greedy translations, by the program in its own README?"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import cyclopts

import minitransformer as mt
from minitransformer.data.text import read_lines
from minitransformer.progress import Progress

_ENDINGS = {  # each goes on from the README's program
    "ctranslate2": "outputs = translate(job['lines'])",
    "transformers": """
outputs = []
for at in range(0, len(job["lines"]), 32):
    texts = [job["prefix"] + line for line in job["lines"][at : at + 32]]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    ids = model.generate(**inputs, max_new_tokens=job["longest"], num_beams=1, do_sample=False)
    outputs += [" ".join(t.split()) for t in tokenizer.batch_decode(ids, skip_special_tokens=True)]
""",
}


def readme_program(folder: Path) -> str:
    return (folder / "README.md").read_text("utf-8").partition("```python\n")[2].partition("```")[0]


def agreement(run: str | Path, to: str, lines: list[str], python: str | Path) -> tuple[int, int]:
    """How many of the lines get the same translation, and how many different ones there are."""
    ours = mt.Translator.load(run, device="cpu")
    longest = min(
        max(map(len, ours.tokenizer.encode(lines))) + 50, ours.model.config.max_length - 1
    )
    job = {
        "lines": lines,
        "prefix": getattr(ours.tokenizer, "prefix", "") or "",
        "longest": longest,
    }
    with tempfile.TemporaryDirectory() as folder:
        mt.export(run, to=to, out=folder)
        start, end = "import json, sys; job = json.load(sys.stdin)", "print(json.dumps(outputs))"
        program = "\n".join([start, readme_program(Path(folder)), _ENDINGS[to], end])
        command = [Path(python).absolute(), "-I", "-X", "utf8", "-c", program]
        printed = subprocess.check_output(command, input=json.dumps(job).encode(), cwd=folder)
    theirs, wanted = json.loads(printed.splitlines()[-1]), ours.translate(lines, beam=1)
    for number, (got, want) in enumerate(zip(theirs, wanted, strict=True), 1):
        if got != want:
            Progress().say(f"Line {number}:\n  ours    {want}\n  theirs  {got}")
    return sum(a == b for a, b in zip(theirs, wanted, strict=True)), len(set(wanted))


def main(
    run: str,
    /,
    *,
    to: Literal["ctranslate2", "transformers"],
    input: Path,
    python: Path = Path(sys.executable),
) -> None:
    """Export a run, and translate a file with both.

    Parameters
    ----------
    python
        The interpreter for the other side, such as that of a venv without this package.
    """
    lines = list(read_lines(input))
    same, _ = agreement(run, to, lines, python)
    print(f"{same:,} of {len(lines):,} greedy translations are the same ({same / len(lines):.1%}).")


if __name__ == "__main__":
    cyclopts.run(main)
