"""Multi30k runs on a test set: standard sacreBLEU, and the published models' way."""

import cyclopts
from sacremoses import MosesPunctNormalizer, MosesTokenizer

import minitransformer as mt
from minitransformer.data.corpus import read_corpus
from minitransformer.scoring.bleu_chrf import score


def as_published(sentences: list[str]) -> list[str]:
    """Multi30k's own preparation: lower-cased, with Moses's punctuation and tokens."""
    normalise, split = MosesPunctNormalizer("de").normalize, MosesTokenizer("de").tokenize
    return [split(normalise(sentence.lower()), return_str=True) for sentence in sentences]


def main(run: str, /, *, test: tuple[str, str], beam: int = 4, alpha: float = 0.6) -> None:
    """Score one run's German both ways."""
    sources, references = map(list, zip(*read_corpus(test).pairs, strict=True))
    outputs = mt.Translator.load(run, device="cpu").translate(sources, beam, alpha)
    standard, tokenised = score(outputs, references), as_published(references)
    published = score(as_published(outputs), tokenised, tokenize="none").bleu
    print(f"Cased, detokenised: BLEU {standard.bleu:.2f}  {standard.bleu_signature}")
    words = sum(len(sentence.split()) for sentence in tokenised)
    print(f"Lower-cased, Moses tokens: BLEU {published:.2f}  ({words:,} reference tokens)")


if __name__ == "__main__":
    cyclopts.run(main)
