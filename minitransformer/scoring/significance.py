"""Whether one system's lead is more than the luck of the test set (Koehn 2004).

The paired bootstrap draws 1,000 new test sets from the real one's sentences, and scores every
system on each. sacrebleu does the work, so the figures are those of `sacrebleu --paired-bs`.
"""

from collections.abc import Sequence
from typing import Any

from minitransformer.errors import UserError
from minitransformer.scoring.bleu_chrf import Scorer, signed_like

__all__ = ["SEEDS", "check_size", "paired_bootstrap", "verdict"]

_MOST_SENTENCES = 30_000  # sacrebleu holds every draw at once, which takes 80 kB a sentence
_LEVEL = 0.05
SEEDS = (
    "This asks only whether other test sentences could change the result. Whether training with "
    "another seed would is a separate question: to answer it, train each system a few times."
)


def check_size(sentences: int) -> None:
    if not 2 <= sentences <= _MOST_SENTENCES:
        raise UserError(
            f"A comparison takes 2 to {_MOST_SENTENCES:,} test sentences, not {sentences:,}."
        )


def paired_bootstrap(scorer: Scorer, systems: Sequence[list[str]]) -> list[dict[str, Any]]:
    """Each system's scores, with half their 95% intervals, and p-values against the first."""
    from sacrebleu.significance import PairedTest

    plain = [scorer.score(texts) for texts in systems]  # this checks them, and warns
    named: Any = [(str(i), scorer.prepared(texts)) for i, texts in enumerate(systems)]
    metrics = {"bleu": scorer.bleu, "chrf": scorer.chrf}
    signatures, results = PairedTest(named, metrics, scorer.references, test_type="bs")()
    rows: list[dict[str, Any]] = [{} for _ in systems]
    for key, name in zip(metrics, signatures, strict=True):
        column: list[Any] = results[name]
        for row, result, own in zip(rows, column, plain, strict=True):
            row[key], row[f"{key}_ci"] = getattr(own, key), float(result.ci)
            if result.p_value is not None:
                # For two equal systems no draw exceeds the difference, so sacrebleu says 0.001.
                tie = result.score == column[0].score
                row[f"{key}_p"] = 1.0 if tie else float(result.p_value)
            row[f"{key}_signature"] = signed_like(str(signatures[name]), own.bleu_signature)
    return rows


def verdict(row: dict[str, Any], first: dict[str, Any]) -> str:
    """One plain sentence on BLEU, and another on chrF if that tells a different story."""

    def finding(key: str, metric: str) -> tuple[int, str]:
        gap, p = row[key] - first[key], row[f"{key}_p"]
        if not gap:
            return 0, f"has the same {metric} as {first['name']}."
        where = f"is {abs(gap):.2f} {metric} {'above' if gap > 0 else 'below'} {first['name']}"
        if p < _LEVEL:
            return 1 if gap > 0 else -1, f"{where}, which is more than chance (p = {p:.3f})."
        return 0, f"{where}, which could be chance: it is not significant (p = {p:.3f})."

    (by_bleu, words), (by_chrf, more) = finding("bleu", "BLEU"), finding("chrf", "chrF")
    return f"{row['name']} {words}" + (f" It {more}" if by_bleu != by_chrf else "")
