"""How long a translation may be, and the warnings for text that a length has cost."""

from collections.abc import Callable
from typing import NamedTuple

from minitransformer.data.sentences import count_sentences
from minitransformer.data.text import clean
from minitransformer.decoding.beam import Hypothesis
from minitransformer.tasks.common.line_warnings import LineWarnings

__all__ = ["EXTRA_LENGTH", "Sentence", "add_cuts", "add_paragraphs", "length_limits"]

EXTRA_LENGTH = 50  # the paper lets an output be this much longer than its input
_SHORT = 0.8  # an output this much shorter than its input may have left a sentence out
_SPLIT = "`translate --split-sentences` (split_sentences=True) takes a line sentence by sentence."


class Sentence(NamedTuple):
    ids: list[int]  # all of them, even if the model saw fewer
    found: list[Hypothesis]


def length_limits(sources: list[list[int]], max_length: int) -> list[int]:
    return [min(len(source) + EXTRA_LENGTH, max_length) for source in sources]


def add_cuts(
    warnings: LineWarnings,
    lines: list[str],
    results: list[list[Sentence]],
    room: int,  # for a source's ids
    end: int,
    ours: bool,  # as opposed to a published model
    split: bool,
) -> None:
    sentences = [(i, sentence) for i, line in enumerate(results) for sentence in line]
    limit = f"the run's --max-length, {room + 1:,}" if ours else f"the model's {room + 1:,}"
    remedy = "" if split else f" {_SPLIT}"
    warnings.add(
        f"cut from a longer input to {room:,} subwords",
        f"The rest was not translated: the limit is {limit}.{remedy}",
        lines,
        (i for i, sentence in sentences if len(sentence.ids) > room),
    )
    warnings.add(
        "the translation was cut at its length limit",
        f"That is the input's subwords + {EXTRA_LENGTH}, up to {limit}. If it repeats itself, "
        f"try another --beam or a lower --alpha, or train for longer.{remedy}",
        lines,
        (i for i, s in sentences if any(h.tokens[-1] != end for h in s.found)),
    )


def add_paragraphs(
    warnings: LineWarnings,
    lines: list[str],
    results: list[list[Sentence]],
    text_of: Callable[[Hypothesis], str],
) -> None:
    """A model that learned from single sentences stops after about one."""

    def shrank(line: str, sentence: Sentence) -> bool:
        if not sentence.found or (count := count_sentences(line)) < 2:
            return False
        output = text_of(best := sentence.found[0])
        # Characters mislead between scripts, and subwords where the vocabulary favours one.
        ratio = min(len(output) / len(clean(line)), len(best.tokens) / len(sentence.ids))
        return ratio < _SHORT and count_sentences(output) < count

    warnings.add(
        "several sentences went in and fewer came out",
        f"The model translates one sentence at a time. {_SPLIT}",
        lines,
        (i for i, (sentence,) in enumerate(results) if shrank(lines[i], sentence)),
    )
