"""Translating a file beside CTranslate2, with the same weights, threads and beam; and start-up."""

import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import cyclopts

import minitransformer as mt
from benchmarks.contest import contest, machine
from minitransformer.data.corpus import read_corpus
from minitransformer.hardware.threads import usable_cores
from minitransformer.scoring.bleu_chrf import bleu

_Translate = Callable[[list[str]], list[str]]


def ours(run: str, beam: int, **options: Any) -> _Translate:
    translator = mt.Translator.load(run, device="cpu", **options)

    def translate(sentences: list[str]) -> list[str]:
        with redirect_stderr(io.StringIO()):  # each turn would repeat its warnings
            return translator.translate(sentences, beam)

    return translate


def rival(run: str, folder: str, beam: int, kind: str, workers: int, batch: int) -> _Translate:
    import ctranslate2
    import sentencepiece

    most = mt.Translator.load(run, device="cpu").model.config.max_length
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/tokenizer.model")
    threads = {"inter_threads": workers, "intra_threads": usable_cores() // workers}
    engine = ctranslate2.Translator(folder, compute_type=kind, **threads)

    def translate(sentences: list[str]) -> list[str]:
        sources = [tokenizer.encode(sentence, out_type=str) for sentence in sentences]
        longest = min(max(map(len, sources)) + 50, most)
        found = engine.translate_batch(
            sources, max_batch_size=batch, beam_size=beam, max_decoding_length=longest
        )
        return [tokenizer.decode(f.hypotheses[0]) for f in found]

    return translate


def command_seconds(turns: int, *arguments: str) -> float:
    """The median time of a whole process, after one run to fill the caches."""
    command, times = [sys.executable, "-m", "minitransformer", *arguments], []
    for _ in range(turns + 1):
        start = time.perf_counter()
        subprocess.run(command, input=b"A dog runs.\n", capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def compare(run: str, sources: list[str], beam: int, turns: int, against: Path) -> None:
    """Many short turns, since a difference of a few percent is less than a long turn's noise."""
    if not (against / "minitransformer/__init__.py").is_file():
        raise SystemExit(f"{against} is not a checkout of this project.")
    print(f"Translation, beam {beam}; {machine()}")
    row = "{:<18}{:>10}{:>36}{:>14}".format
    print(row("sentences a call", "median ms", "--against: time, relative to ours", "same output"))
    makers = dict.fromkeys(("ours", "other"), partial(ours, run, beam))
    for size in (256, 1):
        calls = [sources[start : start + size] for start in range(0, len(sources), size)]
        calls = list(islice(cycle(calls), 40 * turns if size == 1 else 8 * turns))
        mine, other = contest(makers, calls[:2], calls, {"other": against}).values()
        ms, ratio = 1000 * statistics.median(mine.seconds), mine.speed_against(other)
        print(row(size, f"{ms:,.0f}", f"{ratio:.3f}x", str(mine.outputs == other.outputs)))


def main(
    run: str,
    /,
    *,
    test: tuple[str, str],
    beam: int = 4,
    turns: int = 5,
    against: Path | None = None,
) -> None:
    """Time translation, from text to text.

    Parameters
    ----------
    run
        A folder made by train.
    test
        Source and reference files.
    beam
        For both. With 1 their outputs agree; wider searches score and stop by different rules.
    turns
        Timed passes over the file, after one to warm up.
    against
        Another checkout of this project, to time in place of CTranslate2. It must open the run.
    """
    sources, references = map(list, zip(*read_corpus(test).pairs, strict=True))
    if against:
        return compare(run, sources, beam, turns, against)

    with tempfile.TemporaryDirectory() as folder:
        mt.export(run, to="ctranslate2", out=folder)
        makers = {"ours": partial(ours, run, beam)}
        makers["ours, --shortlist"] = partial(ours, run, beam, shortlist=True)
        settings = (1, 64), *((usable_cores(), batch) for batch in (16, 32, 64, 128))
        for kind, (workers, batch) in product(("float32", "int8"), settings):
            name = f"CTranslate2 {kind}, {workers} x {batch}"
            makers[name] = partial(rival, run, folder, beam, kind, workers, batch)
        results = contest(makers, [sources], [sources] * turns)

    print(f"Translation: {len(sources):,} sentences, beam {beam}; {machine()}")
    row = "{:<30}{:>10}{:>24}{:>8}{:>14}".format
    print(row("workers x batch", "median s", "time, relative to ours", "BLEU", "same as ours"))
    for name, result in results.items():
        outputs = result.outputs[0]
        same = statistics.mean(map(str.__eq__, outputs, results["ours"].outputs[0]))
        seconds, ratio = statistics.median(result.seconds), results["ours"].speed_against(result)
        score = bleu(outputs, references)
        print(row(name, f"{seconds:.2f}", f"{ratio:.2f}x", f"{score:.2f}", f"{same:.1%}"))
    print(f"--help: {command_seconds(turns, '--help'):.2f} s")
    print(f"One sentence in a new process: {command_seconds(turns, 'translate', run):.2f} s")


if __name__ == "__main__":
    cyclopts.run(main)
