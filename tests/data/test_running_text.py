import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.data.running_text import BREAK, MASK, RunningText, passages, windows
from minitransformer.data.tokenizer import BOS, EOS, Tokenizer
from minitransformer.errors import UserError

WORDS = ["a", "dog", "sees", "the", "cat.", "größer"]
TOKENIZER = Tokenizer.train_on_stream([" ".join(WORDS)], 40, [MASK])
TEXT = RunningText(TOKENIZER)
lines = st.lists(st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join), min_size=1)


@given(lines, st.integers(1, 30))
def test_windows_hold_the_whole_text_and_split_only_long_lines(lines, size):
    found = list(windows([f"{line}{BREAK}" for line in lines], TOKENIZER, size))
    assert all(1 <= len(window) <= size for window in found)
    assert TEXT.text([i for window in found for i in window]) == "\n".join(lines) + "\n"
    if max(map(len, TOKENIZER.encode(lines))) < size:
        assert all(window[-1] == EOS for window in found)


@pytest.mark.parametrize("line", ["a dog " * 999 + "a", "狗" * 3000, "a dog"])
def test_passages_are_short_and_lose_nothing(line, tmp_path):
    text = f"{line}\n\n" * 200 if len(line) < 9 else f"{line}\n\nthe cat.\n"
    (tmp_path / "text").write_bytes(text.replace("\n", "\r\n").encode())
    found = list(passages([tmp_path / "text"], None))
    assert len(found) > 2 and max(map(len, found)) <= 1000
    assert "".join(found).replace(BREAK, "\n") == text


def test_a_file_without_text_is_named(tmp_path):
    (tmp_path / "blank.txt").write_text("\n \n")
    with pytest.raises(UserError, match=r"no text in .*blank\.txt"):
        list(passages([tmp_path / "blank.txt"], None))


def test_a_prompt_keeps_its_line_breaks():
    assert TEXT.prompt("") == [BOS] and TEXT.prompt("\n") == [BOS, EOS]
    assert TEXT.text(TEXT.prompt("a dog\n\nthe cat.")) == "a dog\n\nthe cat."


def test_a_blank_leaves_its_neighbours_as_training_saw_them():
    pieces = TOKENIZER.pieces(TEXT.with_blanks(f"{MASK} dog {MASK}. {MASK}{MASK}"))
    assert "".join(pieces) == f"{MASK}▁dog{MASK}.{MASK}{MASK}</s>"


@pytest.mark.parametrize("word", ["word ", "字"])
def test_one_huge_line_loses_nothing(word, tmp_path):
    text = word * (2_500_000 // len(word)) + "end\nnext\n"
    (tmp_path / "text").write_text(text, encoding="utf-8")
    read = "".join(passages([tmp_path / "text"], None))
    assert "".join(read.split()) == "".join(text.split()) and read.count(BREAK) == 4
    assert word == "字" or read.split() == text.split()
