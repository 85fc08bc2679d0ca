"""A line of text as sentences, and their translations as one line again."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from minitransformer.data.text import clean, is_blank

__all__ = ["count_sentences", "in_parts", "join_sentences", "sentences_of"]

_WINDOW = 2000  # characters split at a time: on some text, sentencex takes quadratic time
_QUOTES = re.compile('["“”„«»「」『』]')
_DOUBTFUL_END = re.compile(r"(\w|(?<!\d)\d\d?\.)$")  # a window's edge, or an ordinal: 3. Mai
# Chinese and Japanese, with their punctuation. Korean and Thai do put a space after a sentence.
_UNSPACED_END = re.compile("[\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f][”’]?$")


def sentences_of(line: str) -> list[str]:
    """All that is visible in a line, cleaned. English rules serve for every language."""
    # sentencex keeps a quotation whole however long, so look again with commas for its marks.
    found = (
        sentence.strip()
        for whole in _split(clean(line))
        for sentence in _split(whole, _QUOTES.sub(",", whole))
    )
    return [sentence for sentence in found if not is_blank(sentence)]


def count_sentences(line: str) -> int:
    """A cautious count, for warnings."""
    return 1 + sum(not _DOUBTFUL_END.search(s[-4:]) for s in sentences_of(line)[:-1])


def in_parts(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve a sentence, between words if it has any, until each part fits."""
    if len(sentence) < 2 or fits(sentence):
        return [sentence]
    middle = _space_before(sentence, 0, len(sentence) // 2)
    halves = sentence[:middle].strip(), sentence[middle:].strip()
    return [part for half in halves if not is_blank(half) for part in in_parts(half, fits)]


def join_sentences(sentences: Iterable[str]) -> str:
    return "".join(s if _UNSPACED_END.search(s[-2:]) else f"{s} " for s in sentences).rstrip(" ")


def _split(text: str, disguise: str | None = None) -> Iterator[str]:
    """Cut `text` where the splitter would cut `disguise`, which is of the same length."""
    from sentencex import get_sentence_boundaries

    cuts = [0]
    while (start := cuts[-1]) < len(text):
        end = len(text) if len(text) <= start + _WINDOW else _space_before(text, start, _WINDOW)
        found = get_sentence_boundaries("en", (disguise or text)[start:end])
        # A window's last sentence may go on past it, so the next window starts with that one.
        cuts += [start + at for sentence in found if (at := sentence["start_index"])] or [end]
    return (text[start:end] for start, end in pairwise(cuts))


def _space_before(text: str, start: int, length: int) -> int:
    """A place to cut, at most `length` after `start`: at a space, if there is one near."""
    space = text.rfind(" ", start + length // 2 + 1, start + length + 1)
    return start + length if space < 0 else space
