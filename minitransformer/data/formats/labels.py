"""Telling a row of column names from a pair of sentences."""

import re
from collections.abc import Sequence
from functools import lru_cache

from minitransformer.data.text import clean

__all__ = ["count_labels", "is_header", "meaning"]

_SOURCE = "src source input original question prompt front quelle ausgangstext quelltext"
_TARGET = """tgt trg ref target output translation translated reference answer response back ziel
zieltext übersetzung traduction traducción"""
_OWN = dict.fromkeys(_SOURCE.split(), "src") | dict.fromkeys(_TARGET.split(), "tgt")
# Common spellings that the library lacks, or gives to another language.
_OWN |= {"jp": "ja", "espanol": "es", "aleman": "de", "francais": "fr", "hindi": "hi", "汉语": "zh"}
_FILLERS = re.compile(  # words that may go with a name, as in source_text or Column 1
    r"(?i)(?<![^\W\d_])(text|sentence|phrase|word|lang|language|col|column|field|satz|spalte)s?"
    r"(?![^\W\d_])"
)
_REGION = re.compile(r"\s*\(.*\)$|(?<=^[a-zA-Z]{2})[-_][A-Za-z]{2}$|[-_][A-Z][a-z]{3}$")


def is_header(cells: Sequence[str]) -> bool:
    """Whether a row numbers its columns, or names two languages ("German, Deutsch" names one)."""
    filled = [text for text in map(clean, cells) if text]
    counting = [[str(first + i) for i in range(len(filled))] for first in (0, 1)]
    return len(filled) >= 2 and (filled in counting or count_labels(filled) >= 2)


def count_labels(cells: Sequence[str]) -> int:
    """How many different column names a row holds. A row with a sentence in it holds none."""
    texts = [clean(cell) for cell in cells[:200]]
    if any(len(text) > 40 or (" " in text and text.endswith((".", "!", "?"))) for text in texts):
        return 0
    return len({meaning(text) for text in texts if text} - {None})


def meaning(cell: str) -> str | None:
    """What a column name stands for: "en" for English, EN or en_text; "src" or "tgt"; ..."""
    rest = _FILLERS.sub(" ", _REGION.sub("", cell[:100]))
    words = re.sub(r"[-_/:#]", " ", rest).split()
    if rest != cell and len(words) == 1 and re.fullmatch(r"\d+|[A-Ba-b]", words[0]):
        return words[0]  # sentence1, Column B
    if not words:
        return "src" if _FILLERS.search(cell) else None  # "text", beside "translation"
    meanings = [_OWN.get(word.lower()) or _language(word) for word in words]
    return " ".join(meanings) if all(meanings) else None


@lru_cache(1_000)
def _language(word: str) -> str:
    """Thousands of words, such as "to" and "Even", are some language, so only major ones count."""
    import langcodes
    from language_data.names import data_filename, load_trie

    # Not langcodes.find, which goes by prefix and so takes "Sunday" for Sundanese.
    names = load_trie(str(data_filename("trie/und/name_to_language.marisa")))
    is_code = re.fullmatch("[a-z]{2,3}|[A-Z]{2,3}", word)  # "it" and "ES" are; "It" and "Es" not
    tag = word if is_code else names.get(word.casefold(), [b"und"])[0].decode()[:3].strip("-")
    code = langcodes.get(tag).prefer_macrolanguage().language or ""
    major = len(code) == 2 and (not is_code or langcodes.get(code).speaking_population() > 300_000)
    return code if major or code in ("eo", "fil", "la", "mi", "sa", "yue") else ""
