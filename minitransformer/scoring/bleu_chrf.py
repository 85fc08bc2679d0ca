"""BLEU and chrF through sacrebleu, on plain text, with signatures that make scores comparable.

We depart from sacrebleu only here: accents are composed (NFC), and byte-order marks are dropped.
Our models write only such text, so without that they would lose points for how a file was saved.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from minitransformer.data.arguments import as_texts
from minitransformer.errors import UserError

__all__ = [
    "BOM_NOTE",
    "TOKENIZERS",
    "Scores",
    "bleu",
    "check_references",
    "check_tokenize",
    "score",
]

# sacrebleu's SentencePiece tokenizers are left out, because they download a model.
TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")

BOM_NOTE = (
    "Note: a byte-order mark was left out of the scores. sacrebleu counts it as part of the first "
    "word, unless it is given --encoding utf-8-sig."
)

_BOM = "\ufeff"
_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]")
# Thai, Lao, Tibetan, Burmese, Khmer and Japanese kana
_OTHER_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\uff66-\uff9f]")


@dataclass(frozen=True)
class Scores:
    """Both run from 0 to 100. BLEU counts runs of four words, so very short text scores 0."""

    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str
    sentences: int  # a pair that is blank on both sides counts for nothing


def score(
    hypotheses: Sequence[str],
    references: Sequence[str],
    *,
    tokenize: str | None = None,
    lowercase: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> Scores:
    """Score translations against one reference each. By default their script picks `tokenize`.

    `say` is told of whatever would make sacrebleu's own command print other figures.
    """
    given = _checked(hypotheses, references)
    if any(text.startswith(_BOM) for texts in given for text in texts):
        say(BOM_NOTE)
    unmarked = [_unmarked(texts) for texts in given]
    composed = [_composed(texts) for texts in unmarked]
    name = _tokenizer_for(composed[1]) if tokenize is None else tokenize
    if tokenize is None and name != "13a":
        say(
            f"Note: the references do not space their words, so BLEU uses --tokenize {name}. "
            "Give sacrebleu the same flag to get the same figure."
        )
    scores = _sacrebleu(*composed, tokenize=name, lowercase=lowercase)
    if composed == unmarked:
        return scores
    if (raw := _sacrebleu(*unmarked, tokenize=name, lowercase=lowercase)) == scores:
        return scores
    say(
        "Warning: some text is not in Unicode's composed form (NFC), as when an accent is stored "
        "apart from its letter. It was composed for scoring, and the signatures say norm:nfc. "
        f"sacrebleu does not do that, and gives BLEU {raw.bleu:.2f} and chrF {raw.chrf:.2f}."
    )
    return replace(
        scores,
        bleu_signature=scores.bleu_signature.replace("|version:", "|norm:nfc|version:"),
        chrf_signature=scores.chrf_signature.replace("|version:", "|norm:nfc|version:"),
    )


def bleu(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """The BLEU of `score` alone, which is quicker."""
    hypotheses, references = (_composed(_unmarked(x)) for x in _checked(hypotheses, references))
    metric = _bleu_metric(_tokenizer_for(references))
    return min(float(metric.corpus_score(hypotheses, [references]).score), 100.0)


def check_references(references: Sequence[str]) -> None:
    if not any(reference.strip() for reference in references):
        raise UserError("There is nothing to score: the references are empty.")


def check_tokenize(name: str | None) -> None:
    """Refuse a --tokenize that would fail, before any time is spent on translating."""
    if name is not None:
        _bleu_metric(name)


def _sacrebleu(
    hypotheses: list[str], references: list[str], *, tokenize: str, lowercase: bool
) -> Scores:
    from sacrebleu.metrics import CHRF

    words, characters = _bleu_metric(tokenize, lowercase), CHRF(lowercase=lowercase)
    texts = hypotheses, [references]  # one list per set of references, not per sentence
    return Scores(
        bleu=min(words.corpus_score(*texts).score, 100.0),  # rounding can leave it a hair above
        chrf=characters.corpus_score(*texts).score,
        bleu_signature=str(words.get_signature()),
        chrf_signature=str(characters.get_signature()),
        sentences=sum(bool((h + r).strip()) for h, r in zip(hypotheses, references, strict=True)),
    )


def _unmarked(texts: list[str]) -> list[str]:
    return [text.lstrip(_BOM) for text in texts]


def _composed(texts: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", text) for text in texts]


def _bleu_metric(tokenize: str, lowercase: bool = False) -> Any:
    from sacrebleu.metrics import BLEU

    if tokenize not in TOKENIZERS:
        raise UserError(f"--tokenize must be one of {', '.join(TOKENIZERS)}; got {tokenize!r}.")
    try:
        # `force` silences a log warning about lines that end in " .", as some corpora's do.
        return BLEU(tokenize=tokenize, lowercase=lowercase, force=True)
    except (RuntimeError, ImportError) as error:
        raise UserError(
            f"--tokenize {tokenize} needs an extra package, which --tokenize char does not: "
            f'pip install "sacrebleu[{tokenize[:2]}]"'
        ) from error


def _tokenizer_for(references: Sequence[str]) -> str:
    """13a splits at spaces, so to it a whole Chinese sentence is one word, and BLEU is 0."""
    text = "".join(references)
    han, other = len(_HAN.findall(text)), len(_OTHER_UNSPACED.findall(text))
    if 4 * (han + other) <= sum(map(str.isalpha, text)):  # a few quoted names change nothing
        return "13a"
    return "zh" if han > 10 * other else "char"


def _checked(hypotheses: Sequence[str], references: Sequence[str]) -> tuple[list[str], list[str]]:
    """sacrebleu would score whatever lines up, and say nothing of the rest."""
    hypotheses = as_texts(hypotheses, "translations")
    references = as_texts(references, "references")
    if len(hypotheses) != len(references):
        raise UserError(
            f"There are {len(hypotheses):,} translations but {len(references):,} references."
        )
    check_references(references)
    if 2 * sum(text.startswith("\u2581") for text in hypotheses) > len(hypotheses):
        raise UserError("The translations are pieces (\u2581Ein \u2581Hund). Decode them first.")
    return hypotheses, references
