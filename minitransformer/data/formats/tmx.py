"""TMX, the format of translation memories: units <tu>, with a variant <tuv> for each language."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from minitransformer.data.formats.reading import SAMPLE, Pair, Reading
from minitransformer.data.text import MAX_LINE

__all__ = ["tmx_pairs"]

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = {"bpt", "ept", "it", "ph", "ut"}  # these hold the original document's formatting
_SPACING = re.compile(r"(?i)\b(lb|br|line|par|tab|nbsp|mq:ch)\b")  # codes that part two words


class _Unit(NamedTuple):
    line: int
    source: str  # the language that the file calls its source, if any
    texts: dict[str, str]  # by language tag, in lower case


def tmx_pairs(reading: Reading, texts: Iterator[str]) -> Iterator[Pair]:
    units = _units(reading, texts)
    if not (top := list(islice(units, SAMPLE))):
        return
    source, target = _choose_languages(reading, top)
    tags: dict[str, None] = {}  # a set, in order
    for unit in chain(top, units):
        tags |= dict.fromkeys(unit.texts)
        yield _side(reading, unit, source, target), _side(reading, unit, target, source)
    for tag in source, target:  # not sooner: in memories that were merged, one may start late
        if not any(_matches(tag, other) for other in tags):
            raise reading.error(f"it has no {tag!r}. {_advice(tags)}")
    reading.note(f"translating {source!r} into {target!r}. {_advice(tags)}")


def _advice(tags: Iterable[str]) -> str:
    return f"Its languages are {', '.join(islice(tags, 50))}; --columns chooses two."


def _choose_languages(reading: Reading, top: list[_Unit]) -> list[str]:
    """Regions are ignored, so that en-US and en-GB are both "en", unless one unit has both."""
    tags = dict.fromkeys(tag for unit in top for tag in unit.texts)
    split = {base for unit in top for base, n in Counter(map(_base, unit.texts)).items() if n > 1}
    found = list(dict.fromkeys(tag if _base(tag) in split else _base(tag) for tag in tags))
    found.sort(key=lambda tag: (tag != top[0].source, _base(tag) != _base(top[0].source)))
    numbered = {str(number): tag for number, tag in enumerate(found, 1)}
    chosen = [numbered.get(column, _tag(column)) for column in reading.columns or found]
    if len(chosen) != 2 or chosen[0] == chosen[1]:
        raise reading.error(f"a corpus needs two languages, no more and no fewer. {_advice(tags)}")
    return chosen


def _side(reading: Reading, unit: _Unit, wanted: str, other: str) -> str:
    if wanted in unit.texts:
        return unit.texts[wanted]
    found = [tag for tag in unit.texts if tag != other and _matches(wanted, tag)]
    if len(found) > 1:
        raise reading.error(
            f"{wanted!r} could be {' or '.join(found)}. Say which with --columns.",
            f"line {unit.line}",
        )
    return unit.texts[found[0]] if found else ""


def _tag(language: str) -> str:
    return language.strip().lower().replace("_", "-")


def _base(tag: str) -> str:
    return tag.partition("-")[0]


def _matches(a: str, b: str) -> bool:
    """Whether one tag is the other, or a narrower form of it, as en-us is of en."""
    return f"{a}-".startswith(f"{b}-") or f"{b}-".startswith(f"{a}-")


def _units(reading: Reading, texts: Iterator[str]) -> Iterator[_Unit]:
    from lxml import etree

    # No DTD or outside entity is fetched. libxml2 itself limits nesting and entity expansion.
    # Do not add collect_ids=False, with which it loads the DTD after all.
    parser = etree.XMLPullParser(
        tag=["{*}header", "{*}tu"],
        encoding="utf-8",
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    source, size, line = "", 0, 1
    try:
        for text in texts:
            if size > MAX_LINE:
                limit = f"no unit ends within the limit of {MAX_LINE:,} characters."
                raise reading.error(limit, f"after line {line}")
            size += len(text)
            parser.feed(text.encode())
            for _, element in parser.read_events():
                size, line = 0, element.sourceline
                if _name(element) == "header":
                    source = element.get("srclang", "")
                else:
                    yield _Unit(line, _tag(element.get("srclang", source)), _variants(element))
                element.clear()
                while element.getprevious() is not None:  # or the tree would grow with the file
                    del element.getparent()[0]
        parser.close()
    except etree.XMLSyntaxError as error:
        raise reading.error(f"not valid XML ({error.msg}). Export it again.") from None


def _variants(unit: Any) -> dict[str, str]:
    texts: dict[str, str] = {}
    for variant in unit.iterchildren("{*}tuv"):
        if language := _tag(variant.get(_XML_LANG) or variant.get("lang", "")):  # TMX 1.1: lang
            texts.setdefault(language, " ".join(map(_text, variant.iterchildren("{*}seg"))))
    return texts


def _text(element: Any) -> str:
    """The words of a segment, with highlighted ones <hi>, but without its formatting codes."""
    if _name(element) in _CODES:
        code = f"{element.get('type')} {element.text}"
        return " " if _name(element) not in ("bpt", "ept") and _SPACING.search(code) else ""
    return (element.text or "") + "".join(_text(child) + (child.tail or "") for child in element)


def _name(element: Any) -> str:
    return element.tag.rpartition("}")[2]
