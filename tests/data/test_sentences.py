"""Splitting a line into sentences loses nothing."""

import pytest
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.data.sentences import count_sentences, in_parts, join_sentences, sentences_of
from minitransformer.data.text import clean


@pytest.mark.parametrize(
    "marked",
    [
        "Dr. Lee rowed 3.5 km.| Was it far?| No!",
        "the kettle is warm.| the tea is not.",
        '"Row on.| The tide turns.| We are late."| He rowed.',
        '"Why?" she asked.| "Because."',
        "小猫睡了。|你呢？|好的！",
        "बिल्ली सो रही है।| कुत्ता जाग रहा है।",
    ],
)
def test_a_line_splits_at_the_bars_and_joins_again(marked):
    line, expected = marked.replace("|", ""), [part.strip() for part in marked.split("|")]
    assert sentences_of(line) == expected
    assert join_sentences(expected) == line


def test_only_chinese_and_japanese_are_joined_without_a_space():
    assert join_sentences(["“好。”", "猫です。", "OK.", "고양이다.", "แมว", "x"]) == (
        "“好。”猫です。OK. 고양이다. แมว x"
    )


BITS = [
    "Row on.",
    "a",
    "Dr.",
    " ",
    "  ",
    "\u2028",
    '"',
    "“",
    "(",
    ")",
    "猫。",
    "?!",
    "3.",
    "😀",
    "é",
]


@given(st.lists(st.sampled_from(BITS), max_size=12), st.sampled_from([1, 2, 300]))
def test_nothing_is_lost_or_repeated(bits, times):
    line = "".join(bits) * times
    found = sentences_of(line)
    assert all(found) and "".join(found).replace(" ", "") == clean(line).replace(" ", "")


def test_a_long_line_reaches_the_splitter_in_windows_that_cut_no_sentence(monkeypatch):
    sizes, split = [], sentencex.get_sentence_boundaries
    monkeypatch.setattr(
        sentencex, "get_sentence_boundaries", lambda *a: sizes.append(len(a[1])) or split(*a)
    )
    expected = [f"Boat {n} is {'very ' * (n % 9)}late." for n in range(1500)]
    line = " ".join(expected)
    assert sentences_of(line) == expected
    assert max(sizes) <= 2000 and sum(sizes) < 3 * len(line)


def test_neither_an_ordinal_nor_a_windows_edge_counts_as_an_end():
    assert count_sentences("Wir rudern am 3. Mai.") == count_sentences("row " * 2000) == 1
    assert count_sentences("We rowed in 1999. It rained.") == 2


@pytest.mark.parametrize(("sentence", "gap"), [(" ".join(["boat"] * 99), " "), ("猫" * 99, "")])
def test_a_long_sentence_is_halved_between_words_until_it_fits(sentence, gap):
    parts = in_parts(sentence, lambda part: len(part) <= 40)
    assert gap.join(parts) == sentence and all(10 <= len(part) <= 40 for part in parts)
    assert in_parts("ab", lambda _: False) == ["a", "b"]
