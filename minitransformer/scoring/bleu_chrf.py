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
    "Scorer",
    "Scores",
    "bleu",
    "check_references",
    "score",
    "signed_like",
    "spaces_words",
]

# sacrebleu's SentencePiece tokenizers are left out, because they download a model.
TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")

BOM_NOTE = (
    "Note: a byte-order mark was left out of the scores. sacrebleu counts it as part of the first "
    "word, unless it is given --encoding utf-8-sig."
)

_BOM, _NFC = "\ufeff", "|norm:nfc|version:"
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


class Scorer:
    """Scores translations of one test set. By default its script picks `tokenize`.

    `references` has a list for each set of them, with None where a sentence has fewer. `say` is
    told of whatever would make sacrebleu's own command print other figures.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str | None]],
        tokenize: str | None = None,
        lowercase: bool = False,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        from sacrebleu.metrics import CHRF

        self._say = say
        self._marked = any(text and text.startswith(_BOM) for texts in references for text in texts)
        self._raw = [_unmarked(texts) for texts in references]
        self.references = [_composed(texts) for texts in self._raw]
        self._name = _tokenizer_for(self.references[0]) if tokenize is None else tokenize
        if tokenize is None and self._name != "13a":
            say(
                "Note: the references do not space their words, so BLEU uses --tokenize "
                f"{self._name}. Give sacrebleu the same flag to get the same figure."
            )
        self.bleu, self.chrf = _bleu_metric(self._name, lowercase), CHRF(lowercase=lowercase)

    def prepared(self, hypotheses: Sequence[str]) -> list[str]:
        return _composed(_unmarked(hypotheses))

    def score(self, hypotheses: Sequence[str]) -> Scores:
        given = _checked(hypotheses, self.references[0])
        if self._marked or any(text.startswith(_BOM) for text in given):
            self._say(BOM_NOTE)
        raw, composed = (_unmarked(given), self._raw), (self.prepared(given), self.references)
        scores = self._sacrebleu(*composed)
        if raw == composed or (theirs := self._sacrebleu(*raw)) == scores:
            return scores
        self._say(
            "Warning: some text is not in Unicode's composed form (NFC), as when an accent is "
            "stored apart from its letter. It was composed for scoring, and the signatures say "
            f"norm:nfc. sacrebleu does not do that, and gives BLEU {theirs.bleu:.2f} and chrF "
            f"{theirs.chrf:.2f}."
        )
        return replace(
            scores,
            bleu_signature=scores.bleu_signature.replace("|version:", _NFC),
            chrf_signature=scores.chrf_signature.replace("|version:", _NFC),
        )

    def score_of_part(self, hypotheses: Sequence[str], rows: Sequence[int]) -> dict[str, float]:
        references = [[texts[i] for i in rows] for texts in self.references]
        scores = self._sacrebleu(self.prepared([hypotheses[i] for i in rows]), references)
        return {"bleu": scores.bleu, "chrf": scores.chrf}

    def by_sentence(self, hypotheses: Sequence[str]) -> list[float]:
        """Each one's chrF."""
        return [
            self.chrf.sentence_score(text, [r for r in references if r is not None]).score
            for text, *references in zip(self.prepared(hypotheses), *self.references, strict=True)
        ]

    def _sacrebleu(self, hypotheses: list[str], references: list[list[Any]]) -> Scores:
        texts, pairs = (hypotheses, references), zip(hypotheses, references[0], strict=True)
        return Scores(
            bleu=min(self.bleu.corpus_score(*texts).score, 100.0),  # rounding can pass it by a hair
            chrf=self.chrf.corpus_score(*texts).score,
            bleu_signature=str(self.bleu.get_signature()),
            chrf_signature=str(self.chrf.get_signature()),
            sentences=sum(bool((h + r).strip()) for h, r in pairs),
        )


def score(
    hypotheses: Sequence[str],
    references: Sequence[str],
    *,
    tokenize: str | None = None,
    lowercase: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> Scores:
    """Score translations against one reference each."""
    references = as_texts(references, "references")
    hypotheses = _checked(hypotheses, references)
    check_references(references)
    return Scorer([references], tokenize, lowercase, say).score(hypotheses)


def bleu(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """The BLEU of `score` alone, which is quicker."""
    references = as_texts(references, "references")
    hypotheses = _checked(hypotheses, references)
    check_references(references)
    scorer = Scorer([references])
    found = scorer.bleu.corpus_score(scorer.prepared(hypotheses), scorer.references)
    return min(float(found.score), 100.0)


def check_references(references: Sequence[str]) -> None:
    if not any(reference.strip() for reference in references):
        raise UserError("There is nothing to score: the references are empty.")


def signed_like(signature: str, other: str) -> str:
    """`signature`, with the mark that `other` has if composing the text changed the scores."""
    return signature.replace("|version:", _NFC) if _NFC in other else signature


def spaces_words(texts: Sequence[str]) -> bool:
    return _tokenizer_for(texts) == "13a"


def _unmarked(texts: Sequence[Any]) -> list[Any]:
    return [text and text.lstrip(_BOM) for text in texts]


def _composed(texts: Sequence[Any]) -> list[Any]:
    return [text and unicodedata.normalize("NFC", text) for text in texts]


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


def _checked(hypotheses: Sequence[str], references: Sequence[str]) -> list[str]:
    """sacrebleu would score whatever lines up, and say nothing of the rest."""
    hypotheses = as_texts(hypotheses, "translations")
    if len(hypotheses) != len(references):
        raise UserError(
            f"There are {len(hypotheses):,} translations but {len(references):,} references."
        )
    if 2 * sum(text.startswith("\u2581") for text in hypotheses) > len(hypotheses):
        raise UserError("The translations are pieces (\u2581Ein \u2581Hund). Decode them first.")
    return hypotheses
