"""Multi30k runs on a test set: standard sacreBLEU, the published models' way, and a plot."""

from pathlib import Path

import cyclopts
from matplotlib.figure import Figure
from sacremoses import MosesPunctNormalizer, MosesTokenizer

import minitransformer as mt
from minitransformer.data.corpus import read_corpus
from minitransformer.runs.metrics import Metrics
from minitransformer.scoring.bleu_chrf import score


def as_published(sentences: list[str]) -> list[str]:
    """Multi30k's own preparation: lower-cased, with Moses's punctuation and tokens."""
    normalise, split = MosesPunctNormalizer("de").normalize, MosesTokenizer("de").tokenize
    return [split(normalise(sentence.lower()), return_str=True) for sentence in sentences]


def test(run: str, /, *, test: tuple[str, str], beam: int = 4, alpha: float = 0.6) -> None:
    """Score one run's German both ways."""
    sources, references = map(list, zip(*read_corpus(test).pairs, strict=True))
    outputs = mt.Translator.load(run, device="cpu").translate(sources, beam, alpha)
    standard, tokenised = score(outputs, references), as_published(references)
    published = score(as_published(outputs), tokenised, tokenize="none").bleu
    print(f"Cased, detokenised: BLEU {standard.bleu:.2f}  {standard.bleu_signature}")
    words = sum(len(sentence.split()) for sentence in tokenised)
    print(f"Lower-cased, Moses tokens: BLEU {published:.2f}  ({words:,} reference tokens)")


def plot(*runs: Path, output: Path) -> None:
    """Draw each run's validation BLEU against the minutes since its command began."""
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for run in runs:
        rows = [row for row in Metrics(run / "metrics.jsonl").read() if "valid_bleu" in row]
        minutes, bleu = [row["clock"] / 60 for row in rows], [row["valid_bleu"] for row in rows]
        axes.plot(minutes, bleu, "o-", markersize=3, label=run.name)
    axes.set(xlabel="minutes", ylabel="validation BLEU (greedy)", xscale="log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(output, dpi=90)


if __name__ == "__main__":
    app = cyclopts.App()
    app.command(test)
    app.command(plot)
    app()
